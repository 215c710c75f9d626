"""The code of `graph_loop` that no other lab uses."""
