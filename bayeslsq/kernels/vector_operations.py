"""Loops over the first `size` entries of vectors, inlined into their callers."""

from bayeslsq.jit import compile_inline, compile_kernel
from bayeslsq.types import Array


@compile_inline
def compute_power(value: float, exponent: int) -> float:
    """Return value**exponent, for an exponent of 0, 1 or 2."""
    return 1.0 if exponent == 0 else value if exponent == 1 else value * value


@compile_inline
def compute_dot(a: Array, b: Array, size: int) -> float:
    """Return the inner product of `a` and `b`."""
    total = 0.0
    for i in range(size):
        total += a[i] * b[i]
    return total


@compile_inline
def add_scaled(out: Array, factor: float, values: Array, size: int) -> None:
    """Add factor * values to `out`."""
    for i in range(size):
        out[i] += factor * values[i]


@compile_inline
def sum_absolute(values: Array, size: int) -> float:
    """Return the sum of the absolute values."""
    total = 0.0
    for i in range(size):
        total += abs(values[i])
    return total


@compile_kernel
def set_residual(residual: Array, y: Array, columns: Array, theta: Array) -> None:
    """Set `residual` to y - theta @ columns."""
    for i in range(len(y)):
        residual[i] = y[i]
    for j in range(len(theta)):
        add_scaled(residual, -theta[j], columns[j], len(y))
