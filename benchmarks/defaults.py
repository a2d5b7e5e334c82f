"""Whether the defaults are safe: convergence and memory on hard problems, and predictions.

python -m benchmarks.defaults [convergence] [predictions]
"""

import sys
import tracemalloc
import warnings

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from sklearn import linear_model as sk

import bayeslsq as bl
from bayeslsq.analysis.comparison.fit import is_sigma_weakly_identified
from benchmarks.measure import (
    TALL_PROBLEMS,
    compute_min_ess,
    format_duration,
    format_number,
    print_heading,
    print_row,
    simulate_data,
    simulate_wide_data,
    stack_draws,
    time_call,
)


def simulate_correlated_blocks():
    rng = np.random.default_rng(5)
    X = np.sqrt(0.99) * rng.normal(size=(500, 10)).repeat(10, axis=1) + 0.1 * rng.normal(size=(500, 100))
    return X, X[:, ::20].sum(axis=1) + rng.normal(size=500)


def simulate_large_factor():
    rng = np.random.default_rng(6)
    level = np.append(np.arange(200), rng.zipf(1.3, 2800) % 200)
    X = pd.get_dummies(level, drop_first=True).to_numpy(float)
    return X, rng.normal(0, 0.5, 200)[level] + rng.normal(size=len(level))


HARD_PROBLEMS = {
    **TALL_PROBLEMS,
    "100 x 1,000": simulate_wide_data,
    "5,000 x 1,000": lambda: simulate_data(5_000, 1_000, 0.6, 50, seed=1),
    "70 x 4,000": lambda: simulate_data(70, 4_000, 0.3, 5, seed=2),
    "blocks at 0.99, 500 x 100": simulate_correlated_blocks,
    "200-level factor, 3,000 rows": simulate_large_factor,
    "pure noise, 200 x 50": lambda: simulate_data(200, 50, 0.5, 0, seed=3),
    "pure noise, 60 x 300": lambda: simulate_data(60, 300, 0.5, 0, seed=4),
    "100 x 90": lambda: simulate_data(100, 90, 0.5, 10, seed=7),
}


def measure_convergence():
    print_heading(
        "Default sample()", "Problem", "Prior", "Time", "Largest R-hat", "Smallest ESS", "Memory", "Allowed"
    )
    jobs = [
        (name, make_data, prior)
        for name, make_data in HARD_PROBLEMS.items()
        for prior in (bl.Normal(), bl.Laplace())
    ]
    jobs += [
        (name, HARD_PROBLEMS[name], bl.Laplace(tau=1e-4))
        for name in ("with products, 442 x 64", "100 x 1,000")
    ]
    for _, make_data, prior in jobs[::-1][:5]:  # compile
        bl.Model(*make_data(), prior=prior).sample()
    for name, make_data, prior in jobs:
        X, y = make_data()
        tracemalloc.start()
        idata, seconds = time_call(
            lambda X=X, y=y, prior=prior: bl.Model(X, y, prior=prior).sample(random_seed=1)
        )
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        draws = stack_draws(idata)
        r_hat = array_stats.rhat(np.ascontiguousarray(np.moveaxis(draws, -1, 0))).max()
        memory_limit = 3 * (X.nbytes + draws.nbytes) + 200e6
        print_row(
            name,
            prior,
            format_duration(seconds),
            f"{r_hat:.4f}",
            format_number(compute_min_ess(draws)),
            f"{peak_bytes / 1e6:.0f} MB",
            f"{memory_limit / 1e6:.0f} MB",
        )


def simulate_train_and_test(n, p, kind, rng):
    """Simulate unit noise and five slopes of 0.3 to 1.5 (sparse), or that signal variance in all (dense)."""
    X, _ = simulate_data(n + 500, p, 0.5, 0, seed=rng)
    beta = np.zeros(p)
    if kind == "sparse":
        beta[rng.choice(p, 5, replace=False)] = rng.choice([-1, 1], 5) * rng.uniform(0.3, 1.5, 5)
    if kind == "dense":
        beta = rng.normal(0, np.sqrt(4.65 / p), p)
    y = X @ beta + rng.normal(size=len(X))
    return X[:n], y[:n], X[n:], y[n:]


def score_predictions(n, p, kind, rng):
    X, y, X_test, y_test = simulate_train_and_test(n, p, kind, rng)
    scores = {}
    peers = {
        "RidgeCV": sk.RidgeCV(np.geomspace(1e-2, 1e6, 60)),
        "LassoCV": sk.LassoCV(),
        "BayesianRidge": sk.BayesianRidge(),
    }
    for name, peer in peers.items():
        scores[name, "error"] = np.mean((peer.fit(X, y).predict(X_test) - y_test) ** 2)
    mean, sd = peers["BayesianRidge"].predict(X_test, return_std=True)
    scores["BayesianRidge", "covered"] = np.mean(np.abs(y_test - mean) < 1.96 * sd)
    for prior in (bl.Normal(), bl.Laplace()):
        model = bl.Model(X, y, prior=prior)
        idata = model.sample(250, random_seed=rng)
        predicted = model.predict(idata, X_test)
        lower, upper = np.quantile(idata["posterior"]["sigma"], [0.025, 0.975])
        scores[str(prior), "error"] = np.mean((predicted["mean"] - y_test) ** 2)
        scores[str(prior), "covered"] = np.mean((predicted["lower"] < y_test) & (y_test < predicted["upper"]))
        scores[str(prior), "sigma"] = lower < 1 < upper
        scores[str(prior), "flagged"] = is_sigma_weakly_identified(model.problem, lower, upper)
    return scores


def measure_predictions(repeats=20):
    prior_names = ("Normal()", "Laplace()")
    print_heading(
        f"Held-out rows, over {repeats} data sets each. Pairs are Normal() / Laplace()",
        *(
            "Shape",
            "Slopes",
            "Squared error over RidgeCV's",
            "LassoCV",
            "BayesianRidge",
            "95% intervals cover",
        ),
        *("BayesianRidge", "Sigma covered", "Flagged as weakly identified"),
    )
    rng = np.random.default_rng(0)
    for n, p in ((50, 10), (100, 90), (100, 1000), (60, 300)):
        for kind in ("sparse", "dense", "none"):
            with warnings.catch_warnings(action="ignore"):  # short chains, and the peers' own convergence
                means = pd.DataFrame([score_predictions(n, p, kind, rng) for _ in range(repeats)]).mean()
            errors = {
                name: f"{means[name, key] / means['RidgeCV', key]:.2f}"
                for name, key in means.index
                if key == "error"
            }
            fractions = [
                " / ".join(f"{means[name, key]:.0%}" for name in prior_names)
                for key in ("covered", "sigma", "flagged")
            ]
            peer_errors = errors["LassoCV"], errors["BayesianRidge"]
            print_row(
                f"{n} x {p:,}",
                kind,
                " / ".join(map(errors.get, prior_names)),
                *peer_errors,
                fractions[0],
                f"{means['BayesianRidge', 'covered']:.0%}",
                *fractions[1:],
            )


def main(names=()):
    for part in (measure_convergence, measure_predictions):
        if not names or part.__name__.removeprefix("measure_") in names:
            part()


if __name__ == "__main__":
    main(sys.argv[1:])
