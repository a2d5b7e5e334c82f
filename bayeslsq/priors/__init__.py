"""The priors: the protocol, the priors on scalars, and one module per family of priors on coefficients."""

from bayeslsq.priors.elastic_net import ElasticNet
from bayeslsq.priors.flat import Flat
from bayeslsq.priors.g_prior import GPrior
from bayeslsq.priors.group_prior import GroupPrior
from bayeslsq.priors.horseshoe import Horseshoe
from bayeslsq.priors.laplace import Laplace
from bayeslsq.priors.normal import Normal
from bayeslsq.priors.protocol import BindingContext, Prior, PriorBlock
from bayeslsq.priors.scalar_priors import (
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    ScalarPrior,
    ScalePrior,
    SigmaPrior,
)
from bayeslsq.priors.spike_slab import Beta, SpikeSlab

__all__ = [
    "Beta",
    "BindingContext",
    "ElasticNet",
    "Flat",
    "GPrior",
    "GroupPrior",
    "HalfCauchy",
    "HalfNormal",
    "Horseshoe",
    "InverseGamma",
    "Laplace",
    "Normal",
    "Prior",
    "PriorBlock",
    "ScalarPrior",
    "ScalePrior",
    "SigmaPrior",
    "SpikeSlab",
]
