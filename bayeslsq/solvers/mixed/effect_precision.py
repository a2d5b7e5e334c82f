"""The precision C = I + L' Z' Z L of the standardized effects u, where b = L u, for any grouping factors.

The factor with most effects has a block-diagonal part of C, and is eliminated first. The Schur complement of
the others is dense within each connected component of their levels, so nested factors give small blocks.
"""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from bayeslsq.errors import LimitError
from bayeslsq.indexing import list_block_slices
from bayeslsq.limits import MAX_COMPLEMENT_CELLS, format_gigabytes
from bayeslsq.solvers.mixed.block_diagonal import BlockLayout
from bayeslsq.solvers.mixed.group_factor import GroupFactor, build_sparse_design, label_components
from bayeslsq.solvers.mixed.single_factor import invert_cholesky_factors
from bayeslsq.types import Array


def build_block_diagonal(stacks: Sequence[Array]) -> sparse.csr_array:
    """Return the matrix whose diagonal blocks are those of each (L, q, q) stack in turn."""
    widths = np.concatenate([np.full(stack[..., 0].size, stack.shape[1]) for stack in stacks])
    columns = [
        np.repeat(np.arange(rows.start, rows.stop).reshape(len(stack), 1, -1), stack.shape[1], axis=1).ravel()
        for rows, stack in zip(list_block_slices([s[..., 0].size for s in stacks]), stacks, strict=True)
    ]
    values = np.concatenate([stack.ravel() for stack in stacks])
    return sparse.csr_array((values, np.concatenate(columns), np.append(0, np.cumsum(widths))))


class EffectStructure:
    """The parts of C that do not depend on the covariances. Effects are ordered as in `design`.

    Parameters
    ----------
    factors
        One or more grouping factors.
    weights
        Each row's weight times its frequency.
    """

    def __init__(self, factors: Sequence[GroupFactor], weights: Array | None) -> None:
        self.shapes = [(factor.level_count, factor.width) for factor in factors]
        self.slices = list_block_slices([count * width for count, width in self.shapes])
        self.leading = max(range(len(factors)), key=lambda index: np.prod(self.shapes[index]))
        self.others = [index for index in range(len(factors)) if index != self.leading]
        if self.others:
            self._arrange_complement(factors)
        self.design = build_sparse_design(factors, weights)
        self.gram = self.design.T.tocsr() @ self.design
        leading_rows, (_, width) = self.gram[self.slices[self.leading]], self.shapes[self.leading]
        entries = leading_rows[:, self.slices[self.leading]].tocoo()
        self.leading_grams = np.zeros((*self.shapes[self.leading], width))
        self.leading_grams.reshape(-1, width)[entries.row, entries.col % width] = entries.data
        if self.others:
            self.cross_gram = leading_rows[:, self.complement_indices]
            self.complement_gram = self.gram[self.complement_indices][:, self.complement_indices]

    def _arrange_complement(self, factors: Sequence[GroupFactor]) -> None:
        level_labels = label_components(factors)
        labels = np.concatenate([np.repeat(level_labels[i], factors[i].width) for i in self.others])
        sizes = np.bincount(labels)
        if (cell_count := int(sizes @ sizes)) > MAX_COMPLEMENT_CELLS:
            raise LimitError(
                f"Apart from the largest grouping factor, {sizes.max():,} group effects are crossed with "
                f"each other. Their dense covariance would take {format_gigabytes(cell_count)}; the limit is "
                f"{format_gigabytes(MAX_COMPLEMENT_CELLS)}. Use the draws of Model(...).sample()."
            )
        indices = np.concatenate([np.arange(self.slices[i].start, self.slices[i].stop) for i in self.others])
        self.complement_indices = indices[np.lexsort((labels, sizes[labels]))]
        self.layout = BlockLayout(np.sort(sizes[sizes > 0]))


class EffectPrecision:
    """The factorization of C.

    Parameters
    ----------
    structure
        The cross-products.
    roots
        For each factor, a q x q matrix L with L L' the covariance of its effects over sigma**2.

    Attributes
    ----------
    root
        L for all effects, as a sparse matrix.
    pivots
        The Cholesky pivot of each effect. Their product is sqrt(|V|).
    """

    def __init__(self, structure: EffectStructure, roots: Sequence[Array]) -> None:
        self.structure = structure
        self._leading_root = leading_root = roots[structure.leading]
        self.root = build_block_diagonal(
            [
                np.broadcast_to(root, (shape[0], *root.shape))
                for root, shape in zip(roots, structure.shapes, strict=True)
            ]
        )
        self._leading_rows, self.pivots = structure.slices[structure.leading], np.empty(self.root.shape[0])
        blocks = leading_root.T @ structure.leading_grams @ leading_root + np.eye(len(leading_root))
        self._inverse_factors, pivots = invert_cholesky_factors(blocks)
        self.pivots[self._leading_rows] = pivots.ravel()
        if structure.others:
            indices, layout = structure.complement_indices, structure.layout
            root = self.root[indices][:, indices]
            whitening = build_block_diagonal([self._inverse_factors @ leading_root.T])
            self._cross = whitening @ (structure.cross_gram @ root)
            self._inverse = layout.pack_lower_triangle(root.T @ structure.complement_gram @ root)
            self._inverse[layout.row_starts + np.arange(len(indices))] += 1
            layout.subtract_gram(self._inverse, self._cross)
            self.pivots[indices] = layout.invert_in_place(self._inverse)

    def solve_columns(self, right: Array) -> Array:
        """Return C^-1 `right`, for a matrix with one row per effect."""
        structure, inverses, result = self.structure, self._inverse_factors, np.empty(right.shape)
        shape, flat_shape = (*inverses.shape[:2], -1), (-1, right.shape[1])
        leading = (inverses @ right[self._leading_rows].reshape(shape)).reshape(flat_shape)
        if structure.others:
            remainder = right[structure.complement_indices] - self._cross.T @ leading
            solution = structure.layout.multiply_inverse(self._inverse, remainder)
            result[structure.complement_indices] = solution
            leading -= self._cross @ solution
        result[self._leading_rows] = (inverses.mT @ leading.reshape(shape)).reshape(flat_shape)
        return result

    def compute_inverse_blocks(self) -> list[Array]:
        """Return each factor's (L, q, q) diagonal blocks of C^-1."""
        structure, inverses = self.structure, self._inverse_factors
        blocks = [inverses.mT @ (np.eye(inverses.shape[1]) + self._leading_forms) @ inverses]
        if structure.others:
            positions = np.empty(len(self.pivots), dtype=np.intp)
            positions[structure.complement_indices] = np.arange(len(structure.complement_indices))
            for index in structure.others:
                rows = positions[structure.slices[index]].reshape(*structure.shapes[index], 1)
                blocks.append(structure.layout.get_entries(self._inverse, rows, rows.mT))
        blocks.insert(structure.leading, blocks.pop(0))
        return blocks

    @cached_property
    def _leading_forms(self) -> Array:
        """B_l S^-1 B_l' for each leading level, where S is the Schur complement and B is `_cross`."""
        shape = self._inverse_factors.shape
        if not self.structure.others:
            return np.zeros(shape)
        rows = np.broadcast_to(np.arange(shape[0] * shape[1]).reshape(*shape[:2], 1), shape)
        forms = self.structure.layout.compute_lower_forms(
            self._inverse, self._cross, rows.flatten(), self._cross, rows.mT.flatten()
        ).reshape(shape)
        return forms + forms.mT

    def compute_row_variances(self, factors: Sequence[GroupFactor]) -> Array:
        """Return z' L C^-1 L' z for each row z of the design of `factors`, which have the fitted levels."""
        structure, leading = self.structure, factors[self.structure.leading]
        codes, width = leading.codes.astype(np.intp), leading.width
        values = np.matvec(self._inverse_factors[codes], leading.columns @ self._leading_root)
        variances = np.vecdot(values, values + np.matvec(self._leading_forms[codes], values))
        if structure.others:
            other = (build_sparse_design(factors) @ self.root)[:, structure.complement_indices]
            compute_forms = partial(structure.layout.compute_lower_forms, self._inverse)
            rows = np.arange(len(codes))
            variances += 2 * compute_forms(other, rows, other, rows)
            for j in range(width):
                operands = (self._cross, codes * width + j), (other, rows)
                forms = compute_forms(*operands[0], *operands[1]) + compute_forms(*operands[1], *operands[0])
                variances -= 2 * values[:, j] * forms
        return variances
