"""Stationary first-order autoregressive errors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayeslsq.arguments import is_number
from bayeslsq.errors import BayeslsqError
from bayeslsq.noise.autoregression import Autoregression
from bayeslsq.types import Array, Indices


@dataclass(frozen=True)
class Transition:
    """The recursion error = lag_correlation * previous error + innovation_sd * innovation, at sigma = 1.

    At order 1 it holds across gaps too, so chunks of rows can be whitened separately and then merged. Both
    arrays are columns, with one row per step.
    """

    lag_correlation: Array
    innovation_sd: Array

    def compute_innovations(self, current: Array, previous: Array) -> Array:
        """Solve the recursion for the innovations."""
        innovations = previous * -self.lag_correlation
        innovations += current
        innovations *= 1 / self.innovation_sd
        return innovations

    def select_steps(self, index: slice) -> Transition:
        """Return the steps at `index`."""
        return Transition(self.lag_correlation[index], self.innovation_sd[index])


def compute_transition(rho: float, lag_distances: Indices) -> Transition:
    """Return the recursion between rows that are `lag_distances` apart."""
    lag_correlation, has_gap = np.full((len(lag_distances), 1), rho), lag_distances != 1
    lag_correlation[has_gap] = rho ** lag_distances[has_gap, None]
    return Transition(lag_correlation, np.sqrt((1 - lag_correlation) * (1 + lag_correlation)))


@dataclass(frozen=True, repr=False)
class AR1(Autoregression):
    """Errors whose correlation between rows that are k steps apart is `rho**k`.

    Parameters
    ----------
    rho
        Strictly between -1 and 1. By default it is estimated.
    time
        A column of integers or evenly spaced dates. The rows may then be in any order, with gaps.
    group
        A column whose levels are independent series.
    """

    rho: float | None = None
    time: str | None = None
    group: str | None = None

    order = 1

    def __post_init__(self) -> None:
        if self.rho is not None and not (is_number(self.rho) and -1 < self.rho < 1):
            raise BayeslsqError(f"AR1's rho must lie strictly between -1 and 1; found {self.rho!r}.")
        self._check_columns()

    @property
    def pacf(self) -> tuple[float, ...] | None:
        return None if self.rho is None else (float(self.rho),)

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return ("rho",)

    def fix_pacf(self, pacf: Sequence[float] | Array) -> Self:
        return replace(self, rho=float(pacf[0]))

    def format_description(self) -> str:
        rho = "rho" if self.rho is None else format(self.rho, ".6g")
        return f"with AR(1) correlation {rho}{self._format_columns()}"
