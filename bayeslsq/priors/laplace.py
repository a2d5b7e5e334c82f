"""The Laplace prior, whose mode is the lasso."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeslsq.capabilities import PowerLoss, ScaleMixture
from bayeslsq.errors import BayeslsqError
from bayeslsq.messages import format_call, format_option
from bayeslsq.priors.protocol import BindingContext, PriorBlock
from bayeslsq.priors.shrinkage import ShrinkagePrior
from bayeslsq.types import Array


class LaplaceBlock(PowerLoss, ScaleMixture, PriorBlock):
    """Independent Laplace coefficients."""

    family = "Laplace"
    degree = 1
    standard_sd = math.sqrt(2)

    def sample_values(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return rng.laplace(size=shape)

    def build_pymc_distribution(self, center: Any, scale: Any) -> Any:
        import pymc as pm

        return pm.Laplace.dist(center, scale)

    def get_mixture_class(self) -> type:
        from bayeslsq.kernels.mixtures.laplace import LaplaceMixture

        return LaplaceMixture


@dataclass(frozen=True, repr=False, kw_only=True)
class Laplace(ShrinkagePrior):
    """A Laplace prior on each slope, whose mode is the lasso.

    Set at most one of `scale`, `alpha` and `tau`. With none, tau is learned under a default prior.

    Parameters
    ----------
    scale
        Laplace(0, scale), in the data's units.
    alpha
        Laplace(0, sigma**2 / (n * alpha)): the mode is scikit-learn's `Lasso(alpha)`.
    tau
        Laplace(0, sigma * tau). A scale prior instead of a number makes `tau` learned.
    standardize
        True applies the prior to standardised columns, and "invariant" to columns that do not depend on the
        formula's coding. The default is "invariant" for a bare `Laplace()`, and otherwise False.
    """

    block_class = LaplaceBlock

    def convert_alpha(self, context: BindingContext, alpha: float) -> tuple[float, int]:
        if context.noise_degree is None:
            raise BayeslsqError(
                t"{format_call('Laplace', 'alpha=...')} cannot go with "
                t"{format_option('noise', context.noise_name)}: "
                t"alpha is scikit-learn's, whose lasso has squared or absolute loss. "
                t"Use {format_call('Laplace', 'scale=...')} or {format_call('Laplace', 'tau=...')}."
            )
        # scikit-learn's absolute loss is the pinball loss at the median, which is half of ours.
        loss_factor = 2 / context.noise_degree
        return 1 / (loss_factor * context.total_weight * alpha), context.noise_degree
