"""The posterior with group effects from dense covariance matrices, sharing no code with the package."""

from dataclasses import dataclass
from itertools import product

import arviz_stats
import numpy as np
import pandas as pd
from scipy import stats


def make_data(row_count=24, seed=0):
    """Return unbalanced rows.

    `inner` is nested in `a`, `b` is crossed with it, and `a` and `c` form two components.
    """
    rng = np.random.default_rng(seed)
    a = np.append([0, 1, 2], rng.integers(1, 4, row_count - 3))  # level 0 has one row
    data = pd.DataFrame(
        {
            "a": a,
            "b": rng.integers(3, size=row_count),
            "c": 2 * (a > 1) + rng.integers(2, size=row_count),
            "inner": 2 * a + rng.integers(2, size=row_count),
            "x": rng.normal(0.5, 1, row_count),
            "z": rng.normal(size=row_count),
            "w": rng.uniform(0.5, 2, row_count),
        }
    )
    effects = sum(0.6 * rng.normal(size=8)[data[name]] for name in ("a", "b", "inner"))
    return data.assign(y=1 + 0.5 * data.x + effects + 0.7 * rng.normal(size=row_count))


@dataclass
class Term:
    """The effects of `columns` by `grouping`. Each sd is half-normal with `scale`, and correlations LKJ."""

    grouping: str
    columns: tuple = ("1",)
    scale: float = 1.0
    eta: float = 1.0

    def build_columns(self, data):
        """Return Z with shape (rows, columns, levels)."""
        values = np.column_stack([np.ones(len(data)) if name == "1" else data[name] for name in self.columns])
        return values[:, :, None] * pd.get_dummies(data[self.grouping]).to_numpy(float)[:, None]


def build_grid(terms, sigma_scale, size):
    """Return the midpoint rule's sigma and covariances, for terms of one column.

    The nodes are equally likely.
    """
    nodes = stats.halfnorm.ppf((np.arange(size) + 0.5) / size)
    points = np.array(list(product(nodes, repeat=len(terms) + 1))).T
    return sigma_scale * points[0], [
        (t.scale * sd[:, None, None]) ** 2 for t, sd in zip(terms, points[1:], strict=True)
    ]


def sample_covariances(term, rng, count):
    """Return prior draws.

    A Wishart matrix with 2 eta + q - 1 degrees of freedom has LKJ(eta) correlations.
    """
    q = len(term.columns)
    wishart = stats.wishart(2 * term.eta + q - 1, np.eye(q)).rvs(count, rng).reshape(count, q, q)
    factors = (
        term.scale * np.abs(rng.standard_normal((count, q))) / np.sqrt(wishart.diagonal(axis1=1, axis2=2))
    )
    return wishart * factors[:, :, None] * factors[:, None]


def compute_moments(data, X, terms, sigma, covariances, prior_variances=np.inf, weights=1.0):
    """Return the posterior means and sds by name, and the nodes' effective sample size.

    The nodes (`sigma`, `covariances`) are equally likely a priori. `prior_variances` of the coefficients has
    a row per node or one in all, as have `weights`, and is infinite for a flat prior.
    """
    Zs, count = [term.build_columns(data) for term in terms], len(sigma)
    D = np.hstack([X, *(Z.reshape(len(Z), -1) for Z in Zs)])
    y, k = data["y"].to_numpy(), X.shape[1]
    weights = weights * np.ones((1, len(y)))
    precision = (D.T * weights[:, None]) @ D / sigma[:, None, None] ** 2
    variances = np.broadcast_to(prior_variances, (count, k))
    precision[:, range(k), range(k)] += 1 / variances
    log_weights = (
        -len(y) * np.log(sigma) - np.log(np.where(np.isinf(variances), 1, variances)).sum(axis=1) / 2
    )
    log_weights += np.log(weights).sum(axis=1) / 2
    start = k
    for Z, covariance in zip(Zs, covariances, strict=True):
        block = slice(start, start := start + Z[0].size)
        precision[:, block, block] += np.kron(np.linalg.inv(covariance), np.eye(Z.shape[2]))
        log_weights -= Z.shape[2] * np.linalg.slogdet(covariance)[1] / 2
    inverse, linear = np.linalg.inv(precision), (y * weights) @ D / sigma[:, None] ** 2
    means = np.matvec(inverse, linear)
    log_weights += (
        np.vecdot(means, linear) - (y * weights) @ y / sigma**2 - np.linalg.slogdet(precision)[1]
    ) / 2
    probabilities = np.exp(log_weights - log_weights.max())
    probabilities /= probabilities.sum()

    sds = [np.sqrt(covariance.diagonal(axis1=1, axis2=2)) for covariance in covariances]
    correlations = [
        (covariance / sd[:, :, None] / sd[:, None])[:, *np.triu_indices(sd.shape[1], 1)]
        for covariance, sd in zip(covariances, sds, strict=True)
    ]
    conditional_variances = inverse.diagonal(axis1=1, axis2=2)
    moments = {}
    for name, values, variance in (
        ("coef", means[:, :k], conditional_variances[:, :k]),
        ("group_effect", means[:, k:], conditional_variances[:, k:]),
        ("sigma", sigma[:, None], 0),
        ("group_sd", np.hstack(sds), 0),
        ("group_corr", np.hstack(correlations), 0),
    ):
        mean = probabilities @ values
        if mean.size:
            moments[name] = mean, np.sqrt(probabilities @ ((values - mean) ** 2 + variance))
    return moments, 1 / (probabilities @ probabilities)


def get_draws(idata, name):
    """Return draws with shape (chain, draw, variable). "coef" is the intercept followed by the slopes."""
    names = [name for name in ("intercept", "beta") if name in idata.posterior] if name == "coef" else [name]
    return np.concatenate([np.atleast_3d(idata.posterior[name].values) for name in names], axis=2)


def assert_matches_moments(idata, moments, reference_ess=np.inf):
    """Require each mean and sd within 4.5 standard errors, and that the errors are small enough to tell."""
    for name, (mean, sd) in moments.items():
        standardized = (get_draws(idata, name) - mean) / sd
        for values, expected in ((standardized, 0), (standardized**2, 1)):
            ess = arviz_stats.ess(values, chain_axis=0, draw_axis=1, method="mean")
            error = values.std(axis=(0, 1)) * np.sqrt(1 / ess + 1 / reference_ess)
            assert np.median(error) < 0.1, name
            assert (np.abs(values.mean(axis=(0, 1)) - expected) < 4.5 * error).all(), name
