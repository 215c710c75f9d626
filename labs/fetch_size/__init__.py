"""The code of `fetch_size` that no other lab uses."""
