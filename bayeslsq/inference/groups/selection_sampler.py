"""Spike-and-slab priors with group effects, which are integrated out while terms are selected."""

from dataclasses import dataclass, replace

import numpy as np

from bayeslsq.inference.chains import Draws, Selection
from bayeslsq.inference.gibbs.sampler_protocol import Chain
from bayeslsq.inference.groups.recorder import GroupRecorder
from bayeslsq.inference.groups.samplers import NormalGroupSampler
from bayeslsq.inference.selection.collapsed_sampler import CollapsedSampler, SelectionChain, build_columns
from bayeslsq.inference.settings import Settings
from bayeslsq.kernels.gram_update import refresh_variances
from bayeslsq.kernels.groups.steps import integrate_effects, sample_effects
from bayeslsq.kernels.state import DrawBuffer
from bayeslsq.priors.normal import NormalBlock
from bayeslsq.priors.spike_slab import SpikeSlabBlock
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.standard_form import StandardForm, build_standard_form
from bayeslsq.types import Array

_INTERPRETER_COST = 1e6  # of a hierarchy's turn, in multiplications
_MIN_EIGENVALUE = 1e-13  # of the Gram matrix of columns with unit norms before the effects are integrated out
_MIN_NONZERO_FRACTION = 0.3  # of the warm-up draws of a coefficient that sets the thinning


@dataclass(kw_only=True)
class _SelectionGroupChain(Chain):
    selection: SelectionChain  # its sigma and tau are the arrays of `state`


class SelectionGroupSampler(NormalGroupSampler):
    """Runs the steps of `kernels.groups.normal_sweep`, with `CollapsedSampler` as the update of theta."""

    name = "collapsed groups"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.selector = CollapsedSampler(problem, build_standard_form(problem))
        self.selector.target = self.selector.target._replace(learns_sigma=False)
        # A learned tau moves inversely with sigma, so its block's density does not change.
        self._sigma_powers = np.concatenate(
            [np.full(b.size, 0 if b.learns_tau else b.sigma_power) for b in problem.blocks]
        )
        self._norms = np.sqrt(self._system.gram.diagonal()[: len(self._sigma_powers)])
        self._norms[self._norms == 0] = 1

    def prepare_form(self, standard_form: StandardForm) -> StandardForm:
        blocks = (
            NormalBlock(**block.get_common_fields()) if isinstance(block, SpikeSlabBlock) else block
            for block in standard_form.blocks
        )
        return replace(standard_form, blocks=tuple(blocks))

    @property
    def cost(self) -> float:
        return super().cost + len(self.layout.depths) * (_INTERPRETER_COST + 4 * len(self.columns) ** 3)

    def select_diagnosed_theta(self, draws: DrawBuffer) -> Array:
        theta = draws.theta[..., (draws.theta != 0).mean(axis=(0, 1)) > _MIN_NONZERO_FRACTION]
        return theta / np.abs(theta).mean(axis=(0, 1))

    def create_chain(self, rng: np.random.Generator, index: int) -> Chain:
        chain, selection = super().create_chain(rng, index), self.selector.create_chain(rng, index)
        selection.state = selection.state._replace(sigma=chain.state.sigma, tau=chain.state.tau)
        return _SelectionGroupChain(**vars(chain), selection=selection)

    def run_kernel(self, chain: Chain, thin: int, draws: DrawBuffer) -> None:
        assert isinstance(chain, _SelectionGroupChain)
        rng, state, work, layout = chain.rng, chain.state, chain.workspace, self.layout
        chain.selection.state.probability_sums[:] = chain.selection.state.visit_counts[:] = 0
        for row in range(len(draws.sigma)):
            for _ in range(thin):
                for h in range(len(layout.depths)):
                    integrate_effects(layout, self._system, h, work, state)
                    refresh_variances(rng, self.target, self.mixtures, state)
                    self._update_theta(chain)
                    # The density of an excluded coefficient has no power of sigma.
                    excluded_count = self._sigma_powers @ (state.theta[: len(self._norms)] == 0)
                    target = self.target._replace(row_count=self.target.row_count - excluded_count)
                    sample_effects(rng, target, layout, self.shifts, h, work, state)
            state.extra[len(layout.coordinates) :] = work.effects[layout.monitored_indices]
            work.effect_draws[row] = work.effects
            draws.theta[row], draws.sigma[row] = state.theta, state.sigma[0]
            draws.tau[row], draws.extra[row] = state.tau, state.extra
        self.check_precision(chain, 0, thin * len(draws.sigma))

    def _update_theta(self, chain: _SelectionGroupChain) -> None:
        """Convert the Gram matrix to a least-squares system without the flat columns, and sample from it."""
        state = chain.state
        origin = self.layout.origin
        p = len(self._norms)
        lower = np.tril(chain.workspace.gram)
        gram = lower + np.tril(lower, -1).T
        inverse_root = np.linalg.inv(np.linalg.cholesky(gram[p:-1, p:-1]))
        coupling = inverse_root @ gram[p:-1]
        schur = (gram[:p] - coupling[:, :p].T @ coupling) / self._norms[:, None]
        values, vectors = np.linalg.eigh(schur[:, :p] / self._norms)
        roots = np.sqrt(np.where(values > _MIN_EIGENVALUE, values, 0))
        columns = self._norms[:, None] * vectors * roots
        y = schur[:, -1] @ vectors / np.where(roots > 0, roots, np.inf) + origin[:p] @ columns
        sds = np.sqrt(state.variances[:p])
        draws = self.selector.run_kernel(chain.selection, y, build_columns(columns * sds[:, None], y), 1, 1)
        state.theta[:p] = draws.theta[0] * sds
        noise = state.sigma[0] * chain.rng.standard_normal(len(coupling))
        step = coupling[:, -1] - coupling[:, :p] @ (state.theta[:p] - origin[:p]) + noise
        state.theta[p:] = origin[p:] + step @ inverse_root


class SelectionRecorder(GroupRecorder):
    """Also stores which terms are included, and their conditional probabilities."""

    def __init__(self, sampler: SelectionGroupSampler, settings: Settings) -> None:
        super().__init__(sampler, settings)
        self._has_spike = sampler.selector.has_spike
        self._first_columns = sampler.selector.terms.starts[:-1][self._has_spike]
        self._is_included = np.empty((settings.chains, settings.draws, len(self._first_columns)), dtype=bool)
        self._sums = np.zeros((settings.chains, 2, len(self._has_spike)))

    def store_block(self, chain: Chain, index: int, rows: slice, block: DrawBuffer) -> None:
        assert isinstance(chain, _SelectionGroupChain)
        super().store_block(chain, index, rows, block)
        self._is_included[index, rows] = block.theta[:, self._first_columns] != 0
        if rows.start == 0:
            self._sums[index] = 0
        self._sums[index] += chain.selection.state.probability_sums, chain.selection.state.visit_counts

    def complete_draws(self, draws: Draws) -> Draws:
        sums, counts = self._sums[..., self._has_spike].swapaxes(0, 1)
        probabilities = np.divide(sums, counts, out=self._is_included.mean(axis=1), where=counts > 0)
        return replace(super().complete_draws(draws), selection=Selection(self._is_included, probabilities))
