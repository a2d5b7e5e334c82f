"""The marginal likelihood of a normal prior, with sigma and tau integrated out.

At most one of them may lack a closed form. Its logarithm is integrated by the trapezoidal rule, which
converges geometrically on smooth densities, under a change of variable that spaces the nodes widely in the
tails.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayeslsq.priors import PriorBlock, ScalePrior
from bayeslsq.priors.scalar_priors import SigmaDensityPrior
from bayeslsq.types import Array, Indices, Mask

_CORE_LOG_DROP = 9.0  # nodes are evenly spaced down to this far below the highest density
_TAIL_LOG_DROP = 26.0
_MAX_SPACING = 0.25


class Spectra(NamedTuple):
    """Several subsets of columns, each in its singular directions, with one row per subset."""

    squared_values: Array  # padded with zeros
    squared_projections: Array
    residual_squares: Array

    def select_subsets(self, index: Indices | Mask) -> Spectra:
        """Return the spectra of the subsets at `index`."""
        return Spectra(*(field[index] for field in self))

    def compute_fit(self, ratio: Array) -> tuple[Array, Array]:
        """Return the log determinant of y's covariance over sigma**2, and the penalized sum of squares.

        `ratio` is the prior's scale over sigma, and broadcasts to (subset, point), as do the results.
        """
        inflation = 1 + self.squared_values[:, :, None] * np.atleast_2d(ratio**2)[:, None, :]
        squares = (self.squared_projections[:, :, None] / inflation).sum(axis=1)
        return np.log(inflation).sum(axis=1), squares + self.residual_squares[:, None]


@dataclass(frozen=True)
class ScaleModel:
    """The priors of sigma and of one block's scale. A point is the log of the scale with no closed form."""

    block: PriorBlock | None
    sigma: float | SigmaDensityPrior
    dof: float  # the number of observations minus that of the flat coefficients

    @property
    def is_sigma_conjugate(self) -> bool:
        """Whether sigma is unknown, and is integrated out in closed form."""
        scales_with_sigma = self.block is None or self.block.sigma_power == 1
        return not isinstance(self.sigma, float) and self.sigma.density.is_conjugate and scales_with_sigma

    @property
    def integrated_names(self) -> list[str]:
        """The scales that require quadrature. The other methods require that there is at most one."""
        has_sigma = not (isinstance(self.sigma, float) or self.is_sigma_conjugate)
        return ["sigma"] * has_sigma + ([self.block.tau_name] if self.block and self.block.learns_tau else [])

    def compute_parameters(self, points: Array) -> dict[str, Array]:
        """Return a known sigma, and the integrated scale, by name."""
        known = {"sigma": np.full(points.shape, self.sigma)} if isinstance(self.sigma, float) else {}
        return known | {name: np.exp(points) for name in self.integrated_names}

    def compute_ratio(self, points: Array) -> Array:
        """Return the prior's scale over sigma."""
        parameters = {"sigma": np.ones(points.shape)} | self.compute_parameters(points)
        return (
            self.block.compute_scale(parameters) / parameters["sigma"]
            if self.block
            else np.ones(points.shape)
        )

    def compute_inverse_gamma(self, squares: Array) -> tuple[float, Array]:
        """Return the shape and scale of a conjugate sigma**2."""
        assert isinstance(self.sigma, SigmaDensityPrior)
        density = self.sigma.density
        return (self.dof - density.power - 1) / 2, squares / 2 + density.inverse

    def compute_log_density(self, points: Array, log_det: Array, squares: Array) -> Array:
        """Return log p(y, point), for the results of `Spectra.compute_fit`.

        Improper priors count as written.
        """
        parameters = self.compute_parameters(points)
        constant = -self.dof * math.log(2 * math.pi) / 2 + 0 * points
        for name in self.integrated_names:
            prior = self.block.tau if self.block and name != "sigma" else self.sigma
            assert isinstance(prior, SigmaDensityPrior)
            constant += (
                prior.density.compute_log_density(parameters[name]) + points - _get_log_normalizer(prior)
            )
        if self.is_sigma_conjugate:
            shape, result = self.compute_inverse_gamma(squares)
            constant += math.lgamma(shape) - math.log(2) - _get_log_normalizer(self.sigma)
            np.log(result, out=result)
            result *= -shape
        else:
            constant -= self.dof * np.log(parameters["sigma"])
            result = squares * (-0.5 / parameters["sigma"] ** 2)
        result -= log_det / 2
        result += constant
        return result

    def evaluate_spectra(self, spectra: Spectra, points: Array) -> Array:
        """Return log p(y, point), with the axes (subset, point)."""
        return self.compute_log_density(points, *spectra.compute_fit(self.compute_ratio(points)))


def _get_log_normalizer(prior: object) -> float:
    return prior.log_normalizer if isinstance(prior, ScalePrior) else 0.0


@dataclass(frozen=True)
class ScaleGrid:
    """Nodes at evenly spaced `positions`, which `compute_points` maps to points."""

    positions: Array
    spacing: float
    core: tuple[float, float] | None = None  # the map is nearly the identity here; None if it is everywhere

    def compute_points(self, positions: Array) -> tuple[Array, Array]:
        """Return the points at `positions`, and the logs of their quadrature weights."""
        if self.core is None:
            return positions, np.zeros(positions.shape)
        length = 4 * self.spacing
        left = np.exp((self.core[0] - positions) / length - 1)
        right = np.exp((positions - self.core[1]) / length - 1)
        return positions + length * (right - left), np.log(self.spacing * (1 + left + right))


def build_scale_grid(
    model: ScaleModel, spectra: Spectra, log_priors: Array, refinement: float = 1.0
) -> ScaleGrid:
    """Return a grid that resolves the scale's posterior under each subset that has appreciable weight.

    `refinement` divides the spacing, which is otherwise at most one posterior standard deviation.
    """
    if not model.integrated_names:
        return ScaleGrid(np.zeros(1), 1.0)

    def evaluate_points(points: Array) -> Array:
        with np.errstate(all="ignore"):
            values = model.evaluate_spectra(spectra, points) + log_priors[:, None]
        return np.nan_to_num(values, nan=-1e300, neginf=-1e300)

    is_sigma = model.integrated_names == ["sigma"]
    total_squares = (spectra.residual_squares + spectra.squared_projections.sum(axis=1)).max()
    center = math.log((total_squares if is_sigma else spectra.squared_values.max(initial=0)) or 1) / 2
    points = (center if is_sigma else -center) + np.arange(-70.0, 70.0)
    for _ in range(20):  # zoom in on the support
        values = evaluate_points(points)
        first, last = _find_support(values, values.max() - _TAIL_LOG_DROP)
        if last - first > 100:
            break
        points = np.linspace(points[first], points[last], 200)

    # The empty subset leaves tau with the tails of its prior, which are smooth enough for wide spacing.
    rows = values[spectra.squared_values.any(axis=1) | is_sigma] if spectra.squared_values.any() else values
    rows = rows[rows.max(axis=1) > rows.max() - 2 * _CORE_LOG_DROP]
    peaks, row_indices = np.clip(rows.argmax(axis=1), 1, len(points) - 2), np.arange(len(rows))
    curvature = (
        2 * rows[row_indices, peaks] - rows[row_indices, peaks - 1] - rows[row_indices, peaks + 1]
    ).max()
    spacing = min(_MAX_SPACING, (points[1] - points[0]) / math.sqrt(max(curvature, 1e-12))) / refinement
    # Each subset's peak must be in the core, even if only the empty subset has weight.
    rows = np.vstack([rows, values.max(axis=0) - values.max() + rows.max() - _CORE_LOG_DROP + 2])
    low, high = points[list(_find_support(rows, rows.max() - _CORE_LOG_DROP))]
    grid = ScaleGrid(np.arange(low - 40 * spacing, high + 40 * spacing, spacing), spacing, (low, high))
    nodes = grid.compute_points(grid.positions)[0]
    start, stop = np.searchsorted(nodes, points[[first, last]])
    return replace(grid, positions=grid.positions[max(start - 1, 0) : stop + 1])


def _find_support(values: Array, threshold: float) -> tuple[int, int]:
    """Return the indices of the two points that enclose all those with a value above `threshold`."""
    indices = np.flatnonzero(values.max(axis=0) >= threshold)
    return max(indices[0] - 1, 0), min(indices[-1] + 1, values.shape[1] - 1)


def integrate_scales(model: ScaleModel, spectra: Spectra, grid: ScaleGrid) -> Array:
    """Return each subset's log marginal likelihood."""
    points, log_weights = grid.compute_points(grid.positions)
    return np.logaddexp.reduce(model.evaluate_spectra(spectra, points) + log_weights, axis=1)


def sample_points(
    rng: np.random.Generator, model: ScaleModel, spectra: Spectra, grid: ScaleGrid, subset_indices: Indices
) -> Array:
    """Draw a point for each of `subset_indices`, by rejection from a step function over the grid."""
    if grid.core is None:
        return np.zeros(len(subset_indices))

    def evaluate_positions(subsets: Spectra, positions: Array) -> Array:
        points, log_weights = grid.compute_points(positions)
        return model.evaluate_spectra(subsets, points) + log_weights

    values = evaluate_positions(spectra, grid.positions)
    # Between two nodes the log density exceeds the larger by about an eighth of its second difference.
    curvatures = np.pad(np.abs(np.diff(values, 2, axis=1)), ((0, 0), (1, 1)), mode="edge").clip(max=8)
    bounds = np.maximum(values[:, 1:], values[:, :-1]) + np.maximum(curvatures[:, 1:], curvatures[:, :-1]) / 4
    cdf = np.cumsum(np.exp(bounds - bounds.max(axis=1, keepdims=True)), axis=1)
    positions, pending = np.empty(len(subset_indices)), np.arange(len(subset_indices))
    while len(pending):
        rows = subset_indices[pending]
        cells = (cdf[rows] < (rng.random(len(rows)) * cdf[rows, -1])[:, None]).sum(axis=1)
        positions[pending] = grid.positions[cells] + grid.spacing * rng.random(len(rows))
        proposed = evaluate_positions(spectra.select_subsets(rows), positions[pending, None])
        pending = pending[bounds[rows, cells] - proposed[:, 0] > rng.standard_exponential(len(rows))]
    return grid.compute_points(positions)[0]
