"""Multimodal posteriors are sampled with the correct mode probabilities, or a warning is issued."""

import arviz as az
import numpy as np
import pytest
from support import (
    add_intercept,
    assert_same_posterior,
    get_scalar_draws,
)

import bayeslsq as bl
from bayeslsq.inference.gibbs import driver


def build_bimodal_model(n, scale):
    """Return a model with X'X = 1, X'y = 5 and y'y = 26, and the exact probability that its slope > 2.5."""
    x, y = np.eye(n)[0], 5 * np.eye(n)[0] + np.eye(n)[1]
    slope = np.linspace(-8, 12, 200_001)
    log_density = -n / 2 * np.log(1 + (slope - 5) ** 2) - np.abs(slope) / scale
    mass = np.exp(log_density - log_density.max())
    return bl.Model(x, y, intercept=False, prior=bl.Laplace(scale=scale)), mass[
        slope > 2.5
    ].sum() / mass.sum()


@pytest.mark.parametrize(("n", "scale"), [(10, 1 / 3), (40, 0.0765), (200, 0.0148), (200, 0.017)])
@pytest.mark.parametrize("chains", [1, 4])
def test_two_modes_have_the_correct_probabilities(n, scale, chains):
    model, probability = build_bimodal_model(n, scale)
    is_upper_mode = get_scalar_draws(model.sample(8000 // chains, chains, random_seed=1))["beta[0]"] > 2.5
    assert (
        is_upper_mode.all()
        if probability > 1 - 1e-6
        else abs(is_upper_mode.mean() - probability) < 4.5 * az.mcse(is_upper_mode * 1.0)
    )


def test_chains_in_separate_modes_warn(monkeypatch):
    monkeypatch.setattr(driver, "find_jump", lambda scheme, draws: None)
    monkeypatch.setattr(driver, "_MAX_DRAW_COST", 0)
    with pytest.warns(bl.ConvergenceWarning, match="separate modes"):
        build_bimodal_model(200, 0.0148)[0].sample(random_seed=1)


@pytest.mark.slow
def test_nuts_warns_about_multimodality():
    with pytest.warns(bl.ConvergenceWarning, match='separate modes.*method="auto"'):
        build_bimodal_model(200, 0.0148)[0].sample(random_seed=1, method="nuts")


def make_orthogonal_columns(n, p):
    return np.linalg.qr(add_intercept(np.random.default_rng(0).normal(size=(n, p))))[0][:, 1:] * n**0.5


@pytest.mark.parametrize("noise", ["normal", "laplace"])
def test_dominant_intermediate_mode_of_sigma_is_found(noise):
    """The local modes fit 0, 1 or 2 columns, with sigma near 100, 10 or 1. The second dominates."""
    Q = make_orthogonal_columns(1000, 3)
    model = bl.Model(
        Q[:, :2] * [100 / 1500, 10 / 3200], Q @ [100, 10, 1], prior=bl.Laplace(scale=1), noise=noise
    )
    sigma = model.sample(random_seed=1)["posterior"]["sigma"].values
    assert 6 < sigma.min() < sigma.max() < 12


def test_dominant_intermediate_mode_of_tau_is_found():
    Q = make_orthogonal_columns(1000, 41)
    X, y = Q[:, :40] * [1e-3, 1e-9, *[1] * 38], 100 * Q[:, 0] + 0.6 * Q[:, 1] + Q[:, 40]
    model = bl.Model(X, y, prior=bl.Normal(tau=bl.HalfCauchy(1)))
    assert_same_posterior(*(model.sample(random_seed=1, method=method) for method in ("exact", "gibbs")))
