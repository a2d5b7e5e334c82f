"""Likelihood fits in which row i has the scale exp(Z[i] @ eta), under normal or Student-t errors.

The first column of Z is the constant, and the others are centered and of moderate size.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from bayeslsq.solvers.newton import maximize_by_newton
from bayeslsq.types import Array

MAX_NU = 1e4  # an estimate at this limit stands for infinity
MAX_LOG_SCALE_RANGE = 23.0  # between two rows; beyond a ratio of 1e10, a scale has collapsed to zero


@dataclass(frozen=True)
class ScaleFit:
    """A local maximum of the likelihood. The fields after `is_converged` are those of Student-t errors."""

    eta: Array
    log_likelihood: float
    is_converged: bool
    coef: Array = field(default_factory=lambda: np.zeros(0))
    nu: float = math.inf
    information: Array = field(
        default_factory=lambda: np.zeros((0, 0))
    )  # of coef, eta and any estimated log(nu)


def _build_limits(size: int, Z: Array) -> tuple[Array, Array]:
    """Return infinite bounds, and steps that change no row's log scale by much more than 2."""
    return np.repeat([[-np.inf], [np.inf]], size, axis=1), 2 / np.abs(Z).max(axis=0)


def fit_normal_scales(
    basis: Array, y: Array, Z: Array, is_restricted: bool, prior_precision: Array | None = None
) -> ScaleFit:
    """Maximize the likelihood or the restricted likelihood in eta, times any normal prior on eta.

    `basis` has orthonormal columns, whose coefficients are profiled or integrated out.
    """
    penalty = np.zeros((Z.shape[1],) * 2) if prior_precision is None else prior_precision
    y = y - basis @ (y @ basis)

    def evaluate_point(eta: Array) -> tuple[float, Array, Array]:
        log_scales = Z @ eta
        if np.ptp(log_scales) > 1.1 * MAX_LOG_SCALE_RANGE:
            return -np.inf, eta, penalty
        factors = np.exp(-log_scales)
        Q, R = np.linalg.qr(basis * factors[:, None])
        errors = y * factors - Q @ (y * factors @ Q)
        leverages = np.einsum("ij,ij->i", Q, Q) * is_restricted
        value = -log_scales.sum() - (errors @ errors + eta @ penalty @ eta) / 2
        value -= np.log(np.abs(R.diagonal())).sum() * is_restricted
        # The information omits the off-diagonal entries of the squared hat matrix, which cost too much.
        projections = (Z.T * errors) @ Q
        information = (
            2 * (Z.T * (errors**2 + leverages * (1 - leverages))) @ Z - 4 * projections @ projections.T
        )
        return float(value), (errors**2 - 1 + leverages) @ Z - penalty @ eta, information + penalty

    eta = np.zeros(Z.shape[1])
    eta[0] = math.log(y @ y / len(y)) / 2
    eta, is_converged = maximize_by_newton(
        evaluate_point, eta, *_build_limits(len(eta), Z), 1e-18 if prior_precision is None else 1e-4
    )
    return ScaleFit(eta, evaluate_point(eta)[0], is_converged and bool(np.ptp(Z @ eta) < MAX_LOG_SCALE_RANGE))


def fit_student(
    basis: Array,
    y: Array,
    Z: Array,
    coef: Array,
    sigma: float,
    nu: float,
    nu_limits: tuple[float, float] | None,
    tolerance: float,
) -> ScaleFit:
    """Maximize the Student-t likelihood from this start. Given `nu_limits`, nu is estimated too."""
    from scipy.special import betaln, digamma, zeta

    (row_count, k), size = basis.shape, basis.shape[1] + Z.shape[1]
    residual = y - basis @ coef  # relative to the start, so that a large fit cannot round the steps away

    def evaluate_point(point: Array) -> tuple[float, Array, Array]:
        log_scales, nu = Z @ point[k:size], math.exp(point[-1])
        factors = np.exp(-log_scales)
        z = (residual - basis @ point[:k]) * factors
        squares = z * z
        denominators, logs = nu + squares, np.log1p(squares / nu)
        weights, fractions = (nu + 1) / denominators, squares / denominators
        value = (
            -row_count * (betaln(nu / 2, 0.5) + point[-1] / 2) - log_scales.sum() - (nu + 1) / 2 * logs.sum()
        )
        nu_slope = row_count * (digamma((nu + 1) / 2) - digamma(nu / 2) - 1 / nu) - logs.sum()
        nu_slope = (nu * nu_slope + weights @ squares) / 2
        gradient = np.concatenate([weights * z * factors @ basis, (weights * squares - 1) @ Z, [nu_slope]])
        weight_slopes, damped = (fractions - 1 / denominators) / denominators, 2 * nu * weights / denominators
        upper = np.zeros((size + 1, size + 1))
        upper[:k, :k] = (basis.T * (weights * (1 - 2 * fractions) * factors**2)) @ basis
        upper[:k, k:size] = (basis.T * (damped * z * factors)) @ Z
        upper[k:size, k:size] = (Z.T * (damped * squares)) @ Z
        upper[:size, -1] = -nu * np.append(weight_slopes * z * factors @ basis, weight_slopes * squares @ Z)
        nu_curvature = row_count * (nu**2 * (zeta(2, (nu + 1) / 2) - zeta(2, nu / 2)) / 2 + 1)
        nu_curvature += nu * weight_slopes @ squares - fractions.sum()
        upper[-1, -1] = -nu_curvature / 2 - nu_slope
        return value, gradient, np.triu(upper) + np.triu(upper, 1).T

    point = np.zeros(size + 1)
    point[k], point[-1] = math.log(sigma), math.log(nu)
    bounds, max_steps = _build_limits(size + 1, Z)
    bounds[0, k] = point[k] - MAX_LOG_SCALE_RANGE
    bounds[:, -1] = point[-1] if nu_limits is None else np.log(nu_limits)
    with np.errstate(all="ignore"):  # a step that overflows is halved
        point, is_converged = maximize_by_newton(
            evaluate_point,
            point.clip(*bounds),
            bounds,
            np.concatenate([np.full(k, np.inf), max_steps, [1.0]]),
            tolerance,
        )
        value, _, information = evaluate_point(point)
    count = size + bool(bounds[0, -1] < point[-1] < bounds[1, -1])
    is_converged &= bool(point[k] > bounds[0, k] and np.ptp(Z @ point[k:size]) < MAX_LOG_SCALE_RANGE)
    nu = nu if nu_limits is None else math.exp(point[-1])
    return ScaleFit(point[k:size], value, is_converged, coef + point[:k], nu, information[:count, :count])
