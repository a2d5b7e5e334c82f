"""Fit the normal approximation that `kernels.sweeps.segment_sweep` proposes from."""

import math

import numpy as np
from scipy.linalg import lapack
from scipy.special import erf

from bayeslsq.capabilities import PowerLoss
from bayeslsq.kernels.state import DrawBuffer
from bayeslsq.kernels.sweeps.segment_sweep import NormalApproximation
from bayeslsq.problem.standard_form import StandardForm
from bayeslsq.types import Array

_MIN_COLUMNS, _MIN_DRAWS = 16, 50
_MIN_SEGMENT_SIZE, _MAX_SEGMENT_COUNT = 4, 24
# The variance of the log importance weight per segment. At the first, about 85% of the moves are accepted.
_SEGMENT_VARIANCE, _MAX_SEGMENT_VARIANCE = 0.06, 0.25
_MAX_VARIANCE_INFLATION = 1e6  # beyond this, the factor would lose more than six digits of the likelihood


def fit_normal_approximation(
    standard_form: StandardForm, gram: Array, draws: DrawBuffer, scales: Array
) -> tuple[NormalApproximation | None, float]:
    """Return an approximation at the blocks' `scales`, and its largest prior fraction, or inf if it has none.

    Each absolute penalty is replaced by its least-squares quadratic under the coefficient's marginal. The
    prior fraction is the part of that marginal's precision that the quadratic supplies: the larger it is, the
    heavier are the posterior's tails beside the approximation's.
    """
    A, y, blocks, p = standard_form.A, standard_form.b, standard_form.blocks, len(gram)
    if p < _MIN_COLUMNS or len(draws.sigma) < _MIN_DRAWS:
        return None, math.inf
    variance, means, sds = np.median(draws.sigma) ** 2, draws.theta.mean(axis=0), draws.theta.std(axis=0)
    if not sds.all() or not all(isinstance(block, PowerLoss) for block in blocks):
        return None, math.inf
    l1, l2 = np.zeros((2, p))
    for block, scale in zip(blocks, scales, strict=True):
        assert isinstance(block, PowerLoss)
        (l1 if block.degree == 1 else l2)[block.column_indices] = scale**-block.degree
    z, deviations = means / sds, draws.theta - means
    slopes, curvatures = l1 * erf(z / math.sqrt(2)), l1 * math.sqrt(2 / math.pi) * np.exp(-z * z / 2) / sds
    weight_variance = np.var(deviations @ slopes + deviations**2 @ curvatures / 2 - np.abs(draws.theta) @ l1)
    count = int(min(p // _MIN_SEGMENT_SIZE, _MAX_SEGMENT_COUNT, 1 + weight_variance // _SEGMENT_VARIANCE))
    if not weight_variance < _MAX_SEGMENT_VARIANCE * count:
        return None, math.inf
    penalties = variance * (curvatures + l2)
    factor, status = lapack.dpotrf(gram + np.diag(penalties))
    inverse = lapack.dtrtri(factor)[0]
    unit_variances = np.einsum("ij,ij->i", inverse, inverse)
    if status or not (unit_variances * (gram.diagonal() + penalties)).max() < _MAX_VARIANCE_INFLATION:
        return None, math.inf
    mean = means + inverse @ (((y - A @ means) @ A - variance * (slopes + l2 * means)) @ inverse)
    residual = y - A @ mean
    approximation = NormalApproximation(
        mean=mean,
        factor=np.ascontiguousarray(factor),
        inverse_columns=np.ascontiguousarray(inverse.T),
        penalties=penalties,
        gradient=-2 * residual @ A,
        rss=float(residual @ residual),
        bounds=np.arange(count + 1) * p // count,
    )
    return approximation, float(variance * (curvatures * unit_variances).max())
