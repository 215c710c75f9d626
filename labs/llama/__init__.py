"""The code of `llama` that no other lab uses."""
