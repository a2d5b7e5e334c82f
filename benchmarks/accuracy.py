"""Correct digits in the least accurate coefficient of ill-conditioned least-squares problems.

The built-in problems are solved exactly in rational arithmetic. If BAYESLSQ_REFERENCE_DIR is set, NIST's
linear regression problems follow, against their certified values.

    python -m benchmarks.accuracy
"""

import os
import warnings
from fractions import Fraction

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

import bayeslsq as bl
from benchmarks.measure import print_heading, print_row
from tests.reference import NIST_REGRESSIONS, count_correct_digits, load_reference


def solve_exactly(X, y):
    """Solve the normal equations of [1 X] by Gauss-Jordan elimination in rational arithmetic."""
    rows = np.vectorize(Fraction)(np.column_stack([np.ones(len(y)), X, y]))
    system = rows[:, :-1].T @ rows
    for j in range(len(system)):
        pivot_row = system[j] / system[j, j]
        system -= np.outer(system[:, j], pivot_row)
        system[j] = pivot_row
    return system[:, -1].astype(float)


def iter_builtin_problems():
    """Yield the name, formula, data and exact coefficients of each problem."""
    tables = {"Longley's data": bl.load_example("longley").rename(columns={"employed": "y"})}
    rng = np.random.default_rng(0)
    for name, x, degree in (
        ("cubic in calendar years", np.arange(1980.0, 2021), 3),
        ("degree 5 on 0 to 20", np.arange(21.0), 5),
        ("degree 10 on 3 to 9", np.linspace(3, 9, 80), 10),
    ):
        powers = {f"x{power}": x**power for power in range(1, degree + 1)}
        tables[name] = pd.DataFrame(powers | {"y": np.sin(3 * x / np.ptp(x)) + rng.normal(0, 0.01, len(x))})
    for name, data in tables.items():
        X = data.drop(columns="y")
        yield name, "y ~ " + " + ".join(X), data, solve_exactly(X, data["y"])


def iter_nist_problems():
    """Yield the name, formula, data and certified coefficients of each problem."""
    for name in NIST_REGRESSIONS:
        data, cases = load_reference(f"nist_{name}")
        yield name, cases["ols"]["formula"], data.astype(float), cases["ols"]["published"]["coef"]


def print_digits(title, problems):
    print_heading(title, "Problem", "ols", "Flat-prior mode", "statsmodels")
    for name, formula, data, expected in problems:
        sigma = 1 if name in ("wampler1", "wampler2") else None  # these fit exactly
        with warnings.catch_warnings(action="ignore"):
            peer_coef = smf.ols(formula, data).fit().params
        fits = bl.ols(formula, data).coef, bl.Model(formula, data, sigma=sigma).mode().coef, peer_coef
        print_row(name, *(f"{abs(count_correct_digits(coef, expected)):.1f}" for coef in fits))


def main():
    print_digits("Correct digits against exact solutions", iter_builtin_problems())
    if os.environ.get("BAYESLSQ_REFERENCE_DIR"):
        print_digits("Correct digits against NIST's certified values", iter_nist_problems())


if __name__ == "__main__":
    main()
