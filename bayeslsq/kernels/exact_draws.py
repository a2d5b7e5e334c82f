"""The inner loop of the exact sampler, for runs long enough to repay loading numba."""

import numpy as np

from bayeslsq.jit import compile_inline, compile_kernel
from bayeslsq.kernels.normal_conditional import transform_normal
from bayeslsq.kernels.ziggurat import fill_normal
from bayeslsq.types import Array

_transform_normal = compile_inline(transform_normal)


@compile_kernel
def fill_coordinates(
    rng: np.random.Generator, sigma: Array, alpha: Array, squares: Array, linear_terms: Array, out: Array
) -> None:
    """Fill each row of `out` with [sigma * noise, a coordinate for each of `squares`, 1]."""
    width, flat_count = out.shape[1], out.shape[1] - len(squares) - 1
    for i in range(len(sigma)):
        row, scale, penalty = out[i], sigma[i], alpha[i]
        fill_normal(rng, row, width - 1)
        for j in range(flat_count):
            row[j] *= scale
        penalized = row[flat_count:]
        for j in range(len(squares)):
            penalized[j] = _transform_normal(penalized[j], scale, penalty, squares[j], linear_terms[j])
        row[width - 1] = 1.0
