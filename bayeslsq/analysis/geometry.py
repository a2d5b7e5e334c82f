"""The likelihood and prior contours of two slopes, which are tangent at the mode, over posterior draws."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayeslsq.analysis.reference_estimates import (
    describe_missing_estimate,
    fit_unpenalized,
    get_problem,
    require_penalties,
    select_terms,
)
from bayeslsq.capabilities import Gaussian
from bayeslsq.errors import BayeslsqError, format_names
from bayeslsq.inference.mode.penalized_fit import get_degree, get_penalty_factors
from bayeslsq.inference.mode.posterior_mode import Mode, find_mode
from bayeslsq.limits import CHUNK_CELLS
from bayeslsq.model import Model
from bayeslsq.problem.describe import get_equivalent_estimator_name
from bayeslsq.problem.problem import Problem, build_bounds, build_flat_mask
from bayeslsq.problem.propriety import require_bounded
from bayeslsq.problem.standard_form import build_standard_form
from bayeslsq.progress import show_status
from bayeslsq.results.tree import fix_at_medians, read_posterior
from bayeslsq.types import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_RANGE_RATIO = 15  # of an axis to the range of the draws and estimates


@show_status("Plotting the geometry")
def plot_geometry(
    model: Model, idata: xr.DataTree | None = None, terms: Sequence[str] | None = None
) -> "Figure":
    """Plot likelihood and prior contours for two slopes, with the draws, their mean, OLS and the mode.

    The plot shows why the lasso's mode is zero when its posterior mean is not. Other slopes are fixed at the
    mode and a flat intercept is profiled out, so the two bold contours are tangent at the mode.

    Parameters
    ----------
    model
        A `Model` with at least two slopes.
    idata
        The model's draws. By default it is sampled with a fixed seed.
    terms
        The names of two slopes. The default is the slope with the largest |mean| / sd, and one that is zero
        at the mode if there is any.
    """
    from bayeslsq.report.geometry_plot import Surface, plot_contours

    model_problem = get_problem(model, idata)
    require_penalties(model_problem, "plot_geometry")
    terms = _validate_slope_names(model_problem, terms)
    idata = model.sample(random_seed=0) if idata is None else idata
    problem, draws = fix_at_medians(model_problem, idata), read_posterior(model_problem, idata).coef
    require_bounded(problem)
    mode, names = find_mode(problem), problem.data.names
    pair = (
        _select_default_pair(problem, mode, draws) if terms is None else [names.index(term) for term in terms]
    )
    name, classical = fit_unpenalized(problem)
    plane, draws = SlopePlane(problem, mode, pair), draws[:, pair]
    unpenalized_point = None if classical is None else classical.values[pair]
    a, b = _build_grid(plane, draws, unpenalized_point)
    points = np.stack(np.meshgrid(a, b), axis=-1)
    likelihood, prior = (
        Surface(evaluate(points), float(evaluate(plane.mode)))
        for evaluate in (plane.compute_negative_log_likelihood, plane.compute_negative_log_prior)
    )
    notes = _list_notes(model_problem, pair)
    if classical is None:
        notes.append(describe_missing_estimate(name, problem))
    noise = "" if isinstance(problem.noise, Gaussian) else f", {problem.noise.title} noise"
    return plot_contours(
        f"{problem.data.design.response}: prior {model_problem.prior}{noise}",
        [names[j] for j in pair],
        (a, b),
        likelihood,
        prior,
        draws,
        (f"posterior mode ({get_equivalent_estimator_name(problem)})", plane.mode),
        None if unpenalized_point is None else (name, unpenalized_point),
        notes,
        plane.bounds,
    )


class SlopePlane:
    """The negative log likelihood and negative log prior as functions of two slopes, at the mode's sigma."""

    def __init__(self, problem: Problem, mode: Mode, pair: list[int]) -> None:
        self.standard_form = standard_form = build_standard_form(problem)
        self.pair, self.mode, self.center = pair, mode.coef[pair], standard_form.center[pair]
        self.bounds = build_bounds(problem.blocks, problem.basis.latent_count)[:, pair]
        penalized_blocks = [block for block in problem.blocks if any(get_penalty_factors(block))]
        self.is_unpenalized = build_flat_mask(penalized_blocks, problem.coefficient_count)[pair]
        assert mode.sigma is not None
        self._parameters = {"sigma": mode.sigma}
        self._loss_divisor = mode.sigma**standard_form.noise.degree
        self._profiles_intercept = problem.has_flat_intercept
        basis = problem.basis
        self._theta = theta = standard_form.to_theta(mode.coef if mode.latent is None else mode.latent)
        # The change in theta for a unit change in each slope, with all other coefficients fixed.
        self._is_separable, indices = not basis.is_mapped[pair].any(), np.array(pair)[:, None]
        if self._is_separable:
            self._steps = (indices == np.arange(basis.latent_count)) / standard_form.unit
        else:
            self._steps = (
                basis.solve_latent(1.0 * (indices == np.arange(basis.coefficient_count))) / standard_form.unit
            )
        self._residual = standard_form.b - standard_form.A @ theta
        self._columns = standard_form.A @ self._steps.T
        if standard_form.noise.degree == 2:
            # After the intercept is projected out, a 3 x 3 triangular factor determines the sum of squares.
            parts = np.column_stack(
                [standard_form.A[:, : int(self._profiles_intercept)], self._columns, self._residual]
            )
            factor = np.linalg.qr(parts, mode="r")[int(self._profiles_intercept) :]
            self._residual, self._columns = factor[:, -1], factor[:, -3:-1]

    @property
    def row_count(self) -> int:
        """The number of residuals that are evaluated for each point."""
        return len(self._residual)

    def compute_negative_log_likelihood(self, points: Array) -> Array:
        """Evaluate it, up to a constant, at `points` of shape (..., 2)."""
        steps = (points - self.mode).reshape(-1, 2)
        blocks = np.array_split(steps, min(len(steps), 1 + len(steps) * self.row_count // CHUNK_CELLS))
        losses = [self._compute_loss(self._residual - block @ self._columns.T) for block in blocks]
        return np.concatenate(losses).reshape(points.shape[:-1]) / self._loss_divisor

    def _compute_loss(self, residuals: Array) -> Array:
        if self.standard_form.noise.degree == 2:
            return (residuals**2).sum(axis=1) / 2
        if self._profiles_intercept:
            w = self.standard_form.A[:, 0]
            weights = w if np.ptp(w) else None
            median = np.quantile(residuals / w, 0.5, axis=1, weights=weights, method="inverted_cdf")
            residuals -= median[:, None] * w
        return np.abs(residuals).sum(axis=1)

    def compute_negative_log_prior(self, points: Array) -> Array:
        """Evaluate it, up to a constant, at `points` of shape (..., 2)."""
        penalty, changes = np.zeros(points.shape[:-1]), points - self.mode
        for block in self.standard_form.blocks:
            scale, degree = block.compute_scale(self._parameters), get_degree(block)
            l1, l2 = np.divide(get_penalty_factors(block), scale**degree)
            for j in block.column_indices[self._steps[:, block.column_indices].any(axis=0)]:
                theta = self._theta[j] + changes @ self._steps[:, j]
                penalty += l1 * np.abs(theta) + l2 * theta**2 / 2
        return penalty

    def find_likelihood_extent(self) -> Array:
        """Return two corners of the box around the likelihood's contour through the mode.

        Under Laplace noise, both are the mode.
        """
        if self.standard_form.noise.degree == 1:
            return np.array([self.mode, self.mode])
        inverse = np.linalg.pinv(self._columns)
        step = inverse @ self._residual
        half_widths = np.linalg.norm(self._columns @ step) * np.linalg.norm(inverse, axis=1)
        return self.mode + step + np.array([-half_widths, half_widths])

    def compute_prior_half_widths(self) -> Array:
        """Return the half-width on each axis of the prior's contour through the mode.

        It is 0 for a flat prior, and for slopes whose priors are not independent.
        """
        if not self._is_separable:
            return np.zeros(2)
        scale = self.standard_form.unit[self.pair]
        unit_penalty = self.compute_negative_log_prior(self.center + np.diag(scale))
        double_penalty = self.compute_negative_log_prior(self.center + 2 * np.diag(scale))
        is_flat = self.is_unpenalized
        unit_penalty[is_flat], double_penalty[is_flat] = 1, 2
        exponent = np.log2(double_penalty / unit_penalty)
        return (
            ~is_flat * scale * (self.compute_negative_log_prior(self.mode) / unit_penalty) ** (1 / exponent)
        )


def _validate_slope_names(problem: Problem, terms: Sequence[str] | None) -> list[str] | None:
    columns = problem.data.design.columns
    if len(columns) < 2:
        raise BayeslsqError(
            f"The geometry plot needs two slopes; the model has {len(columns)}. Use prior_path."
        )
    if terms is None:
        return None
    selected_slopes = select_terms(terms, columns, problem.data.design.terms)
    if len(selected_slopes) != 2:
        raise BayeslsqError(
            f"terms must be two different slopes, from {format_names(columns)}; found "
            f"{format_names(selected_slopes)}."
        )
    return selected_slopes


def _select_default_pair(problem: Problem, mode: Mode, draws: Array) -> list[int]:
    first_slope = int(problem.data.design.intercept)
    z_scores = np.abs(draws.mean(axis=0)) / np.maximum(draws.std(axis=0), 1e-300)
    top_index, *other_indices = first_slope + np.argsort(-z_scores[first_slope:], kind="stable")
    second_index = next((j for j in other_indices if mode.coef[j] == 0), other_indices[0])
    return sorted([int(top_index), int(second_index)])


def _build_grid(plane: SlopePlane, draws: Array, unpenalized_point: Array | None) -> tuple[Array, Array]:
    """Build a grid over the draws and estimates.

    Include each bold contour whole, unless the draws would become a dot.
    """
    points = np.vstack([np.quantile(draws, [0.002, 0.998], axis=0), plane.mode])
    if unpenalized_point is not None:
        points = np.vstack([points, unpenalized_point])
    max_range = _MAX_RANGE_RATIO * np.ptp(points, axis=0)
    half_widths, has_prior = plane.compute_prior_half_widths(), ~plane.is_unpenalized
    prior_corners = plane.center + np.array([-half_widths, half_widths])
    prior_extents = [np.where(has_prior, corners, plane.mode) for corners in (plane.center, prior_corners)]
    for extent in (*prior_extents, plane.find_likelihood_extent()):
        if (np.ptp(extended := np.vstack([points, extent]), axis=0) <= max_range).all():
            points = extended
    margin = 0.15 * np.ptp(points, axis=0)
    point_count = int(np.clip(np.sqrt(4e7 / max(plane.row_count, 1)), 25, 200))
    uniform_grid = np.linspace(points.min(axis=0) - margin, points.max(axis=0) + margin, point_count).T
    # Grid lines through the prior's center and the mode make the corners and the tangent point exact.
    a, b = (
        np.union1d(line, np.clip([center, mode], line[0], line[-1]))
        for line, center, mode in zip(uniform_grid, plane.center, plane.mode, strict=True)
    )
    return a, b


def _list_notes(problem: Problem, pair: list[int]) -> list[str]:
    notes, other_count = [], len(problem.data.design.columns) - 2
    if other_count:
        notes.append(
            f"The contours hold the other {other_count:,} slope(s) at the mode. The draws and the "
            "unpenalised fit let them vary, so they can be more dispersed and off the likelihood's centre."
        )
    if problem.has_hyperparameters:
        names = ", ".join(map(problem.format_parameter, problem.parameter_priors))
        notes.append(f"The contours and the mode hold {names} at their posterior medians.")
    if problem.is_flat[pair].all():
        notes.append("Both slopes have a flat prior, which has no contours.")
    return notes
