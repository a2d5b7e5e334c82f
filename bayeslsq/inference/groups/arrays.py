"""Build the arrays that `kernels.groups` reads. The columns of Z are those that the priors are on."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations, product

import numpy as np
from numpy.typing import ArrayLike

from bayeslsq.data.reduction.group_reduction import build_group_factors
from bayeslsq.inference.groups.nesting import SINGLE_FACTOR, find_nesting
from bayeslsq.kernels.groups.crossing import CrossProducts, Shifts
from bayeslsq.kernels.groups.layout import COORDINATE_DTYPE, FACTOR_DTYPE, EffectLayout
from bayeslsq.kernels.scale_density import ScaleDensity
from bayeslsq.limits import MAX_LEVEL_CELLS, check_cells
from bayeslsq.priors.group_prior import GroupBlock
from bayeslsq.problem.problem import Problem
from bayeslsq.solvers.mixed.group_factor import GroupFactor, build_sparse_design, label_components
from bayeslsq.types import Array, Indices, Mask

_INITIAL_STEP = 0.5  # the sd of the coordinates that the moves assume until they adapt
_MONITORED_LEVELS = 8  # per column of a factor


def _build_coordinates(block: GroupBlock) -> list[tuple[int, int, tuple[float, ...], float]]:
    """Return the records of each log(sd), and then of each of the block's `pairs`."""
    records = [(a, a, tuple(prior.density), 0.0) for a, prior in enumerate(block.sd_priors)]
    pairs = zip(*block.pairs, block.partial_shapes, strict=True)
    return records + [(j, i, tuple(ScaleDensity()), 2 * shape) for i, j, shape in pairs]


def _find_patterns(keys: ArrayLike) -> tuple[Indices, Indices, Indices]:
    """Return each distinct key's first position, each position's pattern, and each pattern's size.

    Patterns are in order of appearance, so that the kernels read memory sequentially if all are distinct.
    """
    _, firsts, indices, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    order = np.argsort(firsts)
    return firsts[order], np.argsort(order)[indices], sizes[order]


def _pad_rows(rows: Sequence[Sequence[int]]) -> Indices:
    width = max(map(len, rows))
    return np.array([[*row, *[0] * (width - len(row))] for row in rows], dtype=np.intp)


class GroupArrays:
    """The grouping factors of `problem`, for the columns [X y] = [1 X y] @ `mapping` of the data."""

    def __init__(self, problem: Problem, mapping: Array) -> None:
        self.problem, self.mapping, structures = problem, mapping, problem.data.design.structure.group_factors
        self.nesting = SINGLE_FACTOR if len(structures) == 1 else find_nesting(self.formula_factors)
        self.records = records = np.zeros(len(structures), dtype=FACTOR_DTYPE)
        records["level_count"] = [len(structure.levels) for structure in structures]
        records["width"] = widths = np.array([len(structure.columns) for structure in structures])
        records["coordinate_count"] = widths + [len(block.pairs[0]) for block in problem.group_blocks]
        self.effect_counts = widths * records["level_count"]
        for name, counts in (
            ("start", self.effect_counts),
            ("product_row", widths),
            ("level_start", records["level_count"]),
            ("coordinate_start", records["coordinate_count"]),
        ):
            records[name][1:] = np.cumsum(counts[:-1])
        records["product_row"] += mapping.shape[1]
        records["line_rate"] = 1
        # sigma moves with the factor that takes the most degrees of freedom from it.
        finest = [hierarchy[0] for hierarchy in self.nesting.hierarchies]
        records["moves_sigma"][max(finest, key=self.effect_counts.__getitem__)] = problem.learns_sigma
        self.shape = (mapping.shape[1] + int(widths.sum()), int(self.effect_counts.sum()))
        description = f"The cross-products of {self.shape[1]:,} group effects with {self.shape[0]:,} columns"
        check_cells(
            description, self.shape[0] * self.shape[1], MAX_LEVEL_CELLS, "Use fewer columns or levels."
        )

    @cached_property
    def formula_factors(self) -> list[GroupFactor]:
        """The rows' codes, with the formula's columns."""
        data = self.problem.data
        return build_group_factors(data.design.structure, data.get_rows("More than one grouping factor"))

    @cached_property
    def factors(self) -> list[GroupFactor]:
        """The rows' codes, with the columns that the priors are on."""
        pairs = zip(self.formula_factors, self.problem.group_blocks, strict=True)
        return [replace(factor, columns=factor.columns @ block.basis) for factor, block in pairs]

    @cached_property
    def level_factors(self) -> list[Array]:
        """For each factor, the (levels, q, q) R with R'R = Z'WZ."""
        pairs = zip(self.problem.data.level_reductions, self.problem.group_blocks, strict=True)
        return [reduction.level_factors @ block.basis for reduction, block in pairs]

    @cached_property
    def level_grams(self) -> list[Array]:
        """For each factor, the (levels, q, q) Z'WZ."""
        return [R.mT @ R for R in self.level_factors]

    @cached_property
    def is_member(self) -> Mask:
        """Whether each hierarchy includes each factor."""
        return np.array([[f in path for f in range(len(self.records))] for path in self.nesting.hierarchies])

    def get_effect_slice(self, f: int) -> slice:
        """Return the indices of factor f's effects."""
        return slice(start := int(self.records["start"][f]), start + int(self.effect_counts[f]))

    def map_columns(self, columns: Array, origin: Array) -> Array:
        """Return [X y] from the `columns` [1 X y] - `origin`, along the last axis."""
        mapping = self.mapping.copy()
        mapping[0] += origin @ mapping
        return columns @ mapping

    def build_layout(self, has_fixed_weights: bool, origin: Array) -> EffectLayout:
        """Return the layout. Levels share patterns only if their Z'WZ never changes."""
        records, hierarchies = self.records, self.nesting.hierarchies
        finest, patterns = {hierarchy[0] for hierarchy in hierarchies}, []
        for f, grams in enumerate(self.level_grams):
            rows = np.ascontiguousarray(grams).reshape(len(grams), -1)
            keys = (
                rows.view(f"V{rows[0].nbytes}")[:, 0]
                if has_fixed_weights and f in finest
                else range(len(rows))
            )
            patterns.append(_find_patterns(keys))
        records["pattern_count"] = [len(pattern[0]) for pattern in patterns]
        records["pattern_start"][1:] = np.cumsum(records["pattern_count"][:-1])
        levels, indices, sizes = map(np.concatenate, zip(*patterns, strict=True))

        parents = np.zeros((len(records), len(indices)), dtype=np.intp)
        for (f, g), values in self.nesting.parents.items():
            parents[g, records["level_start"][f] :][: len(values)] = values
        dense_rows = range(self.mapping.shape[1])
        own_rows = [
            range(record["product_row"], record["product_row"] + record["width"]) for record in records
        ]
        product_rows = [[*dense_rows, *(r for f in path[::-1] for r in own_rows[f])] for path in hierarchies]
        row_counts = [
            [rows.index(own_rows[f][0]) for f in path]
            for rows, path in zip(product_rows, hierarchies, strict=True)
        ]
        size = int(records["coordinate_count"].max()) + 1
        coordinates = [record for block in self.problem.group_blocks for record in _build_coordinates(block)]
        return EffectLayout(
            factors=records,
            coordinates=np.array(coordinates, dtype=COORDINATE_DTYPE),
            hierarchies=_pad_rows(hierarchies),
            depths=np.array(list(map(len, hierarchies)), dtype=np.intp),
            product_rows=_pad_rows(product_rows),
            row_counts=_pad_rows(row_counts),
            parents=parents,
            pattern_indices=indices,
            pattern_levels=levels,
            pattern_sizes=sizes.astype(float),
            centers=np.zeros((len(records), size)),
            roots=np.tile(_INITIAL_STEP * np.eye(size), (len(records), 1, 1)),
            monitored_indices=self._select_monitored_effects(has_fixed_weights),
            origin=origin,
        )

    def _select_monitored_effects(self, has_fixed_weights: bool) -> Indices:
        """Return the effects that the diagnostics cover: levels with the most data, which mix slowest, and
        others.

        With one hierarchy under normal noise, they are exact draws given parameters that are all covered.
        """
        indices = []
        if len(self.nesting.hierarchies) > 1 or not has_fixed_weights:
            for record, grams in zip(self.records, self.level_grams, strict=True):
                count = record["level_count"]
                for a in range(record["width"]):
                    ranks = np.unique(np.geomspace(1, count / 2 + 1, _MONITORED_LEVELS).astype(int) - 1)
                    indices += list(record["start"] + a * count + np.argsort(-grams[:, a, a])[ranks])
        return np.array(indices, dtype=np.intp)

    def build_shifts(self) -> Shifts:
        """Return a shift for each column that two crossed factors share."""
        pairs, directions, starts, components, counts = [], [], [], [np.zeros(0, dtype=np.intp)], []
        width = int(self.records["width"].max())
        for f, g in combinations(range(len(self.records)), 2):
            if (self.is_member[:, f] & self.is_member[:, g]).any():
                continue
            first, second = self.formula_factors[f], self.formula_factors[g]
            shared = [
                (a, b)
                for a, b in product(range(first.width), range(second.width))
                if np.array_equal(first.columns[:, a], second.columns[:, b])
            ]
            if not shared:
                continue
            start, labels = sum(map(len, components)), np.concatenate(label_components([first, second]))
            count = int(labels.max()) + 1
            components.append(labels)
            for a, b in shared:
                direction = np.zeros((2, width))
                direction[0, : first.width] = np.linalg.inv(self.problem.group_blocks[f].basis)[:, a]
                direction[1, : second.width] = -np.linalg.inv(self.problem.group_blocks[g].basis)[:, b]
                pairs.append((f, g))
                directions.append(direction)
                starts.append((start, start + first.level_count))
                counts.append(count)
        return Shifts(
            np.array(pairs, dtype=np.intp).reshape(-1, 2),
            np.array(directions).reshape(-1, 2, width),
            np.array(starts, dtype=np.intp).reshape(-1, 2),
            np.concatenate(components),
            np.array(counts, dtype=np.intp),
        )

    def build_cross_products(self) -> CrossProducts:
        """Return the cross-products under normal noise."""
        data, products, k = self.problem.data, np.zeros(self.shape), self.mapping.shape[1] - 1
        for f, (record, reduction) in enumerate(zip(self.records, data.level_reductions, strict=True)):
            projections = self.map_columns(reduction.projections, reduction.origin)
            if f == 0:
                within = self.map_columns(reduction.within_factor, reduction.origin)
                gram = within.T @ within + projections.reshape(-1, k + 1).T @ projections.reshape(-1, k + 1)
            factor_products, first = products[:, self.get_effect_slice(f)], record["product_row"]
            factor_products[: k + 1] = (self.level_factors[f].mT @ projections).T.reshape(k + 1, -1)
            factor_products[first : first + record["width"]] = self.level_grams[f].T.reshape(
                record["width"], -1
            )
        for f, g in self.nesting.parents:
            factor, weights = self.factors[f], data.get_rows("Nesting").total_weights
            weighted = factor.columns.T * (1.0 if weights is None else weights)
            for row, column in enumerate(self.factors[g].columns.T, self.records["product_row"][g]):
                sums = [np.bincount(factor.codes, values * column, factor.level_count) for values in weighted]
                products[row, self.get_effect_slice(f)] = np.concatenate(sums)
        return CrossProducts(gram, products, self.is_member, *self._build_outside_products())

    def _build_outside_products(self) -> tuple[np.ndarray, np.ndarray, Array]:
        """Return the compressed rows of `CrossProducts`."""
        row_starts = np.zeros((len(self.is_member), self.shape[1] + 1), dtype=np.uint64)
        indices, values = [np.zeros(0, dtype=np.uint32)], [np.zeros(0)]
        if len(self.is_member) > 1:
            # One factor per column gives the kernels' order of the effects.
            columns = [replace(f, columns=f.columns[:, [a]]) for f in self.factors for a in range(f.width)]
            Z = build_sparse_design(columns, self.problem.data.get_rows("Crossing").total_weights)
            squares = (Z.T @ Z).tocsr()
            squares.sort_indices()
            for h, hierarchy in enumerate(self.nesting.hierarchies):
                is_inside, counts = np.repeat(self.is_member[h], self.effect_counts), np.diff(squares.indptr)
                is_used = ~is_inside[squares.indices]
                is_used &= np.repeat(is_inside | self.records["moves_sigma"][hierarchy[0]], counts)
                row_starts[h] = sum(map(len, values)) + np.append(0, np.cumsum(is_used))[squares.indptr]
                indices.append(squares.indices[is_used].astype(np.uint32))
                values.append(squares.data[is_used])
        return row_starts, np.concatenate(indices), np.concatenate(values)
