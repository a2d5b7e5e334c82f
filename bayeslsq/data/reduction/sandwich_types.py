"""The request for a sandwich covariance, and its result."""

from dataclasses import dataclass

import numpy as np

from bayeslsq.data.reduction.triangular_factor import Reduction
from bayeslsq.messages import Message, format_option
from bayeslsq.types import Array, Mask

_MIN_COSINE = 1e-6  # between a function of the coefficients and a direction that it depends on


@dataclass(frozen=True)
class SandwichOptions:
    """The validated `cov_type`, `max_lag` and `cluster`."""

    cov_type: str
    max_lag: int | None = None
    cluster_keys: tuple[str, ...] = ()  # of the rows' level codes
    cluster_names: tuple[str, ...] = ()  # for messages

    @property
    def option(self) -> Message:
        """The option to name in a message."""
        return format_option("cluster") if self.cluster_keys else format_option("cov_type", self.cov_type)

    @property
    def label(self) -> str:
        """The type of covariance, with its lags or the names of its clusters."""
        if self.cluster_names:
            return f"{self.cov_type}, clustered by {' and '.join(self.cluster_names)}"
        return self.cov_type + (f", up to lag {self.max_lag}" if self.cov_type == "HAC" else "")

    @property
    def leverage_power(self) -> float:
        """The power of 1 - leverage that divides each residual."""
        return {"HC2": 0.5, "HC3": 1.0}.get(self.cov_type, 0.0)


@dataclass(frozen=True, eq=False)
class Sandwich:
    """The covariance of least squares, in the coordinates R coef in which the design is orthonormal.

    Attributes
    ----------
    inverse_triangle
        The inverse of R, where R'R = X'WX.
    variances, directions
        The positive eigenvalues of the covariance, and as columns their eigenvectors.
    undetermined
        Orthonormal columns that span the directions whose variance the residuals say nothing about.
    dof
        The degrees of freedom of t tests.
    label
        The description to print.
    """

    inverse_triangle: Array
    variances: Array
    directions: Array
    undetermined: Array
    dof: float
    label: str

    def find_undetermined_functions(self, matrix: Array | None = None) -> Mask:
        """Return which rows of `matrix @ coef` have no estimable variance. The default is the identity."""
        rows = self.inverse_triangle if matrix is None else matrix @ self.inverse_triangle
        return np.linalg.norm(rows @ self.undetermined, axis=-1) > _MIN_COSINE * np.linalg.norm(rows, axis=-1)


@dataclass(frozen=True, eq=False)
class RobustLikelihood:
    """What a dataset keeps when its reduction is replaced by the t distribution of the coefficients."""

    sandwich: Sandwich
    row_reduction: Reduction
