"""Compute the sandwich covariance that a dataset's options ask for."""

from itertools import compress

import numpy as np

from bayeslsq.data.reduction.dataset import Dataset, limit_blas_threads
from bayeslsq.data.reduction.sandwich_types import Sandwich, SandwichOptions
from bayeslsq.data.sandwich.cluster_meat import ClusterMeat, compute_cluster_meat
from bayeslsq.data.sandwich.projection import build_projection
from bayeslsq.data.sandwich.row_meat import compute_row_meat
from bayeslsq.errors import BayeslsqError, emit_warning
from bayeslsq.messages import format_option
from bayeslsq.types import Array

MIN_CLUSTER_COUNT, MIN_EFFECTIVE_CLUSTER_COUNT = 30, 15
_MIN_DIRECTION_NORM = 1e-4  # a shorter direction lies in the span of the absorbed effects
_RANK_TOLERANCE = 1e-13  # of an eigenvalue, relative to the largest


def get_sandwich(data: Dataset) -> Sandwich:
    """Return the covariance of a dataset with independent columns and residual degrees of freedom."""
    if data.robust:
        return data.robust.sandwich
    if Sandwich not in data.cache:
        data.cache[Sandwich] = _compute_sandwich(data)
    return data.cache[Sandwich]


def list_undetermined_names(data: Dataset, sandwich: Sandwich) -> list[str]:
    """Return the coefficients whose variance the residuals cannot estimate."""
    return list(compress(data.names, sandwich.find_undetermined_functions()))


@limit_blas_threads
def _compute_sandwich(data: Dataset) -> Sandwich:
    options, projection = data.sandwich_options, build_projection(data)
    assert options is not None
    if options.cluster_keys:
        result = compute_cluster_meat(data, projection, options)
        meats, directions, dof = result.meats, result.directions, min(result.cluster_counts) - 1.0
        label = _describe_clusters(options, result)
    else:
        if (options.max_lag or 0) >= (span := data.reduction.span):
            raise BayeslsqError(
                t"{format_option('max_lag', options.max_lag)} must be below the number of rows, {span:,}."
            )
        meat, directions = compute_row_meat(data, projection, options)
        meats, dof = [meat], data.n - len(meat)
        label = options.label
    variances, vectors, undetermined = _decompose_meat(meats, directions)
    return Sandwich(projection.inverse_triangle, variances, vectors, undetermined, dof, label)


def _describe_clusters(options: SandwichOptions, result: ClusterMeat) -> str:
    """Return the label, and warn if the clusters are too few for `options.cov_type`."""
    counts = list(zip(options.cluster_names, result.cluster_counts, result.effective_counts, strict=True))
    label = f"{options.cov_type}, clustered by " + " and ".join(
        f"{name} ({count:,} clusters)" for name, count, _ in counts
    )
    name, count, effective_count = min(counts, key=lambda entry: entry[2])
    if min(result.cluster_counts) < MIN_CLUSTER_COUNT:
        name, count, _ = min(counts, key=lambda entry: entry[1])
        cause = f"{name!r} has only {count} clusters"
    elif effective_count < MIN_EFFECTIVE_CLUSTER_COUNT:
        cause = f"The {count:,} clusters of {name!r} are so unequal that they count as {effective_count:.0f}"
    else:
        return label
    if options.cov_type == "HC3":
        return f"{label}; the jackknife, for few clusters"
    emit_warning(
        t"{cause}, so {options.cov_type} intervals may be too narrow. "
        t"Use the jackknife: {format_option('cov_type', 'HC3')}."
    )
    return f"{label}; few clusters, so prefer the jackknife (HC3)"


def _decompose_meat(meats: list[Array], directions: Array) -> tuple[Array, Array, Array]:
    """Return the positive eigenvalues and their vectors outside `directions`, and a basis of those."""
    basis, rank = np.eye(len(meats[0])), 0
    if len(directions):
        _, singular_values, right = np.linalg.svd(np.linalg.qr(directions, mode="r"))
        basis, rank = right.T, int(np.count_nonzero(singular_values > _MIN_DIRECTION_NORM))
    meat, complement = meats[0] if len(meats) == 1 else meats[0] + meats[1] - meats[2], basis[:, rank:]
    variances, vectors = np.linalg.eigh(complement.T @ meat @ complement)
    vectors, threshold = complement @ vectors, _RANK_TOLERANCE * max(map(np.trace, meats))
    if (is_negative := variances < -threshold).any():
        # Replacing them by zero, as is usual, would claim that those directions are known exactly.
        negative = vectors[:, is_negative]
        variances[is_negative] = np.max([np.vecdot(negative.T, negative.T @ each) for each in meats[:2]], 0)
        emit_warning(
            f"The two-way cluster covariance has a negative variance in {is_negative.sum()} direction(s), "
            "where the larger one-way variance is used instead. One of the groupings may have too few "
            "clusters."
        )
    return variances[variances > threshold], vectors[:, variances > threshold], basis[:, :rank]
