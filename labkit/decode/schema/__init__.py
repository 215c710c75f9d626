"""From a JSON Schema to the terms that a grammar is built from."""
