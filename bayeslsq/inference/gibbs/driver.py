"""Warm up the chains, and thin them until the requested draws pass the convergence checks.

No decision depends on the clock or on the number of cores, so a seed determines the draws.
"""

from collections.abc import Callable, Iterator
from itertools import product
from math import ceil
from typing import Protocol

import numpy as np

from bayeslsq.errors import BayeslsqError
from bayeslsq.inference.chains import Draws, run_chains
from bayeslsq.inference.convergence import MAX_R_HAT, MIN_ESS, compute_diagnostics
from bayeslsq.inference.gibbs.mode_jumping import ModeJump, find_jump
from bayeslsq.inference.gibbs.sampler_protocol import Chain, Sampler
from bayeslsq.inference.gibbs.sampler_selection import Writer, select_sampler
from bayeslsq.inference.settings import Settings
from bayeslsq.kernels.state import DrawBuffer
from bayeslsq.messages import format_option
from bayeslsq.problem.problem import Problem

_CALL_COST = 2e8  # multiplications per compiled call: about a twentieth of a second
_MIN_CHECKED_DRAWS = 2000  # with fewer, even independent draws do not pass the checks reliably
_MAX_DRAW_COST = 5e7  # multiplications per draw, which limits thinning above 8


class _Driver:
    """The chains of one run, and their thinning."""

    def __init__(self, sampler: Sampler, settings: Settings) -> None:
        self.sampler, self.settings, self.thin = sampler, settings, 1
        self.jump: ModeJump | None = None
        # The warm-up runs from every initial point, however few chains are requested, to detect other modes.
        rngs = settings.create_generators(max(settings.chains, len(sampler.initial_draws.sigma), 2))
        self.chains = [sampler.create_chain(rng, index) for index, rng in enumerate(rngs)]

    def advance_chains(
        self, label: str, chain_count: int, length: int, store_block: Callable[[int, slice, DrawBuffer], None]
    ) -> None:
        """Make `length` draws in each of the first `chain_count` chains, and pass them on in blocks."""
        sampler, thin, jump = self.sampler, self.thin, self.jump
        sweeps_per_call = int(max(1, _CALL_COST / sampler.cost))
        step = max(
            1,
            min(
                sweeps_per_call // thin,
                65_536 // (len(sampler.columns) + sampler.initial_draws.extra.shape[1] + 2),
            ),
        )

        def iterate_blocks(index: int) -> Iterator[int]:
            chain = self.chains[index]
            for start in range(0, length, step):
                count = min(step, length - start)
                block = sampler.allocate_draws(count)
                if jump is None and thin <= sweeps_per_call:
                    sampler.advance_chain(chain, thin, block)
                else:
                    for row, completed in product(range(count), range(0, thin, sweeps_per_call)):
                        if jump is not None:
                            jump.propose_jump(chain)
                        sweep_count = min(sweeps_per_call, thin - completed)
                        sampler.advance_chain(chain, sweep_count, block.select_draws(slice(row, row + 1)))
                        yield 0
                _check_finite(block)
                store_block(index, slice(start, start + count), block)
                yield count

        is_small = (jump is not None or sampler.cost * thin * length < 2e6) and sampler.cost < 1e5
        run_chains(
            list(map(iterate_blocks, range(chain_count))),
            chain_count * length,
            self.settings,
            label,
            is_small,
        )

    def sample_warmup(self, length: int) -> DrawBuffer:
        """Return `length` draws from every chain, with axes (chain, draw)."""
        draws = self.sampler.allocate_draws(len(self.chains), length)

        def store_block(index: int, rows: slice, block: DrawBuffer) -> None:
            for destination, values in zip(draws, block, strict=True):
                destination[index, rows] = values

        self.advance_chains("Warming up", len(self.chains), length, store_block)
        return draws

    def scale_thinning(self, factor: float) -> bool:
        """Multiply `thin` by about `factor`, within the cost limit, and return whether it increased."""
        max_thin = int(np.clip(_MAX_DRAW_COST / self.sampler.cost, 8, 2000))
        previous, self.thin = self.thin, max(self.thin, ceil(min(self.thin * factor, max_thin)))
        return self.thin > previous

    def run_warmup(self) -> None:
        """Burn in, adapt, and estimate the autocorrelation time from runs that are long enough for it."""
        sampler, tune = self.sampler, self.settings.tune
        sweep_count = sampler.warmup_sweeps if tune is None else tune
        burn_in = max(sweep_count // 3, 1)
        sampler.adapt_moves(_join_chains(self.sample_warmup(burn_in).select_draws(np.s_[:, burn_in // 2 :])))
        length = min(sweep_count - burn_in, sampler.warmup_sweeps)
        if length < 16:
            return
        self.thin = (sweep_count - burn_in) // length
        for _ in range(6):
            draws, spacing = self.sample_warmup(length), self.thin
            if sampler.proposes_mode_jumps and self.jump is None and (jump := find_jump(sampler, draws)):
                self.jump = jump
                continue
            time = self._estimate_autocorrelation_time(draws)
            sampler.adapt_moves(_join_chains(draws))
            if time < length / 8 or not self.scale_thinning(min(time / 3, 8)):
                break
        else:
            return
        self.thin = 1
        # R-hat stays below 1.01 on every one of many variables only with some 1,700 effective draws.
        draw_count = self.settings.chains * self.settings.draws
        factor = time * spacing * float(np.clip(1700 / draw_count, 0.2, 0.45))
        is_checked_and_costly = draw_count >= _MIN_CHECKED_DRAWS and sampler.cost > 1e6
        if factor > (sampler.max_ignored_thinning if is_checked_and_costly else 1):
            self.scale_thinning(factor)

    def _estimate_autocorrelation_time(self, draws: DrawBuffer) -> float:
        parameters, theta = self.sampler.get_parameters(draws), self.sampler.select_diagnosed_theta(draws)
        theta_size = theta.shape[-1]
        if not self.sampler.target.learns_sigma:
            del parameters["sigma"]
        times = (
            draws.sigma.size
            / compute_diagnostics(theta, *(np.atleast_3d(values) for values in parameters.values())).ess
        )
        # The largest of many noisy estimates is biased upwards.
        times[:theta_size] /= 1 + np.sqrt(np.log(max(theta_size, 1)) * 30 / draws.sigma.size)
        return float(times.max())


def _check_finite(draws: DrawBuffer) -> None:
    """A chain never leaves a state with NaN, so its last draw shows any overflow."""
    if not np.isfinite(draws.theta[-1].sum() + draws.sigma[-1] + draws.extra[-1].sum()):
        raise BayeslsqError(
            t"Gibbs sampling overflowed: the scales of the columns, the prior and sigma differ too much. "
            t"Rescale the columns or the prior, or use {format_option('method', 'nuts')}."
        )


def _join_chains(draws: DrawBuffer) -> DrawBuffer:
    return DrawBuffer(*map(np.concatenate, draws))


class Recorder(Protocol):
    """Stores the unknowns that a sampler keeps outside its `DrawBuffer`."""

    def store_block(self, chain: Chain, index: int, rows: slice, block: DrawBuffer) -> None:
        """Store `rows` of chain `index`, which has just produced `block`."""

    def complete_draws(self, draws: Draws) -> Draws:
        """Return `draws` with what has been stored."""


def sample_gibbs(problem: Problem, settings: Settings) -> Draws:
    """Run the chains of the sampler that suits the problem."""
    return sample_chains(problem, settings, *select_sampler(problem))


def sample_chains(
    problem: Problem,
    settings: Settings,
    sampler: Sampler,
    write_latent: Writer,
    recorder: Recorder | None = None,
) -> Draws:
    """Run the chains.

    If R-hat exceeds 1.008 or ESS is below 600, increase `thin` and sample again, at most twice.
    """
    driver = _Driver(sampler, settings)
    driver.run_warmup()
    shape = (settings.chains, settings.draws)
    latent = np.empty((*shape, problem.basis.latent_count))
    initial_parameters = sampler.get_parameters(sampler.initial_draws)
    parameters = {
        name: np.empty(shape + initial_parameters[name].shape[1:]) for name in problem.parameter_priors
    }

    def store_block(index: int, rows: slice, block: DrawBuffer) -> None:
        write_latent(driver.chains[index].rng, block, latent[index, rows])
        block_parameters = sampler.get_parameters(block)
        for name, values in parameters.items():
            values[index, rows] = block_parameters[name]
        if recorder is not None:
            recorder.store_block(driver.chains[index], index, rows, block)

    for remaining_attempts in (2, 1, 0):
        driver.advance_chains("Sampling", *shape, store_block)
        draws = Draws.from_latent(
            problem.basis, latent, parameters, {"scheme": sampler.name, "thin": driver.thin}
        )
        draws = draws if recorder is None else recorder.complete_draws(draws)
        deficit = compute_convergence_deficit(draws)
        if deficit <= 1 or not remaining_attempts or not driver.scale_thinning(np.clip(deficit, 2, 8)):
            break
    return draws


def compute_convergence_deficit(draws: Draws) -> float:
    """Return the factor by which a run falls short of a safe margin over the convergence checks."""
    if draws.coef[..., 0].size < _MIN_CHECKED_DRAWS:
        return 0.0
    r_hat, ess = draws.diagnostics.r_hat.max(), draws.diagnostics.ess.min()
    return float(max((r_hat - 1) / (0.8 * (MAX_R_HAT - 1)), 1.5 * MIN_ESS / max(ess, 1)))
