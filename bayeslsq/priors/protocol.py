"""What a family of priors on coefficients implements: a `Prior`, and the `PriorBlock` that it binds to."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from bayeslsq.priors.scalar_priors import ScalePrior, Specification
from bayeslsq.types import Array, Indices, Standardize

# The parameter that replaces sigma in the priors, where the rows' scales are learned.
TYPICAL_SIGMA = "typical_sigma"


def format_standardize(standardize: Standardize) -> str:
    """Return the adjective for the columns that a true `standardize` selects."""
    return "invariant" if standardize == "invariant" else "standardised"


@dataclass(frozen=True)
class BindingContext:
    """What a prior may use of the data and the noise model to set its scale."""

    get_column_sd: Callable[[], Array]  # one per latent column; 1 for the intercept
    get_term_indices: Callable[[], Indices]  # each latent column's term; -1 for the intercept
    get_typical_row_scale: Callable[[], float]  # the noise scale of a typical row, over sigma
    row_count: float  # counting repeats
    total_weight: float  # the n of scikit-learn's alpha
    noise_name: str
    noise_degree: int | None  # `NoiseModel.loss_degree`


@dataclass(frozen=True, repr=False)
class Prior(Specification, ABC):
    """A prior on coefficients, as the user writes it."""

    # If true, a factor's effects may be replaced by orthonormal contrasts, which are fewer.
    is_rotation_invariant: ClassVar[bool] = False

    @property
    def is_bare(self) -> bool:
        """Whether no strength is given, so that the prior learns a scale under a default prior."""
        return False

    @property
    def is_invariant(self) -> bool:
        """Whether it binds to the columns of the invariant basis. It must then divide by their sd."""
        return self.is_bare

    @abstractmethod
    def bind_columns(self, context: BindingContext, column_indices: Indices) -> PriorBlock | None:
        """Return the distribution of these coefficients, or None if it is flat."""


@dataclass(frozen=True, kw_only=True)
class PriorBlock(ABC):
    """Independent coefficients `center + unit * tau * sigma**sigma_power * z`, for z of one distribution.

    `column_indices` refer to the problem's latent values, which are the coefficients unless a prior is
    invariant. `center` and `unit` have one entry per column. A learned `tau` requires a `sigma_power` of 1.
    A subclass may also inherit from the classes in `capabilities`.
    """

    family: ClassVar[str]
    estimator_name: ClassVar[str | None] = None  # of a mode that is no penalized fit with an alpha
    standard_sd: ClassVar[float] = 1.0  # of z, or a typical size if that is infinite
    tail_index: ClassVar[float] = math.inf  # the moments of z below this order are finite

    column_indices: Indices
    center: Array
    unit: Array
    tau: float | ScalePrior = 1.0
    sigma_power: int = 0
    is_standardized: bool = False
    lower: float = -math.inf  # the bounds of every coefficient, in the data's units
    upper: float = math.inf
    # `resolve_problem` sets these. The main prior's block has no label.
    is_invariant: bool = False  # whether it is on an invariant basis that is not the identity
    prior: Prior | None = None
    label: str | None = None
    tau_name: str = "tau"

    @abstractmethod
    def compute_log_density(self, values: Array, scale: Any) -> Array:
        """Return the elementwise normalized log density of `values`, each `scale` times a z."""

    @abstractmethod
    def sample_values(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Return independent draws of z."""

    @abstractmethod
    def build_pymc_distribution(self, center: Any, scale: Any) -> Any:
        """Return the unnamed PyMC distribution of center + scale * z."""

    def sample_scaled_values(self, rng: np.random.Generator, scale: Array) -> Array:
        """Return a draw of (coefficient - center) / unit for each entry of `scale`."""
        return scale * self.sample_values(rng, scale.shape)

    def build_pymc_latent(self, center: Any, unit: Any, scale: Any) -> Any:
        """Return the unnamed PyMC distribution of coefficients with this `center` and `unit`."""
        return self.build_pymc_distribution(center, unit * scale)

    def compute_typical_sd(self, scale: Any) -> Any:
        """Return the approximate sd of (coefficient - center) / unit. It only tunes the samplers."""
        return self.standard_sd * scale

    def compute_normalizer_slope(self, scale: float) -> float:
        """Return the derivative of the block's log normalizing constant with respect to log(scale)."""
        return self.size

    @property
    def is_scale_family(self) -> bool:
        """Whether z has one distribution at every scale. If not, override the four methods above."""
        return True

    @property
    def is_proper(self) -> bool:
        """Whether the density is integrable."""
        return True

    @property
    def has_bounds(self) -> bool:
        """Whether `lower` or `upper` is finite."""
        return math.isfinite(self.lower) or math.isfinite(self.upper)

    def get_common_fields(self) -> dict[str, Any]:
        """Return the fields that every family has, from which to construct a block of another family."""
        return {field.name: getattr(self, field.name) for field in fields(PriorBlock)}

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return len(self.column_indices)

    @property
    def learns_tau(self) -> bool:
        """Whether tau is unknown."""
        return isinstance(self.tau, ScalePrior)

    def has_fixed_ratio(self, learns_sigma: bool) -> bool:
        """Return whether the ratio of the block's scale to sigma is known."""
        return not self.learns_tau and (self.sigma_power == 1 or not learns_sigma)

    @property
    def standardize(self) -> Standardize:
        """The `standardize` argument with which `ridge` and `lasso` penalize the same columns."""
        return "invariant" if self.is_invariant else self.is_standardized

    def get_tau(self, parameters: Mapping[str, Any]) -> Any:
        """Return the fixed tau, or else its value in `parameters`."""
        return parameters[self.tau_name] if self.learns_tau else self.tau

    def compute_scale(self, parameters: Mapping[str, Any]) -> Any:
        """Return tau * sigma**sigma_power at these values of sigma and of any learned tau."""
        return (
            self.get_tau(parameters) * parameters.get(TYPICAL_SIGMA, parameters["sigma"]) ** self.sigma_power
        )

    def format_distribution(self, tau_label: str) -> str:
        """Return the distribution as `print(model)` shows it."""
        scale = (tau_label if self.learns_tau else f"{self.tau:.6g}") + ("", " sigma", " sigma**2")[
            self.sigma_power
        ]
        return f"{self.family}({self.center[0] / self.unit[0]:.6g}, {scale}){self.format_columns()}"

    def format_columns(self) -> str:
        """Return the clause that names the columns, unless they are the formula's."""
        return f" on {format_standardize(self.standardize)} columns" if self.standardize else ""

    def format_bounds(self) -> str:
        """Return the clause that states the bounds."""
        return f", restricted to [{self.lower:.6g}, {self.upper:.6g}]"
