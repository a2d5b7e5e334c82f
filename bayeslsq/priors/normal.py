"""The normal prior, whose mode is ridge regression."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayeslsq.arguments import is_number
from bayeslsq.capabilities import Gaussian
from bayeslsq.errors import BayeslsqError
from bayeslsq.messages import STANDARDIZE_OPTION, format_call, format_option
from bayeslsq.priors.bounds import BoundedNormalBlock, BoundedPrior
from bayeslsq.priors.protocol import BindingContext, Prior, PriorBlock
from bayeslsq.priors.scalar_priors import HalfNormal
from bayeslsq.priors.shrinkage import ShrinkagePrior
from bayeslsq.types import Array, Indices


class NormalBlock(Gaussian, PriorBlock):
    """Independent normal coefficients."""

    family = "Normal"

    def sample_values(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return rng.standard_normal(shape)

    def build_pymc_distribution(self, center: Any, scale: Any) -> Any:
        import pymc as pm

        return pm.Normal.dist(center, scale)


@dataclass(frozen=True, repr=False, kw_only=True)
class Normal(BoundedPrior, ShrinkagePrior):
    """A normal prior on each slope, whose mode is ridge regression.

    Set at most one of `scale`, `alpha` and `tau`. With none, tau is learned under a default prior.

    Parameters
    ----------
    scale
        Normal(mu, scale), in the data's units.
    alpha
        Normal(0, sigma / sqrt(alpha)): the mode is scikit-learn's `Ridge(alpha)`.
    tau
        Normal(0, sigma * tau). A scale prior instead of a number makes `tau` learned.
    standardize
        True applies the prior to standardised columns, and "invariant" to columns that do not depend on the
        formula's coding. The default is "invariant" for a bare `Normal()`, and otherwise False.
    mu
        The mean. It requires `scale`.
    lower, upper
        Bounds on each coefficient, in the data's units. The density is truncated, and integrates to 1 at
        every sigma and tau. Bounds that exclude 0 require `scale`. With bounds, a bare prior is standardised.
    """

    block_class = NormalBlock
    is_rotation_invariant = True

    mu: float = 0.0
    lower: float | None = None
    upper: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not is_number(self.mu):
            raise BayeslsqError(f"Normal's mu must be a finite number; found {self.mu!r}.")
        if self.mu != 0 and self.scale is None:
            raise BayeslsqError(
                t"Normal's mu goes with scale, as in {format_call('Normal', 'scale=2', 'mu=1')}."
            )
        if self.mu != 0 and self.is_invariant:
            raise BayeslsqError(
                f"Normal's mu={self.mu:g} cannot go with standardize='invariant', whose columns have no "
                "fixed sign. Remove one of them."
            )
        self._check_bounds()

    def _check_bounds(self) -> None:
        lower, upper = self.bounds
        if self.has_bounds and self.is_invariant:
            raise BayeslsqError(
                t"Normal's lower and upper cannot go with standardize='invariant', whose columns mix the "
                t"coefficients. Use {STANDARDIZE_OPTION}."
            )
        if self.scale is None and not lower <= 0 <= upper:
            raise BayeslsqError(
                t"Normal's bounds [{lower:g}, {upper:g}] exclude 0, to which alpha and tau shrink the "
                t"coefficients. Give scale, as in {format_call('Normal', 'scale=2', 'lower=1')}."
            )

    @property
    def is_invariant(self) -> bool:
        return super().is_invariant and not (self.has_bounds and self.standardize is None)

    def convert_alpha(self, context: BindingContext, alpha: float) -> tuple[float, int]:
        if context.noise_degree != 2:
            raise BayeslsqError(
                t"{format_call('Normal', 'alpha=...')} cannot go with "
                t"{format_option('noise', context.noise_name)}: "
                t"alpha is scikit-learn's, whose ridge has squared loss. "
                t"Use {format_call('Normal', 'scale=...')} or {format_call('Normal', 'tau=...')}."
            )
        return alpha**-0.5, 1

    def bind_columns(self, context: BindingContext, column_indices: Indices) -> PriorBlock:
        block = super().bind_columns(context, column_indices)
        block = replace(block, center=self.mu * block.unit) if self.mu else block
        if not self.has_bounds:
            return block
        lower, upper = self.bounds
        return BoundedNormalBlock(**replace(block, lower=lower, upper=upper).get_common_fields())


def to_coefficient_prior[T](prior: T | HalfNormal) -> T | Prior:
    """Return what `prior` means on coefficients: `HalfNormal(s)` is `Normal(scale=s, lower=0)`."""
    return Normal(scale=prior.scale, lower=0) if isinstance(prior, HalfNormal) else prior
