"""Optional capabilities of a prior block or a noise model, each a base class.

An algorithm lists the capabilities that it requires. A family with none is sampled by NUTS.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from bayeslsq.types import Array

_LOG_NORMALIZERS = {1: float(np.log(2)), 2: float(np.log(2 * np.pi) / 2)}


class ConvexPenalty(ABC):
    """Within any bounds, the density is proportional to exp(-(l1 |z| + l2 z**2 / 2) / scale**degree).

    Exact modes require this of a prior.
    """

    degree: ClassVar[int]  # 1 or 2

    @property
    @abstractmethod
    def penalty_factors(self) -> tuple[float, float]:
        """The factors l1 and l2."""

    def compute_loss(self, values: Array) -> float:
        """Return the sum of l1 |values| + l2 values**2 / 2."""
        l1, l2 = self.penalty_factors
        return float((l1 and l1 * np.abs(values).sum()) + (l2 and l2 * (values @ values) / 2))


class PowerLoss(ConvexPenalty):
    """The density at scale 1 is proportional to exp(-|z|**degree / degree).

    Exact modes require this of noise.
    """

    @property
    def penalty_factors(self) -> tuple[float, float]:
        return (1.0, 0.0) if self.degree == 1 else (0.0, 1.0)

    @classmethod
    def compute_log_density(cls, values: Array, scale: Any, parameters: Any = None) -> Array:
        """Return the elementwise log density of `values` at `scale`, which broadcasts to their shape."""
        result = np.abs(values) if cls.degree == 1 else np.square(values)
        result *= -1 / (cls.degree * scale**cls.degree)
        result -= np.log(scale) + _LOG_NORMALIZERS[cls.degree]
        return result


class ScaleMixture(ABC):
    """Each value is normal given a latent variance. The compiled sweeps require this."""

    @abstractmethod
    def get_mixture_class(self) -> type[Any] | None:
        """Return the class from `kernels.mixtures` that draws the variances, or None if they are all 1."""

    def estimate_precision(self, magnitudes: Array) -> Array:
        """Return the typical reciprocal variance of values of these mean magnitudes, at scale 1.

        It only tunes the samplers, and does not affect what they converge to.
        """
        return 1 / (magnitudes + 0.1)


class HalfCauchyMixture(ScaleMixture):
    """Each latent standard deviation, or local scale, is half-Cauchy. The local-scale sweep requires this.

    The PyMC export adds the local scales as variables, and includes them in the scale that it passes on.
    """

    def get_mixture_class(self) -> type:
        from bayeslsq.kernels.mixtures.horseshoe import HorseshoeMixture

        return HorseshoeMixture

    def estimate_precision(self, magnitudes: Array) -> Array:
        return 1 / (magnitudes**2 + 0.1)


class Gaussian(PowerLoss, ScaleMixture):
    """The distribution is normal. Independent draws and closed-form LOO require this."""

    degree = 2

    def get_mixture_class(self) -> None:
        return None

    def estimate_precision(self, magnitudes: Array) -> Array:
        return np.ones(len(magnitudes))


class StudentLoss(ABC):
    """The noise is Student's t: normal given a gamma-distributed precision for each row.

    Its modes come from reweighted least squares, and the row sweeps sample it.
    """

    nu: float | None  # None if it is learned

    @abstractmethod
    def get_nu(self, parameters: Any) -> Any:
        """Return the given nu, or else its value in `parameters`."""


class CheckLoss(ABC):
    """The noise density at scale 1 is proportional to exp(-|z| - tilt z), which is twice the check loss.

    Its modes come from the absolute-loss solver, and the row sweeps sample it.
    """

    q: float
    corrected: bool

    @property
    def tilt(self) -> float:
        """The coefficient of z in the loss."""
        return 2 * float(self.q) - 1
