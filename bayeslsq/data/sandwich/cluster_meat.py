"""The middle of the sandwich for clusters. Two groupings give V1 + V2 - V12, of their intersection."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import numpy as np

from bayeslsq import limits
from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.reduction.absorbed_effects import AbsorbedEffects
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.reduction.sandwich_types import SandwichOptions
from bayeslsq.data.sandwich.cluster_sums import (
    ClusterSums,
    Term,
    compute_cluster_keys,
    merge_cluster_sums,
    sum_chunk_clusters,
    sum_clusters,
)
from bayeslsq.data.sandwich.projection import Projection, reduce_source
from bayeslsq.data.sandwich.row_meat import MIN_SUSPECT_LEVERAGE
from bayeslsq.data.sources.streaming_error import build_streaming_error
from bayeslsq.errors import BayeslsqError, LimitError, format_names
from bayeslsq.messages import format_option
from bayeslsq.solvers.absorption.effect_system import build_effect_system, build_indicators
from bayeslsq.solvers.absorption.rank import find_null_space
from bayeslsq.solvers.cluster_leverage import correct_gram_scores, correct_row_scores
from bayeslsq.types import Array

_MAX_OPTIONAL_WORK = 2e9  # rows x levels**2, to look for a cluster that alone determines a slope


@dataclass(frozen=True)
class ClusterMeat:
    """Each term's covariance of Q'y, and the clusters of each grouping."""

    meats: list[Array]
    directions: Array  # as rows, those that one cluster alone determines
    cluster_counts: list[int]
    effective_counts: list[float]  # the numbers of clusters of equal leverage that would be as informative


def compute_cluster_meat(data: Dataset, projection: Projection, options: SandwichOptions) -> ClusterMeat:
    """Return the meat of each grouping, and for two groupings that of their intersection."""
    keys, power, width = options.cluster_keys, options.leverage_power, len(projection.inverse_triangle)
    terms: list[Term] = [keys] if len(keys) == 1 else [keys[:1], keys[1:], keys]
    correct_terms = _correct_in_memory if isinstance(data.source, Rows) else _correct_in_chunks
    sums, scores, directions = correct_terms(data, projection, terms, power)
    counts = [int(np.count_nonzero(term_sums.values[:, width + 1])) for term_sums in sums]
    for name, count in zip(options.cluster_names, counts, strict=False):
        if count < 2:
            raise BayeslsqError(
                t"{format_option('cluster')} needs at least 2 clusters, not counting those of absorbed "
                t"singletons; {name!r} has {count}. Use finer clusters, or "
                t"{format_option('cov_type', 'HC3')}."
            )
    factors = np.ones(len(terms)) if power else np.divide(counts, np.subtract(counts, 1))
    if options.cov_type == "HC1":
        factors *= _compute_dof_factor(data, {name for each in sums[:2] for name in each.level_clusters})
    leverages = [term_sums.values[:, width] for term_sums in sums[:2]]
    return ClusterMeat(
        [factor * (values.T @ values) for factor, values in zip(factors, scores, strict=True)],
        np.vstack([np.empty((0, width)), *directions]),
        counts[:2],
        [float(values.sum() ** 2 / (values @ values)) for values in leverages],
    )


def _compute_dof_factor(data: Dataset, nested_names: Collection[str]) -> float:
    """Return (n - 1) / (n - k), without singletons. Effects that are nested in clusters count as 1 in k."""
    absorbed, residual_dof = data.absorbed, data.n - len(data.names)
    if absorbed is None:
        return (data.n - 1) / residual_dof
    if len(nested_names) == len(absorbed.names):
        residual_dof += absorbed.rank - absorbed.singleton_count - 1
    elif len(nested_names) == 1:
        residual_dof += np.count_nonzero(~absorbed.get_singleton_levels(*nested_names)) - 1
    elif nested_names:
        auxiliary = data.get_rows("Absorbing several factors").auxiliary
        is_retained = ~absorbed.find_singleton_rows(auxiliary)
        names = _select_factors(absorbed, nested_names)[0]
        codes = [auxiliary.codes[name][is_retained] for name in names]
        residual_dof += find_null_space(codes, [np.bincount(c).astype(float) for c in codes]).rank - 1
    return (data.observation_count - absorbed.singleton_count - 1) / residual_dof


def _select_factors(absorbed: AbsorbedEffects, names: Collection[str]) -> tuple[list[str], list[int]]:
    """Return `names` in descending order of their level counts, and those counts."""
    level_counts = dict(zip(absorbed.names, absorbed.system.level_counts, strict=True))
    selected = [name for name in absorbed.names if name in names]
    return selected, [level_counts[name] for name in selected]


def _correct_in_memory(
    data: Dataset, projection: Projection, terms: list[Term], power: float
) -> tuple[list[ClusterSums], list[Array], list[Array]]:
    """Return each term's sums and corrected scores, and the directions that one cluster determines."""
    rows, absorbed = data.get_rows("The sandwich"), data.absorbed
    projected, width = projection.project_rows(rows), len(projection.inverse_triangle)
    sums, scores, directions = [sum_clusters(absorbed, rows, projected, term) for term in terms], [], []
    for term, term_sums in zip(terms, sums, strict=True):
        keys, term_scores = compute_cluster_keys(rows, term), term_sums.values[:, :width]
        suspects = term_sums.keys[term_sums.values[:, width] > MIN_SUSPECT_LEVERAGE]
        if power or len(suspects):
            selection = slice(None) if power else np.isin(keys, suspects)
            basis = projected[selection, :-1]
            if absorbed and len(term_sums.level_clusters) < len(absorbed.names):
                extension = _build_effect_basis(absorbed, rows, term_sums.level_clusters, bool(power))
                basis = np.hstack([basis, extension[selection]])
            corrected, vectors = correct_row_scores(basis, projected[selection, -1], keys[selection], power)
            term_scores = corrected[:, :width] if power else term_scores
            directions.append(vectors[:, :width])
        scores.append(term_scores)
    return sums, scores, directions


def _build_effect_basis(
    absorbed: AbsorbedEffects, rows: Rows, nested_names: Collection[str], is_required: bool
) -> Array:
    """Return orthonormal columns for the effects that span several clusters, given the nested ones.

    A cluster's leverage includes these. Nested effects are deleted with their cluster, and change nothing.
    """
    names, level_counts = _select_factors(absorbed, set(absorbed.names) - set(nested_names))
    count, weights, rank = sum(level_counts), rows.total_weights, absorbed.rank
    is_too_large = count > limits.MAX_DIRECT_LEVELS or count * len(rows) > limits.MAX_EFFECT_BASIS_CELLS
    if not is_required and (is_too_large or len(rows) * count**2 > _MAX_OPTIONAL_WORK):
        return np.empty((len(rows), 0))
    if is_too_large:
        raise LimitError(
            t"HC2 and HC3 need a column for each absorbed level that spans several clusters: "
            t"{format_names(names)} would need {count:,} for {len(rows):,} rows. The limit is "
            t"{limits.MAX_DIRECT_LEVELS:,} columns, and {limits.MAX_EFFECT_BASIS_CELLS:,} for rows x "
            t"columns. Use {format_option('cov_type', 'HC1')}."
        )
    columns = build_indicators([rows.auxiliary.codes[name] for name in names], level_counts).T.toarray(
        order="C"
    )
    if nested_names:
        names, level_counts = _select_factors(absorbed, nested_names)
        codes = [rows.auxiliary.codes[name] for name in names]
        system = build_effect_system(codes, level_counts, weights)
        system.project_columns(codes, columns, weights)
        rank -= system.null_space.rank
    if weights is not None:
        columns *= np.sqrt(weights)
    eigenvalues, eigenvectors = np.linalg.eigh(columns @ columns.T)
    return columns.T @ (eigenvectors[:, count - rank :] / np.sqrt(eigenvalues[count - rank :]))


def _correct_in_chunks(
    data: Dataset, projection: Projection, terms: list[Term], power: float
) -> tuple[list[ClusterSums], list[Array], list[Array]]:
    """As `_correct_in_memory`, from each cluster's Gram matrix."""
    width = len(projection.inverse_triangle)

    def correct_sums(term_sums: ClusterSums) -> tuple[Array, Array]:
        grams = term_sums.values[:, width + 2 :].reshape(-1, width, width)
        return correct_gram_scores(grams, term_sums.values[:, :width], power)

    sums = reduce_source(
        data, partial(sum_chunk_clusters, projection, terms, bool(power), None), merge_cluster_sums
    )
    if power:
        if data.absorbed and not all(term_sums.level_clusters for term_sums in sums):
            raise build_streaming_error(
                "HC2 or HC3 with absorbed levels that span several clusters",
                t"Or use {format_option('cov_type', 'HC1')}.",
            )
        scores, directions = zip(*map(correct_sums, sums), strict=True)
        return sums, list(scores), list(directions)
    suspects, suspect_sums = [each.keys[each.values[:, width] > MIN_SUSPECT_LEVERAGE] for each in sums], []
    if any(map(len, suspects)):
        sum_suspects = partial(sum_chunk_clusters, projection, terms, True, suspects)
        suspect_sums = reduce_source(data, sum_suspects, merge_cluster_sums)
    return sums, [each.values[:, :width] for each in sums], [correct_sums(each)[1] for each in suspect_sums]
