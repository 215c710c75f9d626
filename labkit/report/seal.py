"""A report ends in a hash of itself, which tells whether anyone has edited it since."""

import hashlib
import re

_SEAL = re.compile(rb"<!-- labkit report ([0-9a-f]+) -->")


def sealed(text: str) -> str:
    return f"{text}\n<!-- labkit report {_digest(text.encode())} -->\n"


def is_intact(content: bytes, if_unsealed: bool) -> bool:
    seal = _SEAL.search(content)
    return seal[1].decode() == _digest(_SEAL.sub(b"", content)) if seal else if_unsealed


def _digest(content: bytes) -> str:
    """Hashes a report without regard to line endings, which git may convert."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n").strip()).hexdigest()[:16]
