"""The code of `decoder` that no other lab uses."""
