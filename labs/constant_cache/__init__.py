"""The code of `constant_cache` that no other lab uses."""
