"""The sampler for absolute loss with many more rows than columns."""

from functools import cached_property

import numpy as np
from scipy.linalg import eigh, solve_triangular

from bayeslsq.inference.gibbs.sampler_protocol import Sampler, build_mixtures
from bayeslsq.kernels.state import DrawBuffer
from bayeslsq.kernels.sweeps.direction_sweep import DirectionSystem, run_sweeps
from bayeslsq.problem.standard_form import StandardForm
from bayeslsq.solvers.factor import compress_rows
from bayeslsq.types import Array

SLICE_FRACTION = 0.04  # of the moves, once the normal approximation is fitted


class DirectionSampler(Sampler):
    """Prepares and runs `kernels.sweeps.direction_sweep`."""

    name = "directions"
    kernel = run_sweeps
    warmup_sweeps = 150

    def __init__(self, standard_form: StandardForm) -> None:
        super().__init__(standard_form)
        degrees = self.target.blocks["degree"]
        self.mixtures = build_mixtures(
            {b: block for b, block in enumerate(standard_form.blocks) if degrees[b] == 2}
        )
        self._system = self._build_system(self.initial_draws.select_draws([0]))

    @property
    def cost(self) -> float:
        p, n = self.columns.shape
        return p * (n + 5 * p + 300) * (1 + 4 * self._system.slice_fraction)

    def adapt_moves(self, draws: DrawBuffer) -> None:
        super().adapt_moves(draws)
        self._system = system = self._build_system(draws)
        if len(draws.sigma) < 50:
            return
        low, median, high = np.quantile(draws.theta @ system.duals.T, [0.16, 0.5, 0.84], axis=0)
        variances = np.maximum((high - low) / 2, 1e-6) ** 2
        self._system = system._replace(
            data_precisions=system.data_precisions / variances,
            block_precisions=system.block_precisions / variances[:, None],
            linear_terms=system.linear_terms * median / variances,
            slice_fraction=SLICE_FRACTION,
        )

    @cached_property
    def _unweighted_factor(self) -> Array:
        return compress_rows(np.array(self.standard_form.A))

    def compute_data_factor(self, draws: DrawBuffer) -> Array:
        """Return a square root of the likelihood's approximate precision at sigma = 1."""
        return self._unweighted_factor

    def _build_system(self, draws: DrawBuffer) -> DirectionSystem:
        """Find directions that stay about uncorrelated at any ratio of sigma to the scales."""
        sigma, roots = np.median(draws.sigma), np.sqrt(self.estimate_prior_precision(draws))
        factor = compress_rows(np.vstack([self.compute_data_factor(draws) / sigma, np.diag(roots)]))
        inverse = solve_triangular(factor, np.eye(len(factor)))
        prior_part = inverse * roots[:, None]
        rotation = eigh(prior_part.T @ prior_part)[1]
        directions = np.array((inverse @ rotation).T, order="C")
        # The fraction of each direction's unit precision that comes from each block.
        fractions = np.empty((len(directions), len(self.target.blocks)))
        for b, block in enumerate(self.standard_form.blocks):
            fractions[:, b] = ((directions * roots)[:, block.column_indices] ** 2).sum(axis=1)
        return DirectionSystem(
            columns=self.columns,
            y=self.y,
            directions=directions,
            images=directions @ self.columns,
            duals=np.array(rotation.T @ factor, order="C"),
            data_precisions=(1 - fractions.sum(axis=1)).clip(0) * sigma**2,
            block_precisions=fractions * self.compute_block_scales(draws) ** 2,
            linear_terms=np.full(len(directions), sigma**2),
            slice_fraction=1.0,
        )
