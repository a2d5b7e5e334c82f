"""Sums of the rows' scores within clusters, which add up across chunks."""

from dataclasses import dataclass
from itertools import compress

import numpy as np
import pandas as pd

from bayeslsq import limits
from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.reduction.absorbed_effects import AbsorbedEffects
from bayeslsq.data.sandwich.projection import Projection
from bayeslsq.types import Array, Indices

type Term = tuple[str, ...]  # the keys of one grouping, or of two for their intersection


@dataclass(frozen=True)
class ClusterSums:
    """One row per cluster.

    Attributes
    ----------
    keys
        The clusters, as `compute_cluster_keys` identifies them.
    values
        Q_g' e_g, then the trace of Q_g' Q_g, the count of rows that are not singletons, and if requested all
        the entries of Q_g' Q_g.
    level_clusters
        For each absorbed factor that is nested in the clusters, the cluster of each level or -1.
    """

    keys: Indices
    values: Array
    level_clusters: dict[str, Indices]


def compute_cluster_keys(rows: Rows, term: Term) -> Indices:
    """Return an integer for each row's cluster, the same in every chunk."""
    codes = [rows.auxiliary.codes[key] for key in term]
    return codes[0] if len(codes) == 1 else (codes[0] << 32) + codes[1]


def _sum_by_index(indices: Indices, count: int, values: Array, multipliers: Array) -> Array:
    """Return the sum of `multipliers` times the rows of `values`, for each of `count` indices."""
    from scipy.sparse import csc_array

    return csc_array((multipliers, indices, np.arange(len(indices) + 1)), (count, len(indices))) @ values


def _index_keys(keys: Indices) -> tuple[Indices, Indices]:
    """Return the index of each key in a short array that contains them all, and that array."""
    if (count := int(keys.max(initial=0)) + 1) <= len(keys):
        return keys, np.arange(count)
    return pd.factorize(keys)


def _check_size(cell_count: int) -> None:
    remedy = 'Load the data into a data frame, or use cov_type="HC1" with one cluster column.'
    limits.check_cells("The sums of the clusters", cell_count, limits.MAX_HELD_CELLS, remedy)


def _find_level_clusters(absorbed: AbsorbedEffects, rows: Rows, keys: Indices) -> dict[str, Indices]:
    level_clusters = {}
    for name, count in zip(absorbed.names, absorbed.system.level_counts, strict=True):
        codes, clusters = rows.auxiliary.codes[name], np.full(count, -1)
        for step in (1 + len(keys) // 1000, 1):  # a sample rejects most factors that are not nested
            clusters[codes[::step]] = keys[::step]
            if (clusters[codes[::step]] != keys[::step]).any():
                break
        else:
            level_clusters[name] = clusters
    return level_clusters


def sum_clusters(
    absorbed: AbsorbedEffects | None, rows: Rows, projected: Array, term: Term, with_grams: bool = False
) -> ClusterSums:
    """Return the sums of `rows`, whose [Q e] is `projected`."""
    keys, Q = compute_cluster_keys(rows, term), projected[:, :-1]
    indices, distinct_keys = _index_keys(keys)
    count, is_counted = len(distinct_keys), None
    if absorbed and absorbed.singleton_count:
        is_counted = ~absorbed.find_singleton_rows(rows.auxiliary)
    parts = [
        _sum_by_index(indices, count, projected, projected[:, -1].copy())[:, :-1],
        np.bincount(indices, np.einsum("ij,ij->i", Q, Q), count),
        np.bincount(indices, is_counted, count),
    ]
    if with_grams:
        _check_size(count * Q.shape[1] ** 2)
        parts += [_sum_by_index(indices, count, projected, column.copy())[:, :-1] for column in Q.T]
    level_clusters = _find_level_clusters(absorbed, rows, keys) if absorbed else {}
    return ClusterSums(distinct_keys, np.column_stack(parts), level_clusters)


def sum_chunk_clusters(
    projection: Projection, terms: list[Term], with_grams: bool, selections: list[Indices] | None, rows: Rows
) -> list[ClusterSums]:
    """Return the sums of a chunk for each of `terms`: of every cluster, or of the keys in `selections`."""
    if selections is None:
        projected = projection.project_rows(rows)
        return [sum_clusters(projection.absorbed, rows, projected, term, with_grams) for term in terms]
    subsets = [
        rows.take(np.isin(compute_cluster_keys(rows, term), keys))
        for term, keys in zip(terms, selections, strict=True)
    ]
    return [
        sum_clusters(None, subset, projection.project_rows(subset), term, with_grams)
        for term, subset in zip(terms, subsets, strict=True)
    ]


def merge_cluster_sums(left: list[ClusterSums], right: list[ClusterSums]) -> list[ClusterSums]:
    """Return the sums of two chunks, term by term."""
    return list(map(_merge_term, left, right, strict=True))


def _merge_term(left: ClusterSums, right: ClusterSums) -> ClusterSums:
    indices, keys = pd.factorize(np.concatenate([left.keys, right.keys]))
    _check_size(len(keys) * left.values.shape[1])
    values = np.zeros((len(keys), left.values.shape[1]))
    values[: len(left.keys)] = left.values
    values[indices[len(left.keys) :]] += right.values
    pairs = {
        name: (clusters, right.level_clusters[name])
        for name, clusters in left.level_clusters.items()
        if name in right.level_clusters
    }
    is_nested = [((a == b) | (a < 0) | (b < 0)).all() for a, b in pairs.values()]
    return ClusterSums(keys, values, {name: np.maximum(*pairs[name]) for name in compress(pairs, is_nested)})
