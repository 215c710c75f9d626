"""The names of the arms of `fetch_size`."""

COPY = "device copy"


def reading(size: int, hint: str = "default") -> str:
    """Names the arm that reads `size` bytes at a time under that hint."""
    return f"{size} B, {hint}"
