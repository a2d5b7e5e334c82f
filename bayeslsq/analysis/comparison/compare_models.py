"""`compare_models`: rank models with any formulas, priors and noise by leave-one-out predictive density."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from bayeslsq.analysis.comparison.loo import RANKING_COLUMNS, build_ranking, require_reliable_scores
from bayeslsq.analysis.comparison.response_scale import ResponseTransform, find_response_transforms
from bayeslsq.errors import BayeslsqError, emit_warning, format_names
from bayeslsq.inference.settings import resolve_seed
from bayeslsq.model import Model
from bayeslsq.noise.protocol import require_response_distribution
from bayeslsq.progress import show_status
from bayeslsq.results.loo.row_alignment import align_scores
from bayeslsq.results.loo.row_selection import LooRows, select_loo_rows
from bayeslsq.results.loo.scores import LooScores, compute_loo
from bayeslsq.results.migration import match_saved_problem
from bayeslsq.types import Seed


def compare_models(
    models: Mapping[str, Model | tuple[Model, xr.DataTree]], random_seed: Seed = None
) -> pd.DataFrame:
    """Rank models by leave-one-out predictive density, on the rows that all of them can score.

    Parameters
    ----------
    models
        By name: a `Model`, which is sampled with the defaults, or a `(model, idata)` pair. A response such as
        `log(y)` or `sqrt(y)` is scored on the scale of y.
    random_seed
        An integer or a NumPy generator, for the models that are sampled.

    Returns
    -------
    DataFrame
        One row per model, best first, with `rank`, `elpd_loo`, `elpd_se`, `elpd_diff`, `diff_se` and
        `verdict` as in `Comparison.summary`.
    """
    fits, seed = _check_models(models), resolve_seed(random_seed)
    problems = {name: match_saved_problem(model.problem, idata) for name, (model, idata) in fits.items()}
    loo_rows = {}
    for name, problem in problems.items():
        try:
            require_response_distribution(problem.noise, "The ranking", "Pass corrected=False to Quantile.")
            loo_rows[name] = select_loo_rows(problem)
        except BayeslsqError as error:
            raise type(error)(t"Model {name!r} cannot be compared. {error}") from None
    transforms = find_response_transforms({name: problem.data for name, problem in problems.items()})
    _check_common_rows(loo_rows, transforms)
    scores = {}
    for name, (model, idata) in fits.items():
        with show_status(f"Scoring model {name!r}"):
            idata = model.sample(random_seed=seed) if idata is None else idata
            scores[name] = compute_loo(problems[name], idata, loo_rows[name])
    scores = _align_models(scores, transforms)
    for name, model_scores in list(scores.items()):
        try:
            require_reliable_scores(model_scores)
        except BayeslsqError as error:
            emit_warning(t"Model {name!r} is not ranked. {error}")
            del scores[name]
        else:
            if model_scores.unreliable:
                emit_warning(f"Model {name!r}: {model_scores.unreliable}")
    ranking = build_ranking(list(fits), scores).reindex(columns=RANKING_COLUMNS)
    return ranking.sort_values("rank", kind="stable").rename_axis("model")


def _check_models(models: object) -> dict[str, tuple[Model, xr.DataTree | None]]:
    if not isinstance(models, Mapping) or not models:
        raise BayeslsqError(
            "models must be a dict with at least one entry, as in {'small': model, 'large': other_model}; "
            f"found {'an empty' if isinstance(models, Mapping) else 'a'} {type(models).__name__}."
        )
    fits: dict[str, tuple[Model, xr.DataTree | None]] = {}
    for name, value in models.items():
        match value:
            case Model():
                fits[name] = value, None
            case (Model() as model, xr.DataTree() as idata):
                fits[name] = model, idata
            case _:
                raise BayeslsqError(
                    f"models[{name!r}] must be a Model or a (model, idata) pair; found "
                    f"{type(value).__name__}. For classical fits, use aic, bic or test_hypothesis."
                )
    return fits


def _align_models(
    scores: Mapping[str, LooScores], transforms: Mapping[str, ResponseTransform]
) -> dict[str, LooScores]:
    converted = [
        transforms[name].convert_scores(s) if name in transforms else s for name, s in scores.items()
    ]
    return dict(zip(scores, align_scores(converted), strict=True))


def _check_common_rows(loo_rows: Mapping[str, LooRows], transforms: Mapping[str, ResponseTransform]) -> None:
    """Before any sampling, raise if the rows cannot be paired, and warn if some are not scored."""
    zeros = {name: np.zeros(np.count_nonzero(rows.usable)) for name, rows in loo_rows.items()}
    placeholders = {name: LooScores(rows, zeros[name], zeros[name]) for name, rows in loo_rows.items()}
    try:
        common = next(iter(_align_models(placeholders, transforms).values())).loo_rows
    except BayeslsqError as error:
        hint = "To compare transforms of y, write them in the formulas, as in 'log(y) ~ x'."
        raise BayeslsqError(t"The models cannot be compared. {error} {hint}") from None
    if common.expansion != 1:
        emit_warning(common.notes[-1])
    elif larger := [name for name, rows in loo_rows.items() if len(rows.rows) > len(common.rows)]:
        emit_warning(
            f"The models are compared on the {len(common.rows):,} rows that all can score, which excludes "
            f"rows of {format_names(larger)}. A row is excluded if a model omits it, or if it alone "
            "determines a coefficient with a flat prior."
        )
