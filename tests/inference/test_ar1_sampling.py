"""Sampling under AR(1) errors with a learned rho."""

import numpy as np
import pytest
from scipy import stats
from scipy.linalg import toeplitz
from scipy.signal import lfilter
from support import (
    add_intercept,
    assert_mean,
    assert_same_posterior,
    get_scalar_draws,
    simulate_regression,
)

import bayeslsq as bl
from bayeslsq.inference.gibbs.mode_jumping import LocalMode, ModeJump, pack_draws
from bayeslsq.inference.gibbs.sampler_selection import select_sampler
from bayeslsq.inference.sampling import choose_method


@pytest.mark.parametrize("method", ["exact", pytest.param("nuts", marks=pytest.mark.slow)])
def test_learned_rho_matches_quadrature(method):
    X, y = simulate_regression(30, 2, sigma=30)
    y += 40 * np.sin(np.arange(30) / 2)
    is_retained = ~np.isin(np.arange(30), [4, 11, 12])
    grid, log_densities, slopes = np.linspace(-1, 1, 801)[1::2], [], []
    for rho in grid:
        cholesky_factor = np.linalg.cholesky(toeplitz(rho ** np.arange(30))[np.ix_(is_retained, is_retained)])
        A, b = (
            np.linalg.solve(cholesky_factor, add_intercept(X[is_retained])),
            np.linalg.solve(cholesky_factor, y[is_retained]),
        )
        coef, rss = np.linalg.lstsq(A, b)[:2]
        log_densities.append(
            -np.log(cholesky_factor.diagonal()).sum()
            - np.linalg.slogdet(A.T @ A)[1] / 2
            - 12 * np.log(rss[0])
        )
        slopes.append(coef[1])
    weights = np.exp(log_densities - np.max(log_densities))
    model = bl.Model(X, y, cov=bl.AR1(), weights=is_retained * 1.0)
    idata = model.sample(2000, random_seed=1, method=method)
    assert_mean(get_scalar_draws(idata)["rho"], np.average(grid, weights=weights))
    assert_mean(get_scalar_draws(idata)["beta[0]"], np.average(slopes, weights=weights))
    mode = model.mode(idata)
    assert f"rho {mode.rho:.6g} (posterior median)" in str(mode)
    assert mode.coef.values == pytest.approx(model.mode(idata, method="pymc").coef.values)


@pytest.mark.parametrize(
    "arguments",
    [
        {"prior": bl.Normal(alpha=9), "intercept": False, "sigma": bl.InverseGamma(2, 900)},
        {
            "prior": bl.Normal(scale=9, mu=4),
            "term_priors": {"Intercept": bl.Normal(scale=20, mu=90)},
            "sigma": 40.0,
        },
    ],
)
@pytest.mark.parametrize("method", ["gibbs", pytest.param("nuts", marks=pytest.mark.slow)])
def test_exact_draws_of_rho_under_normal_priors(arguments, method):
    X, y = simulate_regression(30, 2, sigma=30)
    model = bl.Model(
        X, y + 40 * np.sin(np.arange(30) / 2), cov=bl.AR1(), weights=np.linspace(1, 2, 30), **arguments
    )
    exact = model.sample(4000, random_seed=1, method="exact")
    assert_same_posterior(exact, model.sample(2000, random_seed=1, method=method))


@pytest.mark.parametrize("prior", [bl.Laplace(tau=bl.HalfCauchy(0.5)), bl.Laplace(tau=0.2)], ids=str)
def test_learned_rho_under_a_laplace_prior_matches_quadrature(prior):
    X, y = simulate_regression(14, 1, sigma=3)
    y += 4 * np.sin(np.arange(14) / 2) + 1e6
    is_retained = ~np.isin(np.arange(14), [4, 8, 9])
    rhos, slopes = np.tanh(np.arange(-3, 7, 0.1)), np.arange(-15, 15, 0.05)
    sigmas = np.exp(np.arange(-1, 8, 0.1))[:, None]
    taus = np.array([0.2]) if prior.tau == 0.2 else np.exp(np.arange(-8, 4, 0.2))
    # The slope's prior given sigma, by cell, with tau integrated out.
    edges = np.append(slopes - 0.025, slopes[-1] + 0.025)
    cell_masses = np.diff(stats.laplace.cdf(edges, scale=(sigmas * taus)[..., None]))
    slope_prior_mass = np.einsum("t,stb->sb", taus / (1 + 4 * taus**2), cell_masses)
    mass = []
    for rho in rhos:
        cholesky_factor = np.linalg.cholesky(toeplitz(rho ** np.arange(14))[np.ix_(is_retained, is_retained)])
        R = np.linalg.qr(
            np.linalg.solve(cholesky_factor, np.c_[add_intercept(X), y - 1e6][is_retained]), mode="r"
        )
        squares = (R[1, 2] - slopes * R[1, 1]) ** 2 + R[2, 2] ** 2
        likelihood = (
            np.exp(-squares / (2 * sigmas**2)) / sigmas**10 / cholesky_factor.diagonal().prod() / abs(R[0, 0])
        )
        mass.append(likelihood * slope_prior_mass * (1 - rho**2))
    mass = np.array(mass)
    idata = bl.Model(X, y, prior=prior, cov=bl.AR1(), weights=is_retained * 1.0).sample(10_000, random_seed=1)
    assert idata.attrs["method"] == "gibbs"
    draws = get_scalar_draws(idata)
    assert_mean(draws["rho"], np.average(rhos, weights=mass.sum(axis=(1, 2))))
    assert_mean(np.log(draws["sigma"]), np.average(np.log(sigmas[:, 0]), weights=mass.sum(axis=(0, 2))))
    assert_mean(draws["beta[0]"], np.average(slopes, weights=mass.sum(axis=(0, 1))))


def test_mode_jumps_preserve_the_posterior_of_rho():
    """The sweep and the mode jump compute the log density separately. A mismatch would bias the draws."""
    X, y = simulate_regression(30, 2, sigma=30)
    model = bl.Model(X, y + 40 * np.sin(np.arange(30) / 2), prior=bl.Normal(tau=0.5), cov=bl.AR1())
    sampler, _ = select_sampler(model.problem)
    chain, draws = sampler.create_chain(np.random.default_rng(0), 0), sampler.allocate_draws(8000)
    sampler.advance_chain(chain, 1, draws)
    points = pack_draws(draws.select_draws(slice(500)))
    is_varying = np.ptp(points, axis=0) > 0
    center, sd = (f(points[:, is_varying], axis=0) for f in (np.mean, np.std))
    jump = ModeJump(sampler, is_varying, [LocalMode(center + side * 0.2 * sd, sd, None) for side in (-1, 1)])
    for row in range(8000):
        sampler.advance_chain(chain, 1, draws.select_draws(slice(row, row + 1)))
        for _ in range(3):
            jump.propose_jump(chain)
        draws.extra[row] = chain.state.extra
    exact = get_scalar_draws(model.sample(50_000, random_seed=1))["rho"]
    assert_mean(np.tanh(draws.extra).reshape(4, -1), exact.mean())


@pytest.mark.parametrize("seed", range(6))
def test_one_chain_finds_the_dominant_mode_of_rho(seed):
    """With sigma far above the residual scale, rho has local modes near -1 and 1."""
    X, _ = simulate_regression(200, 2)
    y = X @ [1, 2] + 0.01 * lfilter([1], [1, -0.5], np.random.default_rng(0).normal(size=200))
    model = bl.Model(X, y, cov=bl.AR1(), prior=bl.Normal(scale=1), sigma=1.0)
    exact, gibbs = (model.sample(3000, 1, random_seed=seed, method=method) for method in ("exact", "gibbs"))
    assert_same_posterior(exact, gibbs)


def test_modes_of_rho_have_the_correct_probabilities():
    X, _ = simulate_regression(12, 1)
    y = X[:, 0] + 0.01 * np.random.default_rng(3).normal(size=12)
    model = bl.Model(X, y, cov=bl.AR1(), prior=bl.Normal(scale=1), sigma=1.0, intercept=False)
    probability = (get_scalar_draws(model.sample(50_000, random_seed=1, method="exact"))["rho"] > 0).mean()
    assert 0.05 < probability < 0.95
    assert_mean(get_scalar_draws(model.sample(3000, random_seed=1, method="gibbs"))["rho"] > 0, probability)


@pytest.mark.parametrize(("formula", "rho"), [("y ~ 0 + C(q) + x", 1), ("y ~ C(q) + x", -1)])
def test_flat_indicators_retain_precision_near_a_unit_root(formula, rho):
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=200_000), "q": np.arange(200_000) % 4}
    data["y"] = data["x"] + lfilter([1], [1, -rho], rng.normal(size=200_000))
    model = bl.Model(formula, data, cov=bl.AR1(), prior=bl.Normal(tau=1.0), term_priors={"C(q)": bl.Flat()})
    assert_same_posterior(*(model.sample(random_seed=1, method=method) for method in ("exact", "gibbs")))


@pytest.mark.parametrize("prior", [bl.Flat(), bl.Laplace()])
@pytest.mark.parametrize("boundary", [1, -1])
def test_rho_beyond_float_precision_raises_instead_of_truncating(prior, boundary):
    """With sigma at 1, innovations of size s put 1 - |rho| near s**2 / 2."""
    X, _ = simulate_regression(500, 1)
    noise = np.random.default_rng(1).normal(size=500)

    def sample_posterior(innovation_sd):
        y = X[:, 0] + boundary ** np.arange(500) * (1 + innovation_sd * np.cumsum(noise))
        return bl.Model(X, y, prior=prior, cov=bl.AR1(), sigma=1.0).sample(random_seed=1)

    boundary_distances = 1 - boundary * get_scalar_draws(sample_posterior(1e-4))["rho"]
    assert np.median(boundary_distances) == pytest.approx(1e-8 * np.mean(noise**2) / 2, rel=0.02)
    with pytest.raises(bl.LimitError, match=f"within 1e-10 of {boundary} "):
        sample_posterior(1e-7)


def test_learned_rho_with_dependent_columns_selects_nuts():
    X, y = simulate_regression(30, 2)
    problem = bl.Model(np.c_[X, X.sum(axis=1)], y, prior=bl.Laplace(), cov=bl.AR1()).problem
    assert choose_method(problem, "auto") == "nuts"
    with pytest.raises(bl.BayeslsqError, match=r'nearly dependent\. Use "nuts"'):
        choose_method(problem, "gibbs")
