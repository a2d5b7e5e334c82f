"""The kernels for group effects."""
