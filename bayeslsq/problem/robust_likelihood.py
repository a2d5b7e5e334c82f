"""Replace the likelihood of the rows by the t distribution around least squares with a sandwich covariance.

With V that covariance and s**2 the residual variance, let A'A = s**2 inv(V) and b = A times the estimate.
The normal likelihood of dof + k rows with this factor and a residual sum of squares of dof s**2, integrated
over sigma, is that t distribution. Every sampler therefore applies unchanged.
"""

from dataclasses import replace

import numpy as np

from bayeslsq.data.reduction.dataset import Dataset, limit_blas_threads
from bayeslsq.data.reduction.sandwich_types import RobustLikelihood, Sandwich
from bayeslsq.data.sandwich.covariance import get_sandwich, list_undetermined_names
from bayeslsq.errors import BayeslsqError, format_names
from bayeslsq.messages import Message, to_message
from bayeslsq.problem.column_rank import compute_column_span, describe_dependence
from bayeslsq.solvers.factor import compress_rows


def apply_sandwich(data: Dataset) -> Dataset:
    """Return the dataset with the robust likelihood, if its options ask for one."""
    if (options := data.sandwich_options) is None or data.robust:
        return data
    if RobustLikelihood not in data.cache:
        data.cache[RobustLikelihood] = _build_robust_dataset(data, options.option)
    return data.cache[RobustLikelihood]


def describe_undetermined(data: Dataset, names: list[str]) -> Message:
    """Return why the coefficients `names` have no sandwich variance, and the fix."""
    assert data.sandwich_options is not None
    unit = "cluster" if data.sandwich_options.cluster_keys else "row"
    return to_message(
        t"The variance of {format_names(names)} cannot be estimated with {data.sandwich_options.option}: "
        t"each depends on a column that a single {unit} determines, whose residuals are therefore zero. "
        t"Absorb such a factor, as in 'y ~ x | g', or merge its levels."
    )


def _require_full_rank(data: Dataset, option: Message) -> Sandwich:
    count = len(data.names)
    span = compute_column_span(data, np.ones(count, dtype=bool))
    if span.rank < count or span.fits_exactly:
        cause = "The columns fit the response exactly"
        if span.rank < count < data.n:
            cause = describe_dependence(data, span)
        raise BayeslsqError(
            t"{cause}, but {option} needs a unique least-squares fit with residuals, under any prior. "
            t"Remove columns, or leave it out."
        )
    sandwich = get_sandwich(data)
    if names := list_undetermined_names(data, sandwich):
        raise BayeslsqError(describe_undetermined(data, names))
    if len(sandwich.variances) < count:
        raise BayeslsqError(
            t"The sandwich covariance ({sandwich.label}) has rank {len(sandwich.variances)} for {count:,} "
            t"coefficients, so it defines no likelihood. It needs more clusters than coefficients, and "
            t"residuals that vary. Remove or absorb terms, or use ols, whose single intervals remain valid."
        )
    return sandwich


@limit_blas_threads
def _build_robust_dataset(data: Dataset, option: Message) -> Dataset:
    sandwich, reduction, count = _require_full_rank(data, option), data.reduction, len(data.names)
    # The same triangle as the sandwich's, up to the signs of its rows. A constant outside the design is last.
    shift = int(not data.design.intercept)
    triangle = np.linalg.qr(np.roll(reduction.factor, -shift, axis=1), mode="r")
    triangle[:count] *= np.sign(triangle.diagonal()[:count] * sandwich.inverse_triangle.diagonal())[:, None]
    scale = abs(triangle[count, count]) / np.sqrt(data.n - count)
    whitening = np.linalg.qr((sandwich.directions * scale / np.sqrt(sandwich.variances)).T, mode="r")
    triangle[:count] = whitening @ triangle[:count]
    triangle[count] *= np.sqrt(sandwich.dof / (data.n - count))
    factor = compress_rows(np.roll(triangle, shift, axis=1)) if shift else triangle
    return replace(
        data,
        reduction=replace(
            reduction, factor=factor, well_conditioned=False, uncorrelated_moments=reduction.moments
        ),
        robust=RobustLikelihood(sandwich, reduction),
    )
