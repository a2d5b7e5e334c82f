"""The PyMC export, and the sampler and the optimizer that run on it."""
