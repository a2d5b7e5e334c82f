"""Enumeration, the collapsed sampler and Bayes factors agree with dense integration over every subset."""

from functools import cache

import arviz_stats as azs
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from selection.brute_force import compute_posterior

import bayeslsq as bl

rng = np.random.default_rng(0)
X = (rng.normal(size=(16, 4)) + rng.normal(size=(16, 1))) * [1, 2, 0.5, 1] + 3
y = 2 + X @ [0.9, 0, -1.2, 0] + rng.normal(size=16)
LEARNED, ZELLNER_SIOW = bl.InverseGamma(0.5, 0.5), bl.InverseGamma(0.5, 8)
# The slab; how `compute_posterior` names it, with its tau; the inclusion; sigma.
CASES = {
    "g": (bl.GPrior(g=16), "g", 4.0, 0.3, None),
    "Zellner-Siow": (bl.GPrior(), "g", ZELLNER_SIOW, bl.Beta(1, 2), None),
    "g, known sigma": (bl.GPrior(g=9), "g", 3.0, 0.5, 1.2),
    "g, half-normal sigma": (bl.GPrior(g=9), "g", 3.0, 0.5, bl.HalfNormal(1)),
    "tau": (bl.Normal(tau=0.7), 1, 0.7, bl.Beta(2, 3), bl.InverseGamma(2, 3)),
    "learned tau": (bl.Normal(tau=LEARNED), 1, LEARNED, 0.4, None),
    "learned tau, known sigma": (bl.Normal(tau=LEARNED), 1, LEARNED, 0.4, 0.8),
    "scale": (bl.Normal(scale=2), 0, 2.0, 0.5, None),
    "two unknown scales": (bl.Normal(tau=LEARNED), 1, LEARNED, 0.4, bl.HalfNormal(2)),
}
ENUMERATED = [name for name in CASES if name != "two unknown scales"]


@cache
def build_case(name):
    slab, kind, tau, inclusion, sigma = CASES[name]
    model = bl.Model(X, y, prior=bl.SpikeSlab(slab, inclusion), sigma=sigma)
    return model, compute_posterior(X, y, kind, tau, inclusion, sigma)


def assert_mean(values, expected):
    """Assert that the mean of (chain, draw) values is within 4.5 Monte Carlo errors of `expected`."""
    assert abs(values.mean() - expected) <= 4.5 * azs.mcse(values, chain_axis=0, draw_axis=1) + 1e-3


def assert_draws_match(model, idata, expected):
    posterior = idata["posterior"]
    for j, mean in enumerate(expected["beta"]):
        assert_mean(posterior["beta"].values[..., j], mean)
    for name in {"sigma", "tau"} & set(posterior):
        assert_mean(np.log(posterior[name].values), expected[f"log_{name}"])
    assert posterior["included"].mean(["chain", "draw"]).values == pytest.approx(
        expected["inclusion"], abs=0.02
    )
    assert model.compute_inclusion_probabilities(idata).values == pytest.approx(
        expected["inclusion"], abs=0.015
    )


@pytest.mark.parametrize("name", ENUMERATED)
def test_enumeration_is_exact(name):
    model, expected = build_case(name)
    idata = model.sample(5000, random_seed=1)
    assert idata.attrs["method"] == "exact"
    assert model.compute_inclusion_probabilities(idata).values == pytest.approx(
        expected["inclusion"], abs=1e-7
    )
    assert_draws_match(model, idata, expected)
    assert ((idata["posterior"]["beta"] != 0) == idata["posterior"]["included"]).all()

    top, order = model.list_top_subsets(idata, count=5), np.argsort(-expected["probabilities"])[:5]
    assert top["probability"].values == pytest.approx(expected["probabilities"][order], abs=1e-7)
    assert list(top["terms"]) == [
        tuple(f"x{j}" for j in np.flatnonzero(row)) for row in expected["subsets"][order]
    ]


@pytest.mark.parametrize("name", CASES)
def test_collapsed_sampler_matches(name):
    model, expected = build_case(name)
    idata = model.sample(5000, random_seed=1, method="gibbs")
    assert_draws_match(model, idata, expected)
    assert model.list_top_subsets(idata, 1)["probability"].item() == pytest.approx(
        expected["probabilities"].max(), abs=0.02
    )


@pytest.mark.parametrize("name", ENUMERATED)
def test_log_bayes_factors_match(name):
    (model, expected), (slab, *_, sigma) = build_case(name), CASES[name]
    null_model = bl.Model("y ~ 1", pd.DataFrame({"y": y}), sigma=sigma)
    odds = np.log(expected["probabilities"][0]) - np.log(expected["probabilities"][-1])
    log_priors = model.problem.main_block.compute_log_subset_prior(np.array([0, 4]), 4)
    assert bl.compute_log_bayes_factor(model, null_model) == pytest.approx(
        log_priors[0] - np.log(expected["probabilities"][0]), abs=1e-6
    )
    full_model = bl.Model(X, y, prior=slab, sigma=sigma)
    assert bl.compute_log_bayes_factor(null_model, full_model) == pytest.approx(
        odds - log_priors[0] + log_priors[1], abs=1e-6
    )


@pytest.mark.parametrize("method", ["exact", "gibbs"])
@pytest.mark.parametrize(
    ("slab", "kind", "tau"), [(bl.GPrior(g=9), "g", 3.0), (bl.Normal(tau=LEARNED), 1, LEARNED)]
)
def test_factor_with_flat_term_weights_and_covariance(method, slab, kind, tau):
    frame = pd.DataFrame({"y": y, "a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "f": list("pqrs") * 4})
    weights, correlation = np.linspace(0.5, 2, 16), 0.4 ** np.abs(np.subtract.outer(*[np.arange(16)] * 2))
    whitening = np.linalg.inv(np.linalg.cholesky(correlation)) * np.sqrt(weights)
    columns = np.column_stack([X[:, 0], pd.get_dummies(frame["f"], dtype=float).values[:, 1:], X[:, 2]])
    flat = whitening @ np.column_stack([np.ones(16), X[:, 1]])
    expected = compute_posterior(
        whitening @ columns, whitening @ y, kind, tau, 0.6, terms=[0, 1, 1, 1, 2], flat=flat
    )
    options = {"prior": bl.SpikeSlab(slab, 0.6), "term_priors": {"b": bl.Flat()}, "weights": weights}
    model = bl.Model("y ~ a + f + c + b", frame, cov=bl.AR1(0.4), **options)
    idata = model.sample(5000, random_seed=1, method=method)
    tolerance = 1e-7 if method == "exact" else 0.015
    assert model.compute_inclusion_probabilities(idata).values == pytest.approx(
        [*expected["inclusion"], 1], abs=tolerance
    )
    for j, mean in enumerate(expected["beta"]):
        assert_mean(idata["posterior"]["beta"].values[..., j], mean)
    assert (idata["posterior"]["beta"].values[..., 1:4] != 0).std(axis=-1).max() == 0


@pytest.mark.parametrize("method", ["exact", "gibbs"])
def test_more_terms_than_rows_without_intercept(method):
    wide_X, wide_y = np.hstack([X[:5], X[5:10, :3]]) - 3, y[:5] - 2
    expected = compute_posterior(wide_X, wide_y, 1, 1.5, 0.3, bl.InverseGamma(3, 2), flat=np.zeros((5, 0)))
    prior = bl.SpikeSlab(bl.Normal(tau=1.5), 0.3)
    model = bl.Model(wide_X, wide_y, prior=prior, sigma=bl.InverseGamma(3, 2), intercept=False)
    assert_draws_match(model, model.sample(5000, random_seed=1, method=method), expected)


def test_learned_rho_matches_quadrature():
    rhos, lags, results = np.tanh(np.linspace(-3, 6, 46)), np.abs(np.subtract.outer(range(16), range(16))), []
    for rho in rhos:
        whitening = np.linalg.inv(np.linalg.cholesky(rho**lags))
        flat = whitening @ np.ones((16, 1))
        result = compute_posterior(whitening @ X[:, :3], whitening @ y, 1, 1.0, 0.4, flat=flat)
        log_jacobian = np.log(whitening.diagonal()).sum() - np.log(np.linalg.norm(flat)) + np.log1p(-(rho**2))
        results.append(
            [result["log_evidence"] + log_jacobian, rho, result["log_sigma"], *result["inclusion"]]
        )
    expected = special.softmax(np.array(results)[:, 0]) @ np.array(results)[:, 1:]
    model = bl.Model(X[:, :3], y, prior=bl.SpikeSlab(bl.Normal(tau=1.0), 0.4), cov=bl.AR1())
    idata = model.sample(1900, 1, random_seed=0)
    assert_mean(idata["posterior"]["rho"].values, expected[0])
    assert_mean(np.log(idata["posterior"]["sigma"].values), expected[1])
    assert model.compute_inclusion_probabilities(idata).values == pytest.approx(expected[2:], abs=0.03)


def test_laplace_noise_and_prior_match_importance_sampling():
    rng, count, centered = np.random.default_rng(0), 400_000, X[:8, :3] - 3
    sigma = np.sqrt(4 / rng.gamma(5, size=(count, 1)))
    slopes = sigma * np.column_stack([rng.normal(size=(count, 2)), 0.5 * rng.laplace(size=count)])
    slopes[:, :2] *= rng.random((count, 2)) < 0.4
    intercept = rng.normal(1, 2, (count, 1))
    row_scales = sigma / (weights := np.linspace(0.5, 1.5, 8))
    masses = special.softmax(
        stats.laplace.logpdf(y[:8], intercept + slopes @ centered.T, row_scales).sum(axis=1)
    )
    term_priors = {"Intercept": bl.Normal(scale=2, mu=1), "x2": bl.Laplace(tau=0.5)}
    options = {
        "noise": "laplace",
        "sigma": bl.InverseGamma(5, 4),
        "weights": weights,
        "term_priors": term_priors,
    }
    model = bl.Model(centered, y[:8], prior=bl.SpikeSlab(bl.Normal(tau=1.0), 0.4), **options)
    idata = model.sample(1900, 1, random_seed=0)
    for j in range(3):
        assert_mean(idata["posterior"]["beta"].values[..., j], masses @ slopes[:, j])
    assert_mean(idata["posterior"]["sigma"].values, masses @ sigma[:, 0])
    assert model.compute_inclusion_probabilities(idata).values == pytest.approx(
        masses @ (slopes != 0), abs=0.04
    )
