"""The code of `l2_window` that no other lab uses."""
