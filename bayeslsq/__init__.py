"""Bayesian linear regression with exact modes and fast draws, beside OLS, ridge and the lasso."""

import lazy_loader

# The public names are listed in __init__.pyi. Each is imported when first used, which keeps start-up short.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
