"""The samplers for group effects under normal noise, and under Student-t or Laplace noise."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from bayeslsq.capabilities import StudentLoss
from bayeslsq.data.reduction.row_blocks import RowBlocks
from bayeslsq.errors import LimitError
from bayeslsq.indexing import list_block_slices
from bayeslsq.inference.gibbs.gram_sampler import GramSampler
from bayeslsq.inference.gibbs.sampler_protocol import Chain, order_columns
from bayeslsq.inference.groups.arrays import GroupArrays
from bayeslsq.inference.initial_values import InitialPoint, list_start_points
from bayeslsq.inference.row_starts import find_highest_start
from bayeslsq.kernels.groups import normal_sweep, row_sweep
from bayeslsq.kernels.groups.layout import allocate_workspace
from bayeslsq.kernels.state import DrawBuffer
from bayeslsq.messages import format_option
from bayeslsq.noise.normal import NormalNoise
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.standard_form import StandardForm, build_standard_form
from bayeslsq.solvers.factor import EPS
from bayeslsq.types import Array

_MAX_LOG_DENSITY_ERROR = 0.02  # from rounding, when the effects' fit is subtracted from the squares of y
_MAX_PRODUCT_ERROR = 1e-4  # the relative rounding error of the cross-products that remain
_MIN_LINE_RATE = 0.1


def _orthogonalize_flat_columns(A: Array, flat_count: int) -> Array:
    """Return T such that A T's last `flat_count` columns are orthonormal, and orthogonal to the others."""
    transform, first = np.eye(A.shape[1]), A.shape[1] - flat_count
    if flat_count:
        Q, R = np.linalg.qr(A[:, first:])
        transform[first:] = np.linalg.solve(R, np.hstack([-Q.T @ A[:, :first], np.eye(flat_count)]))
    return transform


class GroupSampler(GramSampler):
    """The state shared by the sweeps of `kernels.groups`.

    `extra` holds each factor's coordinates, then any noise parameter, and then the monitored effects.
    """

    has_fixed_weights = True

    def __init__(self, problem: Problem) -> None:
        self.problem, self._full_form = problem, build_standard_form(replace(problem, noise=NormalNoise()))
        order = order_columns(self._full_form)
        ordered = self._full_form.select_columns(order)
        transform = _orthogonalize_flat_columns(ordered.A, int(np.count_nonzero(ordered.is_flat)))
        self._to_theta = transform[np.argsort(order)].T
        super().__init__(self.prepare_form(replace(ordered, A=ordered.A @ transform)))
        origin = self.initial_draws.theta[0].copy()

        identity = np.eye(len(problem.data.design.columns) + 2)
        columns = problem.basis.transform_columns(identity[:, int(not problem.data.design.intercept) : -1])
        A = (columns * self._full_form.unit) @ self._to_theta.T
        b = identity[:, -1] - columns @ self._full_form.center - A @ origin
        self.arrays = GroupArrays(problem, np.column_stack([A, b]))
        self.layout = self.arrays.build_layout(self.has_fixed_weights, origin)
        self.shifts = self.arrays.build_shifts()
        self._system = self.build_system()
        self._initialize_coordinates()

    def prepare_form(self, standard_form: StandardForm) -> StandardForm:
        """Return the form whose blocks the kernels read."""
        return standard_form

    @abstractmethod
    def build_system(self) -> Any:
        """Return the data as the kernel reads them."""

    @property
    def initial_noise_parameters(self) -> list[float]:
        """The entries of `extra` that follow the coordinates."""
        return []

    def _initialize_coordinates(self) -> None:
        """Start where each of a term's orthonormalized columns varies about as much as the OLS residuals."""
        draws, total_weight, parts = self.initial_draws, self.problem.data.reduction.totals.weight, []
        scales = draws.sigma / np.sqrt(self.problem.data.reduction.mean_precision)
        log_scales = np.log(scales * 0.3 ** (np.arange(len(scales)) % 2))[:, None]
        for block, grams in zip(self.problem.group_blocks, self.arrays.level_grams, strict=True):
            moments, root = grams.sum(axis=0) / total_weight, np.zeros_like(block.basis)
            moments += np.diag(np.where(moments.diagonal() > 0, 1e-10 * moments.diagonal(), 1))
            for term in list_block_slices(block.block_sizes):
                root[term, term] = np.linalg.cholesky(np.linalg.inv(moments[term, term]))
            sd, angles = block.decompose_roots(root)
            parts += [log_scales + np.log(sd), np.tile(angles, (len(scales), 1))]
        others = [*self.initial_noise_parameters, *np.zeros(len(self.layout.monitored_indices))]
        self.set_initial_extra(np.hstack([*parts, np.tile(others, (len(scales), 1))]))
        for f in range(len(self.layout.factors)):
            center = self._select_points(self.initial_draws, f).mean(axis=0)
            self.layout.centers[f, : len(center)] = center

    def _select_points(self, draws: DrawBuffer, f: int) -> Array:
        """Return the variables that move with factor f."""
        record = self.layout.factors[f]
        points = draws.extra[:, record["coordinate_start"] :][:, : record["coordinate_count"]]
        return np.column_stack([points, np.log(draws.sigma)]) if record["moves_sigma"] else points

    def _estimate_costs(self) -> tuple[Array, Array]:
        """Return the multiplications in a turn of each factor, apart from its line moves, and in those."""
        records, width = self.layout.factors, self.arrays.shape[0]
        q, size = records["width"], records["coordinate_count"] + records["moves_sigma"]
        evaluation = records["pattern_count"] * np.where(q < 3, 12 * q, 10 * q**3 + 300) + 100 * size + 100
        levels = self.arrays.effect_counts * (width * (width / 2 + 3 * q) + 40)
        return levels + 9 * evaluation + 4000, 3 * size * evaluation

    @property
    def cost(self) -> float:
        base, lines = self._estimate_costs()
        turn_costs = self.arrays.is_member @ (base + lines * self.layout.factors["line_rate"])
        return float((turn_costs + len(self.columns) ** 3 / 3).sum())

    def adapt_moves(self, draws: DrawBuffer) -> None:
        # Every block keeps `has_funnel`: the fit without the effects overstates the data's information.
        self.is_initial_warmup, (base, lines) = False, self._estimate_costs()
        for f in range(len(self.layout.factors)):
            count, size = (points := self._select_points(draws, f)).shape
            if count < 20:
                continue
            center = points.mean(axis=0)
            covariance = (points - center).T @ (points - center) / count
            variances = np.diag(covariance.diagonal() + 1e-18)
            self.layout.centers[f, :size] = center
            self.layout.roots[f, :size, :size] = np.linalg.cholesky(
                covariance + 1e-8 * variances if count > 8 * size else variances
            )
            self.layout.factors["line_rate"][f] = np.clip(0.2 * base[f] / lines[f], _MIN_LINE_RATE, 1)

    def create_chain(self, rng: np.random.Generator, index: int) -> Chain:
        chain = super().create_chain(rng, index)
        products = self._system.products.copy() if self.has_fixed_weights else np.zeros(self.arrays.shape)
        chain.workspace = allocate_workspace(self.layout, products)
        return chain

    def get_kernel_arguments(self, chain: Chain) -> tuple[Any, ...]:
        return (
            self.target._replace(learns_sigma=False),
            self.layout,
            self.shifts,
            self._system,
            chain.workspace,
        )

    def advance_chain(self, chain: Chain, thin: int, draws: DrawBuffer) -> None:
        effect_draws = np.empty((len(draws.sigma), self.arrays.shape[1]))
        chain.workspace = chain.workspace._replace(effect_draws=effect_draws)
        self.run_kernel(chain, thin, draws)

    def run_kernel(self, chain: Chain, thin: int, draws: DrawBuffer) -> None:
        """Fill `draws` and the chain's `effect_draws`."""
        super().advance_chain(chain, thin, draws)

    def check_precision(self, chain: Chain, inaccurate_count: int, sweep_count: int) -> None:
        state, largest = chain.state, 0.0
        variance = state.sigma[0] ** 2
        for record, grams in zip(self.layout.factors, self.arrays.level_grams, strict=True):
            variances = np.exp(2 * state.extra[record["coordinate_start"] :][: record["width"]])
            largest = max(largest, (grams.diagonal(axis1=1, axis2=2) @ variances).max() / variance)
        squares = sum(
            (
                grams.diagonal(axis1=1, axis2=2).T.ravel()
                @ chain.workspace.effects[self.arrays.get_effect_slice(f)] ** 2
            )
            for f, grams in enumerate(self.arrays.level_grams)
        )
        if EPS * largest > _MAX_PRODUCT_ERROR or EPS * squares / variance > _MAX_LOG_DENSITY_ERROR:
            raise LimitError(
                t"The group effects fit {self.problem.data.design.response!r} almost exactly: sigma fell to "
                t"{state.sigma[0]:.3g}, where too few digits are left to sample it. Remove a group term, "
                t"center the columns of the group terms, or give {format_option('sigma')} a larger known "
                t"value."
            )
        super().check_precision(chain, inaccurate_count, sweep_count)

    def get_parameters(self, draws: DrawBuffer) -> dict[str, Array]:
        """Also return the coordinates and the monitored effects, from which the warm-up sets the thinning."""
        first_effect = draws.extra.shape[-1] - len(self.layout.monitored_indices)
        return super().get_parameters(draws) | {
            "group_coordinates": draws.extra[..., : len(self.layout.coordinates)],
            "monitored_effects": draws.extra[..., first_effect:],
        }

    def write_latent(self, rng: np.random.Generator, draws: DrawBuffer, out: Array) -> None:
        """Fill one row of latent values for each draw."""
        out[:] = self._full_form.to_latent(draws.theta @ self._to_theta)


class NormalGroupSampler(GroupSampler):
    """Prepares and runs `kernels.groups.normal_sweep`."""

    name = "groups"
    kernel = normal_sweep.run_sweeps

    def build_system(self) -> Any:
        return self.arrays.build_cross_products()

    @property
    def cost(self) -> float:
        return super().cost + 4 * len(self._system.values)


class RowGroupSampler(GroupSampler):
    """Prepares and runs `kernels.groups.row_sweep`."""

    name = "group rows"
    kernel = row_sweep.run_sweeps
    has_fixed_weights = False

    def find_initial_points(self) -> list[InitialPoint]:
        """Under Student-t noise, start in the highest mode.

        From least squares, the sweep never leaves the local mode that outliers in both X and y create.
        """
        self._start = find_highest_start(self.problem)
        if self._start is None:
            return super().find_initial_points()
        return [
            point._replace(theta=np.linalg.solve(self._to_theta.T, point.theta))
            for point in list_start_points(self.problem, self._start, self._full_form)
        ]

    def build_system(self) -> Any:
        noise, factors = self.problem.noise, self.arrays.factors
        rows = self.problem.data.get_rows(f"{noise.title} noise")
        blocks = RowBlocks(rows)
        dense = self.arrays.map_columns(blocks.build_shifted_rows(), blocks.origin)
        columns = np.vstack([dense.T, *(factor.columns.T for factor in factors)])
        if rows.weights is not None:
            columns /= noise.compute_row_scales(rows.weights)
        repeats = 1 if rows.frequencies is None else rows.frequencies.astype(int)
        return row_sweep.GroupRows(
            columns=np.ascontiguousarray(np.repeat(columns, repeats, axis=1)),
            codes=np.repeat(np.array([factor.codes for factor in factors], dtype=np.intp), repeats, axis=1),
            is_member=self.arrays.is_member,
            is_student=isinstance(noise, StudentLoss),
            learns_nu="nu" in noise.parameter_priors,
            nu_index=len(self.layout.coordinates),
        )

    @property
    def initial_noise_parameters(self) -> list[float]:
        return [] if self._start is None else [self._start.nu]

    @property
    def cost(self) -> float:
        width, n = self._system.columns.shape
        turn_widths = self.arrays.is_member @ self.layout.factors["width"]
        return super().cost + n * (100 + float((width * (width / 2 + 6 * turn_widths)).sum()))

    def get_parameters(self, draws: DrawBuffer) -> dict[str, Array]:
        nu = {"nu": draws.extra[..., self._system.nu_index]} if self._system.learns_nu else {}
        return super().get_parameters(draws) | nu
