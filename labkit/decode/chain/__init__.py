"""The chain engine: five kernels a layer, for models of real sizes."""
