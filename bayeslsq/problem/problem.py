"""One posterior: a dataset with its correlation, a tuple of prior blocks, a noise model and sigma's prior."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import UnionType
from typing import Any

import numpy as np

from bayeslsq.data.formula.protocol import Design
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.kernels.scale_density import ScaleDensity
from bayeslsq.noise.protocol import NoiseModel, Parameters, VectorParameter
from bayeslsq.priors import HalfNormal, Prior, PriorBlock, ScalarPrior, ScalePrior
from bayeslsq.priors.group_prior import GroupBlock, GroupPriors
from bayeslsq.priors.scalar_priors import SigmaDensityPrior
from bayeslsq.priors.spike_slab import SpikeSlabBlock
from bayeslsq.problem.invariant_basis import InvariantBasis
from bayeslsq.types import Array, Indices, Mask

type TermKey = str | tuple[str, ...]
type TermPriors = Mapping[TermKey, Prior | HalfNormal] | Mapping[str, Prior | HalfNormal]


def build_flat_mask(blocks: Iterable[PriorBlock], coefficient_count: int) -> Mask:
    """Return which of the first `coefficient_count` latent values are in none of `blocks`."""
    is_flat = np.ones(coefficient_count, dtype=bool)
    for block in blocks:
        is_flat[block.column_indices[block.column_indices < coefficient_count]] = False
    return is_flat


def find_term_indices(design: Design) -> Indices:
    """Return the index of each coefficient's term, or -1 for the intercept.

    An array's columns are its terms.
    """
    sizes = [len(columns) for columns in design.terms.values()] or [1] * len(design.columns)
    return np.append(np.full(int(design.intercept), -1), np.repeat(np.arange(len(sizes)), sizes))


def build_bounds(blocks: Iterable[PriorBlock], latent_count: int) -> Array:
    """Return a row of lower and a row of upper bounds on the latent values."""
    bounds = np.repeat([[-np.inf], [np.inf]], latent_count, axis=1)
    for block in blocks:
        if block.has_bounds:
            bounds[:, block.column_indices] = [[block.lower], [block.upper]]
    return bounds


def format_term_key(key: TermKey) -> str:
    """Return the label of an entry of `term_priors`."""
    return key if isinstance(key, str) else ", ".join(key)


@dataclass(frozen=True)
class Problem:
    """One posterior. Coefficients are indexed with the intercept first.

    The blocks are priors on latent values, which `basis` maps to the coefficients. Latent value j belongs to
    the term and the prior of coefficient j, and any further ones come last. Those in no block are flat.
    """

    data: Dataset
    basis: InvariantBasis
    blocks: tuple[PriorBlock, ...]  # the main prior's block first, if it has one
    noise: NoiseModel
    sigma: float | SigmaDensityPrior  # a float if it is known
    # The arguments as the user wrote them, for display and for `with_prior`.
    prior: Prior
    term_priors: TermPriors
    group_priors: GroupPriors = field(default_factory=dict)
    group_blocks: tuple[GroupBlock, ...] = ()  # one for each of the structure's `group_factors`
    cache: dict[type, Any] = field(default_factory=dict, init=False, repr=False)  # costly results, by type

    @property
    def coefficient_count(self) -> int:
        """The number of coefficients, with the intercept."""
        return len(self.data.design.columns) + self.data.design.intercept

    @cached_property
    def is_flat(self) -> Mask:
        """The mask of the coefficients with a flat prior."""
        return build_flat_mask(self.blocks, self.coefficient_count)

    @cached_property
    def is_improper(self) -> Mask:
        """The mask of the coefficients whose prior is flat, with at most one bound."""
        return build_flat_mask([block for block in self.blocks if block.is_proper], self.coefficient_count)

    @property
    def has_bounds(self) -> bool:
        """Whether any coefficient has a bound."""
        return any(block.has_bounds for block in self.blocks)

    @property
    def main_block(self) -> PriorBlock | None:
        """The block of `prior`, or None if that is flat or applies to no coefficient."""
        return self.blocks[0] if self.blocks and self.blocks[0].label is None else None

    @property
    def selection_blocks(self) -> list[SpikeSlabBlock]:
        """The blocks whose terms may be exactly zero. Those terms are numbered block by block."""
        return [block for block in self.blocks if isinstance(block, SpikeSlabBlock)]

    @property
    def selection_term_indices(self) -> list[Indices]:
        """For each of `selection_blocks`, the number of each column's term."""
        starts = np.cumsum([0, *(block.term_count for block in self.selection_blocks)])
        return [
            start + block.term_indices for start, block in zip(starts, self.selection_blocks, strict=False)
        ]

    @cached_property
    def column_selection_terms(self) -> Indices:
        """For each slope, the number of its term among those of `selection_blocks`, or -1."""
        numbers = np.full(self.coefficient_count, -1)
        for block, indices in zip(self.selection_blocks, self.selection_term_indices, strict=True):
            numbers[block.column_indices] = indices
        if (index := self.basis.constant_index) is not None:  # its column belongs to a factor
            terms = find_term_indices(self.data.design)
            numbers[index] = numbers[terms == terms[index]].max()
        return numbers[int(self.data.design.intercept) :]

    def select_flat_columns(self, A: Array) -> Array:
        """Return the columns with a flat prior, given `A` with one column per coefficient."""
        columns = A if self.basis.constant_index is None else self.basis.transform_columns(A)
        return columns[:, np.flatnonzero(self.is_flat)]

    def expand_flat_rows(self, B: Array) -> Array:
        """Return the matrix E with `A @ E == select_flat_columns(A) @ B` for every A."""
        is_mapped = self.basis.constant_index is not None
        expanded = np.zeros((self.basis.latent_count if is_mapped else self.coefficient_count, B.shape[1]))
        expanded[np.flatnonzero(self.is_flat)] = B
        return np.ascontiguousarray(self.basis.compute_coefficients(expanded.T).T) if is_mapped else expanded

    @property
    def has_flat_intercept(self) -> bool:
        """Whether moving the origin of X and y changes only the intercept."""
        return self.data.design.intercept and bool(self.is_flat[0])

    @property
    def learns_sigma(self) -> bool:
        """Whether sigma is unknown."""
        return not isinstance(self.sigma, float)

    @property
    def sigma_density(self) -> ScaleDensity | None:
        """The form of sigma's prior density, or None if sigma is known."""
        return None if isinstance(self.sigma, float) else self.sigma.density

    @property
    def learns_tau(self) -> bool:
        """Whether the scale of any block is unknown."""
        return any(block.learns_tau for block in self.blocks)

    @cached_property
    def parameter_priors(self) -> dict[str, ScalarPrior]:
        """The prior of each unknown besides the coefficients, by name."""
        priors: dict[str, ScalarPrior] = {} if isinstance(self.sigma, float) else {"sigma": self.sigma}
        priors |= {block.tau_name: block.tau for block in self.blocks if isinstance(block.tau, ScalePrior)}
        correlation_priors = {} if self.data.cov is None else self.data.cov.parameter_priors
        return {**priors, **correlation_priors, **self.noise.parameter_priors}

    @property
    def has_hyperparameters(self) -> bool:
        """Whether anything besides the coefficients and sigma is unknown."""
        return len(self.parameter_priors) > self.learns_sigma or bool(self.group_blocks)

    @property
    def block_labels(self) -> dict[str, str]:
        """The coordinate in `block_tau` of each learned scale besides the main `tau`, by parameter name."""
        return {block.tau_name: block.label for block in self.blocks if block.learns_tau and block.label}

    @cached_property
    def vector_parameters(self) -> dict[str, VectorParameter]:
        """The variables of the tree that stack scalar parameters, by name."""
        vectors = {"block_tau": VectorParameter("block", self.block_labels)}
        vectors |= {} if self.data.cov is None else self.data.cov.vector_parameters
        vectors |= self.noise.vector_parameters
        return {name: vector for name, vector in vectors.items() if vector.labels}

    @cached_property
    def element_names(self) -> dict[str, str]:
        """The name that ArviZ shows for each scalar in `vector_parameters`."""
        return {
            name: f"{variable}[{label}]"
            for variable, vector in self.vector_parameters.items()
            for name, label in vector.labels.items()
        }

    def derive_vectors(self, parameters: Parameters) -> Mapping[str, tuple[str, Sequence[Any]]]:
        """Return the dimension and the entries of each reported function of `parameters`, such as `phi`."""
        return {} if self.data.cov is None else self.data.cov.derive_vectors(parameters)

    def format_parameter(self, name: str) -> str:
        """Return a parameter's name as ArviZ shows it."""
        return self.element_names.get(name, name)

    def find_missing_capability(
        self, prior_capability: type | UnionType, noise_capability: type | UnionType
    ) -> str | None:
        """Return a clause that names a family without the required capability, or None if all have it."""
        if not isinstance(self.noise, noise_capability):
            return f"the noise is {self.noise.title}"
        for block in self.blocks:
            if not isinstance(block, prior_capability):
                return f"the prior{f' of {block.label!r}' if block.label else ''} is {block.family}"
        return None
