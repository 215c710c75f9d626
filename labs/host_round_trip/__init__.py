"""The code of `host_round_trip` that no other lab uses."""
