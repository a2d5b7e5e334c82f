"""Test linear hypotheses: by t and F tests for an estimate, and by posterior probabilities for draws."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import chdtrc, fdtrc

from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.errors import BayeslsqError
from bayeslsq.problem.problem import Problem
from bayeslsq.results.linear.functions import (
    LinearFunctions,
    build_posterior_distribution,
    build_sampling_distribution,
)
from bayeslsq.results.linear.hypothesis_syntax import Hypothesis, HypothesisParser
from bayeslsq.results.sampling_covariance import SamplingCovariance
from bayeslsq.types import Array, HypothesisSpec

# For each relation: whether a negative value, zero and a positive value satisfy it.
_SATISFYING_SIGNS = {"<": (1, 0, 0), "<=": (1, 1, 0), "=": (0, 1, 0), ">=": (0, 1, 1), ">": (0, 0, 1)}
_RANK_TOLERANCE = 1e-11


def _list_texts(spec: HypothesisSpec) -> list[str]:
    texts = list(spec) if isinstance(spec, Iterable) and not isinstance(spec, str) else [spec]
    if not (texts and all(isinstance(text, str) for text in texts)):
        raise BayeslsqError(
            f"spec must be a string such as 'a = b', a term's name, or a list of those; found {spec!r:.200}."
        )
    return texts


def _find_term_columns(data: Dataset, text: str) -> Sequence[str]:
    """Return the columns of the term named `text`, or nothing if it is not a term's name."""
    terms = data.design.terms or {name: (name,) for name in data.design.columns}
    if text in terms:
        return terms[text]
    key = "".join(text.split())
    return next((names for term, names in terms.items() if "(" in term and "".join(term.split()) == key), ())


def _parse_hypotheses(data: Dataset, texts: Sequence[str]) -> list[Hypothesis]:
    """Parse `texts`. A term's name states that each of its coefficients is zero."""
    parser, hypotheses = HypothesisParser(data.names), []
    for text in texts:
        columns = _find_term_columns(data, text.strip())
        term_hypotheses = [Hypothesis(f"{name} = 0", parser.build_unit_form(name), "=") for name in columns]
        hypotheses += term_hypotheses or [parser.parse_hypothesis(text)]
    return hypotheses


def _stack_hypotheses(hypotheses: Sequence[Hypothesis]) -> LinearFunctions:
    forms = np.array([hypothesis.form for hypothesis in hypotheses])
    index = pd.Index([hypothesis.text for hypothesis in hypotheses], name="hypothesis")
    return LinearFunctions(forms[:, :-1], forms[:, -1], index)


def compute_wald_test(
    data: Dataset, coef: Array, covariance: SamplingCovariance, spec: HypothesisSpec
) -> pd.DataFrame:
    """Return the one row of `Estimate.test_hypothesis`."""
    texts = _list_texts(spec)
    hypotheses = _parse_hypotheses(data, texts)
    is_joint = not isinstance(spec, str) or bool(_find_term_columns(data, spec.strip()))
    for hypothesis in hypotheses:
        if hypothesis.relation not in (("=",) if is_joint else ("=", "<", ">")):
            raise BayeslsqError(
                f"{hypothesis.text!r} cannot be tested here: a joint test takes only equalities, and a "
                "one-sided test takes one string that states the alternative with < or >."
            )
    functions = _stack_hypotheses(hypotheses)
    distribution = build_sampling_distribution(functions, coef, covariance)
    if np.isnan(distribution.scale).any():
        raise BayeslsqError(
            f"{functions.index[np.isnan(distribution.scale)][0]!r} cannot be tested: it depends on a column "
            "that a single row or cluster determines, so the sandwich covariance gives it no variance."
        )
    if is_joint:
        statistic, rank = _compute_f_statistic(functions, coef, covariance)
        dof = covariance.compute_joint_dof(functions.weights, rank)
        p_value = fdtrc(rank, dof, statistic) if np.isfinite(dof) else chdtrc(rank, rank * statistic)
    else:
        statistic, rank, dof = distribution.statistics[0], 1, np.ravel(distribution.dof)[0]
        below, _, above = distribution.compute_sign_probabilities()[:, 0]
        p_value = {"=": 2 * min(below, above), ">": below, "<": above}[hypotheses[0].relation]
    is_single = len(hypotheses) == 1
    row = {
        "estimate": distribution.center[0] if is_single else np.nan,
        "se": distribution.scale[0] if is_single else np.nan,
        "statistic": statistic,
        "p_value": p_value,
        "test": "F" if is_joint else "t",
        "df_num": rank,
        "df_den": dof,
    }
    return pd.DataFrame([row], pd.Index([", ".join(map(str.strip, texts))], name="hypothesis"))


def _compute_f_statistic(
    functions: LinearFunctions, coef: Array, covariance: SamplingCovariance
) -> tuple[float, int]:
    """Return the Wald statistic over the number of independent restrictions, and that number."""
    # In units of standard errors, the rank does not depend on the units of the columns.
    units = np.where(covariance.standard_errors > 0, covariance.standard_errors, 1)
    norms = np.linalg.norm(functions.weights * units, axis=1)
    weights, constants = functions.weights / norms[:, None], functions.constants / norms
    basis, singular_values, _ = np.linalg.svd(weights * units, full_matrices=False)
    basis = basis[:, singular_values > _RANK_TOLERANCE * singular_values[0]]
    if np.linalg.norm(constants - basis @ (basis.T @ constants)) > 1e-9 * np.linalg.norm(constants):
        raise BayeslsqError("The equalities in spec contradict each other. Remove one.")
    rank = basis.shape[1]
    directions, scales, _ = np.linalg.svd(basis.T @ weights @ covariance.root, full_matrices=False)
    if (covariance_rank := np.count_nonzero(scales > _RANK_TOLERANCE * scales.max(initial=0))) < rank:
        raise BayeslsqError(
            f"spec has {rank} independent restriction(s), but their covariance has rank {covariance_rank}, "
            "as with too few clusters or an exact fit. Test fewer restrictions."
        )
    standardized = directions.T @ (basis.T @ (weights @ coef + constants)) / scales
    return float(standardized @ standardized) / rank, rank


def compute_posterior_test(
    problem: Problem, idata: xr.DataTree, spec: HypothesisSpec, ci_prob: float
) -> pd.DataFrame:
    """Return the rows of `Model.test_hypothesis`."""
    hypotheses = _parse_hypotheses(problem.data, _list_texts(spec))
    functions = _stack_hypotheses(hypotheses)
    distribution = build_posterior_distribution(functions, problem, idata)
    masks = np.array([_SATISFYING_SIGNS[hypothesis.relation] for hypothesis in hypotheses])
    probabilities = np.vecdot(masks, distribution.compute_sign_probabilities().T)
    # An equality has prior probability 0, whatever the data, unless SpikeSlab can satisfy it.
    is_continuous = np.append([True] * problem.data.design.intercept, problem.column_selection_terms < 0)
    has_point_mass = (functions.constants == 0) & ~functions.weights[:, is_continuous.astype(bool)].any(
        axis=1
    )
    is_equality = np.array([hypothesis.relation == "=" for hypothesis in hypotheses])
    probabilities[is_equality & ~has_point_mass] = np.nan
    return distribution.summarize_values(ci_prob).assign(probability=probabilities)
