"""What the labs need besides their mechanisms: test inputs, NumPy references, and the peers' runs."""
