"""Prediction error and interval coverage of each bare prior on sparse truths, against scikit-learn's LassoCV.

Columns have correlation 0.5**|i - j|. Each data set has 3 to 10 slopes of size 0.3 to 1.5, and unit noise.
"""

import argparse
import warnings

import numpy as np
from sklearn.linear_model import LassoCV

import bayeslsq as bl
from benchmarks.measure import print_heading, print_row

SHAPES = ((200, 50), (100, 90), (100, 1000))
PRIOR_NAMES = ("Normal", "Laplace", "Horseshoe", "SpikeSlab")
TEST_ROW_COUNT = 500


def simulate_sparse_data(row_count, column_count, seed):
    """Return X and y, with `TEST_ROW_COUNT` further rows, and the true slopes."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((column_count, row_count + TEST_ROW_COUNT))
    for j in range(1, column_count):
        X[j] = 0.5 * X[j - 1] + np.sqrt(0.75) * X[j]
    slopes, signal_count = np.zeros(column_count), rng.integers(3, 11)
    sizes = rng.choice([-1, 1], signal_count) * rng.uniform(0.3, 1.5, signal_count)
    slopes[rng.choice(column_count, signal_count, replace=False)] = sizes
    return np.ascontiguousarray(X.T), X.T @ slopes + rng.standard_normal(X.shape[1]), slopes


def score_prior(prior, X, y, slopes, seed):
    """Return the excess squared error, and the coverage of non-zero slopes, sigma and new observations."""
    train, test = slice(-TEST_ROW_COUNT), slice(-TEST_ROW_COUNT, None)
    model = bl.Model(X[train], y[train], prior=prior)
    with warnings.catch_warnings(action="ignore", category=bl.ConvergenceWarning):  # the run is short
        idata = model.sample(300, 2, random_seed=seed)
    prediction, posterior = model.predict(idata, X[test]), idata["posterior"]

    def compute_coverage(draws, truth):
        lower, upper = np.quantile(draws, [0.025, 0.975], axis=(0, 1))
        return np.mean((lower <= truth) & (truth <= upper))

    return (
        np.mean((prediction["mean"] - X[test] @ slopes) ** 2),
        compute_coverage(posterior["beta"].values[..., slopes != 0], slopes[slopes != 0]),
        compute_coverage(posterior["sigma"].values, 1.0),
        np.mean((prediction["lower"] <= y[test]) & (y[test] <= prediction["upper"])),
    )


def score_lasso(X, y, slopes):
    lasso = LassoCV(max_iter=10_000).fit(X[:-TEST_ROW_COUNT], y[:-TEST_ROW_COUNT])
    return np.mean((lasso.predict(X[-TEST_ROW_COUNT:]) - X[-TEST_ROW_COUNT:] @ slopes) ** 2)


def run_benchmark():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=40)
    parser.add_argument("--priors", nargs="+", default=PRIOR_NAMES, choices=PRIOR_NAMES)
    options = parser.parse_args()
    print_heading(
        "Sparse truths", "data", "prior", "excess error / LassoCV's", "non-zero slopes", "sigma", "new rows"
    )
    for shape in SHAPES:
        data_sets = [simulate_sparse_data(*shape, seed) for seed in range(options.repeats)]
        lasso_error = np.mean([score_lasso(*data) for data in data_sets])
        for name in options.priors:
            scores = [score_prior(getattr(bl, name)(), *data, seed) for seed, data in enumerate(data_sets)]
            error, *coverages = np.mean(scores, axis=0)
            cells = (f"{coverage:.1%}" for coverage in coverages)
            print_row(f"{shape[0]} x {shape[1]:,}", f"{name}()", f"{error / lasso_error:.2f}", *cells)


if __name__ == "__main__":
    run_benchmark()
