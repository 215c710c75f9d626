"""The code of `timers` that no other lab uses."""
