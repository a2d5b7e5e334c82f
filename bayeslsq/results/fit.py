"""Convert a `Mode` to an `Estimate`, with its measures of fit."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayeslsq.capabilities import CheckLoss, Gaussian, PowerLoss
from bayeslsq.inference.mode.posterior_mode import Mode
from bayeslsq.noise.ar1 import AR1
from bayeslsq.noise.autoregression import AR
from bayeslsq.priors.protocol import format_standardize
from bayeslsq.problem.describe import describe_rows
from bayeslsq.problem.problem import Problem
from bayeslsq.results.estimate import Estimate
from bayeslsq.results.penalty import convert_penalty


def build_estimate(
    name: str, problem: Problem, mode: Mode, remarks: Mapping[str, str] | None = None, **extra: Any
) -> Estimate:
    """Return the estimate titled `name`. `remarks` state how sigma, rho or alpha were obtained.

    `extra` holds further fields of `Estimate`, and overrides any that is computed here, such as `loglik`.
    """
    data, remarks, r2 = problem.data, dict(remarks or {}), None
    if data.robust:  # its likelihood says nothing about the fit to the rows
        extra |= {"r2": None, "loglik": None, "sigma": None}
    if "r2" not in extra and isinstance(problem.noise, Gaussian):
        y = data.system[1][int(data.design.intercept) :]
        r2 = 1 - 2 * mode.data_loss / total if (total := float(y @ y)) else None
    if problem.main_block and (standardize := problem.main_block.standardize):
        remarks["alpha"] = ", ".join(filter(None, [format_standardize(standardize), remarks.get("alpha")]))
    if "loglik" not in extra:
        extra["loglik"] = _compute_log_likelihood(problem, mode)
    defaults: dict[str, Any] = {
        "sigma": mode.sigma,
        "rho": data.cov.rho if isinstance(data.cov, AR1) else None,
        "phi": _build_phi(data.cov) if isinstance(data.cov, AR) else None,
        "r2": r2,
        "unique": mode.unique,
        "penalties": convert_penalty(problem, mode.weight),
        "remarks": remarks,
    }
    title = f"{name} of {data.design.response}, {describe_rows(data)}"
    return Estimate(title, problem, mode.coef, **defaults | extra)


def _build_phi(cov: AR) -> pd.Series:
    return pd.Series(cov.phi, index=pd.RangeIndex(1, cov.order + 1, name="lag"), name="phi")


def _compute_log_likelihood(problem: Problem, mode: Mode) -> float | None:
    noise, totals = problem.noise, problem.data.reduction.totals
    if not mode.sigma:
        return None if mode.sigma is None else math.inf
    assert isinstance(noise, PowerLoss | CheckLoss)
    assert noise.loss_degree
    density_at_zero = noise.compute_log_density(np.zeros(1), mode.sigma, {})[0]
    return float(
        totals.n * density_at_zero
        - noise.weight_exponent * totals.log_det
        - mode.data_loss / mode.sigma**noise.loss_degree
    )
