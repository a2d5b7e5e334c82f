"""The prior on the covariance of a grouping factor's effects."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayeslsq.arguments import require_positive
from bayeslsq.errors import BayeslsqError
from bayeslsq.priors.scalar_priors import ScalePrior, Specification
from bayeslsq.types import Array, Indices


@dataclass(frozen=True, repr=False)
class GroupPrior(Specification):
    """The prior on the standard deviations and correlations of one grouping factor's effects.

    Parameters
    ----------
    sd
        A scale prior, such as `HalfNormal(50)`, for each standard deviation in the data's units; or a dict
        with one for each column, such as `{"Intercept": HalfNormal(50), "Days": HalfNormal(10)}`. The
        default is `HalfNormal(2.5 sd(y))` on standardized columns.
    eta
        Correlation matrices have the LKJ density, proportional to their determinant to the power `eta - 1`.
        1 is uniform, and larger values favor weaker correlations.
    """

    sd: ScalePrior | Mapping[str, ScalePrior] | None = None
    eta: float = 1

    def __post_init__(self) -> None:
        require_positive("GroupPrior's eta", self.eta)
        if isinstance(self.sd, Mapping):
            object.__setattr__(self, "sd", dict(self.sd))
        priors = self.sd.values() if isinstance(self.sd, Mapping) else [] if self.sd is None else [self.sd]
        for prior in priors:
            if not isinstance(prior, ScalePrior):
                raise BayeslsqError(
                    "GroupPrior's sd must be HalfNormal(...), HalfCauchy(...) or InverseGamma(...), or a "
                    f"dict of them by column; found {prior!r}."
                )


type GroupPriors = Mapping[str, GroupPrior]


@dataclass(frozen=True)
class GroupBlock:
    """The prior of one factor. A level's effects are `basis @ root @ z`, for a standard normal vector z.

    `root` is a Cholesky factor with one block per term. Its rows have the norms `sd`, and their directions
    are set by canonical partial correlations, which are independent under the LKJ density (Lewandowski,
    Kurowicka and Joe 2009).
    """

    sd_priors: tuple[ScalePrior, ...]  # one per column
    eta: float
    block_sizes: tuple[int, ...]  # the number of columns of each term
    basis: Array  # block diagonal; the identity for a term whose prior is on the formula's columns

    @cached_property
    def _block_bounds(self) -> tuple[Indices, Indices]:
        stops = np.repeat(np.cumsum(self.block_sizes), self.block_sizes)
        return stops - np.repeat(self.block_sizes, self.block_sizes), stops

    @cached_property
    def pairs(self) -> tuple[Indices, Indices]:
        """The columns i < j of each correlation, in row-major order."""
        indices = np.arange(len(self.sd_priors))
        first, second = np.nonzero((indices[:, None] < indices) & (indices < self._block_bounds[1][:, None]))
        return first, second

    @cached_property
    def partial_shapes(self) -> Array:
        """For each of `pairs`, the a such that (1 + partial correlation) / 2 is Beta(a, a)."""
        first = self.pairs[0]
        return self.eta + (self._block_bounds[1][first] - first - 2) / 2

    def build_roots(self, sd: Array, angles: Array) -> Array:
        """Return `basis @ root`. The last axis of `angles` has the arctanh of each partial correlation."""
        roots = sd[..., None] * np.eye(sd.shape[-1])
        for index, (i, j) in enumerate(zip(*self.pairs, strict=True)):
            roots[..., j, i] = roots[..., j, j] * np.tanh(angles[..., index])
            roots[..., j, j] /= np.cosh(angles[..., index])
        return self.basis @ roots

    def decompose_roots(self, roots: Array) -> tuple[Array, Array]:
        """Return the `sd` and `angles` of lower triangular `roots`, to which `basis` has not been applied."""
        tails, (first, second) = np.sqrt(np.cumsum(roots[..., ::-1] ** 2, axis=-1))[..., ::-1], self.pairs
        return tails[..., 0], np.arcsinh(roots[..., second, first] / tails[..., second, first + 1])

    def summarize_roots(self, roots: Array) -> tuple[Array, Array]:
        """Return the standard deviations and the correlations of effects with these covariance `roots`."""
        sd, (first, second) = np.sqrt(np.einsum("...ij,...ij->...i", roots, roots)), self.pairs
        products = np.einsum("...ij,...ij->...i", roots[..., first, :], roots[..., second, :])
        return sd, (products / sd[..., first] / sd[..., second]).clip(-1, 1)

    def sample_roots(self, rng: np.random.Generator, count: int) -> Array:
        """Return `count` prior draws of `basis @ root`."""
        sd = np.column_stack([prior.sample_values(rng, count) for prior in self.sd_priors])
        # The ratio of gamma variates is (1 + r) / (1 - r). The clipping only prevents overflow.
        gammas = rng.standard_gamma(self.partial_shapes, (2, count, len(self.partial_shapes))).clip(1e-100)
        return self.build_roots(sd, np.log(gammas[0] / gammas[1]) / 2)

    def compute_correlation_log_normalizer(self) -> float:
        """Return the log of the integral of the unnormalized LKJ densities of all the terms."""
        return sum(
            math.lgamma(shape) + math.lgamma(0.5) - math.lgamma(shape + 0.5) for shape in self.partial_shapes
        )
