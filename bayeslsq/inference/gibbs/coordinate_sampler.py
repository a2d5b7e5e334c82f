"""The sampler for normal noise with at least as many rows as columns, or as effective columns."""

from dataclasses import replace

import numpy as np
from scipy.linalg import eigh

from bayeslsq.inference.exact.gaussian_posterior import decompose_standard_form
from bayeslsq.inference.gibbs.normal_approximation import fit_normal_approximation
from bayeslsq.inference.gibbs.sampler_protocol import Chain, Sampler
from bayeslsq.inference.initial_values import tabulate_tau_marginal
from bayeslsq.kernels.state import DrawBuffer
from bayeslsq.kernels.sweeps import segment_sweep
from bayeslsq.kernels.sweeps.coordinate_sweep import GROUP_SIZE, LANE_COUNT, CoordinateSystem, run_sweeps
from bayeslsq.problem.standard_form import StandardForm
from bayeslsq.solvers.orthogonal_columns import compute_column_norms

_SLOW_EIGENVALUE = 0.14  # the direction of a smaller eigenvalue gets a separate move
# Over-relaxation: larger values speed up the means, at a cost to the tails.
_COORDINATE_RELAXATION, _DIRECTION_RELAXATION = 0.75, 0.6
_MIN_WIDE_ROWS, _MAX_WIDE_COLUMNS = 100, 1500
# Below these, segment moves are faster. The second applies where coordinate moves need many directions.
_MAX_PRIOR_FRACTION, _MAX_CORRELATED_PRIOR_FRACTION = 0.4, 0.58


def prefers_coordinates(standard_form: StandardForm) -> bool:
    """Return whether coordinate moves beat the dual sweep on a wide form without flat columns.

    They mix well unless the prior lets the fit come close to interpolating y. That is judged under a normal
    prior, at the largest plausible tau. The choice affects only the speed.
    """
    (m, p), (block, *other_blocks) = standard_form.A.shape, standard_form.blocks
    has_one_ratio = block.sigma_power == 1 or isinstance(standard_form.sigma, float)
    if other_blocks or not has_one_ratio or m < _MIN_WIDE_ROWS or p > min(3 * m, _MAX_WIDE_COLUMNS):
        return False
    posterior, norms = decompose_standard_form(standard_form), compute_column_norms(standard_form.A)
    if not norms.any():
        return False
    if block.learns_tau:
        taus, _, log_densities = tabulate_tau_marginal(posterior, norms[norms > 0])
        ratio = 1.3 * taus[log_densities >= log_densities.max() - 7].max(initial=0)  # half a step beyond
    else:
        ratio = 1.5 * posterior.compute_ratio({"sigma": standard_form.sigma})[0]  # for a Laplace prior's sd
    effective_count = np.sum(1 - 1 / (1 + (ratio * posterior.spectrum.values) ** 2))
    # The reciprocal of sigma's autocorrelation time, times the ratio of the costs of the two sweeps.
    efficiency = (1 - effective_count / standard_form.n) ** 2
    return bool(efficiency * (p / 4 + m) * m**2 > p * (p + 100))


class CoordinateSampler(Sampler):
    """Prepares and runs `kernels.sweeps.coordinate_sweep`, or `segment_sweep` if warm-up finds it faster."""

    name = "coordinates"
    kernel = run_sweeps

    def __init__(self, standard_form: StandardForm) -> None:
        system = np.column_stack([standard_form.A, standard_form.b])
        if np.tril(system, -1).any() or len(system) > system.shape[1]:
            system = np.linalg.qr(system, mode="r")
        super().__init__(replace(standard_form, A=system[:, :-1], b=system[:, -1]))
        self._gram = self.columns @ self.columns.T
        p, m = self.columns.shape
        self._padded_columns = np.pad(self.columns, ((0, -p % GROUP_SIZE), (0, -m % LANE_COUNT)))
        self._padded_y = np.pad(self.y, (0, -m % LANE_COUNT))
        groups = self._padded_columns.reshape(-1, GROUP_SIZE, len(self._padded_y))
        self._group_grams = groups @ groups.mT
        self._system = self._build_system(self.initial_draws.select_draws([0]))
        self._approximation: segment_sweep.NormalApproximation | None = None

    @property
    def cost(self) -> float:
        p = len(self.columns)
        return (p + 4 * len(self._system.directions)) * (p + 100) + 2000

    def adapt_moves(self, draws: DrawBuffer) -> None:
        super().adapt_moves(draws)
        scales = self.compute_block_scales(draws)
        self._approximation, fraction = fit_normal_approximation(
            self.standard_form, self._gram, draws, scales
        )
        if fraction > _MAX_PRIOR_FRACTION:
            self._system = self._build_system(draws)
            is_correlated = 8 * len(self._system.directions) >= len(self.columns)
            if not (is_correlated and fraction < _MAX_CORRELATED_PRIOR_FRACTION):
                self._approximation = None

    def advance_chain(self, chain: Chain, thin: int, draws: DrawBuffer) -> None:
        if self._approximation is None:
            super().advance_chain(chain, thin, draws)
        else:
            arguments = (self.target, self.mixtures, self._system, self._approximation)
            segment_sweep.run_sweeps(chain.rng, *arguments, self.is_initial_warmup, chain.state, thin, draws)

    def _build_system(self, draws: DrawBuffer) -> CoordinateSystem:
        """Coordinate moves mix slowly along the smallest eigenvectors of the precision with unit diagonal."""
        precision = self._gram + np.diag(np.median(draws.sigma) ** 2 * self.estimate_prior_precision(draws))
        norms = np.sqrt(precision.diagonal())
        values, vectors = eigh(precision / norms / norms[:, None], driver="evd", check_finite=False)
        is_slow = values < _SLOW_EIGENVALUE
        directions = np.array(vectors[:, is_slow].T / norms, order="C")
        images = directions @ self._padded_columns[: len(norms)]
        return CoordinateSystem(
            columns=self._padded_columns,
            y=self._padded_y,
            group_grams=self._group_grams,
            directions=directions,
            images=images,
            squares=np.append(self._gram.diagonal(), (images**2).sum(axis=1)),
            coordinate_relaxation=_COORDINATE_RELAXATION
            * float(np.clip(1.3 * (1 - values[~is_slow][0]), 0, 1)),
            direction_relaxation=_DIRECTION_RELAXATION,
        )
