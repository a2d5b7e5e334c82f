"""`compare`: fit several priors on one reduction of the data, beside their equivalent estimators."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Unpack

import numpy as np
import pandas as pd

from bayeslsq.analysis.assumptions.unused_groupings import read_unused_groupings
from bayeslsq.analysis.comparison.fit import PriorFit, fit_prior
from bayeslsq.analysis.comparison.loo import Note, rank_by_loo
from bayeslsq.analysis.comparison.result import Comparison
from bayeslsq.analysis.comparison.table_sections import describe_verification
from bayeslsq.data.load import DataOptions, load_dataset
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.sources.paths import list_input_files
from bayeslsq.errors import BayeslsqError, ImproperPosteriorError, emit_warning
from bayeslsq.inference import sampling
from bayeslsq.inference.settings import check_settings
from bayeslsq.limits import MAX_DRAW_CELLS, check_cells
from bayeslsq.messages import to_message
from bayeslsq.model import Model
from bayeslsq.noise.protocol import NoiseModel
from bayeslsq.priors import Flat, Horseshoe, Laplace, Normal, Prior, SigmaPrior
from bayeslsq.priors.group_prior import GroupPriors
from bayeslsq.priors.normal import to_coefficient_prior
from bayeslsq.problem.describe import get_least_squares_name
from bayeslsq.problem.problem import TermPriors
from bayeslsq.problem.resolve import count_main_columns, resolve_problem
from bayeslsq.progress import show_status
from bayeslsq.results.classical_fits import fit_least_squares
from bayeslsq.results.estimate import Estimate
from bayeslsq.types import Seed

_DEFAULT_PRIOR_NAMES: dict[Prior, str] = {
    Flat(): "flat",
    Normal(): "normal",
    Laplace(): "laplace",
    Horseshoe(): "horseshoe",
}
_MIN_HORSESHOE_COLUMNS = 20  # under the main prior, for the default set to include it
_COEFFICIENT_COLUMNS = ["prior", "term", "ols", "classical", "mean", "sd", "lower", "upper"]
_SUMMARY_COLUMNS = [
    *("rank", "twin", "alpha", "standardised", "zeros", "sigma", "sigma_lower", "sigma_upper", "tau", "rho"),
    *("elpd_loo", "elpd_se", "elpd_diff", "diff_se", "verdict", "method", "ess", "r_hat"),
]
_VERIFICATION_COLUMNS = ["pymc_gap", "same_zeros", "verified"]


def compare(
    formula: Any,
    data: Any,
    *,
    priors: Mapping[str, Prior] | Iterable[Prior] | None = None,
    verify: bool = False,
    random_seed: Seed = None,
    term_priors: TermPriors | None = None,
    group_priors: GroupPriors | None = None,
    noise: str | NoiseModel = "normal",
    sigma: SigmaPrior = None,
    draws: int = 1000,
    chains: int = 4,
    tune: int | None = None,
    cores: int | None = None,
    method: Literal["auto", "exact", "gibbs", "nuts"] = "auto",
    progressbar: bool | None = None,
    **options: Unpack[DataOptions],
) -> Comparison:
    """Fit several priors, tabulate each beside OLS and its equivalent estimator, and rank them by LOO.

    Parameters
    ----------
    formula, data
        A formula and its data, or `X` and `y`, as for `Model`.
    priors
        A list, or a dict by name. The default is `Flat()`, `Normal()`, `Laplace()` and, from 20 columns under
        the prior, `Horseshoe()`, excluding any whose posterior is improper.
    verify
        Also maximize the log density of each PyMC model, and warn if its mode differs from the classical
        estimate.
    term_priors, group_priors, noise, sigma, **options
        As for `Model`. They apply to every prior.
    random_seed, draws, chains, tune, cores, method, progressbar
        As for `Model.sample`. They apply to every prior.

    Returns
    -------
    Comparison
        An undefined value, such as OLS on wide data, is NaN, and `notes` gives the reason.
    """
    named_priors = _assign_prior_names(_DEFAULT_PRIOR_NAMES.keys() if priors is None else priors)
    settings = check_settings(draws, chains, tune, cores, random_seed, progressbar)
    with show_status("Reading the data", progressbar):
        dataset = load_dataset(formula, data, options, keep=True)
    input_files = tuple(list_input_files(data)) if isinstance(formula, str) else ()
    models: dict[str, Model] = {}
    notes: list[Note] = []
    if priors is None and count_main_columns(dataset, term_priors) < _MIN_HORSESHOE_COLUMNS:
        del named_priors["horseshoe"]
    for name, prior in named_priors.items():
        try:
            with show_status(f"Checking prior {name!r}", progressbar):
                models[name] = Model.from_problem(
                    resolve_problem(dataset, prior, term_priors, noise, sigma, group_priors)
                )
        except ImproperPosteriorError as error:
            # If the flat, normal and Laplace priors all fail, the cause is in the data.
            if priors is not None or (name == "laplace" and not models):
                raise ImproperPosteriorError(t"Prior {name!r}: {error}") from None
            notes.append((name, to_message(t"Left out. {error}")))
    methods = {name: sampling.choose_method(model.problem, method) for name, model in models.items()}
    effect_count = sum(factor.effect_count for factor in dataset.design.structure.group_factors)
    draw_cells = len(models) * settings.chains * settings.draws * (len(dataset.names) + effect_count)
    check_cells("The draws of all priors", draw_cells, MAX_DRAW_CELLS, "Reduce draws, chains or priors.")
    with show_status("Fitting least squares", progressbar):
        ols = _try_least_squares(dataset, notes)

    fits: dict[str, PriorFit] = {}
    for name, model in models.items():
        with show_status(f"Fitting prior {name!r}", progressbar):
            fits[name] = fit_prior(model, settings, methods[name], verify)
    idata = {name: fit.idata for name, fit in fits.items()}
    with show_status("Ranking the priors", progressbar):
        ranking, loo_notes = rank_by_loo(models, idata)
    notes += [(name, note) for name, fit in fits.items() for note in fit.notes] + loo_notes
    coefficients = _build_coefficient_table(fits, ols, verify)
    summary = _build_summary_table(fits, ranking, verify)
    comparison = Comparison(
        coefficients,
        summary,
        models,
        idata,
        ols,
        _merge_notes(notes),
        input_files,
        read_unused_groupings(data, dataset),
    )
    if verify and not comparison.verified:
        emit_warning(describe_verification(comparison).text)
    return comparison


def _assign_prior_names(priors: Any) -> dict[str, Prior]:
    if isinstance(priors, Mapping):
        pairs = [(str(name), prior) for name, prior in priors.items()]
    else:
        items = list(priors) if isinstance(priors, Iterable) and not isinstance(priors, str) else [priors]
        pairs = [
            (_DEFAULT_PRIOR_NAMES.get(p, repr(p)) if isinstance(p, Prior) else repr(p), p) for p in items
        ]
    if not pairs:
        raise BayeslsqError("priors is empty. Pass at least one, as in [Flat(), Laplace()], or omit it.")
    named_priors: dict[str, Prior] = {}
    for name, prior in pairs:
        prior = to_coefficient_prior(prior)
        if not isinstance(prior, Prior):
            raise BayeslsqError(f"priors must hold priors, such as Flat() or Normal(); found {prior!r}.")
        if name in named_priors:
            raise BayeslsqError(f"priors has {name!r} twice. Remove one, or name them in a dict.")
        named_priors[name] = prior
    return named_priors


def _try_least_squares(dataset: Dataset, notes: list[Note]) -> Estimate | None:
    """Return the least-squares fit. If there is none, append the reason to `notes` and return None."""
    try:
        return fit_least_squares(dataset)
    except BayeslsqError as error:
        if not any(str(error) in note for _, note in notes):
            is_wide = len(dataset.names) > dataset.reduction.totals.rows  # the error's remedy is a prior
            reason = "There are more coefficients than rows." if is_wide else error
            notes.append(
                (None, to_message(t"There is no {get_least_squares_name(dataset)} estimate. {reason}"))
            )
        return None


def _build_coefficient_table(
    fits: Mapping[str, PriorFit], ols: Estimate | None, verify: bool
) -> pd.DataFrame:
    ols_values = np.nan if ols is None else ols.values
    frames = [fit.terms.assign(prior=name, ols=ols_values) for name, fit in fits.items()]
    table = pd.concat(frames, ignore_index=True)
    return table.reindex(
        columns=_COEFFICIENT_COLUMNS + ["inclusion"] * ("inclusion" in table) + ["pymc_mode"] * verify
    )


def _build_summary_table(fits: Mapping[str, PriorFit], ranking: pd.DataFrame, verify: bool) -> pd.DataFrame:
    statistics = pd.DataFrame([fit.figures for fit in fits.values()], index=list(fits))
    columns = _SUMMARY_COLUMNS + _VERIFICATION_COLUMNS * verify
    # Each block_tau, and each parameter of the noise model, follows the fixed set of parameters.
    index = columns.index("elpd_loo")
    columns[index:index] = statistics.columns.difference(columns, sort=False)
    summary = statistics.join(ranking).reindex(columns=columns)
    return summary.sort_values("rank", kind="stable").rename_axis("prior")


def _merge_notes(notes: Iterable[Note]) -> list[str]:
    """Deduplicate the notes, and prefix each with the names of the priors that it applies to."""
    names_by_note: dict[str, list[str]] = {}
    for name, note in notes:
        names_by_note.setdefault(note, []).extend([] if name is None else [repr(name)])
    return [
        to_message(t"Prior{'s' * (len(names) > 1)} {', '.join(names)}: {note}") if names else note
        for note, names in names_by_note.items()
    ]
