"""Run the collapsed sampler's chains, and thin them until the draws pass the convergence checks."""

from collections.abc import Iterator
from math import ceil

import numpy as np

from bayeslsq.errors import ImproperPosteriorError
from bayeslsq.inference.chains import Draws, Selection, run_chains
from bayeslsq.inference.gibbs.driver import compute_convergence_deficit
from bayeslsq.inference.selection.collapsed_sampler import CollapsedSampler, SelectionChain
from bayeslsq.inference.selection.conditional_sampler import ConditionalSampler, has_varying_system
from bayeslsq.inference.settings import Settings
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.standard_form import build_standard_form
from bayeslsq.types import Array

_CALL_COST = 2e8  # multiplications per compiled call
_MAX_DRAW_COST = 3e7  # multiplications per draw, which limits thinning above 4
_WARMUP_STAGES = (10, 50, 140)  # sweeps per chain; the moves adapt after each stage
_MIN_RELATIVE_SIGMA = 1e-12


def _advance_chains(
    sampler: CollapsedSampler,
    chains: list[SelectionChain],
    settings: Settings,
    label: str,
    thin: int,
    latent: Array,
) -> tuple[dict[str, Array], Selection]:
    """Fill `latent`, whose first axes are chain and draw. Return the parameters and the included terms."""
    chain_count, length, width = latent.shape
    parameters = {
        name: np.empty((chain_count, length)) for name in ("sigma", *sampler.problem.parameter_priors)
    }
    is_included = np.empty((chain_count, length, len(sampler.has_spike)), dtype=bool)

    def iterate_blocks(index: int) -> Iterator[int]:
        chain, start = chains[index], 0
        chain.state.probability_sums[:] = chain.state.visit_counts[:] = 0
        while start < length:
            step = int(
                np.clip(_CALL_COST / (thin * sampler.estimate_cost(chain)), 1, max(1, 250_000 // width))
            )
            rows = slice(start, start := min(start + step, length))
            is_included[index, rows], values = sampler.advance_chain(chain, thin, latent[index, rows])
            for name, draws in parameters.items():
                draws[index, rows] = values[name]
            yield rows.stop - rows.start

    # The conditional sampler holds the interpreter's lock for most of a sweep.
    is_small = (
        isinstance(sampler, ConditionalSampler) or sampler.estimate_cost(chains[0]) * thin * length < 1e7
    )
    run_chains(list(map(iterate_blocks, range(chain_count))), chain_count * length, settings, label, is_small)
    sums = np.array([chain.state.probability_sums for chain in chains])
    counts = np.array([chain.state.visit_counts for chain in chains])
    probabilities = np.divide(sums, counts, out=is_included.mean(axis=1), where=counts > 0)
    return parameters, Selection(is_included, probabilities)


def sample_collapsed(problem: Problem, settings: Settings) -> Draws:
    """Run the chains. If they fall short of the convergence checks, increase `thin`, at most three times."""
    sampler = (
        ConditionalSampler(problem)
        if has_varying_system(problem)
        else CollapsedSampler(problem, build_standard_form(problem))
    )
    chains = [
        sampler.create_chain(rng, i) for i, rng in enumerate(settings.create_generators(settings.chains))
    ]
    width, extra_sweeps = problem.basis.latent_count, max((settings.tune or 0) - sum(_WARMUP_STAGES), 0)
    for sweep_count in (*_WARMUP_STAGES[:-1], _WARMUP_STAGES[-1] + extra_sweeps):
        buffer = np.empty((len(chains), 10, width))
        selection = _advance_chains(sampler, chains, settings, "Warming up", ceil(sweep_count / 10), buffer)[
            1
        ]
        sampler.adapt_moves(selection.probabilities.mean(axis=0))

    latent, thin = np.empty((settings.chains, settings.draws, width)), 2
    for remaining_attempts in (3, 2, 1, 0):
        parameters, selection = _advance_chains(sampler, chains, settings, "Sampling", thin, latent)
        _check_sigma(sampler, parameters["sigma"])
        if not sampler.has_spike.all():
            selection = Selection(
                selection.is_included[..., sampler.has_spike], selection.probabilities[:, sampler.has_spike]
            )
        parameters = {name: parameters[name] for name in problem.parameter_priors}
        details = {"scheme": "collapsed", "thin": thin}
        draws = Draws.from_latent(problem.basis, latent, parameters, details, {}, selection)
        deficit = compute_convergence_deficit(draws)
        max_thin = int(np.clip(_MAX_DRAW_COST / max(map(sampler.estimate_cost, chains)), 4, 500))
        if deficit <= 1 or thin >= max_thin or not remaining_attempts:
            break
        thin = min(ceil(thin * np.clip(1.5 * deficit, 2, 8)), max_thin)
    return draws


def _check_sigma(sampler: CollapsedSampler, sigma: Array) -> None:
    """With more columns than rows, an exact fit by a few of them is found only by sampling."""
    problem = sampler.problem
    if problem.learns_sigma and np.median(sigma) ** 2 * problem.data.n < _MIN_RELATIVE_SIGMA**2 * (
        sampler.y @ sampler.y
    ):
        raise ImproperPosteriorError(
            f"The posterior is improper: a subset of the columns fits {problem.data.design.response!r} "
            "exactly, so sigma collapses to zero. Give sigma a known value or an InverseGamma prior."
        )
