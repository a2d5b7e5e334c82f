"""Simulation-based calibration (Talts et al. 2018) of every sampler and every form of prior.

Parameters are drawn from the prior and data from the parameters. For a correct sampler, the rank of each
true value among its posterior draws is uniform, and so is the rank of the true log likelihood (Modrák et
al. 2023). The simulation is written from the documented distributions, with none of the library's code.
"""

import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import stats

import bayeslsq as bl

DRAW_COUNT = 99  # retained draws per replication, giving 100 possible ranks
SMALL_SIGMA, LARGE_SIGMA = bl.InverseGamma(4, 3e-4), bl.InverseGamma(4, 3e4)  # sigma near 0.01, and near 100


@dataclass(frozen=True)
class Case:
    row_count: int
    column_count: int
    prior: object
    sigma: object
    noise: str = "normal"
    method: str = "auto"
    term_priors: dict = field(default_factory=dict)  # by column index, or by a tuple of them
    has_ar1_errors: bool = False  # AR(1) errors with a learned rho
    ar_order: int = 0  # of AR errors in two series with gaps


BLOCK_PRIORS = {(0, 2, 3): bl.Normal(tau=bl.HalfNormal(1)), 4: bl.Laplace(tau=0.8), 5: bl.Laplace(scale=60)}
LEARNED_LAPLACE = bl.Laplace(tau=bl.HalfCauchy(0.3))
HORSESHOE = bl.Horseshoe(tau=bl.HalfNormal(0.3))

LINE_CASES = {
    "elastic net, tall": Case(12, 8, bl.ElasticNet(10, 0.98), LARGE_SIGMA),
    "elastic net, wide": Case(6, 40, bl.ElasticNet(0.02, 0.2), bl.HalfNormal(0.3)),
    "bounds, tall": Case(
        12,
        6,
        bl.Normal(tau=0.5, lower=-10, upper=60),
        LARGE_SIGMA,
        term_priors={1: bl.Flat(lower=5, upper=90)},
    ),
    "bounds, Laplace noise, wide": Case(
        6, 36, bl.Normal(tau=bl.HalfNormal(0.3), lower=0), SMALL_SIGMA, "laplace"
    ),
}
CASES = {
    "horseshoe, one group": Case(12, 6, HORSESHOE, LARGE_SIGMA),
    "horseshoe, blocks, tall": Case(25, 16, HORSESHOE, LARGE_SIGMA, term_priors=BLOCK_PRIORS),
    "horseshoe, wide": Case(8, 16, bl.Horseshoe(tau=0.1), SMALL_SIGMA),
    "horseshoe, Laplace noise, tall": Case(15, 4, HORSESHOE, SMALL_SIGMA, "laplace"),
    "horseshoe, Laplace noise, wide": Case(8, 14, HORSESHOE, LARGE_SIGMA, "laplace"),
    "AR(2), flat": Case(20, 2, bl.Flat(), LARGE_SIGMA, ar_order=2),
    "AR(2), horseshoe": Case(80, 4, HORSESHOE, SMALL_SIGMA, ar_order=2),
    "AR(3), blocks": Case(60, 9, LEARNED_LAPLACE, LARGE_SIGMA, term_priors=BLOCK_PRIORS, ar_order=3),
    "horseshoe, rho": Case(15, 4, HORSESHOE, LARGE_SIGMA, has_ar1_errors=True),
    **LINE_CASES,
    "blocks, tall": Case(20, 9, LEARNED_LAPLACE, LARGE_SIGMA, term_priors=BLOCK_PRIORS),
    "blocks, wide": Case(8, 18, LEARNED_LAPLACE, LARGE_SIGMA, term_priors=BLOCK_PRIORS),
    "blocks, Laplace noise, tall": Case(
        25, 9, LEARNED_LAPLACE, LARGE_SIGMA, "laplace", term_priors=BLOCK_PRIORS
    ),
    "blocks, Laplace noise, wide": Case(
        8, 18, LEARNED_LAPLACE, LARGE_SIGMA, "laplace", term_priors=BLOCK_PRIORS
    ),
    "blocks, rho": Case(20, 9, LEARNED_LAPLACE, LARGE_SIGMA, term_priors=BLOCK_PRIORS, has_ar1_errors=True),
    "normal scale, tall": Case(12, 4, bl.Normal(scale=60, mu=30), bl.HalfCauchy(100)),
    "normal alpha, tall": Case(12, 4, bl.Normal(alpha=2), LARGE_SIGMA),
    "normal learned, tall": Case(12, 4, bl.Normal(tau=bl.HalfCauchy(0.5)), SMALL_SIGMA),
    "normal scale, wide": Case(8, 16, bl.Normal(scale=0.004), bl.HalfNormal(0.01)),
    "normal learned, wide": Case(8, 16, bl.Normal(tau=bl.HalfNormal(0.5)), SMALL_SIGMA),
    "normal learned, Gibbs, tall": Case(12, 4, bl.Normal(tau=bl.HalfCauchy(0.5)), bl.HalfNormal(100)),
    "normal tau, Gibbs, wide": Case(8, 16, bl.Normal(tau=0.5), LARGE_SIGMA, method="gibbs"),
    "Laplace scale, tall": Case(12, 4, bl.Laplace(scale=0.005), bl.HalfNormal(0.01)),
    "Laplace alpha, tall": Case(12, 4, bl.Laplace(alpha=15), LARGE_SIGMA),
    "Laplace tau, tall": Case(12, 8, bl.Laplace(tau=0.5), LARGE_SIGMA),
    "Laplace learned, tall": Case(
        20, 6, bl.Laplace(tau=bl.HalfCauchy(0.3)), SMALL_SIGMA, term_priors={1: bl.Normal(scale=0.02, mu=1)}
    ),
    "Laplace scale, wide": Case(8, 16, bl.Laplace(scale=30), LARGE_SIGMA),
    "Laplace alpha, wide": Case(8, 16, bl.Laplace(alpha=0.003), SMALL_SIGMA),
    "Laplace learned, wide": Case(
        8,
        16,
        bl.Laplace(tau=bl.InverseGamma(2, 0.3)),
        bl.HalfCauchy(100),
        term_priors={1: bl.Normal(scale=50)},
    ),
    "Laplace noise, normal scale, tall": Case(15, 3, bl.Normal(scale=0.01), SMALL_SIGMA, "laplace"),
    "Laplace noise, Laplace alpha, tall": Case(15, 3, bl.Laplace(alpha=0.05), bl.HalfNormal(100), "laplace"),
    "Laplace noise, Laplace learned, tall": Case(
        30, 4, bl.Laplace(tau=bl.HalfCauchy(0.3)), LARGE_SIGMA, "laplace"
    ),
    "Laplace noise, normal learned, wide": Case(
        8, 16, bl.Normal(tau=bl.HalfNormal(0.5)), LARGE_SIGMA, "laplace"
    ),
    "Laplace noise, Laplace tau, wide": Case(8, 16, bl.Laplace(tau=0.4), SMALL_SIGMA, "laplace"),
    "Laplace noise, Laplace scale, wide": Case(8, 16, bl.Laplace(scale=40), bl.HalfNormal(100), "laplace"),
    "rho, normal alpha": Case(12, 3, bl.Normal(alpha=2), LARGE_SIGMA, has_ar1_errors=True),
    "rho, normal learned": Case(15, 4, bl.Normal(tau=bl.HalfCauchy(0.5)), SMALL_SIGMA, has_ar1_errors=True),
    "rho, Laplace alpha": Case(12, 4, bl.Laplace(alpha=15), bl.HalfNormal(100), has_ar1_errors=True),
    "rho, Laplace learned": Case(
        20,
        6,
        bl.Laplace(tau=bl.HalfNormal(0.5)),
        LARGE_SIGMA,
        term_priors={1: bl.Normal(scale=50)},
        has_ar1_errors=True,
    ),
}


def draw_scale(prior, rng):
    match prior:
        case bl.HalfNormal(scale):
            return abs(rng.normal(0, scale))
        case bl.HalfCauchy(scale):
            return abs(scale * rng.standard_cauchy())
        case bl.InverseGamma(shape, scale):
            return np.sqrt(scale / rng.gamma(shape))
    return prior


def compute_prior_scale(prior, sigma, tau, n, noise):
    """Return the scale of each slope's prior, as tabulated in docs/priors.md."""
    if prior.scale is not None:
        return prior.scale + 0 * sigma
    if prior.alpha is None:
        return sigma * tau
    if isinstance(prior, bl.Normal):
        return sigma / np.sqrt(prior.alpha)
    return sigma**2 / (n * prior.alpha) if noise == "normal" else sigma / (2 * n * prior.alpha)


def draw_truncated(mean, sd, lower, upper, size, rng):
    low, high = (np.array([lower, np.inf if upper is None else upper]) - mean) / sd
    return stats.truncnorm.rvs(low, high, mean, sd, size, random_state=rng)


def draw_block(prior, size, sigma, case, rng):
    """Return `size` slopes from `prior`, and their tau."""
    if isinstance(prior, bl.Flat):
        return np.zeros(size) if prior == bl.Flat() else rng.uniform(prior.lower, prior.upper, size), None
    if isinstance(prior, bl.ElasticNet):
        l1, l2 = case.row_count * prior.alpha * np.array([prior.l1_ratio, 1 - prior.l1_ratio])
        return rng.choice([-1, 1], size) * draw_truncated(
            -l1 / l2, sigma / np.sqrt(l2), 0, None, size, rng
        ), None
    tau = draw_scale(prior.tau, rng)
    variates = rng.laplace(size=size) if isinstance(prior, bl.Laplace) else rng.normal(size=size)
    if isinstance(prior, bl.Horseshoe):
        return sigma * tau * variates * rng.standard_cauchy(size), tau
    scale = compute_prior_scale(prior, sigma, tau, case.row_count, case.noise)
    if getattr(prior, "lower", None) is not None:
        return draw_truncated(prior.mu, scale, prior.lower, prior.upper, size, rng), tau
    return getattr(prior, "mu", 0) + scale * variates, tau


def simulate_autoregression(pacf, shape, rng):
    """Return stationary series of variance 1 as columns, by Durbin's recursion."""
    errors, phi, variance = rng.normal(size=shape), np.zeros(0), 1.0
    for t in range(1, len(errors)):
        if t <= len(pacf):
            phi, variance = (
                np.append(phi - pacf[t - 1] * phi[::-1], pacf[t - 1]),
                variance * (1 - pacf[t - 1] ** 2),
            )
        errors[t] = phi[::-1] @ errors[t - len(phi) : t] + np.sqrt(variance) * errors[t]
    return errors


def simulate_ranks(case, rng):
    """Run one replication, and return the number of draws below each quantity's true value."""
    n, p = case.row_count, case.column_count
    X = rng.normal(size=(n, p)) + 0.7 * rng.normal(size=(n, 1)) + 0.5
    sigma, block_taus = draw_scale(case.sigma, rng), []
    beta, tau = draw_block(case.prior, p, sigma, case, rng)
    for columns, term_prior in case.term_priors.items():
        beta[np.ravel(columns)], block_tau = draw_block(term_prior, np.size(columns), sigma, case, rng)
        block_taus += [] if isinstance(getattr(term_prior, "tau", None), float | None) else [block_tau]
    # The intercept is a location parameter with a flat prior, so any true value has uniform ranks.
    intercept = 3.0
    noise = stats.norm if case.noise == "normal" else stats.laplace
    errors = rng.normal(size=n) if case.noise == "normal" else rng.laplace(size=n)
    rho = rng.uniform(-1, 1) if case.has_ar1_errors else 0.0
    for i in range(1, n):
        errors[i] = rho * errors[i - 1] + np.sqrt(1 - rho**2) * errors[i]
    if case.ar_order:
        pacf = rng.uniform(-1, 1, case.ar_order)
        cells = np.append(np.arange(4), 4 + rng.permutation(5 * n // 4)[4:n])
        series = pd.DataFrame({"g": cells % 2, "t": cells // 2})
        errors = simulate_autoregression(pacf, (n + 2, 2), rng)[series["t"], series["g"]]
    y = intercept + X @ beta + sigma * errors

    term_priors = {tuple(f"x{j}" for j in np.ravel(key)): prior for key, prior in case.term_priors.items()}
    options = {
        "noise": case.noise,
        "term_priors": term_priors,
        "cov": bl.AR1() if case.has_ar1_errors else None,
    }
    data = (X, y)
    if case.ar_order:
        data = ("y ~ .", series.join(pd.DataFrame(X).add_prefix("x")).assign(y=y))
        options["cov"] = bl.AR(case.ar_order, "t", "g")
    model = bl.Model(*data, prior=case.prior, sigma=case.sigma, **options)
    with warnings.catch_warnings(action="ignore", category=bl.ConvergenceWarning):  # the run is short
        posterior = model.sample(6 * DRAW_COUNT, 1, random_seed=rng, method=case.method)["posterior"]
    draws = {name: values.values[0, ::6] for name, values in posterior.data_vars.items() if name != "phi"}

    def compute_quantities(intercept, beta, sigma, tau=None, rho=0.0, block_tau=None, pacf=None):
        residual = y - intercept[:, None] - beta @ X.T
        quantities = {"intercept": intercept, "beta[0]": beta[:, 0], "beta[1]": beta[:, 1], "sigma": sigma}
        lag_correlation = np.reshape(rho, (-1, 1)) * (np.arange(n) > 0)
        conditional_mean, scale = (
            lag_correlation * np.roll(residual, 1, axis=1),
            sigma[:, None] * np.sqrt(1 - lag_correlation**2),
        )
        quantities["log likelihood"] = noise.logpdf(residual, conditional_mean, scale).sum(axis=1)
        if case.ar_order:
            quantities |= {f"pacf[{lag}]": values for lag, values in enumerate(pacf.T, 1)}
        if "block_tau" in draws:
            quantities |= {f"block_tau[{index}]": values for index, values in enumerate(block_tau.T)}
        return quantities | {name: value for name, value in (("tau", tau), ("rho", rho)) if name in draws}

    true_values = compute_quantities(
        np.array([intercept]),
        beta[None],
        np.array([sigma]),
        tau,
        rho,
        np.array(block_taus),
        pacf[None] if case.ar_order else None,
    )
    return {
        name: int((values < true_values[name]).sum()) for name, values in compute_quantities(**draws).items()
    }


def run_calibration(case, replication_count, seed=0):
    """Map each quantity's name to its ranks over `replication_count` replications."""
    rng = np.random.default_rng(seed)
    replications = [simulate_ranks(case, rng) for _ in range(replication_count)]
    return {name: np.array([ranks[name] for ranks in replications]) for name in replications[0]}


def compute_p_value(ranks):
    """Test `ranks` for uniformity: Neyman's smooth test of order 4, Šidák-corrected over the quantities."""
    grid = (np.arange(DRAW_COUNT + 1) + 0.5) / (DRAW_COUNT + 1) * 2 - 1
    basis = np.linalg.qr(np.vander(grid, 5, increasing=True))[0][:, 1:] * np.sqrt(len(grid))
    max_statistic = max(len(values) * (basis[values].mean(axis=0) ** 2).sum() for values in ranks.values())
    return float(1 - stats.chi2.cdf(max_statistic, 4) ** len(ranks))
