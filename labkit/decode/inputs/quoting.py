"""A value from a user's file, fit to appear in a message."""


def shown(value: object, limit: int = 60) -> str:
    """Quotes `value` briefly, with nothing that a terminal would obey."""
    text = repr(value[: limit + 1] if isinstance(value, str | list | tuple) else value)
    return text if len(text) <= limit else text[:limit] + "..."
