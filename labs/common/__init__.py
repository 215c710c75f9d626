"""What two labs or more use: kernels, test inputs and NumPy references."""
