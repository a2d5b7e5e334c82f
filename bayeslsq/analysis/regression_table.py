"""`format_table`: several fits side by side, for a paper."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import xarray as xr

from bayeslsq.analysis.comparison.fit import summarize_coefficients
from bayeslsq.analysis.comparison.result import Comparison
from bayeslsq.analysis.reference_estimates import select_terms
from bayeslsq.arguments import require_choice, require_integer
from bayeslsq.data.formula.protocol import INTERCEPT
from bayeslsq.errors import BayeslsqError
from bayeslsq.model import Model
from bayeslsq.problem.describe import get_least_squares_name
from bayeslsq.problem.problem import Problem
from bayeslsq.report.number_format import MISSING_TEXT, format_number
from bayeslsq.report.publication_table import RENDERERS, PublicationTable
from bayeslsq.results.estimate import Estimate
from bayeslsq.results.estimate_display import SCALAR_PARAMETERS, VECTOR_PARAMETERS, get_r2_label
from bayeslsq.results.migration import match_saved_problem
from bayeslsq.results.tree import SAMPLE_DIMS, check_tree, read_posterior

type Fit = Estimate | tuple[Model, xr.DataTree]

_MAX_DIGITS = 15
_MAX_FIXED_DECIMALS = 7  # smaller numbers are written with an exponent
_STATISTIC_LABELS = (
    *("Response", "Estimator", "Prior", "Noise", "Absorbed", "Standard errors"),
    *("Observations", "R²", "R² (uncentred)", "R² (within)", "AIC", "BIC"),
)


@dataclass(frozen=True)
class _FitColumn:
    problem: Problem
    coefficients: dict[str, tuple[str, str]]  # the estimate, and its uncertainty or ""
    parameters: dict[str, float]
    statistics: dict[str, str]
    notes: tuple[str, ...]


def format_table(
    fits: Fit | Iterable[Fit] | Mapping[str, Fit] | Comparison,
    format: Literal["markdown", "latex", "html"] = "markdown",
    *,
    terms: Iterable[str] | None = None,
    digits: int = 3,
) -> str:
    """Return a regression table with one column per fit.

    Parameters
    ----------
    fits
        A list of `Estimate` objects and `(model, idata)` pairs, a dict of them by heading, or a `Comparison`.
        An estimate shows its standard errors, and a posterior its means and 95% intervals.
    format
        "markdown", "latex" (a `tabular` environment that needs no package) or "html".
    terms
        The terms or coefficients to show, in this order. By default, all.
    digits
        The number of decimals. A coefficient gets more if its uncertainty would have under two digits.
    """
    require_choice("format", format, RENDERERS)
    digits = require_integer("digits", digits, 0, _MAX_DIGITS)
    named_fits = _assign_fit_names(fits)
    columns = [_build_column(name, fit, digits) for name, fit in named_fits]
    coefficient_rows = []
    for name in _list_coefficients(columns, terms):
        estimates, uncertainties = zip(*(c.coefficients.get(name, ("", "")) for c in columns), strict=True)
        coefficient_rows += [[name, *estimates], *[["", *uncertainties]] * any(uncertainties)]
    parameter_rows = [
        [
            name,
            *(
                _format_values([c.parameters[name]], digits)[0] if name in c.parameters else ""
                for c in columns
            ),
        ]
        for name in dict.fromkeys(name for column in columns for name in column.parameters)
    ]
    statistic_rows = [
        [label, *cells]
        for label in _STATISTIC_LABELS
        if any(cells := [column.statistics.get(label, "") for column in columns])
    ]
    table = PublicationTable(
        ["", *(name for name, _ in named_fits)],
        [coefficient_rows, parameter_rows, statistic_rows],
        list(dict.fromkeys(note for column in columns for note in column.notes)),
    )
    return RENDERERS[format](table)


def _assign_fit_names(fits: Any) -> list[tuple[str, Any]]:
    match fits:
        case Comparison():
            named_fits: list[tuple[str, Any]] = (
                [(get_least_squares_name(fits.data), fits.ols)] if fits.ols else []
            )
            named_fits += [(name, (model, fits.idata[name])) for name, model in fits.models.items()]
        case Estimate() | Model() | (Model(), xr.DataTree()):
            named_fits = [("(1)", fits)]
        case Mapping():
            named_fits = [(str(name), fit) for name, fit in fits.items()]
        case Iterable() if not isinstance(fits, str):
            named_fits = [(f"({number})", fit) for number, fit in enumerate(fits, start=1)]
        case _:
            named_fits = []
    if not named_fits:
        raise BayeslsqError(
            f"fits must be a Comparison, or a list or dict of one or more fits; found {fits!r:.60}."
        )
    return named_fits


def _list_coefficients(columns: list[_FitColumn], terms: Iterable[str] | None) -> list[str]:
    names = list(dict.fromkeys(name for column in columns for name in column.coefficients))
    if terms is None:
        return sorted(names, key=lambda name: name != INTERCEPT)
    term_columns: dict[str, tuple[str, ...]] = {}
    for column in columns:
        for term, coefficients in column.problem.data.design.terms.items():
            term_columns[term] = tuple(dict.fromkeys([*term_columns.get(term, ()), *coefficients]))
    return select_terms(terms, names, term_columns)


def _format_values(values: list[float], digits: int, uncertainty: float = math.nan) -> list[str]:
    """Format `values` alike, with two digits of `uncertainty`, or of the first value if there is none."""
    magnitude = abs(values[0]) if math.isfinite(values[0]) else 0
    scale = max(uncertainty, 1e-9 * magnitude) if 0 < uncertainty < math.inf else magnitude
    decimals = max(digits, 1 - math.floor(math.log10(scale))) if scale else digits
    if decimals <= max(digits, _MAX_FIXED_DECIMALS) and magnitude < 1e12:
        return [format_number(value, f".{decimals}f") for value in values]
    precisions = [math.log10(abs(value) / scale) if scale < abs(value) < math.inf else 0 for value in values]
    return [
        format_number(v, f".{2 + int(precision)}e") for v, precision in zip(values, precisions, strict=True)
    ]


def _build_column(name: str, fit: Any, digits: int) -> _FitColumn:
    match fit:
        case Estimate():
            return _build_estimate_column(fit, digits)
        case (Model() as model, xr.DataTree() as idata):
            return _build_posterior_column(match_saved_problem(model.problem, idata), idata, digits)
    raise BayeslsqError(
        f"Fit {name!r} must be an Estimate or a (model, idata) pair; found {type(fit).__name__}."
    )


def _describe_data(problem: Problem) -> dict[str, str]:
    design, sandwich = problem.data.design, problem.data.sandwich_options
    return {
        **({"Standard errors": sandwich.label} if sandwich else {}),
        "Response": design.response,
        "Absorbed": ", ".join(design.structure.absorbed),
        "Observations": f"{problem.data.observation_count:,.0f}",
    }


def _build_estimate_column(fit: Estimate, digits: int) -> _FitColumn:
    names, coefficients = fit.problem.data.names, {}
    errors = np.full(len(names), np.nan) if fit.standard_errors is None else fit.standard_errors
    for name, value, error in zip(names, fit.values, errors, strict=True):
        estimate, se = _format_values([value, error], digits, error)
        coefficients[name] = estimate, "" if se == MISSING_TEXT else f"({se})"
    parameters = {n: value for n in (*SCALAR_PARAMETERS, "alpha") if (value := getattr(fit, n)) is not None}
    for name in VECTOR_PARAMETERS:
        if (values := getattr(fit, name)) is not None:
            parameters |= {f"{name}[{label}]": value for label, value in values.items()}
    design = fit.design
    statistics = {
        "Standard errors": fit.covariance.label if fit.covariance else "",
        **_describe_data(fit.problem),
        "Estimator": fit.title.rpartition(f" of {design.response}, ")[0],
        get_r2_label(design): "" if fit.r2 is None else format_number(fit.r2, ".3f"),
        **{
            label: format_number(v, ".1f")
            for label, v in (("AIC", fit.aic), ("BIC", fit.bic))
            if v is not None
        },
    }
    notes: tuple[str, ...] = ("Standard errors in parentheses.",) if fit.covariance else ()
    if fit.remarks.get("loglik") == "restricted":
        notes += ("The AIC and BIC of a REML fit are comparable only among REML fits of the same terms.",)
    return _FitColumn(fit.problem, coefficients, parameters, statistics, notes)


def _build_posterior_column(problem: Problem, idata: xr.DataTree, digits: int) -> _FitColumn:
    summary, coefficients = summarize_coefficients(problem, read_posterior(problem, idata).coef), {}
    for name, *values in summary[["term", "mean", "lower", "upper"]].itertuples(index=False):
        mean, lower, upper = _format_values(values, digits, (values[2] - values[1]) / 4)
        coefficients[name] = mean, f"[{lower}, {upper}]"
    sandwich = problem.data.sandwich_options
    posterior, parameters = check_tree(problem, idata), dict[str, float]()
    for name in (*SCALAR_PARAMETERS, *VECTOR_PARAMETERS):
        if name in posterior and not sandwich:  # sigma then only scales the coefficients' t distribution
            medians = posterior[name].median(SAMPLE_DIMS)
            labels = (
                [f"{name}[{label}]" for label in medians[medians.dims[0]].values] if medians.dims else [name]
            )
            parameters |= dict(zip(labels, np.atleast_1d(medians.values), strict=True))
    statistics = {
        **_describe_data(problem),
        "Estimator": "Posterior",
        "Prior": repr(problem.prior) + " and term priors" * bool(problem.term_priors),
        "Noise": "" if problem.noise.label == "normal" else problem.noise.label,
    }
    notes = ("Posterior means, with 95% equal-tailed intervals in brackets.",)
    medians_note = ("Other parameters are posterior medians.",) if parameters else ()
    return _FitColumn(problem, coefficients, parameters, statistics, notes + medians_note)
