"""The code of `energy` that no other lab uses."""
