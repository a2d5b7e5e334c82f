"""Correct the scores of clusters for their leverage, in a design with orthonormal columns Q.

A cluster's score Q_g' e_g becomes (I - Q_g' Q_g)**-power Q_g' e_g. With power 1 that is the change in the
coefficients when the cluster is deleted. An eigenvalue of 1 marks a direction that the cluster alone
determines: the residuals hold no information about its variance, and the pseudoinverse omits it.
"""

import numpy as np

from bayeslsq.limits import CHUNK_CELLS
from bayeslsq.types import Array, Indices

MAX_LEVERAGE = 1 - 1e-9  # a larger one is 1, up to rounding
_MAX_SERIES_TRACE = 0.25


def correct_gram_scores(grams: Array, scores: Array, power: float) -> tuple[Array, Array]:
    """Return the corrected `scores` for a stack of Q_g' Q_g, and as rows the directions of leverage 1."""
    corrected, _, directions = _apply_power(grams, scores, power)
    return corrected, directions


def correct_row_scores(basis: Array, residuals: Array, codes: Indices, power: float) -> tuple[Array, Array]:
    """As `correct_gram_scores`, from rows of Q. The result has one score per distinct code, in any order."""
    order, width = np.argsort(codes), basis.shape[1]
    starts = np.flatnonzero(np.diff(codes[order], prepend=-1))
    sizes, scores, directions = np.diff(starts, append=len(codes)), [], []
    for size in np.unique(sizes).tolist():
        rows, step = order[starts[sizes == size, None] + np.arange(size)], 1 + CHUNK_CELLS // (size * width)
        for batch in np.split(rows, range(step, len(rows), step)):
            Q, errors = basis[batch], residuals[batch]
            if size < width:  # the same function of Q_g Q_g' is cheaper
                errors, indices, vectors = _apply_power(Q @ Q.mT, errors, power)
                scores.append(np.vecmat(errors, Q))
                directions.append(np.vecmat(vectors, Q[indices]))
            else:
                corrected, _, vectors = _apply_power(Q.mT @ Q, np.vecmat(errors, Q), power)
                scores.append(corrected)
                directions.append(vectors)
    return np.vstack(scores), np.vstack(directions)


def _apply_power(matrices: Array, vectors: Array, power: float) -> tuple[Array, Indices, Array]:
    """Return (I - M)**-power v for each pair, and the index and eigenvector of each eigenvalue of 1."""
    traces = np.trace(matrices, axis1=1, axis2=2)
    is_large = traces > _MAX_SERIES_TRACE
    # The binomial series converges at least as fast as the powers of the trace.
    term = np.where(is_large[:, None], 0, vectors)
    result, ratio = term.copy(), max(traces[~is_large].max(initial=0), 1e-16)
    for order in range(int(np.log(1e-15) / np.log(ratio)) if power else 0):
        term = np.matvec(matrices, term) * ((power + order) / (order + 1))
        result += term
    eigenvalues, eigenvectors = np.linalg.eigh(matrices[is_large])
    is_one = eigenvalues > MAX_LEVERAGE
    multipliers = ~is_one / np.where(is_one, 1, 1 - eigenvalues) ** power
    result[is_large] = np.matvec(eigenvectors, multipliers * np.vecmat(vectors[is_large], eigenvectors))
    return result, np.flatnonzero(is_large)[np.nonzero(is_one)[0]], eigenvectors.mT[is_one]
