"""The estimators of a sampling study, each vectorized over a batch of simulated responses."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular
from scipy.special import stdtrit

from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.reduction.covariance import whiten_rows
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.reduction.in_memory_dataset import build_in_memory_dataset
from bayeslsq.errors import BayeslsqError, format_names
from bayeslsq.inference.mode.penalized_fit import PenalizedFit, compute_penalty_weight
from bayeslsq.limits import MAX_FACTOR_CELLS, check_cells
from bayeslsq.priors import ElasticNet, Laplace, Normal
from bayeslsq.priors.protocol import format_standardize
from bayeslsq.problem.column_rank import require_independent
from bayeslsq.problem.resolve import resolve_problem
from bayeslsq.problem.standard_form import build_standard_form
from bayeslsq.results.estimate import Estimate
from bayeslsq.solvers.lad import solve_lad
from bayeslsq.types import Array

# From responses (repeats, n) to estimates (repeats, k), and the half-widths of their intervals or NaN.
type Estimator = Callable[[Array], tuple[Array, Array | float]]

PURPOSE = "A sampling study"


@dataclass(frozen=True)
class Experiment:
    """One design as two datasets: with the true weights and covariance, and with neither."""

    true_data: Dataset
    unweighted_data: Dataset
    columns: Array  # [1 X], centered if there is an intercept
    means: Array  # the values subtracted from `columns`
    ci_prob: float

    @classmethod
    def from_dataset(cls, data: Dataset, ci_prob: float) -> Experiment:
        """Build the experiment on the design of `data`."""
        rows = data.get_rows(PURPOSE)
        columns, means = rows.X, np.zeros(len(data.names))
        if data.design.intercept:
            means[1:] = columns.mean(axis=0)
            columns = np.column_stack([np.ones(len(rows)), columns - means[1:]])
        return cls(
            data,
            build_in_memory_dataset(data.design, replace(rows, weights=None), None),
            columns,
            means,
            ci_prob,
        )

    @property
    def rows(self) -> Rows:
        """The rows, with their true weights."""
        return self.true_data.get_rows(PURPOSE)

    def restore_intercept(self, coef: Array) -> Array:
        """Convert coefficients of the centered columns (last axis) to those of the design, in place."""
        coef[..., 0] -= coef @ self.means
        return coef

    def require_independent(self) -> None:
        """Raise if the columns are linearly dependent."""
        require_independent(self.unweighted_data, np.ones(len(self.means), dtype=bool))

    def compute_critical_value(self, dof: float | Array) -> Array:
        """Return the t quantile for a two-sided interval of probability `ci_prob`."""
        return stdtrit(dof, (1 + self.ci_prob) / 2)


def get_default_name(spec: Any) -> str:
    """Return the name of an estimator that was passed in a list."""
    if isinstance(spec, ElasticNet) or (isinstance(spec, Normal) and spec.has_bounds):
        return repr(spec)
    if isinstance(spec, Normal | Laplace) and spec.alpha is not None:
        family = "ridge" if isinstance(spec, Normal) else "lasso"
        columns = f", {format_standardize(spec.standardize)}" if spec.standardize else ""
        return f"{family} (alpha={spec.alpha:g}{columns})"
    return spec.upper() if isinstance(spec, str) else getattr(spec, "__name__", "custom")


def build_estimator(name: str, spec: Any, experiment: Experiment) -> Estimator:
    """Build the estimator for one entry of `estimators`."""
    if isinstance(spec, str) and spec.lower() in ("ols", "wls", "gls", "lad"):
        experiment.require_independent()
        if spec.lower() == "lad":
            return _build_lad_estimator(experiment)
        if spec.lower() == "ols":
            return _build_least_squares_estimator(experiment, experiment.unweighted_data)
        data = experiment.true_data
        return _build_least_squares_estimator(
            experiment, replace(data, cov=None) if spec.lower() == "wls" else data
        )
    if isinstance(spec, Normal | Laplace | ElasticNet) and spec.alpha is not None:
        return _build_penalized_estimator(experiment, spec)
    if callable(spec):
        return _build_callable_estimator(experiment, name, spec)
    if np.ndim(spec) == 2:
        return _build_linear_estimator(experiment, name, np.asarray(spec, dtype=float))
    raise BayeslsqError(
        f'{spec!r} is not an estimator. Give "ols", "wls", "gls", "lad", Normal(alpha=...) for ridge, '
        "Laplace(alpha=...) for the lasso, ElasticNet(...), a matrix that multiplies y, or a function of (X, "
        "y)."
    )


def _build_least_squares_estimator(
    experiment: Experiment, data: Dataset, penalty: Array | None = None
) -> Estimator:
    """With `penalty`, solve ridge as augmented least squares, whose t intervals are the posterior's."""
    rows = data.get_rows(PURPOSE)
    A = whiten_rows(experiment.columns, rows, data.cov)
    if penalty is not None:
        cells = (len(A) + len(penalty)) * len(penalty)
        check_cells("A study of ridge on so many columns", cells, MAX_FACTOR_CELLS, "Use fewer columns.")
        A = np.vstack([A, np.diag(penalty)[penalty > 0]])
    Q, R = np.linalg.qr(A)
    to_coef, dof = experiment.restore_intercept(solve_triangular(R, np.eye(len(R))).T), len(A) - len(R)
    half_widths = (
        experiment.compute_critical_value(dof) * np.linalg.norm(to_coef, axis=0) / np.sqrt(max(dof, 1))
    )

    def estimate_batch(Y: Array) -> tuple[Array, Array]:
        whitened = whiten_rows(Y.T, rows, data.cov).T
        projections = whitened @ Q[: len(rows)]
        residuals = projections @ Q.T
        residuals[:, : len(rows)] -= whitened
        return projections @ to_coef, np.linalg.norm(residuals, axis=1, keepdims=True) * half_widths

    return estimate_batch


def _build_penalized_estimator(experiment: Experiment, prior: Normal | Laplace | ElasticNet) -> Estimator:
    standard_form = build_standard_form(resolve_problem(experiment.unweighted_data, prior))
    weight = compute_penalty_weight(standard_form.noise, standard_form.blocks[0], {"sigma": 1.0})
    if isinstance(prior, Normal) and not prior.has_bounds:
        return _build_least_squares_estimator(
            experiment,
            experiment.unweighted_data,
            np.sqrt(weight) * ~standard_form.is_flat / standard_form.unit,
        )
    Q, R = np.linalg.qr(standard_form.scale_columns(experiment.columns))

    def estimate_batch(Y: Array) -> tuple[Array, float]:
        theta = np.array(
            [PenalizedFit(replace(standard_form, A=R, b=b)).solve_at_weight(weight) for b in Y @ Q]
        )
        return experiment.restore_intercept(standard_form.to_coefficients(theta)), np.nan

    return estimate_batch


def _build_lad_estimator(experiment: Experiment) -> Estimator:
    X, zero_penalty = experiment.columns, np.zeros(len(experiment.means))
    return lambda Y: (
        experiment.restore_intercept(np.array([solve_lad(X, y, zero_penalty, zero_penalty).coef for y in Y])),
        np.nan,
    )


def _build_linear_estimator(experiment: Experiment, name: str, matrix: Array) -> Estimator:
    """Build `matrix @ y`, with t intervals that assume i.i.d. errors and use sigma from OLS."""
    n, k = experiment.columns.shape
    if matrix.shape != (k, n) or not np.isfinite(matrix).all():
        raise BayeslsqError(
            f"Estimator {name!r} must be a finite {k} x {n} matrix, with a row for each coefficient and a "
            f"column for each row of X; found shape {matrix.shape}."
        )
    if n <= k:
        return lambda Y: (Y @ matrix.T, np.nan)
    Q = np.linalg.qr(experiment.columns)[0]
    half_widths = experiment.compute_critical_value(n - k) * np.linalg.norm(matrix, axis=1) / np.sqrt(n - k)
    return lambda Y: (Y @ matrix.T, np.linalg.norm(Y - Y @ Q @ Q.T, axis=1, keepdims=True) * half_widths)


def _build_callable_estimator(
    experiment: Experiment, name: str, function: Callable[[Array, Array], Any]
) -> Estimator:
    names, X = experiment.true_data.names, experiment.rows.X

    def estimate_one(y: Array) -> Array:
        result, half_widths = function(X.copy(), y.copy()), np.full(len(names), np.nan)
        if isinstance(result, Estimate):
            if result.standard_errors is not None and result.dof is not None:
                half_widths = experiment.compute_critical_value(result.dof) * result.standard_errors
            result = result.values
        elif isinstance(result, pd.Series) and set(result.index) == set(names):
            result = result[list(names)]
        if np.shape(result) != (len(names),) or not np.isfinite(result).all():
            raise BayeslsqError(
                f"Estimator {name!r} must return an Estimate, or a finite number for each of "
                f"{format_names(names)}; found {type(result).__name__} of shape {np.shape(result)}."
            )
        return np.array([result, half_widths])

    def estimate_batch(Y: Array) -> tuple[Array, Array]:
        results = np.array([estimate_one(y) for y in Y])
        return results[:, 0], results[:, 1]

    return estimate_batch
