"""The coverage of 95% intervals with outliers, unequal variances and quantiles.

uv run python -m benchmarks.noise_coverage [REPEATS [ROWS]]

Each figure is the mean and range, over the intercept and three slopes, of the fraction of intervals that
cover.
"""

import sys
import warnings
from functools import partial

import numpy as np
from scipy import stats

import bayeslsq as bl
from benchmarks.measure import print_heading, print_row

COEF = np.array([1.0, 2.0, -1.0, 0.0])


def simulate_outliers(size, rng, X):
    return rng.normal(size=len(X)) + size * rng.choice([-1, 0, 1], len(X), p=[0.01, 0.95, 0.04])


def simulate_log_linear_scales(rng, X):
    return np.exp(3 * X[:, 0]) * rng.normal(size=len(X))


def make_quantile_errors(q, distribution, scale_slope):
    """Return errors whose q-quantile is 0, and whose scale is linear in the first column."""
    return lambda rng, X: (
        (0.5 + scale_slope * X[:, 0]) * (distribution.rvs(len(X), random_state=rng) - distribution.ppf(q))
    )


def list_scenarios():
    """Yield the label, the errors, the options of the classical fit and the model, and the prior."""
    for size, noise in [(10, bl.StudentT()), (100, bl.StudentT()), (100, bl.StudentT(4))]:
        label = f"5% outliers of {size} sd, {noise}"
        yield label, partial(simulate_outliers, size), bl.mle, {"noise": noise}, bl.Flat()
    yield "scales from 1 to 20", simulate_log_linear_scales, bl.ols, {"sigma_formula": "x0"}, bl.Flat()
    for q, name, distribution, scale_slope, prior in [
        (0.1, "normal", stats.norm(), 0, bl.Flat()),
        (0.1, "normal, scales from 1 to 7", stats.norm(), 3, bl.Flat()),
        (0.25, "t(3), scales from 1 to 7", stats.t(3), 3, bl.Flat()),
        (0.5, "normal, scales from 1 to 7", stats.norm(), 3, bl.Flat()),
        (0.75, "exponential", stats.expon(), 0, bl.Laplace()),
        (0.9, "t(3)", stats.t(3), 0, bl.Flat()),
        (0.9, "normal, scales from 1 to 3", stats.norm(), 1, bl.Normal()),
    ]:
        errors = make_quantile_errors(q, distribution, scale_slope)
        yield f"quantile {q}, {name}", errors, bl.mle, {"noise": bl.Quantile(q)}, prior


def measure_coverage(sample_errors, estimator, options, prior, repeats, row_count):
    """Return the coverage of the classical and of the posterior interval of each coefficient."""
    rng, covers = np.random.default_rng(0), []
    for _ in range(repeats):
        X = np.column_stack([rng.uniform(size=row_count), rng.normal(size=(row_count, 2))])
        y = COEF[0] + X @ COEF[1:] + sample_errors(rng, X)
        posterior = bl.Model(X, y, prior=prior, **options).sample(1500, 1, random_seed=rng)["posterior"]
        draws = np.column_stack([posterior["intercept"].values[0], posterior["beta"].values[0]])
        intervals = (
            estimator(X, y, **options).conf_int().to_numpy().T,
            np.quantile(draws, [0.025, 0.975], axis=0),
        )
        covers.append([(lower < COEF) & (upper > COEF) for lower, upper in intervals])
    return np.mean(covers, axis=0)


def main(repeats=400, row_count=200):
    warnings.simplefilter("ignore", bl.ConvergenceWarning)  # each run has one short chain
    print_heading(f"{repeats} data sets of {row_count} rows", "Errors", "Prior", "Classical", "Posterior")
    for label, *arguments in list_scenarios():
        coverages = measure_coverage(*arguments, repeats, row_count)
        print_row(
            label, arguments[-1], *(f"{c.mean():.1%} ({c.min():.1%} to {c.max():.1%})" for c in coverages)
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
