"""The code of `virtual_memory` that no other lab uses."""
