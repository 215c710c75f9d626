"""The code of `handoff` that no other lab uses."""
