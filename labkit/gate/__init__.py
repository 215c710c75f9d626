"""The gate, which judges a new run against earlier ones. Nothing here touches CUDA."""
