"""The code of `hash_probe` that no other lab uses."""
