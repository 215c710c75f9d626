"""Reading a notebook without running it: its parameters, its measuring code and their hash."""
