"""What a correlation of normal errors implements. Independent errors have none."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from bayeslsq.noise.protocol import Parameters, VectorParameter
from bayeslsq.priors.scalar_priors import ProperPrior
from bayeslsq.types import Array, Indices


class Correlation(ABC):
    """Errors with covariance sigma**2 C. Arrays have one row for each of `Rows.series_positions`."""

    @property
    def parameter_priors(self) -> Mapping[str, ProperPrior]:
        """The prior of each learned parameter, by name."""
        return {}

    @property
    def vector_parameters(self) -> Mapping[str, VectorParameter]:
        """The variables into which some of `parameter_priors` are stacked, by name."""
        return {}

    def derive_vectors(self, parameters: Parameters) -> Mapping[str, tuple[str, Sequence[Any]]]:
        """Return the dimension and the entries of each reported function of the learned `parameters`."""
        return {}

    @abstractmethod
    def whiten_rows(self, values: Array, positions: Indices) -> Array:
        """Return L^-1 values, for L L' = C. Learned parameters count as independence."""

    @abstractmethod
    def correlate_errors(self, errors: Array, positions: Indices, parameters: Parameters) -> Array:
        """Return L errors, with one draw of the `parameters` per column. `errors` may be overwritten."""

    @abstractmethod
    def compute_conditionals(self, values: Array, positions: Indices) -> tuple[Array, Array]:
        """Return Q values / sqrt(q) and q, for the precision Q = C^-1 with diagonal q.

        A residual so mapped is Normal(0, sigma) given the other rows.
        """

    @abstractmethod
    def format_description(self) -> str:
        """Return the clause that `print(model)` adds to the distribution of y."""
