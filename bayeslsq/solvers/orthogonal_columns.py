"""Detection of many mutually orthogonal columns, such as a factor's indicators, in any rotation of the rows.

Each test multiplies the columns by a random combination of them, so it costs one pass over the matrix.
"""

import numpy as np

from bayeslsq.types import Array, Mask

_TOLERANCE = 1e-11  # of a sum of cosines with random signs; the rounding of a QR gives about 1e-14


def _find_conflicts(X: Array, norms: Array, is_tested: Mask) -> Mask:
    """Return which columns are not orthogonal to the other columns in `is_tested`."""
    weights = np.random.default_rng(0).normal(size=len(norms)) * (is_tested & (norms > 0))
    products = X @ (weights / np.where(norms > 0, norms, 1)) @ X
    return np.abs(products - weights * norms) > _TOLERANCE * norms


def compute_column_norms(X: Array) -> Array:
    """Return the Euclidean norm of each column."""
    return np.sqrt(np.einsum("ij,ij->j", X, X))


def are_orthogonal(X: Array) -> bool:
    """Return whether the columns of `X` are mutually orthogonal, to rounding."""
    return not _find_conflicts(X, compute_column_norms(X), np.ones(X.shape[1], dtype=bool)).any()


def _find_longest_run(is_included: Mask) -> slice:
    bounds = np.flatnonzero(np.r_[True, ~is_included, True])
    index = int(np.diff(bounds).argmax())
    return slice(int(bounds[index]), int(bounds[index + 1]) - 1)


def find_orthogonal_run(X: Array, min_count: float) -> slice | None:
    """Return at least `min_count` consecutive columns that are mutually orthogonal, or else None."""
    norms = compute_column_norms(X)
    products = np.einsum("ij,ij->j", X[:, 1:], X[:, :-1])
    pairs = _find_longest_run(np.abs(products) <= _TOLERANCE * norms[1:] * norms[:-1])
    start, count = pairs.start, pairs.stop + 1 - pairs.start
    if count < min_count:
        return None
    # The indicators of two factors can be orthogonal where they meet, but not to the middle of the longer.
    X = X[:, start : start + count]
    norms = norms[start : start + count]
    is_central = np.zeros(count, dtype=bool)
    is_central[count // 4 : -(count // 4)] = True
    run = _find_longest_run(~_find_conflicts(X, norms, is_central))
    if run.stop - run.start < min_count or not are_orthogonal(X[:, run]):
        return None
    return slice(start + run.start, start + run.stop)
