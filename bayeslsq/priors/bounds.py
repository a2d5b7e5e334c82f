"""The `lower` and `upper` arguments of `Flat` and `Normal`, and the blocks that they produce.

These blocks are not `Gaussian` and their coefficients are not flat, so no closed form applies to them.
"""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from bayeslsq.capabilities import ConvexPenalty
from bayeslsq.errors import BayeslsqError
from bayeslsq.priors.protocol import PriorBlock
from bayeslsq.types import Array

_MAX_STANDARD_BOUND = 40.0  # the normal density underflows beyond it


def resolve_bounds(prior_name: str, lower: Any, upper: Any) -> tuple[float, float]:
    """Return the validated bounds, with an infinity in place of None."""
    for name, value in (("lower", lower), ("upper", upper)):
        if value is not None and (
            not isinstance(value, Real) or isinstance(value, bool) or math.isnan(value)
        ):
            raise BayeslsqError(
                f"{prior_name}'s {name} must be one number; found {value!r}. For different bounds on "
                "different terms, give each term its own prior."
            )
    lower, upper = -math.inf if lower is None else float(lower), math.inf if upper is None else float(upper)
    if lower >= upper:
        remedy = "To fix a coefficient, use offset() in the formula." if lower == upper else "Exchange them."
        raise BayeslsqError(
            f"{prior_name}'s lower must be less than its upper; found lower={lower:g} and upper={upper:g}. "
            f"{remedy}"
        )
    return lower, upper


class BoundedPrior:
    """A prior with the fields `lower` and `upper`."""

    lower: float | None
    upper: float | None

    @property
    def bounds(self) -> tuple[float, float]:
        """The validated bounds, with an infinity in place of None."""
        return resolve_bounds(type(self).__name__, self.lower, self.upper)

    @property
    def has_bounds(self) -> bool:
        """Whether `lower` or `upper` is finite."""
        return any(map(math.isfinite, self.bounds))


@dataclass(frozen=True, kw_only=True)
class BoundedFlatBlock(ConvexPenalty, PriorBlock):
    """A constant density between the bounds. With one bound it is improper."""

    family = "bounded Flat"
    degree = 2
    penalty_factors = (0.0, 0.0)

    @property
    def is_proper(self) -> bool:
        return math.isfinite(self.upper - self.lower)

    def compute_typical_sd(self, scale: Any) -> float:
        return (self.upper - self.lower) / math.sqrt(12)

    def compute_log_density(self, values: Array, scale: Any) -> Array:
        log_density = -math.log(self.upper - self.lower) if self.is_proper else 0.0
        return np.where((self.lower <= values) & (values <= self.upper), log_density, -np.inf)

    def sample_values(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return rng.uniform(self.lower, self.upper, shape)

    def build_pymc_distribution(self, center: Any, scale: Any) -> Any:
        import pymc as pm

        if self.is_proper:
            return pm.Uniform.dist(np.full(np.shape(center), self.lower), self.upper)

        def compute_log_density(value: Any, bound: Any) -> Any:
            return pm.math.switch(value >= bound if self.upper == math.inf else value <= bound, 0.0, -np.inf)

        bound = np.full(np.shape(center), self.lower if self.upper == math.inf else self.upper)
        return pm.CustomDist.dist(bound, logp=compute_log_density)

    def format_distribution(self, tau_label: str) -> str:
        return f"Flat{self.format_bounds()}"


@dataclass(frozen=True, kw_only=True)
class BoundedNormalBlock(ConvexPenalty, PriorBlock):
    """Independent truncated normal coefficients.

    Unless the scale is constant, the bounds include `center`.
    """

    family = "bounded Normal"
    degree = 2
    penalty_factors = (0.0, 1.0)

    @property
    def is_scale_family(self) -> bool:
        return all(bound == self.center[0] or math.isinf(bound) for bound in (self.lower, self.upper))

    def _standardize_bounds(self, scale: Any) -> tuple[Array, Array]:
        return (self.lower - self.center) / self.unit / scale, (self.upper - self.center) / self.unit / scale

    def compute_log_density(self, values: Array, scale: Any) -> Array:
        from scipy.stats import truncnorm

        return truncnorm.logpdf(values / scale, *self._standardize_bounds(scale)) - np.log(scale)

    def compute_normalizer_slope(self, scale: float) -> float:
        from scipy.special import erf

        lower, upper = bounds = np.clip(
            self._standardize_bounds(scale), -_MAX_STANDARD_BOUND, _MAX_STANDARD_BOUND
        )
        mass = math.sqrt(math.pi / 2) * (erf(upper / math.sqrt(2)) - erf(lower / math.sqrt(2)))
        return float(np.sum(1 - (np.abs(bounds) * np.exp(-(bounds**2) / 2)).sum(axis=0) / mass))

    def sample_values(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return self.sample_scaled_values(rng, np.ones(shape))

    def sample_scaled_values(self, rng: np.random.Generator, scale: Array) -> Array:
        from scipy.stats import truncnorm

        return scale * truncnorm.rvs(*self._standardize_bounds(scale), size=scale.shape, random_state=rng)

    def build_pymc_distribution(self, center: Any, scale: Any) -> Any:
        import pymc as pm

        if not self.sigma_power:
            lower, upper = (bound if math.isfinite(bound) else None for bound in (self.lower, self.upper))
            return pm.TruncatedNormal.dist(center, scale, lower=lower, upper=upper)

        # The gradient of `TruncatedNormal` in its scale is NaN if a bound equals its mean.
        def compute_log_density(value: Any, center: Any, scale: Any) -> Any:
            low, high = (
                pm.math.erf((bound - center) / scale / math.sqrt(2))
                if math.isfinite(bound)
                else np.sign(bound)
                for bound in (self.lower, self.upper)
            )
            log_density = pm.logp(pm.Normal.dist(center, scale), value) - pm.math.log((high - low) / 2)
            return pm.math.switch((self.lower <= value) & (value <= self.upper), log_density, -np.inf)

        return pm.CustomDist.dist(center, scale, logp=compute_log_density)

    def format_distribution(self, tau_label: str) -> str:
        return super().format_distribution(tau_label).removeprefix("bounded ") + self.format_bounds()
