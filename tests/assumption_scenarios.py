"""Simulated data sets for the assumption checks: some satisfy every assumption, and some violate one."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import bayeslsq as bl
from bayeslsq.threads import limit_blas_to_one_thread

type Scenario = Callable[[np.random.Generator], dict[str, Any]]


def build_arguments(X: np.ndarray, errors: np.ndarray, **options: Any) -> dict[str, Any]:
    """Build the arguments of `check_assumptions`, for a y that depends on the first two columns."""
    return {"formula": X, "data": 1 + X[:, :2].sum(axis=1) + errors, **options}


def simulate_ar1(rng: np.random.Generator, n: int, rho: float) -> np.ndarray:
    """Simulate a stationary AR(1) series of variance 1."""
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=n + 200))[200:]


def make_normal_scenario(n: int, p: int) -> Scenario:
    """Normal columns and normal errors."""
    return lambda rng: build_arguments(rng.normal(size=(n, p)), rng.normal(size=n))


def simulate_lognormal_columns(rng: np.random.Generator) -> dict[str, Any]:
    """Log-normal columns, which give some rows high leverage."""
    return build_arguments(rng.lognormal(size=(100, 5)), rng.normal(size=100))


def make_weighted_scenario(noise: str) -> Scenario:
    """Errors with correctly specified weights."""

    def simulate_arguments(rng: np.random.Generator) -> dict[str, Any]:
        w = rng.lognormal(size=200)
        errors = rng.normal(size=200) / np.sqrt(w) if noise == "normal" else rng.laplace(size=200) / w
        return build_arguments(rng.normal(size=(200, 4)), errors, weights=w, noise=noise)

    return simulate_arguments


def make_ar1_scenario(cov: bl.AR1) -> Scenario:
    """AR(1) errors beside a trend."""
    return lambda rng: build_arguments(
        np.column_stack([np.linspace(0, 5, 200), rng.normal(size=(200, 3))]),
        simulate_ar1(rng, 200, 0.7),
        cov=cov,
    )


def make_factor_scenario(level_count: int, rows_per_level: int) -> Scenario:
    """One slope and a factor, with the rows sorted by level."""

    def simulate_arguments(rng: np.random.Generator) -> dict[str, Any]:
        level = np.repeat(np.arange(level_count), rows_per_level)
        x, errors = rng.normal(size=(2, len(level)))
        return build_arguments(
            np.column_stack([x, np.eye(level_count)[level, 1:]]), errors + rng.normal(size=level_count)[level]
        )

    return simulate_arguments


def make_error_scenario(
    transform_errors: Callable[[np.random.Generator, np.ndarray, np.ndarray], np.ndarray],
) -> Scenario:
    """200 rows and 4 columns, with errors `transform_errors(rng, X, normal_errors)`."""

    def simulate_arguments(rng: np.random.Generator) -> dict[str, Any]:
        X = rng.normal(size=(200, 4))
        return build_arguments(X, transform_errors(rng, X, rng.normal(size=200)))

    return simulate_arguments


def simulate_collinear_columns(rng: np.random.Generator) -> dict[str, Any]:
    """Two columns with correlation 0.98."""
    X = rng.normal(size=(200, 4))
    X[:, 3] = X[:, 2] + 0.2 * X[:, 3]
    return build_arguments(X, rng.normal(size=200))


def simulate_leverage_outlier(rng: np.random.Generator) -> dict[str, Any]:
    """One mistyped x, under Laplace noise."""
    arguments = build_arguments(rng.normal(size=(200, 4)), rng.laplace(size=200), noise="laplace")
    arguments["formula"][0, 0] = 100
    return arguments


def make_laplace_noise_scenario(simulate_errors: Callable[[np.random.Generator], np.ndarray]) -> Scenario:
    """200 rows and 4 columns, fitted under Laplace noise."""
    return lambda rng: build_arguments(rng.normal(size=(200, 4)), simulate_errors(rng), noise="laplace")


def simulate_likert_responses(rng: np.random.Generator, row_count: int = 200) -> np.ndarray:
    """Responses from 1 to 5, whose median is between 3 and 4."""
    return 1.0 + rng.choice(5, row_count, p=[0.1, 0.15, 0.25, 0.3, 0.2])


def simulate_ar2_errors(rng: np.random.Generator) -> dict[str, Any]:
    """AR(2) errors with coefficients 1 and -0.4, fitted as AR(1)."""
    errors = lfilter([1], [1, -1, 0.4], rng.normal(size=400))[200:]
    return build_arguments(rng.normal(size=(200, 4)), errors, cov=bl.AR1())


VALID_SCENARIOS: dict[str, Scenario] = {
    "15 x 2": make_normal_scenario(15, 2),
    "30 x 20": make_normal_scenario(30, 20),
    "50 x 3": make_normal_scenario(50, 3),
    "300 x 100": make_normal_scenario(300, 100),
    "5,000 x 10": make_normal_scenario(5000, 10),
    "log-normal columns": simulate_lognormal_columns,
    "weights": make_weighted_scenario("normal"),
    "AR1(0.7)": make_ar1_scenario(bl.AR1(0.7)),
    "AR1()": make_ar1_scenario(bl.AR1()),
    "5 levels of 30 rows": make_factor_scenario(5, 30),
    "40 levels of 2 rows": make_factor_scenario(40, 2),
    "Laplace noise, weights": make_weighted_scenario("laplace"),
}
VIOLATION_SCENARIOS: dict[str, tuple[str, Scenario]] = {
    "0.5 x**2": ("linearity", make_error_scenario(lambda rng, X, e: e + 0.5 * X[:, 3] ** 2)),
    "an interaction": ("linearity", make_error_scenario(lambda rng, X, e: e + X[:, 0] * X[:, 1])),
    "correlation 0.98": ("collinearity", simulate_collinear_columns),
    "sd exp(x / 2)": ("constant variance", make_error_scenario(lambda rng, X, e: e * np.exp(X[:, 2] / 2))),
    "sd 0.3 + |x|": ("constant variance", make_error_scenario(lambda rng, X, e: e * (0.3 + np.abs(X[:, 2])))),
    "rho 0.4": ("independence", make_error_scenario(lambda rng, X, e: simulate_ar1(rng, 200, 0.4))),
    "a season of 12": (
        "independence",
        make_error_scenario(lambda rng, X, e: e + np.resize(np.eye(12)[0] * 3, 200)),
    ),
    "AR(2) errors, AR1()": ("independence", simulate_ar2_errors),
    "Likert y, Laplace noise": (
        "normality",
        lambda rng: {
            "formula": rng.normal(size=(200, 4)),
            "data": simulate_likert_responses(rng),
            "noise": "laplace",
        },
    ),
    "uniform errors, Laplace noise": (
        "normality",
        make_laplace_noise_scenario(lambda rng: rng.uniform(size=200)),
    ),
    "a mistyped y, Laplace noise": (
        "influential outliers",
        make_laplace_noise_scenario(lambda rng: rng.laplace(size=200) + 100 * (np.arange(200) == 7)),
    ),
    "t(3) errors": ("normality", make_error_scenario(lambda rng, X, e: rng.standard_t(3, 200))),
    "exponential errors": ("normality", make_error_scenario(lambda rng, X, e: rng.exponential(size=200))),
    "one row 8 sd out": (
        "influential outliers",
        make_error_scenario(lambda rng, X, e: e + 8 * (np.arange(200) == 7)),
    ),
    "a tenth 10 sd out": (
        "influential outliers",
        make_error_scenario(lambda rng, X, e: e + 10 * (rng.random(200) < 0.1)),
    ),
    "a mistyped x, Laplace noise": ("influential outliers", simulate_leverage_outlier),
}


def simulate_flags(scenario: Scenario, run_count: int) -> pd.DataFrame:
    """Return a (run, assumption) table that is true for a violation or a caution."""
    rng = np.random.default_rng(1)
    with limit_blas_to_one_thread():
        tables = [bl.check_assumptions(**scenario(rng)).table for _ in range(run_count)]
    flagged = [table["status"].isin(["violated", "caution"]).to_numpy() for table in tables]
    return pd.DataFrame(flagged, columns=tables[0]["assumption"].tolist()).drop(columns="exogeneity")
