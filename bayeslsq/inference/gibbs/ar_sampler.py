"""The sampler for AR errors with learned coefficients, and more rows than columns."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayeslsq.data.reduction.ar_statistics import LagStatistics
from bayeslsq.inference.gibbs.gram_sampler import GramSampler
from bayeslsq.inference.gibbs.sampler_protocol import Chain
from bayeslsq.kernels.series_gram import SeriesRows
from bayeslsq.kernels.state import DrawBuffer
from bayeslsq.kernels.sweeps.ar_sweep import AngleMoves, run_sweeps
from bayeslsq.noise.autoregression import MAX_ARCTANH_RHO
from bayeslsq.noise.protocol import Parameters
from bayeslsq.problem.standard_form import StandardForm
from bayeslsq.solvers.ridge import solve_ridge
from bayeslsq.types import Array

_MAX_COLLAPSED_FLAT_COUNT = 3
# With more rows per column, and angles this well determined, the slopes barely constrain the angles.
_MIN_ROWS_PER_COLUMN, _MAX_ANGLE_SD = 8, 0.25
_SLICE_FRACTION = 0.15  # of the moves of such angles


def _build_series_rows(statistics: LagStatistics) -> SeriesRows:
    """The filters are 1 - L, 1 + L and each (1 - L**2) L**j, so nothing cancels near a root of 1 or -1."""
    order, segments = statistics.cov.order, statistics.segments
    filters = np.eye(order + 1, k=-2) - np.eye(order + 1)
    filters[:2, :2] = [[1, -1], [1, 1]]
    filtered = np.tensordot(filters, statistics.lagged, 1)
    pairs = ((a, b, filtered[a].T @ filtered[b]) for a in range(order + 1) for b in range(a + 1))
    return SeriesRows(
        to_weights=np.array(np.linalg.inv(filters.T), order="C"),
        products=np.array([product + (b < a) * product.T for a, b, product in pairs]),
        regular_count=float(statistics.regular_count),
        segment_rows=np.array(statistics.segment_rows, order="C"),
        starts=segments.starts,
        lengths=segments.lengths,
        multiplicities=statistics.multiplicities,
        distance_indices=segments.get_distance_indices(np.arange(len(segments.distances))),
        distances=segments.distinct_distances,
    )


def find_orthogonal_basis(statistics: LagStatistics) -> Array:
    """Return combinations of the columns that are nearly orthogonal under every rho, the smoothest last.

    Without them, dummies that add up to a constant would become collinear as rho nears 1.
    """
    pacf = np.zeros((statistics.cov.order, 2))
    pacf[0] = np.tanh([MAX_ARCTANH_RHO, -MAX_ARCTANH_RHO])
    differences, totals = statistics.whiten_rows(pacf)[0] / np.cosh(MAX_ARCTANH_RHO)
    Q, R = np.linalg.qr(np.vstack([differences, totals]))
    return np.linalg.solve(R, np.linalg.svd(Q[: len(differences)], full_matrices=False)[2].T)


class ARSampler(GramSampler):
    """Prepares and runs `kernels.sweeps.ar_sweep`."""

    name = "rho"
    kernel = run_sweeps
    warmup_sweeps = 150
    proposes_mode_jumps = True

    def __init__(self, standard_form: StandardForm, statistics: LagStatistics, initial_pacf: Array) -> None:
        """`statistics` has the columns of [A b]."""
        self._statistics = statistics
        pilot = self._whiten_form(standard_form, initial_pacf)[0]
        super().__init__(pilot)
        self.set_initial_extra(np.arctanh(initial_pacf.clip(-0.999, 0.999)))
        norms = np.linalg.norm(pilot.A, axis=0)
        self._origin = solve_ridge(pilot.A / norms, pilot.b, 1e-14) / norms
        combination = np.append(-self._origin, 1)
        self._rows = _build_series_rows(
            statistics.map_columns(lambda rows: np.column_stack([rows[:, :-1], rows @ combination]))
        )
        self._moves = AngleMoves(
            np.zeros(len(initial_pacf)), np.ones(len(initial_pacf)), 1.0, 0, MAX_ARCTANH_RHO
        )

    def _whiten_form(self, standard_form: StandardForm, pacf: Array) -> tuple[StandardForm, float]:
        (rows,), (log_det,) = self._statistics.whiten_rows(pacf[:, None])
        return replace(standard_form, A=rows[:, :-1], b=rows[:, -1]), log_det

    @property
    def cost(self) -> float:
        (pair_count, width, _), order = self._rows.products.shape, len(self._moves.sds)

        def estimate_cost(width: int) -> float:
            filter_cost = self._rows.lengths.sum() * (width**2 / 2 + 6 * order * (width + order) + 200)
            return float((width / 2 + pair_count + 20) * width**2 + filter_cost + 1000)

        return 2 * estimate_cost(width) + (1 + order * (1 + 5 * self._moves.slice_fraction)) * estimate_cost(
            width - self._moves.first_collapsed
        )

    def adapt_moves(self, draws: DrawBuffer) -> None:
        super().adapt_moves(draws)
        k, sds, min_sd = len(self.columns), draws.extra.std(axis=0), self.target.row_count**-0.5
        is_regular = sds.max() < _MAX_ANGLE_SD and len(draws.sigma) >= 50
        is_separable = is_regular and self.target.row_count >= _MIN_ROWS_PER_COLUMN * k
        collapsed_count = min(int(self.standard_form.is_flat.sum()), _MAX_COLLAPSED_FLAT_COUNT)
        self._moves = AngleMoves(
            centers=np.median(draws.extra, axis=0),
            sds=np.maximum(sds, min_sd),
            slice_fraction=_SLICE_FRACTION if is_regular else 1.0,
            first_collapsed=k - collapsed_count if is_separable else 0,
            max_angle=MAX_ARCTANH_RHO,
        )

    def create_chain(self, rng: np.random.Generator, index: int) -> Chain:
        rows = self._rows
        centered = rows._replace(products=rows.products.copy(), segment_rows=rows.segment_rows.copy())
        return replace(super().create_chain(rng, index), workspace=centered)

    def get_kernel_arguments(self, chain: Chain) -> tuple[Any, ...]:
        return self._rows, chain.workspace, self._origin, self._moves

    def get_parameters(self, draws: DrawBuffer) -> dict[str, Array]:
        pacf = np.moveaxis(np.tanh(draws.extra), -1, 0)
        return super().get_parameters(draws) | dict(
            zip(self._statistics.cov.parameter_names, pacf, strict=True)
        )

    def compute_log_density(self, theta: Array, parameters: Parameters) -> float:
        pacf = np.array(self._statistics.cov.get_pacf(parameters))
        if not np.abs(pacf).max() < np.tanh(MAX_ARCTANH_RHO):
            return -np.inf
        standard_form, log_det = self._whiten_form(self.standard_form, pacf)
        return standard_form.compute_log_density(theta, parameters) + float(
            np.log1p(-(pacf**2)).sum() - log_det / 2
        )
