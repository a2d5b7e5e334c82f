"""Residuals and their products with the columns, as if computed in twice the precision.

The sums follow Ogita, Rump and Oishi (2005), Accurate Sum and Dot Product.
"""

import numpy as np

from bayeslsq.jit import compile_strict
from bayeslsq.types import Array, Indices

_SPLITTER = 2.0**27 + 1


@compile_strict
def _add_product(high: float, low: float, a: float, b: float) -> tuple[float, float]:
    """Compute (high + low) + a b, accumulating the rounding errors of the product and the sum in `low`."""
    product = a * b
    a_high = _SPLITTER * a
    a_high -= a_high - a
    b_high = _SPLITTER * b
    b_high -= b_high - b
    a_low, b_low = a - a_high, b - b_high
    low += a_low * b_low - (((product - a_high * b_high) - a_low * b_high) - a_high * b_low)
    total = high + product
    rounded_product = total - high
    return total, low + ((high - (total - rounded_product)) + (product - rounded_product))


@compile_strict
def _add_row(
    values: Array, indices: Indices, y: float, weight: float, coef: Array, high_parts: Array, low_parts: Array
) -> None:
    """Add one row's terms of [1 X r]' W r to the sums. The row has `values` in the columns `indices`."""
    high, low = _add_product(y, 0.0, -1.0, coef[0])
    for k in range(len(values)):
        high, low = _add_product(high, low, -values[k], coef[indices[k] + 1])
    residual, low = _add_product(high, 0.0, 1.0, low)
    high, low = _add_product(0.0, weight * low, weight, residual)
    high_parts[-1], low_parts[-1] = _add_product(high_parts[-1], low_parts[-1], high, residual)
    high_parts[0], low_parts[0] = _add_product(high_parts[0], low_parts[0] + low, 1.0, high)
    for k in range(len(values)):
        j = indices[k] + 1
        high_parts[j], low_parts[j] = _add_product(
            high_parts[j], low_parts[j] + values[k] * low, values[k], high
        )


@compile_strict
def add_dense_residual_products(X: Array, y: Array, weights: Array, coef: Array, sums: Array) -> None:
    """Add [1 X r]' W r, for r = y - coef[0] - X coef[1:], to the high and low parts in the rows of `sums`."""
    indices, high_parts, low_parts = np.arange(X.shape[1]), sums[0], sums[1]
    for i in range(len(y)):
        _add_row(X[i], indices, y[i], weights[i], coef, high_parts, low_parts)


@compile_strict
def add_sparse_residual_products(
    values: Array, indices: Indices, starts: Indices, y: Array, weights: Array, coef: Array, sums: Array
) -> None:
    """As `add_dense_residual_products`, for X in compressed sparse row format."""
    high_parts, low_parts = sums[0], sums[1]
    for i in range(len(y)):
        row = slice(starts[i], starts[i + 1])
        _add_row(values[row], indices[row], y[i], weights[i], coef, high_parts, low_parts)
