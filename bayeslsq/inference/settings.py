"""Validation of the arguments of `sample`, and the random generators derived from its seed."""

import secrets
from dataclasses import dataclass

import numpy as np

from bayeslsq.arguments import require_integer
from bayeslsq.errors import BayeslsqError
from bayeslsq.limits import MAX_CHAINS, MAX_TUNE
from bayeslsq.messages import format_argument_name
from bayeslsq.types import Seed


@dataclass(frozen=True)
class Settings:
    """The validated arguments of `sample`."""

    draws: int
    chains: int
    seed: int
    tune: int | None = None
    cores: int | None = None
    progressbar: bool | None = None

    def create_generators(self, count: int) -> list[np.random.Generator]:
        """Return `count` independent generators. Generator i does not depend on `count`."""
        seeds = np.random.SeedSequence(self.seed).spawn(count)
        return [np.random.Generator(np.random.SFC64(seed)) for seed in seeds]


def resolve_seed(random_seed: Seed) -> int:
    """Convert `random_seed` to an integer in [0, 2**63), which can be saved with the draws."""
    if random_seed is None:
        return secrets.randbits(63)
    if isinstance(random_seed, np.random.Generator):
        return int(random_seed.integers(2**63))
    seed = require_integer("random_seed", random_seed, 0)
    if seed >= 2**63:
        raise BayeslsqError(t"{format_argument_name('random_seed')} must be below 2**63; found {seed}.")
    return seed


def check_settings(
    draws: int, chains: int, tune: int | None, cores: int | None, random_seed: Seed, progressbar: bool | None
) -> Settings:
    """Validate the arguments of `sample` and resolve `random_seed`."""
    return Settings(
        require_integer("draws", draws, 1),
        require_integer("chains", chains, 1, MAX_CHAINS),
        resolve_seed(random_seed),
        None if tune is None else require_integer("tune", tune, 0, MAX_TUNE),
        None if cores is None else require_integer("cores", cores, 1),
        progressbar,
    )
