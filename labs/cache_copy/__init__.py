"""The code of `cache_copy` that no other lab uses."""
