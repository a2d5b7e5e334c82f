"""Rank priors by leave-one-out (LOO) predictive density."""

from collections.abc import Mapping

import pandas as pd
import xarray as xr

from bayeslsq.errors import BayeslsqError
from bayeslsq.messages import to_message
from bayeslsq.model import Model
from bayeslsq.results.loo.psis import compute_pareto_threshold
from bayeslsq.results.loo.row_selection import select_loo_rows
from bayeslsq.results.loo.scores import LooScores, compute_loo

BEST, TIED, WORSE, UNSCORED = "best", "within noise", "worse", "not scored"
RANKING_COLUMNS = ["rank", "elpd_loo", "elpd_se", "elpd_diff", "diff_se", "verdict"]
MIN_ELPD_DIFFERENCE = 4.0  # below this, the standard error of a difference is unreliable
MAX_HIGH_PARETO_K_FRACTION = 0.1  # of the rows; PSIS overestimates the score of such rows

type Note = tuple[str | None, str]  # the name of the prior (None for a general note), and the text


def rank_by_loo(
    models: Mapping[str, Model], idata: Mapping[str, xr.DataTree]
) -> tuple[pd.DataFrame, list[Note]]:
    """Score every model on the same rows. Return one table row per prior, and notes on the scores."""
    scores: dict[str, LooScores] = {}
    try:
        loo_rows = select_loo_rows(*(model.problem for model in models.values()))
    except BayeslsqError as error:
        options = next(iter(models.values())).problem.data.sandwich_options
        reason = (
            to_message(t"LOO needs a distribution for y, and {options.option} gives none.")
            if options
            else error
        )
        note = to_message(t"The priors are not ranked. {reason}")
        return build_ranking(list(models), scores), [(None, note)]
    notes: list[Note] = [(None, note) for note in loo_rows.notes]
    for name, model in models.items():
        try:
            scores[name] = require_reliable_scores(compute_loo(model.problem, idata[name], loo_rows))
        except BayeslsqError as error:
            notes.append((name, to_message(t"Not ranked. {error}")))
    notes += [(name, score.unreliable) for name, score in scores.items() if score.unreliable]
    return build_ranking(list(models), scores), notes


def require_reliable_scores(scores: LooScores) -> LooScores:
    """Return `scores`, or raise an error if too many rows have a high Pareto k."""
    if scores.pareto_k is None:
        return scores
    threshold = compute_pareto_threshold(scores.draws)
    if (fraction := (scores.pareto_k > threshold).mean()) > MAX_HIGH_PARETO_K_FRACTION:
        raise BayeslsqError(
            f"{fraction:.0%} of the rows have a Pareto k above {threshold:.2f} (limit: "
            f"{MAX_HIGH_PARETO_K_FRACTION:.0%}), so importance sampling would overestimate the leave-one-out "
            "score. Compare predictions of held-out rows instead."
        )
    return scores


def build_ranking(names: list[str], scores: Mapping[str, LooScores]) -> pd.DataFrame:
    """Return a row for each of `names`. Those in `scores` must be scored on the same rows."""
    totals = {name: score.loo_rows.compute_total(score.left_out) for name, score in scores.items()}
    order = sorted(totals, key=lambda name: -totals[name][0])
    rows: dict[str, dict[str, object]] = {name: {"verdict": UNSCORED} for name in names}
    top_verdict = BEST if len(order) > 1 else "the only one scored"
    for rank, name in enumerate(order, start=1):
        difference, se = scores[name].loo_rows.compute_total(
            scores[name].left_out - scores[order[0]].left_out
        )
        is_worse = -difference > max(2 * se, MIN_ELPD_DIFFERENCE)
        rows[name] = {
            "rank": rank,
            "elpd_loo": totals[name][0],
            "elpd_se": totals[name][1],
            "elpd_diff": difference,
            "diff_se": se,
            "verdict": (WORSE if is_worse else TIED) if rank > 1 else top_verdict,
        }
    return pd.DataFrame(list(rows.values()), index=names)
