"""The density of every prior on sigma or tau. NumPy and the kernels both use it; it does not load numba."""

from typing import Any, NamedTuple

import numpy as np


class ScaleDensity(NamedTuple):
    """A density proportional to x**power exp(-inverse / x**2 - square x**2) / (1 + cauchy x**2)."""

    power: float = 0.0
    inverse: float = 0.0
    square: float = 0.0
    cauchy: float = 0.0

    def compute_log_density(self, value: Any) -> Any:
        """Return the log density of `value`, up to a constant."""
        return self.power * np.log(value) + compute_log_factor(self, value**2)

    def compute_log_derivative(self, value: float) -> float:
        """Return the derivative of the log density with respect to log(value)."""
        cauchy_term = self.cauchy * value**2
        exponential_term = self.inverse / value**2 - self.square * value**2
        return self.power + 2 * exponential_term - 2 * cauchy_term / (1 + cauchy_term)

    @property
    def is_conjugate(self) -> bool:
        """Whether a normal likelihood leaves x**2 inverse gamma."""
        return self.square == self.cauchy == 0

    @property
    def power_at_infinity(self) -> float:
        """The power of x that the density follows as x grows."""
        return -np.inf if self.square else self.power - 2 * bool(self.cauchy)


def compute_log_factor(density: ScaleDensity, squared_value: Any) -> Any:
    """Return the log of the density without its power of x."""
    result = -density.square * squared_value
    if density.inverse:
        result = result - density.inverse / squared_value
    if density.cauchy:
        result = result - np.log(1 + density.cauchy * squared_value)
    return result
