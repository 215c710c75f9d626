"""The code of `weight_stream` that no other lab uses."""
