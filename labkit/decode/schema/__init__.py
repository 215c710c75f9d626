"""From a JSON Schema to the terms that a grammar is built from."""

from labkit.decode.schema.formats import FORMATS

__all__ = ["FORMATS"]
