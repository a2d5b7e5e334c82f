"""The collapsed sampler for a fixed least-squares system, and the tuning of its moves."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayeslsq.errors import LimitError
from bayeslsq.inference.coefficient_transform import CoefficientTransform
from bayeslsq.inference.selection.subset_model import eliminate_flat_columns
from bayeslsq.kernels.scale_density import ScaleDensity
from bayeslsq.kernels.selection.subset_factor import Columns
from bayeslsq.kernels.selection.sweep import SelectionDraws, SelectionState, Terms, run_sweeps
from bayeslsq.kernels.state import BLOCK_DTYPE, Target
from bayeslsq.limits import MAX_INCLUDED_COLUMNS
from bayeslsq.priors import ScalePrior
from bayeslsq.priors.spike_slab import SpikeSlabBlock
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.standard_form import StandardForm
from bayeslsq.types import Array, Indices, Mask

_GRAM_CELLS = 4_000_000  # of the stored rows of X'X, unless they would be fewer than `_MIN_GRAM_ROWS`
_MIN_GRAM_ROWS = 128
_MIN_LIKELY_PROBABILITY = 0.1  # from this to 1 minus this, a term is visited in every sweep
_STAY_WEIGHT = 0.03  # beside the fourth powers of the correlations, so that isolated terms propose few swaps
_VISITS_PER_SWEEP = 150  # to terms of low probability


@dataclass
class SelectionChain:
    """One chain's generator and state. `latents` is for the unknowns that change the system."""

    rng: np.random.Generator
    state: SelectionState
    latents: dict[str, Any] = field(default_factory=dict)


class CollapsedSampler:
    """Samples the terms' inclusion with the coefficients integrated out.

    A block without a spike is one term that is always included. The kernel's columns are in block order.
    """

    def __init__(self, problem: Problem, standard_form: StandardForm) -> None:
        self.problem, blocks = problem, problem.blocks
        self.penalized = np.concatenate([block.column_indices for block in blocks])
        self.order = np.searchsorted(np.sort(self.penalized), self.penalized)
        elimination = eliminate_flat_columns(standard_form)
        self._transform = CoefficientTransform(standard_form, elimination, self.penalized)
        self.y = np.array(elimination.y)
        self.columns = build_columns(elimination.X.T[self.order], elimination.y)

        sizes = [np.bincount(b.term_indices) if isinstance(b, SpikeSlabBlock) else [b.size] for b in blocks]
        block_indices = np.repeat(np.arange(len(blocks)), list(map(len, sizes)))
        log_odds = np.full((len(blocks), max(map(len, sizes))), np.inf)
        records, start = [], 0
        for block, row in zip(blocks, log_odds, strict=True):
            if isinstance(block, SpikeSlabBlock):
                count = block.term_count
                row[:count] = np.diff(block.compute_log_subset_prior(np.arange(count + 1), count))
            prior = block.tau.density if isinstance(block.tau, ScalePrior) else ScaleDensity()
            records.append(
                (
                    start,
                    start := start + block.size,
                    block.sigma_power,
                    2,
                    tuple(prior),
                    block.learns_tau,
                    0,
                    0,
                )
            )
        sigma = standard_form.sigma
        self.target = Target(
            row_count=float(standard_form.n - len(elimination.target)),
            noise_degree=2,
            learns_sigma=problem.learns_sigma,
            sigma_prior=sigma if isinstance(sigma, ScaleDensity) else ScaleDensity(),
            blocks=np.array(records, dtype=BLOCK_DTYPE),
        )
        self.has_spike: Mask = np.isfinite(log_odds[block_indices, 0])
        self.terms = Terms(
            starts=np.append(0, np.concatenate(sizes).cumsum()),
            block_indices=block_indices,
            log_odds=log_odds,
            is_g_prior=problem.selection_blocks[0].has_g_prior,
            visit_rates=np.ones(len(block_indices)),
            update_rates=np.ones(len(block_indices)),
            swap_terms=np.zeros(0, dtype=np.intp),
            swap_weights=np.zeros((0, 0)),
        )
        self._max_gram_rows = max(_MIN_GRAM_ROWS, _GRAM_CELLS // len(self.penalized))
        self._inverse_norms = np.divide(
            1, np.sqrt(self.columns.squares), out=np.zeros(len(self.order)), where=self.columns.squares > 0
        )
        self._store_terms(
            np.maximum.reduceat(np.abs(self.columns.products) * self._inverse_norms, self.terms.starts[:-1])
        )

    def _compute_gram_rows(self, priorities: Array, count: int) -> tuple[Indices, Indices, Array, Array]:
        """Select the at most `count` terms of highest priority whose rows of X'X are within the budget.

        Return those terms, their columns, the rows, and each term's greatest correlation with every term.
        """
        values, starts, sizes = self.columns.values, self.terms.starts, np.diff(self.terms.starts)
        order = np.argsort(-priorities, kind="stable")[:count]
        terms = np.sort(order[: max(1, np.count_nonzero(sizes[order].cumsum() <= self._max_gram_rows))])
        indices = np.flatnonzero(np.repeat(np.isin(np.arange(len(sizes)), terms), sizes))
        gram = (values if len(indices) == len(values) else values[indices]) @ values.T
        correlations = np.abs(gram)
        correlations *= self._inverse_norms
        correlations *= self._inverse_norms[indices, None]
        if len(sizes) < len(values):
            correlations = np.maximum.reduceat(correlations, starts[:-1], axis=1)
            correlations = np.maximum.reduceat(correlations, np.searchsorted(indices, starts[terms]), axis=0)
        return terms, indices, gram, correlations

    def _store_terms(self, priorities: Array) -> None:
        """Store the rows of X'X of the terms of highest priority, and allow swaps among those terms."""
        terms, indices, gram, correlations = self._compute_gram_rows(
            np.where(self.has_spike, priorities, np.inf), len(priorities)
        )
        gram_rows, swap_terms = np.full(len(self.order), -1), terms[self.has_spike[terms]]
        gram_rows[indices] = np.arange(len(indices))
        weights = np.square(np.square(correlations[:, swap_terms][self.has_spike[terms]])) + 1e-9
        np.fill_diagonal(weights, _STAY_WEIGHT)
        self.columns = self.columns._replace(gram=gram, gram_rows=gram_rows)
        self.terms = self.terms._replace(
            swap_terms=swap_terms, swap_weights=np.ascontiguousarray(weights.cumsum(axis=1))
        )

    def adapt_moves(self, probabilities: Array) -> None:
        """Concentrate the work on terms with high `probabilities` of inclusion, and their neighbors."""
        self.terms = self.terms._replace(
            update_rates=np.clip((1 - probabilities) / _MIN_LIKELY_PROBABILITY, 0.1, 1)
        )
        if len(self.penalized) > self._max_gram_rows:
            count = max(1, int(np.count_nonzero(probabilities > _MIN_LIKELY_PROBABILITY)))
            terms, _, _, correlations = self._compute_gram_rows(probabilities, count)
            neighbor_priorities = (np.square(np.square(correlations)) * probabilities[terms, None]).max(
                axis=0
            )
            self._store_terms(probabilities := np.maximum(probabilities, neighbor_priorities))
        min_rate = min(0.1, _VISITS_PER_SWEEP / len(probabilities))
        self.terms = self.terms._replace(
            visit_rates=np.clip(probabilities / _MIN_LIKELY_PROBABILITY, min_rate, 1)
        )

    def create_chain(self, rng: np.random.Generator, index: int) -> SelectionChain:
        """Return a chain at the empty subset or, for an odd `index` and few columns, at the full one."""
        dof, count, sigma = max(self.target.row_count, 1), len(self.has_spike), self.problem.sigma
        initial_tau = np.sqrt(dof if self.terms.is_g_prior else dof / (self.columns.squares.mean() or dof))
        state = SelectionState(
            is_included=~self.has_spike | (index % 2 == 1 and len(self.penalized) < min(100, dof / 2)),
            sigma=np.array([sigma if isinstance(sigma, float) else np.sqrt(self.y @ self.y / dof) or 1.0]),
            tau=np.array([block.get_tau({block.tau_name: initial_tau}) for block in self.problem.blocks]),
            probability_sums=np.zeros(count),
            visit_counts=np.zeros(count),
        )
        return SelectionChain(rng, state)

    def estimate_cost(self, chain: SelectionChain) -> float:
        """Return the approximate number of multiplications in a sweep from the chain's current subset."""
        sizes = np.diff(self.terms.starts)
        size = float(sizes[chain.state.is_included].sum() + sizes.max() + 4)
        return float(
            (self.terms.visit_rates @ sizes + 4 * size) * (size**2 + 200)
            + size * len(self.y)
            + 10 * len(sizes)
        )

    def run_kernel(
        self, chain: SelectionChain, y: Array, columns: Columns, thin: int, count: int
    ) -> SelectionDraws:
        """Return `count` draws of theta for this system, one every `thin` sweeps."""
        state, capacity = chain.state, min(len(self.penalized), 2 * MAX_INCLUDED_COLUMNS)
        draws = SelectionDraws(
            np.zeros((count, len(self.penalized))),
            np.empty((count, len(state.is_included)), dtype=bool),
            np.empty(count),
            np.empty((count, len(state.tau))),
        )
        if not run_sweeps(chain.rng, y, columns, self.terms, self.target, state, capacity, thin, draws):
            raise LimitError(
                f"Under SpikeSlab, a chain reached {capacity:,} included columns, which is the limit. Lower "
                "SpikeSlab's inclusion, or use a prior without a spike."
            )
        return draws

    def get_parameters(self, draws: SelectionDraws) -> dict[str, Array]:
        """Return sigma and each learned tau, by name."""
        blocks = enumerate(self.problem.blocks)
        return {"sigma": draws.sigma} | {
            block.tau_name: draws.tau[:, b] for b, block in blocks if block.learns_tau
        }

    def advance_chain(self, chain: SelectionChain, thin: int, latent: Array) -> tuple[Mask, dict[str, Array]]:
        """Fill each row of `latent` after `thin` sweeps, and return the included terms and the parameters."""
        draws = self.run_kernel(chain, self.y, self.columns, thin, len(latent))
        self._transform.write_coefficients(chain.rng, draws.theta, draws.sigma, latent)
        return draws.is_included, self.get_parameters(draws)


def build_columns(values: Array, y: Array) -> Columns:
    """Return the kernel's columns for `values`, which has one row per column, with no stored rows of X'X."""
    values = np.ascontiguousarray(values)
    return Columns(values, np.vecdot(values, values), values @ y, np.zeros((0, 0)), np.full(len(values), -1))
