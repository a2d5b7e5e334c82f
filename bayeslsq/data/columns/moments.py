"""Means and sums of squares that can be accumulated over chunks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeslsq.types import Array


@dataclass(frozen=True)
class Moments:
    """A count, a mean and a centered sum of squares: scalars, or arrays with one entry per column."""

    n: Any
    mean: Any
    sum_of_squares: Any

    @staticmethod
    def from_values(x: Array, frequencies: Array | None) -> Moments:
        """Compute the moments of `x`, with value i counted `frequencies[i]` times."""
        if not len(x):
            return Moments(0, 0, 0)
        n = len(x) if frequencies is None else frequencies.sum()
        mean = x[0] + np.average(x - x[0], weights=frequencies)
        return Moments(n, mean, n * np.average((x - mean) ** 2, weights=frequencies))

    def __add__(self, other: Moments) -> Moments:
        if not np.any(other.n):
            return self
        n, mean_difference = self.n + other.n, other.mean - self.mean
        between = mean_difference**2 * self.n * other.n / n
        return Moments(
            n, self.mean + mean_difference * other.n / n, self.sum_of_squares + other.sum_of_squares + between
        )
