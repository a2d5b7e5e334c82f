"""The rows' loss under normal, Student-t or asymmetric Laplace noise, with no latent variables."""

import math
from typing import NamedTuple

from bayeslsq.jit import compile_borrowing, compile_kernel
from bayeslsq.kernels.noise.student_t import sum_log1p_squares
from bayeslsq.kernels.state import ChainState
from bayeslsq.kernels.vector_operations import compute_dot
from bayeslsq.types import Array

# A tag instead of a class per family, so that one compiled sweep serves all three.
SQUARED_LOSS, STUDENT_LOSS, CHECK_LOSS = range(3)
_MAX_POLYNOMIAL_ARGUMENT = 4.0


class NoiseSystem(NamedTuple):
    """Row i has the scale `state.sigma` times exp(gamma @ scale_columns[:, i]).

    `state.extra` holds gamma, and then log(nu) if it is learned.
    """

    loss: int
    tilt: float
    nu: float  # if it is given
    learns_nu: bool
    learns_sigma: bool
    scale_columns: Array
    scale_limits: Array  # the largest magnitude in each of `scale_columns`
    scale_sums: Array
    scale_offsets: Array  # the sigma that has a prior is `state.sigma` times exp(-gamma @ scale_offsets)
    scale_precision: Array  # of gamma's prior
    # The approximate posterior means of `state.extra`, and its standard deviations and then log(sigma)'s.
    centers: Array
    sds: Array
    slice_fraction: float


@compile_borrowing
def get_nu(noise: NoiseSystem, state: ChainState) -> float:
    """Return the given nu, or else the chain's."""
    return math.exp(state.extra[len(state.extra) - 1]) if noise.learns_nu else noise.nu


@compile_kernel
def compute_row_loss(loss: int, tilt: float, values: Array, sigma: float, nu: float) -> float:
    """Return minus the log density of `values` at scale `sigma`, without its normalizer."""
    if loss == STUDENT_LOSS:
        return (nu + 1) / 2 * sum_log1p_squares(values, 1 / (nu * sigma * sigma))
    if loss == SQUARED_LOSS:
        return compute_dot(values, values, len(values)) / (2 * sigma * sigma)
    total = 0.0
    for i in range(len(values)):
        total += abs(values[i]) + tilt * values[i]
    return total / sigma


@compile_kernel
def fill_exponentials(values: Array, factor: float, limit: float, out: Array) -> None:
    """Set `out` to exp(factor * values), where no value's magnitude exceeds `limit`.

    The library's exponential is not vectorized, so small arguments use a polynomial that is accurate to
    1e-13.
    """
    if not abs(factor) * limit <= _MAX_POLYNOMIAL_ARGUMENT:
        for i in range(len(values)):
            out[i] = math.exp(factor * values[i])
        return
    for i in range(len(values)):
        x = values[i] * (factor / 32)
        tail = 1 / 120 + x * (1 / 720 + x * (1 / 5040 + x * (1 / 40320 + x / 362880)))
        result = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * tail))))
        for _ in range(5):
            result *= result
        out[i] = result


@compile_kernel
def fill_inverse_scales(scale_columns: Array, gamma: Array, factors: Array) -> None:
    """Set `factors` to the reciprocal of each row's scale, at sigma = 1."""
    for i in range(len(factors)):
        factors[i] = 0.0
    for j in range(len(scale_columns)):
        for i in range(len(factors)):
            factors[i] -= gamma[j] * scale_columns[j, i]
    for i in range(len(factors)):
        factors[i] = math.exp(factors[i]) if len(scale_columns) else 1.0
