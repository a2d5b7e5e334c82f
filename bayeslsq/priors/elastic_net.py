"""The elastic-net prior: the product of a Laplace and a normal density."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeslsq.arguments import is_number, require_positive
from bayeslsq.capabilities import ConvexPenalty
from bayeslsq.errors import BayeslsqError
from bayeslsq.priors.laplace import Laplace
from bayeslsq.priors.protocol import BindingContext, Prior, PriorBlock
from bayeslsq.priors.shrinkage import check_standardize
from bayeslsq.types import Array, Indices, Standardize

_MIN_ASYMPTOTIC_OFFSET = 100.0  # above it, a series replaces a difference that would cancel


@dataclass(frozen=True, kw_only=True)
class ElasticNetBlock(ConvexPenalty, PriorBlock):
    """The density is proportional to exp(-(l1_ratio |theta| + (1 - l1_ratio) theta**2 / 2) / scale).

    So |theta| is a normal variable truncated at 0. It is not a scale family: as the scale grows, its shape
    changes from Laplace to normal.
    """

    family = "ElasticNet"
    degree = 1

    l1_ratio: float  # below 1

    @property
    def penalty_factors(self) -> tuple[float, float]:
        return self.l1_ratio, 1 - self.l1_ratio

    @property
    def is_scale_family(self) -> bool:
        return False

    def _compute_shape(self, scale: Any) -> tuple[Any, Any]:
        """Return the sd of the normal variable, and the distance from its mean up to 0 in that unit."""
        sd = (scale / (1 - self.l1_ratio)) ** 0.5
        return sd, self.l1_ratio * sd / scale

    def _evaluate_log_density(self, values: Any, scale: Any, log: Any, scaled_erfc: Any) -> Any:
        """Evaluate the log density with NumPy's or PyTensor's functions."""
        (sd, offset), (l1, l2) = self._compute_shape(scale), self.penalty_factors
        normalizer = math.sqrt(2 * math.pi) * sd * scaled_erfc(offset / math.sqrt(2))
        return -(l1 * abs(values) + l2 * values**2 / 2) / scale - log(normalizer)

    def compute_log_density(self, values: Array, scale: Any) -> Array:
        from scipy.special import erfcx

        return self._evaluate_log_density(values, scale, np.log, erfcx)

    def compute_normalizer_slope(self, scale: float) -> float:
        from scipy.special import erfcx

        offset = self._compute_shape(scale)[1]
        if offset > _MIN_ASYMPTOTIC_OFFSET:
            return self.size * (1 - offset**-2 + 5 * offset**-4 - 37 * offset**-6)
        hazard = math.sqrt(2 / math.pi) / erfcx(offset / math.sqrt(2))
        return float(self.size * (1 + offset * (hazard - offset)) / 2)

    def compute_typical_sd(self, scale: Any) -> Any:
        return (self.l1_ratio**2 / (2 * scale**2) + (1 - self.l1_ratio) / scale) ** -0.5

    def sample_values(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return self.sample_scaled_values(rng, np.ones(shape))

    def sample_scaled_values(self, rng: np.random.Generator, scale: Array) -> Array:
        """Draw the magnitudes by rejection from an exponential distribution (Robert 1995)."""
        sd, offset = self._compute_shape(scale)
        mean, magnitudes = 2 / (offset + np.hypot(offset, 2)), np.empty(scale.shape)
        is_pending = np.ones(scale.shape, dtype=bool)
        while is_pending.any():
            proposals, thresholds = rng.standard_exponential((2, np.count_nonzero(is_pending)))
            magnitudes[is_pending] = proposals * mean[is_pending]
            is_pending[is_pending] = ((proposals - 1) * mean[is_pending]) ** 2 / 2 > thresholds
        return sd * magnitudes * rng.choice([-1.0, 1.0], scale.shape)

    def build_pymc_distribution(self, center: Any, scale: Any) -> Any:
        return self.build_pymc_latent(center, 1.0, scale)

    def build_pymc_latent(self, center: Any, unit: Any, scale: Any) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        def compute_log_density(value: Any, unit: Any, scale: Any) -> Any:
            return self._evaluate_log_density(value / unit, scale, pt.log, pt.erfcx) - pt.log(unit)

        def sample_latent(unit: Array, scale: Array, rng: np.random.Generator, size: Any) -> Array:
            shape = np.broadcast_shapes(unit.shape, scale.shape) if size is None else size
            return unit * self.sample_scaled_values(rng, np.full(shape, scale).ravel()).reshape(shape)

        return pm.CustomDist.dist(unit, scale, logp=compute_log_density, random=sample_latent)

    def format_distribution(self, tau_label: str) -> str:
        assert isinstance(self.tau, float)
        l1, l2 = (factor / self.tau for factor in self.penalty_factors)
        divisor = "sigma**2" if self.sigma_power == 2 else "sigma"
        return f"density exp(-({l1:.6g} |b| + {l2 / 2:.6g} b**2) / {divisor}){self.format_columns()}"


def require_l1_ratio(name: str, value: Any) -> None:
    """Raise BayeslsqError unless `value` is a number in the closed interval [0, 1]."""
    if not (is_number(value) and 0 <= value <= 1):
        raise BayeslsqError(f"{name} must be a number from 0 (ridge) to 1 (the lasso); found {value!r}.")


@dataclass(frozen=True, repr=False)
class ElasticNet(Prior):
    """A prior on each slope whose mode is scikit-learn's `ElasticNet`, whatever sigma is.

    Its density is proportional to exp(-n alpha (l1_ratio |b| + (1 - l1_ratio) b**2 / 2) / sigma**2), and
    integrates to 1 at every sigma. Under Laplace noise, sigma / 2 replaces sigma**2.

    Parameters
    ----------
    alpha
        The strength of the penalty.
    l1_ratio
        The fraction of the penalty that is on |b|, from 0 to 1. At 1 the prior is `Laplace(alpha=alpha)`.
    standardize
        True applies the prior to standardised columns, and "invariant" to columns that do not depend on the
        formula's coding.
    """

    alpha: float
    l1_ratio: float = 0.5
    standardize: Standardize = False

    def __post_init__(self) -> None:
        if is_number(self.alpha) and self.alpha == 0:
            raise BayeslsqError("ElasticNet(alpha=0) has no penalty. Use Flat().")
        require_positive("ElasticNet's alpha", self.alpha)
        require_l1_ratio("ElasticNet's l1_ratio", self.l1_ratio)
        check_standardize("ElasticNet", self.standardize)

    @property
    def is_invariant(self) -> bool:
        return self.standardize == "invariant"

    def bind_columns(self, context: BindingContext, column_indices: Indices) -> PriorBlock:
        block = Laplace(alpha=self.alpha, standardize=self.standardize).bind_columns(context, column_indices)
        if self.l1_ratio == 1:
            return block
        return ElasticNetBlock(**block.get_common_fields(), l1_ratio=float(self.l1_ratio))
