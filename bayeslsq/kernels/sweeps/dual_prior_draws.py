"""The kernel matrix of the dual sweep, and the prior draw that it corrects to a posterior draw.

A coefficient that the data barely constrain is close to its prior draw, so its size and its latent variance
pass each other on from sweep to sweep. An antithetic prior draw breaks that cycle: each standard normal that
was above its median size is redrawn below it, and the reverse. That leaves the normal distribution invariant.
"""

import math

import numpy as np
from numpy.typing import NDArray

from bayeslsq.jit import compile_inline, compile_kernel
from bayeslsq.kernels.linear_algebra import add_outer_products
from bayeslsq.kernels.state import ChainState
from bayeslsq.kernels.vector_operations import add_scaled, compute_dot
from bayeslsq.types import Array, Indices

_MEDIAN_SIZE = 0.6744897501960817  # of a standard normal


@compile_kernel
def set_kernel_matrix(
    columns: Array,
    indices: Indices,
    variances: Array,
    row_weights: Array,
    batch: NDArray[np.floating],
    unit: float,
    out: Array,
) -> None:
    """Set `out` to W X diag(variances) X' W for the columns `indices`, in the precision of `batch`.

    `unit` is the typical size of an entry of X, which keeps single precision within its range.
    """
    total = np.zeros(out.shape, dtype=batch.dtype)
    for start in range(0, len(indices), len(batch)):
        count = min(len(batch), len(indices) - start)
        for k in range(count):
            j, row = indices[start + k], batch[k]
            column, sd = columns[j], math.sqrt(variances[j]) / unit
            for i in range(len(row)):
                row[i] = sd * row_weights[i] * column[i]
        add_outer_products(total, batch, count)
    for i in range(len(out)):
        for k in range(len(out)):
            out[i, k] = unit * unit * total[i, k]


@compile_kernel
def solve_tridiagonal(band: Array, ratio: float, values: Array, pivots: Array) -> None:
    """Multiply `values` by (I + ratio K)^-1, for a tridiagonal K."""
    m = len(values)
    pivots[0] = 1 + ratio * band[0, 0]
    for i in range(1, m):
        multiplier = ratio * band[1, i] / pivots[i - 1]
        pivots[i] = 1 + ratio * band[0, i] - multiplier * ratio * band[1, i]
        values[i] -= multiplier * values[i - 1]
    values[m - 1] /= pivots[m - 1]
    for i in range(m - 2, -1, -1):
        values[i] = (values[i] - ratio * band[1, i + 1] * values[i + 1]) / pivots[i]


@compile_inline
def sample_reverse_correction(
    rng: np.random.Generator, band: Array, ratio: float, sigma: float, y: Array, out: Array, pivots: Array
) -> None:
    """Set `out` to (I + ratio K)^-1 (new_y - y), for a draw new_y from the marginal distribution of `y`.

    Adding ratio diag(variances) X' `out` to a posterior draw gives a prior draw that could have led to it.
    """
    root, previous = 1.0, 0.0
    for i in range(len(y)):
        below, normal = ratio * band[1, i] / root, rng.standard_normal()
        root = math.sqrt(max(1 + ratio * band[0, i] - below * below, 1.0))
        out[i], previous = sigma * (root * normal + below * previous) - y[i], normal
    solve_tridiagonal(band, ratio, out, pivots)


@compile_inline
def sample_prior_fit(
    rng: np.random.Generator,
    columns: Array,
    indices: Indices,
    state: ChainState,
    scale: float,
    correction: Array,
    normals: Array,
    out: Array,
) -> None:
    """Draw `normals`, and set `out` to the fit of the prior draw sqrt(variances) * `normals`.

    Unless `correction` is empty, they are antithetic to those of theta + diag(variances) X' `correction`.
    """
    out[:] = 0.0
    for k in range(len(indices)):
        j, normal = indices[k], rng.standard_normal()
        column, sd = columns[j], math.sqrt(state.variances[j])
        if len(correction):
            previous = state.theta[j] + state.variances[j] * compute_dot(column, correction, len(out))
            is_large = abs(previous) > _MEDIAN_SIZE * scale * sd
            while (abs(normal) > _MEDIAN_SIZE) == is_large:
                normal = rng.standard_normal()
        normals[k] = normal
        add_scaled(out, sd * normal, column, len(out))
