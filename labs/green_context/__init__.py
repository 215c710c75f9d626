"""The code of `green_context` that no other lab uses."""
