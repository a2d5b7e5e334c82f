"""Export LOO scores as ArviZ's objects, in a form that `az.compare` pairs row by row.

`az.compare` pairs the pointwise scores of its arguments by index, and has no option for alignment. It only
warns if their `observed` values differ. But it deep-copies its arguments together before reading them, so
`_RowAlignment` aligns those copies. If ArviZ stops copying, a test fails and that warning remains.
"""

import copy
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import numpy as np
import xarray as xr
from arviz_stats.utils import ELPDDataLOO, ELPDDataLOOSubsample

from bayeslsq.errors import BayeslsqError, emit_warning
from bayeslsq.limits import MAX_GROUP_CELLS, check_cells
from bayeslsq.results.loo.psis import compute_pareto_threshold
from bayeslsq.results.loo.row_alignment import align_scores
from bayeslsq.results.loo.scores import LooScores
from bayeslsq.results.tree import get_observation_labels

_EXACT_PARETO_THRESHOLD = 0.7


@dataclass(frozen=True)
class _UnpairedObservations:
    """Replaces `observed` in copies that cannot be paired: `az.compare` raises, but `deepcopy` works."""

    reason: str

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise BayeslsqError(self.reason)


class _RowAlignment:
    """Results that are deep-copied together keep only their common rows, in one order."""

    scores: LooScores
    observed: xr.DataArray | _UnpairedObservations

    def __deepcopy__(self, memo: dict[Any, Any]) -> Self:
        result = copy.copy(self)
        attributes = {name: value for name, value in vars(self).items() if name != "scores"}
        vars(result).update(copy.deepcopy(attributes, memo))
        copies: list[_RowAlignment] = memo.setdefault(_RowAlignment, [])
        copies.append(result)
        if len(copies) > 1:
            try:
                _align_results(copies)
            except BayeslsqError as error:
                result.observed = _UnpairedObservations(str(error))
        return result


def _align_results(results: list[_RowAlignment]) -> None:
    aligned = align_scores([result.scores for result in results])
    row_count = len(aligned[0].left_out)
    if any(len(result.scores.left_out) > row_count for result in results):
        emit_warning(f"The LOO scores are restricted to the {row_count:,} rows that all have.")
    observed = _build_result(aligned[0]).observed
    for result, scores in zip(results, aligned, strict=True):
        loo_rows = result.scores.loo_rows
        if not np.array_equal(scores.loo_rows.rows.positions, loo_rows.rows.positions[loo_rows.usable]):
            # An unchanged result is not rebuilt, so that it keeps any adjustment by the user.
            rebuilt = _build_result(scores)
            result.__class__ = type(rebuilt)
            vars(result).update(vars(rebuilt))
        result.observed = observed  # they agree only to rounding, and ArviZ requires equality


class LooResult(_RowAlignment, ELPDDataLOO):  # type: ignore[misc]
    """ArviZ's LOO result."""


class SubsampledLooResult(_RowAlignment, ELPDDataLOOSubsample):  # type: ignore[misc]
    """ArviZ's subsampled LOO result. Its pointwise arrays hold only the subsample."""


def to_arviz(scores: LooScores) -> ELPDDataLOO:
    """Return ArviZ's object, with one point per scored observation. Warn of omitted and unreliable rows."""
    loo_rows = scores.loo_rows
    observation_count = int(loo_rows.repeats.sum())
    check_cells("LOO's value for every repeat", observation_count, MAX_GROUP_CELLS, "Use compare().summary.")
    for note in filter(None, [*loo_rows.notes, scores.unreliable]):
        emit_warning(note)
    # The result must not keep X alive, or include it in a pickle.
    rows = replace(loo_rows.rows, X=np.empty((len(loo_rows.rows), 0)))
    return _build_result(replace(scores, loo_rows=replace(loo_rows, rows=rows)))


def _build_result(scores: LooScores) -> LooResult | SubsampledLooResult:
    loo_rows, repeats = scores.loo_rows, scores.loo_rows.repeats.astype(int)
    rows = loo_rows.rows.take(loo_rows.usable)
    labels = get_observation_labels(rows)
    # As in ArviZ's `reloo`, a row that is scored exactly has a Pareto k of 0.
    pareto_k = np.zeros(len(repeats)) if scores.pareto_k is None else scores.pareto_k
    elpd_i, pareto_k_i, observed = (
        xr.DataArray(np.repeat(values, repeats), {"obs": labels}, "obs")
        for values in (scores.left_out, pareto_k, rows.response)
    )
    elpd, se = loo_rows.compute_total(scores.left_out)
    fields = {
        "elpd": elpd,
        "se": se,
        "p": loo_rows.compute_total(scores.left_in)[0] - elpd,
        "n_samples": scores.draws,
        "n_data_points": round(loo_rows.expansion * len(labels)),
        "scale": "log",
        "warning": scores.unreliable is not None,
        "good_k": _EXACT_PARETO_THRESHOLD
        if scores.pareto_k is None
        else compute_pareto_threshold(scores.draws),
        "elpd_i": elpd_i,
        "pareto_k": pareto_k_i,
        "observed": observed,
    }
    result: LooResult | SubsampledLooResult
    if loo_rows.expansion == 1:
        result = LooResult(**fields)
    else:
        # ArviZ reports the standard errors of the data and of the subsample separately.
        variance = loo_rows.expansion * len(labels) * float(elpd_i.var(ddof=1))
        result = SubsampledLooResult(
            **fields | {"se": np.sqrt(variance)},
            subsample_size=len(labels),
            subsampling_se=np.sqrt(max(se**2 - variance, 0)),
            loo_subsample_observations=np.arange(len(labels)),
            elpd_loo_approx=xr.zeros_like(elpd_i),
        )
    result.scores = scores
    return result
