"""What every sampler shares: its output, and running chains on threads."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayeslsq.inference.convergence import Diagnostics, compute_diagnostics
from bayeslsq.inference.settings import Settings
from bayeslsq.problem.invariant_basis import InvariantBasis
from bayeslsq.progress import track_progress
from bayeslsq.threads import count_available_cores, create_worker_pool, limit_blas_to_one_thread
from bayeslsq.types import Array, Mask

_MIN_NONZERO_FRACTION = 0.05  # of the draws of a coefficient that the diagnostics cover


class Selection(NamedTuple):
    """The terms that a spike-and-slab prior may exclude, along the last axis."""

    is_included: Mask  # (chain, draw, term)
    probabilities: Array  # (chain, term): exact, or the mean conditional probability


class GroupDraws(NamedTuple):
    """The group parameters along the last axis, in the data's units and the order of `group_labels`."""

    sd: Array
    corr: Array
    effect: Array

    def map_arrays(self, function: Callable[[Array], Array]) -> GroupDraws:
        """Return `function` of each array."""
        return GroupDraws(*map(function, self))


@dataclass(frozen=True)
class Draws:
    """Draws in the data's units, with chain and draw as the first two axes."""

    coef: Array
    parameters: dict[str, Array]  # one entry for each of `Problem.parameter_priors`
    details: dict[str, Any] = field(default_factory=dict)  # the sampler's settings, which the tree records
    sample_stats: dict[str, Any] = field(default_factory=dict)
    selection: Selection | None = None
    latent: Array | None = None  # kept only if `coef` does not determine it
    groups: GroupDraws | None = None
    monitored_effects: Sequence[int] = ()  # the indices of the group effects that the diagnostics cover

    @classmethod
    def from_latent(cls, basis: InvariantBasis, latent: Array, *fields: Any) -> Draws:
        """Return the draws for these `latent` values. `fields` are those that follow `coef`."""
        draws = cls(basis.compute_coefficients(latent), *fields)
        return draws if basis.is_invertible else replace(draws, latent=latent)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """R-hat and the effective sample size, for the coefficients, the parameters and then the groups."""
        parameters = [np.atleast_3d(values) for values in self.parameters.values()]
        if (groups := self.groups) is not None:
            parameters += [groups.sd, groups.corr, groups.effect[..., list(self.monitored_effects)]]
        if self.selection is None:
            return compute_diagnostics(self.coef, *parameters)
        # A coefficient that is almost always 0 has too few other draws to diagnose, and counts as converged.
        count, parameter_count = self.coef[..., 0].size, sum(values.shape[2] for values in parameters)
        is_covered = (self.coef != 0).sum(axis=(0, 1), dtype=np.int32) >= _MIN_NONZERO_FRACTION * count
        indices = np.flatnonzero(np.append(is_covered, [True] * parameter_count))
        r_hat, ess = np.repeat([[1.0], [count]], len(is_covered) + parameter_count, axis=1)
        if len(indices):
            coef = self.coef[..., is_covered]  # its quantiles may all be 0, which gives no unit
            covered = compute_diagnostics(coef / np.abs(coef).mean(axis=(0, 1)), *parameters)
            r_hat[indices], ess[indices] = covered.r_hat, covered.ess
        return Diagnostics(r_hat, ess)


def run_chains(
    chains: Sequence[Iterator[int]], total: int, settings: Settings, label: str, is_small: bool = False
) -> None:
    """Exhaust each chain, which yields its progress after every fraction of a second of work.

    Ctrl-C stops a chain at its next yield. If `is_small`, the chains run serially.
    """
    stop_event = threading.Event()

    def run_chain(chain: Iterator[int], advance: Callable[[float], None]) -> None:
        while not stop_event.is_set() and (amount := next(chain, None)) is not None:
            advance(amount)

    thread_count = 1 if is_small else min(len(chains), settings.cores or count_available_cores())
    with limit_blas_to_one_thread(), track_progress(label, total, settings.progressbar) as advance:
        if thread_count == 1:
            for chain in chains:
                run_chain(chain, advance)
            return
        with create_worker_pool(thread_count) as pool:
            try:
                for future in [pool.submit(run_chain, chain, advance) for chain in chains]:
                    future.result()
            finally:
                stop_event.set()


def run_independent(
    fill_block: Callable[[np.random.Generator, tuple[int, slice], int], None],
    settings: Settings,
    step: int,
    is_small: bool,
) -> None:
    """Call `fill_block(rng, (chain, draws), count)` for every block of at most `step` independent draws."""

    def iterate_blocks(chain_index: int, rng: np.random.Generator) -> Iterator[int]:
        for start in range(0, settings.draws, step):
            count = min(step, settings.draws - start)
            fill_block(rng, (chain_index, slice(start, start + count)), count)
            yield count

    chains = [
        iterate_blocks(index, rng) for index, rng in enumerate(settings.create_generators(settings.chains))
    ]
    run_chains(chains, settings.chains * settings.draws, settings, "Sampling", is_small)
