"""The arguments that `Normal` and `Laplace` share, and their conversion to a block's scale."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bayeslsq.arguments import is_number, require_positive
from bayeslsq.errors import BayeslsqError
from bayeslsq.messages import format_call
from bayeslsq.priors.protocol import BindingContext, Prior, PriorBlock
from bayeslsq.priors.scalar_priors import HalfCauchy, ScalePrior
from bayeslsq.types import Indices, Standardize


def check_standardize(prior_name: str, standardize: object) -> None:
    """Raise an error unless `standardize` is a valid value of that argument."""
    if standardize not in (None, True, False, "invariant"):
        raise BayeslsqError(
            f"{prior_name}'s standardize must be True, False or 'invariant'; found {standardize!r}."
        )


@dataclass(frozen=True, repr=False, kw_only=True)
class ShrinkagePrior(Prior):
    """A prior whose scale is set by at most one of `scale`, `alpha` and `tau`."""

    block_class: ClassVar[type[PriorBlock]]

    scale: float | None = None
    alpha: float | None = None
    tau: float | ScalePrior | None = None
    standardize: Standardize | None = None

    def __post_init__(self) -> None:
        name = type(self).__name__
        provided = [key for key in ("scale", "alpha", "tau") if getattr(self, key) is not None]
        if len(provided) > 1:
            raise BayeslsqError(f"{name} takes one of scale, alpha and tau; found {' and '.join(provided)}.")
        if is_number(self.alpha) and self.alpha == 0:
            raise BayeslsqError(t"{format_call(name, 'alpha=0')} has no penalty. Use {format_call('Flat')}.")
        if provided and not isinstance(self.tau, ScalePrior):
            require_positive(f"{name}'s {provided[0]}", getattr(self, provided[0]))
        check_standardize(name, self.standardize)

    @property
    def is_bare(self) -> bool:
        """Whether none of `scale`, `alpha` and `tau` is set, so that tau has its default prior."""
        return self.scale is None and self.alpha is None and self.tau is None

    @property
    def is_invariant(self) -> bool:
        return self.is_bare if self.standardize is None else self.standardize == "invariant"

    @abstractmethod
    def convert_alpha(self, context: BindingContext, alpha: float) -> tuple[float, int]:
        """Return the tau and the power of sigma at which the mode is scikit-learn's fit with `alpha`."""

    def bind_columns(self, context: BindingContext, column_indices: Indices) -> PriorBlock:
        count = len(column_indices)
        is_standardized = self.is_bare if self.standardize is None else bool(self.standardize)
        tau: float | ScalePrior
        if self.scale is not None:
            tau, sigma_power = float(self.scale), 0
        elif self.tau is not None:
            tau, sigma_power = self.tau if isinstance(self.tau, ScalePrior) else float(self.tau), 1
        elif self.alpha is not None:
            tau, sigma_power = self.convert_alpha(context, float(self.alpha))
        else:
            # At the median, the block explains as much variance as the noise of a typical row.
            median = context.get_typical_row_scale() / (self.block_class.standard_sd * math.sqrt(count))
            tau, sigma_power = HalfCauchy(median), 1
        return self.block_class(
            column_indices=column_indices,
            center=np.zeros(count),
            unit=1 / context.get_column_sd()[column_indices] if is_standardized else np.ones(count),
            tau=tau,
            sigma_power=sigma_power,
            is_standardized=is_standardized,
        )
