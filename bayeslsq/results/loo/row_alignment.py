"""Pair the LOO scores of several models row by row, or state why they cannot be paired."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd

from bayeslsq.errors import BayeslsqError
from bayeslsq.results.loo.scores import LooScores
from bayeslsq.types import Indices


def align_scores(all_scores: Sequence[LooScores]) -> list[LooScores]:
    """Return the scores of the observations that all have, in one order.

    Rows are paired by their labels, or else by their positions in the input data. A pairing is accepted only
    if the paired rows have the same response and frequency.
    """
    expansion = _get_common_expansion(all_scores)
    for keys in _iter_row_keys(all_scores):
        common_keys = reduce(lambda left, right: left.intersection(right, sort=False), keys)
        if len(common_keys) < 2:
            continue
        aligned = [
            _select_rows(scores, row_keys.get_indexer(common_keys), expansion)
            for scores, row_keys in zip(all_scores, keys, strict=True)
        ]
        if all(_has_same_observations(scores, aligned[0]) for scores in aligned):
            return aligned
    raise BayeslsqError(
        "These LOO scores have no rows in common, or their responses differ in those rows. Fit the models "
        "to the same response and rows."
    )


def _get_common_expansion(all_scores: Sequence[LooScores]) -> float:
    """Return the expansion of the one subsample among `all_scores`, or 1 if there is none."""
    subsamples = [scores.loo_rows for scores in all_scores if scores.loo_rows.expansion != 1]
    for subsample in subsamples:
        if subsample.expansion != subsamples[0].expansion or not np.array_equal(
            subsample.rows.positions, subsamples[0].rows.positions
        ):
            raise BayeslsqError(
                "These LOO scores are of different subsamples, because the models omit different rows or "
                "read different chunks. Fit the models to the same complete rows."
            )
        if subsample.rows.frequencies is not None:
            raise BayeslsqError(
                "az.compare would underestimate the subsampling error of rows with frequencies. Load the "
                "data into memory, or use bayeslsq's compare()."
            )
    return subsamples[0].expansion if subsamples else 1.0


def _iter_row_keys(all_scores: Sequence[LooScores]) -> Iterator[list[pd.Index]]:
    """Yield each candidate pairing, as one unique key per scored row of each model."""
    all_rows = [scores.loo_rows.rows.take(scores.loo_rows.usable) for scores in all_scores]
    if all(rows.labels.is_unique for rows in all_rows):
        yield [rows.labels for rows in all_rows]
    if len({rows.span for rows in all_rows}) == 1:
        yield [pd.Index(rows.positions) for rows in all_rows]
    if len({len(rows) for rows in all_rows}) == 1:  # one model's input had been filtered and relabeled
        yield [pd.RangeIndex(len(rows)) for rows in all_rows]


def _select_rows(scores: LooScores, indices: Indices, expansion: float) -> LooScores:
    """Return the scores at `indices` among the usable rows."""
    loo_rows = scores.loo_rows
    rows = loo_rows.rows.take(np.flatnonzero(loo_rows.usable)[indices])
    return replace(
        scores,
        loo_rows=replace(loo_rows, rows=rows, usable=np.ones(len(rows), dtype=bool), expansion=expansion),
        left_out=scores.left_out[indices],
        left_in=scores.left_in[indices],
        pareto_k=None if scores.pareto_k is None else scores.pareto_k[indices],
    )


def _has_same_observations(scores: LooScores, reference: LooScores) -> bool:
    rows, reference_rows = scores.loo_rows.rows, reference.loo_rows.rows
    # Subtracting an offset and adding it back rounds the response.
    tolerance = 1e-12 * (np.abs(rows.y).max() + np.abs(reference_rows.y).max())
    return np.array_equal(scores.loo_rows.repeats, reference.loo_rows.repeats) and np.allclose(
        rows.response, reference_rows.response, rtol=1e-12, atol=tolerance
    )
