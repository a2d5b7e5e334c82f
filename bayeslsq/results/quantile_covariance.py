"""The sampling covariance of `lad`, which is computed on first use because it takes two further fits."""

from functools import cached_property

import numpy as np

from bayeslsq.problem.standard_form import StandardForm
from bayeslsq.results.sampling_covariance import SamplingCovariance
from bayeslsq.solvers.quantile_density import count_excess_ties, count_spacing_dof, estimate_density_matrix
from bayeslsq.threads import select_blas_threads
from bayeslsq.types import Array


class QuantileCovariance(SamplingCovariance):
    """The sandwich of `solvers.quantile_density`, for a standard form with flat priors."""

    _inputs: tuple[StandardForm, float, Array]

    def __init__(self, standard_form: StandardForm, q: float, frequencies: Array) -> None:
        dof = count_spacing_dof(q, standard_form.n, standard_form.A.shape[1])
        vars(self).update(_inputs=(standard_form, q, frequencies), dof=dof, label="sandwich")

    @cached_property
    def root(self) -> Array:
        """NaN if the fits of the neighboring quantiles coincide."""
        form, q, frequencies = self._inputs
        with select_blas_threads(form.A.shape[1]):
            matrix = estimate_density_matrix(form.A, form.b, q, frequencies, form.offset is not None)
        return (
            np.full((form.A.shape[1], 1), np.nan)
            if matrix is None
            else form.to_directions(matrix.covariance_root)
        )


def get_missing_covariance_reason(
    standard_form: StandardForm, theta: Array, q: float, frequencies: Array
) -> str | None:
    """Return why the fit `theta` has no standard errors, or None if it has them."""
    count = standard_form.n
    if count * min(q, 1 - q) < 2 or count < 2 * len(theta):
        return f"{count:,.0f} rows are too few to estimate the density at this quantile"
    if tie_count := count_excess_ties(standard_form.A, standard_form.b, theta, q, frequencies):
        return f"{tie_count:,} residuals near 0 are tied, and they require a continuous response"
    return None
