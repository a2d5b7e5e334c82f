"""The spike-and-slab prior, under which each term is either exactly zero or normal."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from bayeslsq.arguments import is_number, require_positive
from bayeslsq.capabilities import Gaussian
from bayeslsq.errors import BayeslsqError
from bayeslsq.priors.g_prior import GPrior, GPriorBlock
from bayeslsq.priors.normal import Normal
from bayeslsq.priors.protocol import BindingContext, Prior, PriorBlock
from bayeslsq.priors.scalar_priors import InverseGamma, Specification
from bayeslsq.types import Array, Indices

_DEFAULT_SLAB_SCALE = 0.5  # of a standardized slope, over sigma
_DEFAULT_MAX_TERM_COUNT = 10  # the default prior expects fewer included terms than this


@dataclass(frozen=True, repr=False)
class Beta(Specification):
    """A beta prior on the probability that a term is included. Its mean is a / (a + b).

    Parameters
    ----------
    a, b
        The positive shape parameters.
    """

    a: float
    b: float

    def __post_init__(self) -> None:
        require_positive("Beta's a", self.a)
        require_positive("Beta's b", self.b)


@dataclass(frozen=True, kw_only=True)
class SpikeSlabBlock(PriorBlock):
    """Terms that are zero or distributed as in `slab`, whose scale the inherited fields supersede."""

    family = "SpikeSlab"
    estimator_name = "best subset"

    slab: PriorBlock
    inclusion: float | Beta
    term_indices: Indices  # each column's term, numbered from 0 within the block, in increasing order

    @property
    def term_count(self) -> int:
        """The number of terms."""
        return int(self.term_indices[-1]) + 1

    @property
    def has_g_prior(self) -> bool:
        """Whether the slab is a g-prior on the included columns."""
        return isinstance(self.slab, GPriorBlock)

    def compute_log_subset_prior(self, included_count: Any, term_count: int) -> Array:
        """Return the log probability that, of `term_count` terms, one given subset is the included one."""
        from scipy.special import betaln

        excluded_count, inclusion = term_count - included_count, self.inclusion
        if isinstance(inclusion, Beta):
            a, b = inclusion.a, inclusion.b
            return betaln(a + included_count, b + excluded_count) - betaln(a, b)
        return included_count * math.log(inclusion) + excluded_count * math.log1p(-inclusion)

    def build_slab(self, column_indices: Indices) -> PriorBlock:
        """Return the slab at this block's scale, on `column_indices`, with units of 1."""
        return replace(
            self.slab,
            column_indices=column_indices,
            center=np.zeros(len(column_indices)),
            unit=np.ones(len(column_indices)),
            tau=self.tau,
            label=self.label,
            tau_name=self.tau_name,
        )

    def compute_log_density(self, values: Array, scale: Any) -> Array:
        raise BayeslsqError("SpikeSlab has no density: each term has a point mass at 0.")

    def sample_values(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        if self.has_g_prior:
            raise BayeslsqError(
                "The columns of a GPrior slab are not independent, so it has no standard draws."
            )
        inclusion = self.inclusion
        probability = (
            rng.beta(inclusion.a, inclusion.b, (*shape[:-1], 1)) if isinstance(inclusion, Beta) else inclusion
        )
        is_included = rng.random((*shape[:-1], self.term_count)) < probability
        return np.where(is_included[..., self.term_indices], rng.standard_normal(shape), 0.0)

    def build_pymc_distribution(self, center: Any, scale: Any) -> Any:
        raise BayeslsqError("SpikeSlab is not one PyMC distribution: it requires an indicator for each term.")

    def format_distribution(self, tau_label: str) -> str:
        slab = replace(self.slab, tau=self.tau, is_invariant=self.is_invariant).format_distribution(tau_label)
        probability = f"w ~ {self.inclusion}" if isinstance(self.inclusion, Beta) else f"{self.inclusion:.6g}"
        return f"{slab} with probability {probability}, else 0"


@dataclass(frozen=True, repr=False)
class SpikeSlab(Prior):
    """Each term is exactly zero, or drawn from `slab`. A term's columns enter and leave together.

    Parameters
    ----------
    slab
        A `Normal` with mean 0 and no bounds, or a `GPrior`. A bare `Normal()` is Normal(0, sigma * tau) on
        invariant columns, with tau**2 ~ InverseGamma(1 / 2, 1 / 8).
    inclusion
        The prior probability that a term is included: a number, or a `Beta`. For p terms the default is
        Beta(1, max(sqrt(p), p / 10)).
    """

    is_rotation_invariant: ClassVar[bool] = True

    slab: Normal | GPrior = field(default=Normal())
    inclusion: float | Beta | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.slab, Normal | GPrior):
            raise BayeslsqError(f"SpikeSlab's slab must be a Normal or a GPrior; found {self.slab!r}.")
        inclusion: Any = self.inclusion
        if not (isinstance(inclusion, Beta | None) or (is_number(inclusion) and 0 < inclusion < 1)):
            raise BayeslsqError(
                "SpikeSlab's inclusion must be a Beta(a, b), or a probability above 0 and below 1; "
                f"found {inclusion!r}."
            )

    @property
    def is_invariant(self) -> bool:
        return self.slab.is_invariant

    def bind_columns(self, context: BindingContext, column_indices: Indices) -> PriorBlock:
        terms, term_indices = np.unique(context.get_term_indices()[column_indices], return_inverse=True)
        if terms[0] < 0:
            raise BayeslsqError("SpikeSlab applies only to slopes. Give 'Intercept' a Flat or Normal prior.")
        slab = self.slab.bind_columns(context, column_indices)
        if not isinstance(slab, Gaussian) or slab.center.any():
            raise BayeslsqError(f"SpikeSlab's slab must have mu=0 and no bounds; found {self.slab!r}.")
        tau = slab.tau
        if self.slab.is_bare:
            # A slab that could shrink to the spike would leave inclusion unidentified.
            tau = InverseGamma(0.5, (_DEFAULT_SLAB_SCALE * context.get_typical_row_scale()) ** 2 / 2)
        return SpikeSlabBlock(
            column_indices=column_indices,
            center=slab.center,
            unit=slab.unit,
            tau=tau,
            sigma_power=slab.sigma_power,
            is_standardized=slab.is_standardized,
            slab=slab,
            inclusion=self.inclusion
            or Beta(1, max(math.sqrt(len(terms)), len(terms) / _DEFAULT_MAX_TERM_COUNT)),
            term_indices=term_indices,
        )
