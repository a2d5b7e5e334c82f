"""A map from unconstrained values to coefficients that have any mixture of finite and infinite bounds."""

from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from bayeslsq.inference.autocorrelation import fix_pilot_autocorrelation
from bayeslsq.inference.initial_values import InitialPoint, build_pilot_form, find_initial_points
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.standard_form import StandardForm
from bayeslsq.types import Array

_MAX_DENSE_COLUMNS = 500  # with more, the approximation ignores correlations


class PosteriorMoments(NamedTuple):
    """A point strictly within the bounds and near the mode, and the posterior's approximate sd."""

    center: Array
    sd: Array


def approximate_bounded_posterior(
    standard_form: StandardForm, point: InitialPoint
) -> tuple[PosteriorMoments, Array | None]:
    """Return the moments of theta, given its conditional mode `point`, and any correlation matrix.

    Each bound is replaced by a normal factor, whose sd is about the mean distance from that bound.
    """
    A, theta, bounds = standard_form.A / point.parameters["sigma"], point.theta, standard_form.bounds
    residual = (standard_form.b - standard_form.A @ theta) / point.parameters["sigma"]
    prior_precisions = np.zeros(len(theta))
    for block in standard_form.blocks:
        prior_precisions[block.column_indices] = (
            block.compute_typical_sd(block.compute_scale(point.parameters)) ** -2.0
        )
    scores = np.sign(residual) if standard_form.noise.degree == 1 else residual
    gradient, distances = np.abs(scores @ A - prior_precisions * theta), np.abs(theta - bounds)
    diagonal = np.einsum("ij,ij->j", A, A) + prior_precisions
    sd = norms = diagonal**-0.5
    covariance = None
    if len(theta) <= _MAX_DENSE_COLUMNS:
        precision = (A * norms).T @ (A * norms) + np.diag(prior_precisions * norms**2 + 1e-12)
        for _ in range(12):
            bound_precisions = ((distances + 1 / (gradient + 1 / sd)) ** -2.0).sum(axis=0) / 2
            covariance = np.linalg.inv(precision + np.diag(bound_precisions * norms**2))
            sd = norms * np.sqrt(covariance.diagonal())
    margins = np.minimum(0.5 / (gradient + 1 / norms), (bounds[1] - bounds[0]) / 4)
    moments = PosteriorMoments(theta.clip(bounds[0] + margins, bounds[1] - margins), sd)
    return moments, None if covariance is None else covariance * np.outer(norms / sd, norms / sd)


def estimate_latent_moments(problem: Problem) -> PosteriorMoments:
    """Return the moments of the latent values, in the data's units."""
    standard_form = build_pilot_form(fix_pilot_autocorrelation(problem))
    points = find_initial_points(standard_form)
    moments = approximate_bounded_posterior(standard_form, points[2 if len(points) > 2 else 0])[0]
    return PosteriorMoments(standard_form.to_latent(moments.center), standard_form.unit * moments.sd)


class BoundTransform(Transform):  # type: ignore[misc]
    """The map is about linear, with slope `sd`, except within a few `sd` of a bound.

    A linear part keeps the posterior of correlated coefficients elliptical, which a logarithm would not.
    """

    name = "bounded"
    ndim_supp = 0

    def __init__(self, lower: Array, upper: Array, sd: Any) -> None:
        self._has_lower, self._has_upper = np.isfinite(lower), np.isfinite(upper)
        self._is_interval = self._has_lower & self._has_upper
        self._is_bounded = self._has_lower | self._has_upper
        self._origin = np.where(self._has_lower, lower, np.where(self._has_upper, upper, 0.0))
        self._sign = np.where(self._has_upper & ~self._has_lower, -1.0, 1.0)
        self._width = np.where(self._is_interval, upper - lower, 1.0)
        self._sd = pt.where(self._is_bounded, sd, 1.0)

    def compute_standard_distance(self, value: Any) -> Any:
        """Return the distance from the first finite bound in units of `sd`: the linear part of `forward`."""
        return self._sign * (value - self._origin) / self._sd

    def backward(self, value: Any, *inputs: Any) -> Any:
        """Return the coefficients. Between two bounds the map is a difference of two softplus functions."""
        excess = self._is_interval * pt.softplus(value - self._width / self._sd)
        distance = pt.where(self._is_bounded, self._sd * (pt.softplus(value) - excess), value)
        return self._origin + self._sign * distance

    def forward(self, value: Any, *inputs: Any) -> Any:
        """Invert `backward`."""
        distance = self.compute_standard_distance(value)
        remainder = pt.where(self._is_interval, self._width / self._sd - distance, np.inf)
        return pt.where(
            self._is_bounded, distance + pt.log1mexp(-distance) - pt.log1mexp(-remainder), distance
        )

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        """Return the log of the derivative of `backward`, for each coefficient."""
        width = self._width / self._sd
        interval_term = self._is_interval * (pt.log1mexp(-width) - pt.softplus(value - width))
        return self._is_bounded * (pt.log(self._sd) - pt.softplus(-value) + interval_term)
