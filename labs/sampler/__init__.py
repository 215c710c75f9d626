"""The code of `sampler` that no other lab uses."""
