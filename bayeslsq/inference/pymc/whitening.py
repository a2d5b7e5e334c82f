"""Linear transforms that make the coefficients' posterior nearly standard normal for `pm.sample`.

NUTS adapts only a diagonal mass matrix, so it needs them on uncentred or collinear columns. They change the
value variables alone: the model's variables keep their names and their density.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from scipy.linalg import solve_triangular

from bayeslsq.inference.autocorrelation import fix_pilot_autocorrelation
from bayeslsq.inference.initial_values import build_pilot_form, find_initial_points
from bayeslsq.inference.pymc.local_scales import select_local_scale_columns
from bayeslsq.noise.normal import NormalNoise
from bayeslsq.problem.problem import Problem, build_bounds
from bayeslsq.types import Array, Indices

_MAX_WHITENED_COLUMNS = 1000  # with more, a dense product per gradient costs too much
# Under absolute loss the intercept's gradient is exactly 0 where the residuals' signs balance, and nutpie
# fails at such a point. The Jacobian of a map that is linear only over this many sd makes it non-zero.
_LINEAR_RANGE = 100.0


class InterceptTransform(Transform):  # type: ignore[misc]
    """Standardizes the intercept given the slopes.

    Its conditional mean is the last input but one.
    """

    name = "whitened"
    ndim_supp = 0

    def __init__(self, sd: float) -> None:
        self._sd = np.float64(sd)

    def forward(self, value: Any, *inputs: Any) -> Any:
        return _LINEAR_RANGE * pt.arcsinh((value - inputs[-2]) / self._sd / _LINEAR_RANGE)

    def backward(self, value: Any, *inputs: Any) -> Any:
        return inputs[-2] + self._sd * _LINEAR_RANGE * pt.sinh(value / _LINEAR_RANGE)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return np.log(self._sd) + pt.log(pt.cosh(value / _LINEAR_RANGE))


class SlopeTransform(Transform):  # type: ignore[misc]
    """Maps the slopes to `matrix @ slopes - target`, for a `matrix` that is triangular up to a permutation.

    With `intercept_column`, that times the intercept, which is the last input but one, is added.
    """

    name = "whitened"
    ndim_supp = 0

    def __init__(self, matrix: Array, inverse: Array, target: Array, intercept_column: Array | None) -> None:
        self._matrix, self._inverse = matrix, inverse
        self._target, self._intercept_column = target, intercept_column

    def _compute_target(self, inputs: tuple[Any, ...]) -> Any:
        if self._intercept_column is None:
            return self._target
        return self._target - inputs[-2] * self._intercept_column

    def forward(self, value: Any, *inputs: Any) -> Any:
        return pt.dot(value, self._matrix.T) - self._compute_target(inputs)

    def backward(self, value: Any, *inputs: Any) -> Any:
        return pt.dot(value + self._compute_target(inputs), self._inverse.T)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.zeros_like(value) - np.log(self._matrix.diagonal())


@dataclass(frozen=True)
class Whitening:
    """`matrix @ latent - target` is nearly standard normal, except in the rows that are the identity's.

    Those belong to values with bounds or local scales, which have their own transforms.
    """

    matrix: Array
    target: Array
    order: Indices  # the permutation under which `matrix` is upper triangular
    has_intercept: bool
    whitens_intercept: bool

    def compute_intercept_mean(self, slopes: Any) -> Any:
        """Return the approximate posterior mean of the intercept, given the latent `slopes`."""
        return (self.target[0] - pt.dot(slopes, self.matrix[0, 1:])) / self.matrix[0, 0]

    def build_intercept_transform(self) -> InterceptTransform:
        """Return the transform of the intercept."""
        return InterceptTransform(1 / self.matrix[0, 0])

    def build_slope_transform(self) -> SlopeTransform | None:
        """Return the transform of the latent slopes, or None if it is the identity."""
        first = int(self.has_intercept)
        if len(self.matrix) <= first:
            return None
        matrix, order = self.matrix[first:, first:], self.order[self.order >= first] - first
        inverse, permutation = np.empty_like(matrix), np.ix_(order, order)
        inverse[permutation] = solve_triangular(matrix[permutation], np.eye(len(order)))
        intercept_column = self.matrix[1:, 0] if first and not self.whitens_intercept else None
        return SlopeTransform(matrix, inverse, self.target[first:], intercept_column)


def compute_whitening(problem: Problem) -> Whitening | None:
    """Return the whitening of a normal approximation at pilot scales, or None if it applies to nothing."""
    form = build_pilot_form(replace(fix_pilot_autocorrelation(problem), noise=NormalNoise()))
    count, has_intercept = len(form.unit), problem.data.design.intercept
    is_whitened = np.isinf(build_bounds(problem.blocks, count)).all(axis=0)
    first = int(has_intercept)
    is_whitened &= ~select_local_scale_columns(problem)
    is_whitened[first:] &= count <= _MAX_WHITENED_COLUMNS
    if not is_whitened.any():
        return None
    points = find_initial_points(form)
    parameters, prior_weights = points[2 if len(points) > 2 else 0].parameters, np.zeros(count)
    for block in form.blocks:
        prior_weights[block.column_indices] = 1 / block.compute_typical_sd(block.compute_scale(parameters))

    indices = np.flatnonzero(is_whitened)
    order = np.append(indices, np.flatnonzero(~is_whitened))
    prior_rows = np.zeros((len(indices), count + 1))
    prior_rows[np.arange(len(indices)), np.arange(len(indices))] = prior_weights[indices]
    data_rows = np.column_stack([form.A[:, order], form.b]) / parameters["sigma"]
    system = np.vstack([data_rows, prior_rows])
    orthogonal = np.linalg.qr(system[:, : len(indices)])[0]
    factor = np.triu(orthogonal.T @ system)
    factor *= np.sign(factor.diagonal())[:, None]

    # Without a whitened slope, only the intercept's row is needed.
    row_count = count if is_whitened[first:].any() else 1
    matrix, target = np.eye(row_count, count), np.zeros(row_count)
    matrix[np.ix_(indices, order)] = factor[:, :-1] / form.unit[order]
    target[indices] = factor[:, -1] + matrix[indices] @ form.center
    return Whitening(matrix, target, order, has_intercept, has_intercept and bool(is_whitened[0]))
