"""Detect changes to an array X that a fit references, because it was too large to copy."""

from dataclasses import dataclass

import numpy as np

from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.reduction.covariance import Covariance
from bayeslsq.data.reduction.triangular_factor import finish_reduction, reduce_chunk
from bayeslsq.errors import BayeslsqError
from bayeslsq.solvers.factor import NotFiniteError
from bayeslsq.types import Array

_TOLERANCE = 1e-12  # the same reduction, repeated with another number of threads, differs by rounding


@dataclass(frozen=True, eq=False)
class SharedMatrix:
    """Rows whose X is the caller's array, and the factor that they had under `cov` when they were loaded.

    The fit pays nothing for the check. A change that preserves the factor also preserves least squares.
    """

    rows: Rows
    cov: Covariance
    factor: Array

    def require_unchanged(self, purpose: str) -> None:
        """Reduce the rows again, and raise if the result differs. `purpose` starts a sentence."""
        try:
            is_unchanged = _match_factors(
                finish_reduction(reduce_chunk(self.rows, self.cov)).factor, self.factor
            )
        except NotFiniteError:
            is_unchanged = False
        if not is_unchanged:
            raise BayeslsqError(
                f"{purpose} needs the array X, which was modified after the fit and was too large to be "
                "copied. Fit X.copy() instead."
            )


def _match_factors(actual: Array, expected: Array) -> bool:
    """Compare the means, and the centered Gram matrices by their products with one random vector."""
    norms = np.sqrt(np.einsum("ij,ij->j", expected[1:], expected[1:]))
    probe = np.random.default_rng(0).standard_normal(len(norms))
    probe /= np.linalg.norm(probe) * np.where(norms > 0, norms, np.inf)
    with np.errstate(over="ignore", invalid="ignore"):
        products = [(factor[1:] @ probe) @ factor[1:] for factor in (actual, expected)]
        means = [factor[0] * np.sign(factor[0, 0]) for factor in (actual, expected)]
        return bool(
            (np.abs(products[0] - products[1]) <= _TOLERANCE * norms).all()
            and (np.abs(means[0] - means[1]) <= _TOLERANCE * (norms + np.abs(means[1]))).all()
        )
