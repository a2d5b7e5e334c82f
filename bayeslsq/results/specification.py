"""The description of a problem that a tree of draws carries, so that draws from another one are refused."""

import json
from typing import Any

import numpy as np

from bayeslsq.data.formula.group_labels import list_correlation_labels, list_sd_labels
from bayeslsq.data.reduction.triangular_factor import Reduction
from bayeslsq.errors import BayeslsqError
from bayeslsq.priors.scalar_priors import ReferencePrior
from bayeslsq.problem.problem import Problem, format_term_key
from bayeslsq.problem.saved_problem import SavedProblem

LAYOUT_VERSION = 2


def build_specification(problem: Problem) -> dict[str, Any]:
    """Return enough to detect draws from another model. Saved trees hold this, so keys may only be added."""
    if isinstance(problem, SavedProblem):
        return problem.specification
    data, y = problem.data, problem.data.system[1]
    return {
        "prior": repr(problem.prior),
        "term_priors": {format_term_key(key): repr(prior) for key, prior in problem.term_priors.items()},
        "group_terms": list_sd_labels(data.design.structure) + list_correlation_labels(data.design.structure),
        "group_priors": {name: repr(prior) for name, prior in problem.group_priors.items()},
        "noise": problem.noise.label,
        "time": data.design.structure.time,
        "group": data.design.structure.series,
        "sigma": "None" if isinstance(problem.sigma, ReferencePrior) else repr(problem.sigma),
        "data": [data.n, abs(float(y[0])), float(np.linalg.norm(y[1:])), data.reduction.totals.log_det],
        "columns": _compute_column_checksums(data.reduction),
    }


def _compute_column_checksums(reduction: Reduction) -> list[float]:
    """Return unit-free sums that change if a column is scaled, shifted, replaced or moved."""
    column_sd = reduction.column_sd
    mass, mean, _ = reduction.moments[:, 1:-1]
    centered = reduction.factor[1:]
    y_norm = np.linalg.norm(centered[:, -1]) or 1
    correlations = centered[:, -1] @ centered[:, 1:-1] / y_norm / column_sd / np.sqrt(mass)
    weights = np.linspace(1, 2, len(column_sd))
    return [
        float(weights @ values) for values in (np.log(column_sd), np.arcsinh(mean / column_sd), correlations)
    ]


def check_specification(problem: Problem, attrs: dict[Any, Any]) -> None:
    if attrs.get("layout_version", LAYOUT_VERSION) > LAYOUT_VERSION:
        raise BayeslsqError("idata was saved by a newer bayeslsq. Upgrade to use it.")
    if "specification" not in attrs:
        return
    saved, current = json.loads(attrs["specification"]), build_specification(problem)
    tolerances = {"data": 1e-9 * max(current["data"]), "columns": 1e-6}
    for key in (key for key in current if key in saved):
        if key in tolerances and not np.allclose(saved[key], current[key], rtol=1e-6, atol=tolerances[key]):
            raise BayeslsqError("idata was sampled with other data. Pass draws from this model.")
        if key not in tolerances and saved[key] != current[key]:
            raise BayeslsqError(
                f"idata was sampled with {key}={saved[key]}, not {current[key]}. Pass draws from this model."
            )
