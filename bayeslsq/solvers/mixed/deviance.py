"""The profiled deviance of a mixed model, and its derivatives in the relative covariances.

With V = I + Z G Z', F'F = D' V^-1 D for D = [X y], and m = n - p under REML or n otherwise,

    deviance = log |V| + m (1 + log(2 pi F_yy**2 / m)) [+ log |X' V^-1 X| under REML].

Derivatives are with respect to the entries of each factor's q x q matrix G, flattened and concatenated.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy.linalg import lapack

from bayeslsq.indexing import list_block_slices
from bayeslsq.types import Array


@dataclass(frozen=True)
class WhitenedSystem:
    """The products with V^-1 at one value of the covariances.

    Attributes
    ----------
    log_det
        log |V|.
    factor
        Upper triangular F.
    products, precisions
        For each factor, Z_l' V^-1 D of shape (L, q, columns), and Z_l' V^-1 Z_l of shape (L, q, q).
    multiply_precision
        Maps M to Z' V^-1 Z M. None if that matrix is block diagonal by level.
    """

    log_det: float
    factor: Array
    products: list[Array]
    precisions: list[Array]
    multiply_precision: Callable[[Array], Array] | None = None


class MixedSystem(Protocol):
    """The columns D and Z. Each term's columns of Z are transformed to be orthonormal in an average level."""

    @property
    def bases(self) -> Sequence[Array]:
        """For each factor, the q x q matrix that transforms its columns."""

    @property
    def is_small(self) -> bool:
        """Whether `whiten` is cheap enough for finite differences."""

    def whiten_system(self, covariances: Sequence[Array]) -> WhitenedSystem:
        """Return the products at each factor's relative covariance, in the transformed columns."""

    def estimate_covariances(self, observation_count: float, is_restricted: bool) -> list[Array]:
        """Return moment estimates of the relative covariances, which may be indefinite."""


@dataclass(frozen=True)
class Deviance:
    """The deviance and its derivatives at one value of the covariances.

    Attributes
    ----------
    value, gradient
        Both exact.
    hessian
        Exact for one factor. Otherwise its terms between levels are those of `information`.
    information
        The average of the observed and expected Hessians, or `hessian` for one factor.
    whitened
        The products.
    sensitivities
        (entries, columns, columns) the derivative of D' V^-1 D, as -F' S F.
    """

    value: float
    gradient: Array
    hessian: Array
    information: Array
    whitened: WhitenedSystem
    sensitivities: Array


def compute_deviance(whitened: WhitenedSystem, observation_count: float, is_restricted: bool) -> Deviance:
    """Return the REML criterion if `is_restricted`, or else -2 times the profile log likelihood."""
    width = len(whitened.factor)
    dof = observation_count - (width - 1) * is_restricted
    column_weights = np.full(width, float(is_restricted))
    column_weights[-1] = dof
    log_pivots = np.log(np.abs(whitened.factor.diagonal()))
    value = whitened.log_det + 2 * float(column_weights @ log_pivots)
    value += dof * (1 + math.log(2 * math.pi / dof))

    inverse = lapack.dtrtri(whitened.factor)[0]
    scores = [(part.reshape(-1, width) @ inverse).reshape(part.shape) for part in whitened.products]
    explained = [(score * column_weights) @ score.mT for score in scores]
    gradient = np.concatenate(
        [np.add.reduce(a - b).ravel() for a, b in zip(whitened.precisions, explained, strict=True)]
    )
    sensitivities = np.concatenate([_sum_kronecker_products(score, score) for score in scores])
    sensitivities = sensitivities.reshape(len(gradient), width, width)
    if whitened.multiply_precision is None:
        precisions, flat = whitened.precisions[0], sensitivities.reshape(len(gradient), -1)
        hessian = _sum_kronecker_products(precisions, 2 * explained[0] - precisions)
        hessian -= (flat * np.maximum.outer(column_weights, column_weights).ravel()) @ flat.T
        information = hessian
    else:
        cross_terms = sensitivities[:, :, -1]
        information = dof * (
            _compute_score_products(whitened.multiply_precision, scores) - cross_terms @ cross_terms.T
        )
        hessian = information.copy()
        entry_slices = list_block_slices([score.shape[1] ** 2 for score in scores])
        for entries, score, precisions in zip(entry_slices, scores, whitened.precisions, strict=True):
            projected = precisions - is_restricted * score[..., :-1] @ score[..., :-1].mT
            observed = dof * score[..., -1:] * score[..., -1:].mT
            hessian[entries, entries] += _sum_kronecker_products(projected, observed - projected)
        whitened = replace(whitened, multiply_precision=None)  # releases the factorization
    return Deviance(value, gradient, hessian, information, whitened, sensitivities)


def _sum_kronecker_products(left: Array, right: Array) -> Array:
    """Return the sum over the levels l of kron(left[l], right[l]), for arrays of the same shape."""
    level_count, rows, columns = left.shape
    products = left.reshape(level_count, -1).T @ right.reshape(level_count, -1)
    return products.reshape(rows, columns, rows, columns).transpose(0, 2, 1, 3).reshape(rows * rows, -1)


def _compute_score_products(multiply_precision: Callable[[Array], Array], scores: Sequence[Array]) -> Array:
    """Return M' Z' V^-1 Z M, where the column of M for entry (a, b) has each level's score b in row a."""
    row_slices = list_block_slices([score[..., 0].size for score in scores])
    entry_slices = list_block_slices([score.shape[1] ** 2 for score in scores])
    directions = np.zeros((row_slices[-1].stop, entry_slices[-1].stop))
    for rows, entries, score in zip(row_slices, entry_slices, scores, strict=True):
        width = score.shape[1]
        directions[rows, entries] = np.einsum("ca,lb->lcab", np.eye(width), score[..., -1]).reshape(
            -1, width**2
        )
    return directions.T @ multiply_precision(directions)
