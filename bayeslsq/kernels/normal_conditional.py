"""A coefficient's normal conditional. NumPy and the kernels both use it; it does not load numba."""

from typing import Any

import numpy as np


def transform_normal(z: Any, sigma: Any, alpha: Any, square: Any, linear_term: Any) -> Any:
    """Map a standard normal `z` to mean linear_term / d and variance sigma**2 / d, for d = square + alpha."""
    root = 1 / np.sqrt(square + alpha)
    return root * (sigma * z + linear_term * root)
