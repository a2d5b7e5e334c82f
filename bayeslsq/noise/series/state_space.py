"""An AR(p) process of variance 1, whose state is its last p values, latest first.

Arrays have an axis with one entry per value of the parameters, before any matrix axes. The functions work on
NumPy arrays and on PyTensor variables alike.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayeslsq.kernels.levinson import fill_coefficients
from bayeslsq.noise.series.positions import SERIES_START
from bayeslsq.types import Indices


class Process(NamedTuple):
    """The recursion error = phi @ state + innovation."""

    order: int
    phi: Any  # (parameters, p)
    innovation_variance: Any  # (parameters, 1, 1)
    state_covariance: Any  # (parameters, p, p)


def compute_phi(pacf: Sequence[Any]) -> list[Any]:
    """Return the autoregressive coefficients by lag, from the partial autocorrelations by lag."""
    phi = list(pacf)
    fill_coefficients(pacf, phi, [None] * len(pacf))
    return phi


def build_process(pacf: Any, stack: Callable[..., Any] = np.stack) -> Process:
    """Return the process of `pacf`, which has a vector for each lag. `stack` is NumPy's or PyTensor's."""
    phi, acf, lags = list(pacf), list(pacf), np.arange(len(pacf))
    variance = fill_coefficients(pacf, phi, acf)
    covariance = stack(acf, axis=-1)[:, np.abs(lags[:, None] - lags)]
    return Process(len(pacf), stack(phi, axis=-1), variance[:, None, None], covariance)


def compute_transitions(
    process: Process, distances: Indices, multiply: Callable[..., Any] = np.matmul
) -> tuple[Any, Any]:
    """Return M and N for each distance: that many steps later, the state is M state + Normal(0, N).

    Repeated squaring adds only positive semidefinite terms to N, so nothing cancels near a unit root.
    """
    first = np.eye(process.order)[:, :1]
    power = first * process.phi[:, None, :] + np.eye(process.order, k=-1)
    power_noise = process.innovation_variance * (first @ first.T)
    is_start = 1.0 * (distances == SERIES_START)[:, None, None, None]
    matrices = (1 - is_start) * power
    noises = (1 - is_start) * power_noise + is_start * process.state_covariance
    remaining = np.maximum(distances - 1, 0)

    def propagate_noise(noise: Any) -> Any:
        return multiply(multiply(power, noise), power.mT) + power_noise

    while remaining.any():
        is_used = 1.0 * (remaining % 2)[:, None, None, None]
        matrices = is_used * multiply(power, matrices) + (1 - is_used) * matrices
        noises = is_used * propagate_noise(noises) + (1 - is_used) * noises
        power, power_noise, remaining = multiply(power, power), propagate_noise(power_noise), remaining // 2
    return matrices, noises


def observe_value(process: Process, mean: Any, covariance: Any, value: Any) -> tuple[Any, ...]:
    """Condition a normal state on its first entry.

    Return the prediction error, its variance, the Kalman gain, and the state's new mean and covariance.
    """
    variance, floor = covariance[..., :1, :1], process.innovation_variance
    variance = variance + (variance < floor) * (floor - variance)  # only rounding can put it below
    error, gain = value - mean[..., :1, :], covariance[..., :1] / variance
    return error, variance, gain, mean + gain * error, covariance - gain * covariance[..., :1, :]
