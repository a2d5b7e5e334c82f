"""The prior of a learned nu. NumPy and the kernels both use it; it does not load numba."""

NU_SHAPE, NU_RATE = 2.0, 0.1
# Without a lower limit, any k + 1 rows that k coefficients fit exactly would make the posterior improper.
# The limit removes 0.12% of the gamma distribution's mass.
MIN_NU = 0.5
