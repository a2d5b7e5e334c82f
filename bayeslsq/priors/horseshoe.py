"""The horseshoe prior (Carvalho, Polson and Scott 2010), for few signals among many columns."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeslsq.arguments import require_positive
from bayeslsq.capabilities import HalfCauchyMixture
from bayeslsq.errors import BayeslsqError
from bayeslsq.priors.protocol import BindingContext, Prior, PriorBlock
from bayeslsq.priors.scalar_priors import HalfNormal, ScalePrior
from bayeslsq.priors.shrinkage import check_standardize
from bayeslsq.types import Array, Indices, Standardize

# At scale 1 the density of x is exp(u) E1(u) / sqrt(2 pi**3), for u = x**2 / 2.
_LOG_NORMALIZER = math.log(2 * math.pi**3) / 2


class HorseshoeBlock(HalfCauchyMixture, PriorBlock):
    """Independent normal coefficients, each with a half-Cauchy local scale."""

    family = "Horseshoe"
    tail_index = 1.0

    def compute_log_density(self, values: Array, scale: Any) -> Array:
        from scipy.special import exp1

        u = np.maximum((values / scale) ** 2 / 2, np.finfo(float).tiny)
        small, large = np.minimum(u, 500), np.maximum(u, 500)
        asymptote = np.log1p((-1 + (2 - 6 / large) / large) / large) - np.log(large)
        return np.where(u < 500, small + np.log(exp1(small)), asymptote) - np.log(scale) - _LOG_NORMALIZER

    def sample_values(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return rng.standard_normal(shape) * rng.standard_cauchy(shape)

    def build_pymc_distribution(self, center: Any, scale: Any) -> Any:
        import pymc as pm

        return pm.Normal.dist(center, scale)  # `scale` includes the local scale


@dataclass(frozen=True, repr=False, kw_only=True)
class Horseshoe(Prior):
    """A horseshoe prior: slope j is Normal(0, sigma * tau * lambda[j]), with lambda[j] ~ HalfCauchy(1).

    It shrinks most slopes almost to zero, and large ones hardly at all. It has no mode.

    Parameters
    ----------
    tau
        The global scale. A scale prior instead of a number makes it learned. By default it is learned under
        HalfNormal(k / ((p - k) sqrt(n))), for p columns, n rows and k = `expected_nonzero`.
    expected_nonzero
        A guess at the number of slopes that matter. The default is p / 10, but from 1 to 10, and at most p /
        2.
    standardize
        As for `Normal`. The default is "invariant" unless `tau` is given.
    """

    tau: float | ScalePrior | None = None
    expected_nonzero: float | None = None
    standardize: Standardize | None = None

    def __post_init__(self) -> None:
        if self.tau is not None and self.expected_nonzero is not None:
            raise BayeslsqError(
                "Horseshoe takes one of tau and expected_nonzero, which sets tau's prior; found both."
            )
        if not isinstance(self.tau, ScalePrior | None):
            require_positive("Horseshoe's tau", self.tau)
        if self.expected_nonzero is not None:
            require_positive("Horseshoe's expected_nonzero", self.expected_nonzero)
        check_standardize("Horseshoe", self.standardize)

    @property
    def is_bare(self) -> bool:
        return self.tau is None and self.expected_nonzero is None

    @property
    def is_invariant(self) -> bool:
        return self.tau is None if self.standardize is None else self.standardize == "invariant"

    def bind_columns(self, context: BindingContext, column_indices: Indices) -> PriorBlock:
        count, tau = len(column_indices), self.tau
        if tau is None:
            nonzero_count = self.expected_nonzero or min(max(count / 10, 1), 10, count / 2)
            if nonzero_count >= count:
                raise BayeslsqError(
                    f"Horseshoe's expected_nonzero={nonzero_count:g} must be below its {count:,} column(s). "
                    "If most slopes matter, use Normal()."
                )
            standard_error = context.get_typical_row_scale() / math.sqrt(context.row_count)
            # A half-Cauchy prior here gives about a fifth more prediction error on sparse truths.
            tau = HalfNormal(nonzero_count / (count - nonzero_count) * standard_error)
        is_standardized = self.is_invariant or bool(self.standardize)
        return HorseshoeBlock(
            column_indices=column_indices,
            center=np.zeros(count),
            unit=1 / context.get_column_sd()[column_indices] if is_standardized else np.ones(count),
            tau=tau if isinstance(tau, ScalePrior) else float(tau),
            sigma_power=1,
            is_standardized=is_standardized,
        )
