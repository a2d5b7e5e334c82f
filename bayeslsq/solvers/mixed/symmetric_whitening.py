"""Multiply by V^-1/2, the symmetric inverse root of V = I + U U' with U = Z L, without forming V.

Unlike a Cholesky factor, it does not depend on the order of the rows, and changes each as little as possible.
V^-1/2 is 2 / pi times the integral of (V + t**2 I)^-1 over t > 0. After the substitution t = sc(u), the
midpoint rule converges geometrically (Hale, Higham and Trefethen 2008), and each node is one mixed system.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import ellipj, ellipkm1

from bayeslsq.limits import MAX_COMPLEMENT_CELLS, check_cells
from bayeslsq.solvers.mixed.effect_precision import EffectPrecision, EffectStructure
from bayeslsq.solvers.mixed.group_factor import GroupFactor
from bayeslsq.types import Array


def _compute_quadrature(max_eigenvalue: float) -> tuple[Array, Array]:
    """Return t and w with sum(w / (v + t**2)) = v**-0.5 to six digits, for 1 <= v <= `max_eigenvalue`."""
    half_count = math.ceil(0.4 * (math.log(max_eigenvalue) + 3))
    step = ellipkm1(1 / max_eigenvalue) / (2 * half_count)
    sn, cn, dn, _ = ellipj(step * (np.arange(half_count) + 0.5), 1 - 1 / max_eigenvalue)
    nodes, weights = sn / cn, 2 / math.pi * step * dn / cn**2
    mirrored = math.sqrt(max_eigenvalue) / nodes  # more accurate than `ellipj` near its quarter period
    return np.append(nodes, mirrored), np.append(weights, weights * mirrored / nodes)


class SymmetricWhitening:
    """V^-1/2 for the effects of `factors`, with rows multiplied by sqrt(`weights`).

    Each of `roots` is a root of a factor's covariance over sigma**2.
    """

    def __init__(self, factors: Sequence[GroupFactor], weights: Array | None, roots: Sequence[Array]) -> None:
        structure = EffectStructure(factors, weights)
        max_eigenvalue = 2.0
        for factor, root in zip(factors, roots, strict=True):
            squares = np.sum((factor.columns @ root) ** 2, axis=1) * (1 if weights is None else weights)
            max_eigenvalue += np.bincount(factor.codes, squares).max()
        nodes, node_weights = _compute_quadrature(max_eigenvalue)
        check_cells(
            "Whitening by these crossed group effects",
            len(nodes) * (structure.layout.cell_count if structure.others else 0),
            MAX_COMPLEMENT_CELLS,
            "Use the rows of fewer levels.",
        )
        self._design, self._weights = structure.design, node_weights / (1 + nodes**2)
        self._precisions = [
            EffectPrecision(structure, [root / math.hypot(1, t) for root in roots]) for t in nodes
        ]

    def whiten_columns(self, values: Array) -> Array:
        """Return V^-1/2 `values`, whose rows are already multiplied by the roots of the weights."""
        products = self._design.T @ values
        effects = np.zeros(products.shape)
        for weight, precision in zip(self._weights, self._precisions, strict=True):
            effects += weight * (precision.root @ precision.solve_columns(precision.root.T @ products))
        return self._weights.sum() * values - self._design @ effects
