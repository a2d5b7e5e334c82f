"""The coverage of 95% intervals for a slope, with and without a sandwich covariance.

uv run python -m benchmarks.sandwich_coverage
"""

import numpy as np
from scipy.signal import lfilter
from scipy.special import stdtrit

import bayeslsq as bl
from benchmarks.measure import print_heading, print_row

SLOPE = 0.5


def simulate_unequal_variances(rng):
    x = rng.normal(size=100)
    return x, (0.3 + np.abs(x)) * rng.normal(size=100), {"cov_type": "HC3"}


def simulate_clusters(rng, sizes=(10,) * 50, cov_type="HC1"):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    x, errors = rng.normal(size=(2, len(sizes)))[:, labels] + rng.normal(size=(2, len(labels)))
    return x, errors, {"cluster": labels, "cov_type": cov_type}


def simulate_two_way_clusters(rng):
    labels = np.indices((40, 40)).reshape(2, -1)
    x, errors = sum(rng.normal(size=(2, 40))[:, codes] for codes in labels) + rng.normal(size=(2, 1600))
    return x, errors, {"cluster": list(labels)}


def simulate_series(rng):
    x, errors = lfilter([1], [1, -0.6], rng.normal(size=(2, 1000)))
    return x, errors, {"cov_type": "HAC", "max_lag": 15}


SCENARIOS = {
    "unequal variances, 100 rows, HC3": simulate_unequal_variances,
    "50 clusters, HC1": simulate_clusters,
    "10 clusters of 5 to 50 rows, HC3": lambda rng: simulate_clusters(rng, range(5, 55, 5), "HC3"),
    "40 x 40 two-way clusters, HC1": simulate_two_way_clusters,
    "AR(1) at 0.6, 1,000 rows, HAC": simulate_series,
}


def iter_samples(name, repeat_count):
    rng = np.random.default_rng(0)
    for _ in range(repeat_count):
        x, errors, options = SCENARIOS[name](rng)
        yield x[:, None], SLOPE * x + errors, options


def measure_coverage(name, repeat_count):
    """Return the coverage of `ols` without and with the scenario's options."""
    is_covered = [
        [
            abs(fit.values[1] - SLOPE) < stdtrit(fit.dof, 0.975) * fit.standard_errors[1]
            for fit in (bl.ols(X, y), bl.ols(X, y, **options))
        ]
        for X, y, options in iter_samples(name, repeat_count)
    ]
    return np.mean(is_covered, axis=0)


def measure_posterior_coverage(name, repeat_count):
    """Return the coverage of the robust posterior, with the slope drawn from its normal prior."""
    rng, is_covered = np.random.default_rng(1), []
    for X, y, options in iter_samples(name, repeat_count):
        slope = rng.normal(0, 0.2)
        model = bl.Model(X, y + (slope - SLOPE) * X[:, 0], prior=bl.Normal(scale=0.2), **options)
        draws = model.sample(chains=1, random_seed=rng)["posterior"]["beta"].values
        is_covered.append(0.025 < np.mean(draws < slope) < 0.975)
    return np.mean(is_covered)


if __name__ == "__main__":
    print_heading("Coverage in 1,000 repeats", "Errors", "ols", "ols, sandwich", "robust posterior")
    for name in SCENARIOS:
        coverages = [*measure_coverage(name, 1000), measure_posterior_coverage(name, 1000)]
        print_row(name, *(f"{coverage:.1%}" for coverage in coverages))
