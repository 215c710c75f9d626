"""Models: their configs, their weights and their NumPy references."""
