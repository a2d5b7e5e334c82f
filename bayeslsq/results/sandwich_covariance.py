"""Convert a dataset's sandwich to the sampling covariance of its coefficients."""

import numpy as np

from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.sandwich.covariance import get_sandwich, list_undetermined_names
from bayeslsq.errors import emit_warning
from bayeslsq.problem.robust_likelihood import describe_undetermined
from bayeslsq.results.sampling_covariance import SamplingCovariance


def build_sandwich_covariance(data: Dataset) -> SamplingCovariance:
    """Return the covariance that `data.sandwich_options` ask for, and warn of any undefined variance."""
    sandwich = get_sandwich(data)
    if names := list_undetermined_names(data, sandwich):
        emit_warning(t"{describe_undetermined(data, names)} Those standard errors are NaN.")
    root = sandwich.inverse_triangle @ (sandwich.directions * np.sqrt(sandwich.variances))
    return SamplingCovariance(
        root, sandwich.dof, sandwich.label, partial_sandwich=sandwich if names else None
    )
