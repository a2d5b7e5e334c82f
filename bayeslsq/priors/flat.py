"""The flat prior."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bayeslsq.kernels.scale_density import ScaleDensity
from bayeslsq.priors.bounds import BoundedFlatBlock, BoundedPrior, resolve_bounds
from bayeslsq.priors.protocol import BindingContext, Prior, PriorBlock
from bayeslsq.priors.scalar_priors import SigmaDensityPrior
from bayeslsq.types import Indices


@dataclass(frozen=True, repr=False, kw_only=True)
class Flat(BoundedPrior, Prior, SigmaDensityPrior):
    """A constant density.

    On coefficients its mode is least squares; as `sigma=` it is flat in sigma itself.

    Parameters
    ----------
    lower, upper
        Bounds on each coefficient, in the data's units. With `lower=0` the mode is non-negative least
        squares.
    """

    density: ClassVar[ScaleDensity] = ScaleDensity()

    lower: float | None = None
    upper: float | None = None

    def __post_init__(self) -> None:
        resolve_bounds("Flat", self.lower, self.upper)

    def bind_columns(self, context: BindingContext, column_indices: Indices) -> PriorBlock | None:
        if not self.has_bounds:
            return None
        (lower, upper), ones = self.bounds, np.ones(len(column_indices))
        return BoundedFlatBlock(
            column_indices=column_indices, center=0 * ones, unit=ones, lower=lower, upper=upper
        )

    def build_pymc_variable(self, name: str) -> Any:
        import pymc as pm

        return pm.HalfFlat(name)
