"""The code of `graph_update` that no other lab uses."""
