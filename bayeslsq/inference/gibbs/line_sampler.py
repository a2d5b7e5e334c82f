"""The sampler for bounds, the elastic net, and local scales under absolute loss."""

import math
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from bayeslsq.capabilities import ConvexPenalty
from bayeslsq.inference.gibbs.sampler_protocol import Chain, Sampler, build_mixtures
from bayeslsq.kernels.state import DrawBuffer
from bayeslsq.kernels.sweeps.line_scale_updates import Penalties, ScaleMoves
from bayeslsq.kernels.sweeps.line_sweep import LineSystem, run_sweeps
from bayeslsq.problem.standard_form import StandardForm
from bayeslsq.types import Array

_LEADING_COLUMNS_PER_ROW = 2  # with fewer, the compensating steps are large beside the prior's scale
_MIN_SINGULAR_VALUE = 1e-4  # relative to the largest; the residual is not rescaled along smaller ones


class LineSampler(Sampler):
    """Prepares and runs `kernels.sweeps.line_sweep`."""

    name = "lines"
    kernel = run_sweeps

    def __init__(self, standard_form: StandardForm) -> None:
        super().__init__(standard_form)
        blocks = standard_form.blocks
        self.mixtures = build_mixtures(
            {b: block for b, block in enumerate(blocks) if not isinstance(block, ConvexPenalty)}
        )
        # Given its latent variances, any other scale mixture is normal.
        l1, l2, degrees = np.array(
            [(*b.penalty_factors, b.degree) if isinstance(b, ConvexPenalty) else (0, 1, 2) for b in blocks],
            dtype=float,
        ).T.copy()
        self._penalties = Penalties(l1, l2, degrees.astype(np.intp), *standard_form.bounds)
        self._squares = np.einsum("ji,ji->j", self.columns, self.columns)
        self._tune_moves(self.initial_draws.select_draws([-1 if len(self.initial_draws.sigma) > 2 else 0]))

    @property
    def cost(self) -> float:
        (p, m), leading_count = self.columns.shape, self._system.couplings.shape[1]
        line_cost = (3 * m + 2 * leading_count + 150) * (1 + 2 * self._system.has_bounds)
        return p * line_cost + len(self._moves.widths) * (p * (m + 30) + 30 * m + 2000)

    def adapt_moves(self, draws: DrawBuffer) -> None:
        super().adapt_moves(draws)
        self._tune_moves(draws)

    def _estimate_precisions(self, draws: DrawBuffer) -> Array:
        """Return the precisions of normal factors that approximate each coefficient's prior and bounds.

        Near a bound the density is about exponential, so its sd is the mean distance from that bound.
        """
        precisions = self.estimate_prior_precision(draws)
        conditional_precisions = precisions + self._squares / np.median(draws.sigma) ** 2
        distances = np.abs(draws.theta.mean(axis=0) - self.standard_form.bounds)
        with np.errstate(divide="ignore"):
            min_distances = np.where(conditional_precisions > 0, conditional_precisions**-0.5, 1.0)
        distances = np.where(distances > 0, distances, min_distances)
        return precisions + (distances**-2.0).sum(axis=0)

    def _tune_moves(self, draws: DrawBuffer) -> None:
        """The least constrained coefficients lead, so that a bound seldom limits another one's step."""
        p, m = self.columns.shape
        sigma = np.median(draws.sigma)
        precisions = self._estimate_precisions(draws)
        norms = np.sqrt(precisions + self._squares / sigma**2)
        order = np.argsort(precisions / norms**2, kind="stable")
        count = min(p, _LEADING_COLUMNS_PER_ROW * m + 20)
        columns, leading = self.columns[order], order[:count]
        scaled = columns[:count].T / (sigma * norms[leading])
        factor = np.linalg.qr(
            np.vstack([scaled, np.diag(np.sqrt(precisions[leading]) / norms[leading])]), "r"
        )
        inverse = solve_triangular(factor, np.eye(count), check_finite=False) / norms[leading, None]
        couplings = np.empty((p, count))
        couplings[:count] = np.triu(inverse / inverse.diagonal(), 1).T
        pseudoinverse, rank = np.zeros((0, m)), 0
        if p >= m:
            couplings[count:] = columns[count:] @ (-(columns[:count].T @ inverse) @ inverse.T / sigma**2)
            weights = (precisions[leading] + 1e-4 * norms[leading] ** 2) ** -0.5
            U, values, Vt = np.linalg.svd(columns[:count] * weights[:, None], full_matrices=False)
            rank = int(np.count_nonzero(values > _MIN_SINGULAR_VALUE * values[0]))
            pseudoinverse = weights[:, None] * U[:, :rank] / values[:rank] @ Vt[:rank]
        lower, upper = self.standard_form.bounds.take(order, axis=1)
        self._system = LineSystem(
            columns=self.columns,
            y=self.y,
            order=order,
            lower=lower,
            upper=upper,
            couplings=couplings,
            images=columns + couplings @ columns[:count],
            has_bounds=self.standard_form.has_bounds,
            pseudoinverse=pseudoinverse,
        )
        self._moves = self._build_scale_moves(draws, rank)

    def _build_scale_moves(self, draws: DrawBuffer, rank: int) -> ScaleMoves:
        """Return the moves of each scale alone, and with the coefficients or residuals that constrain it."""
        blocks, n, moves = self.standard_form.blocks, self.target.row_count, []
        is_learned, origin = 1.0 * self.target.blocks["learns_tau"], np.zeros(len(self.columns))

        def add_move(
            sigma_exponent: float,
            tau_exponents: Array,
            information: float,
            theta_exponent: float = 0.0,
            block_index: int = -1,
            center: Array = origin,
        ) -> None:
            dimension = rank if block_index < 0 else blocks[block_index].size
            width = min(8.0, 12 / math.sqrt(information + 1))
            moves.append(
                (sigma_exponent, tau_exponents, theta_exponent, dimension, width, block_index, center)
            )

        if self.target.learns_sigma:
            add_move(1.0, -is_learned, self.target.noise_degree * n)
            if rank:
                add_move(1.0, -is_learned, n - rank + 16, 1.0)
        for b, (block, scale) in enumerate(zip(blocks, self.compute_block_scales(draws), strict=True)):
            if block.learns_tau:
                tau_exponents = 1.0 * (np.arange(len(blocks)) == b)
                add_move(0.0, tau_exponents, block.size)
                if self.target.blocks[b]["has_funnel"]:
                    add_move(0.0, tau_exponents, 8.0, 1.0, b)
            elif self.target.learns_sigma and block.sigma_power and 2 * block.size > n:
                exponent = block.sigma_power * block.compute_normalizer_slope(scale) / block.size
                add_move(1.0, -is_learned, n, exponent, b, self._find_center(draws))
        fields: list[Any] = [np.array([move[i] for move in moves], dtype=float) for i in range(7)]
        fields[1], fields[6] = fields[1].reshape(-1, len(blocks)), fields[6].reshape(-1, len(origin))
        fields[5] = fields[5].astype(np.intp)
        return ScaleMoves(*fields)

    def _find_center(self, draws: DrawBuffer) -> Array:
        """Return about the point to which the posterior contracts with sigma: the mean, or a near bound."""
        mean, bounds = draws.theta.mean(axis=0), self.standard_form.bounds
        return np.select(list(np.abs(mean - bounds) < 3 * draws.theta.std(axis=0)), list(bounds), mean)

    def get_kernel_arguments(self, chain: Chain) -> tuple[Any, ...]:
        return self._penalties, self._system, self._moves
