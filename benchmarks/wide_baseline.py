"""The baseline for wide data: a collapsed Gibbs sampler for the Bayesian lasso, in NumPy.

    y ~ Normal(intercept + X beta, sigma),  beta[j] ~ Normal(0, sigma tau sqrt(v[j]))
    v[j] ~ Exponential(mean 2),  tau**2 ~ InverseGamma(1, 1),  p(intercept, sigma) proportional to 1 / sigma

Each sweep makes one eigendecomposition of X diag(v) X', after which the density of tau with beta and sigma
integrated out costs O(n). beta is drawn in O(n**2 p) as by Bhattacharya, Chakraborty and Mallick (2016),
and v as by Park and Casella (2008).
"""

import numpy as np

_LOG_TAU_STEP = 0.05
_LOG_TAU_GRID = np.arange(-6, 6, _LOG_TAU_STEP)


def draw_tau(rng, tau, eigenvalues, projections, degrees_of_freedom):
    """Draw tau given v by a Metropolis-Hastings step, whose proposal is its density tabulated on a grid."""

    def compute_log_density(log_tau):
        variances = 1 + np.exp(2 * log_tau)[:, None] * eigenvalues
        log_prior = -2 * log_tau - np.exp(-2 * log_tau)
        rss = (1 / variances) @ projections**2
        return log_prior - np.log(variances).sum(axis=1) / 2 - degrees_of_freedom * np.log(rss) / 2

    table = compute_log_density(_LOG_TAU_GRID)
    index = np.argmax(table + rng.gumbel(size=len(table)))
    proposal = _LOG_TAU_GRID[index] + _LOG_TAU_STEP * rng.uniform(-0.5, 0.5)
    current_index = round((np.log(tau) - _LOG_TAU_GRID[0]) / _LOG_TAU_STEP)
    log_weights = compute_log_density(np.array([proposal, np.log(tau)])) - table[[index, current_index]]
    return np.exp(proposal) if -rng.exponential() < log_weights[0] - log_weights[1] else tau


def sample_chain(X, y, draws, seed):
    """Return `draws` rows of [intercept, beta, sigma, tau]."""
    rng, (n, p) = np.random.default_rng(seed), X.shape
    column_means, y_mean = X.mean(axis=0), y.mean()
    X, y = X - column_means, y - y_mean
    v, tau, chain = np.full(p, 2.0), 1.0, np.empty((draws, p + 3))
    for row in chain:
        local_sd = np.sqrt(v)
        scaled = X * local_sd
        eigenvalues, basis = np.linalg.eigh(scaled @ scaled.T)
        eigenvalues, projections = eigenvalues.clip(0), y @ basis
        tau = draw_tau(rng, tau, eigenvalues, projections, n - 1)
        variances = 1 + tau**2 * eigenvalues
        sigma = np.sqrt(projections**2 @ (1 / variances) / rng.chisquare(n - 1))

        # beta = sigma tau sqrt(v) z, where z is a prior draw corrected by its simulated residual.
        z = rng.standard_normal(p)
        residual = y / sigma - tau * (scaled @ z) - rng.standard_normal(n)
        z += tau * (basis @ (residual @ basis / variances)) @ scaled
        beta = sigma * tau * local_sd * z
        v = 1 / rng.wald(1 / np.abs(local_sd * z), 1)

        intercept = rng.normal(y_mean - column_means @ beta, sigma / np.sqrt(n))
        row[0], row[1:-2], row[-2:] = intercept, beta, (sigma, tau)
    return chain
