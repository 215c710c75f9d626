"""The code of `tree_mask` that no other lab uses."""
