"""The horseshoe prior, against quadrature, and through each interface."""

import json

import numpy as np
import pytest
from block_quadrature import (
    SIGMA_PRIOR,
    Block,
    assert_matches_marginals,
    integrate_blocks,
    simulate_two_columns,
)
from pytensor.compile.mode import Mode
from scipy import integrate, special, stats
from support import assert_mean, simulate_regression

import bayeslsq as bl
from bayeslsq.sklearn import BayesianRegressor
from models import horseshoe

LOCAL_SCALES = np.exp(np.arange(-30, 30, 0.25))
LOCAL_MASSES = 0.25 * LOCAL_SCALES * stats.halfcauchy.pdf(LOCAL_SCALES)
LOG_POINTS = np.arange(-25, 25, 0.01)
TAIL_MASSES = special.ndtr(-np.exp(LOG_POINTS)[:, None] / LOCAL_SCALES) @ LOCAL_MASSES


def compute_horseshoe_cdf(z):
    tail = np.exp(np.interp(np.log(np.abs(z) + 1e-300), LOG_POINTS, np.log(TAIL_MASSES)))
    return np.where(z < 0, tail, 1 - tail)


@pytest.mark.parametrize(
    ("row_count", "noise", "method"),
    [
        (6, "normal", "gibbs"),
        (2, "normal", "gibbs"),
        (6, "laplace", "gibbs"),
        (2, "laplace", "gibbs"),
        pytest.param(6, "normal", "nuts", marks=pytest.mark.slow),
    ],
)
def test_draws_match_quadrature(row_count, noise, method):
    X, y = simulate_two_columns(row_count)
    priors = {"prior": bl.Horseshoe(tau=bl.HalfNormal(0.4)), "term_priors": {"x0": bl.Horseshoe(tau=0.1)}}
    model = bl.Model(X, y, intercept=False, sigma=SIGMA_PRIOR, noise=noise, **priors)
    blocks = [Block(compute_horseshoe_cdf, 0.1), Block(compute_horseshoe_cdf, stats.halfnorm(scale=0.4))]
    log_density = (lambda z: -(z**2) / 2) if noise == "normal" else (lambda z: -np.abs(z))
    assert_matches_marginals(
        model.sample(5000, random_seed=1, method=method), integrate_blocks(X, y, blocks, log_density)
    )


def test_log_prior_integrates_the_textbook_model():
    X, y = simulate_regression(20, 2, sigma=3)
    model = bl.Model(X, y, prior=bl.Horseshoe(tau=bl.HalfCauchy(0.5)))
    idata = model.add_groups(model.sample(random_seed=1).isel(chain=[0], draw=[0]), "log_prior")
    draw = {name: values.values[0, 0] for name, values in idata["posterior"].data_vars.items()}
    scale, options = (
        draw["sigma"] * draw["tau"],
        {"mode": Mode("py", "fast_compile"), "on_unused_input": "ignore"},
    )
    textbook = horseshoe.build_model(X, y, 0.5)
    compute_textbook_terms = textbook.compile_fn(
        textbook.logp([textbook["local_scale"], textbook["z"]], jacobian=False, sum=False),
        inputs=textbook.value_vars,
        **options,
    )
    scalars = {
        "intercept": draw["intercept"],
        "sigma_log__": np.log(draw["sigma"]),
        "tau_log__": np.log(draw["tau"]),
    }

    def compute_integrand(log_local_scale):
        point = {
            "local_scale_log__": np.full(2, log_local_scale),
            "z": draw["beta"] / scale / np.exp(log_local_scale),
        }
        return np.exp(sum(compute_textbook_terms(scalars | point))) / scale

    expected = np.log(
        integrate.trapezoid([compute_integrand(u) for u in np.arange(-20, 20, 0.25)], dx=0.25, axis=0)
    )
    np.testing.assert_allclose(idata["log_prior"]["beta"].values[0, 0], expected, atol=1e-6)


@pytest.mark.parametrize("column_count", [30, 120])
def test_duplicated_columns_share_a_signal_in_every_chain(column_count):
    X, y = simulate_regression(80, column_count, correlation=0, signal_count=1)
    X[:, -1] = X[:, 0]
    beta = bl.Model(X, y, prior=bl.Horseshoe()).sample(random_seed=1)["posterior"]["beta"].values
    for is_first_larger in np.abs(beta[..., 0]) > np.abs(beta[..., -1]):
        assert_mean(is_first_larger[None], 0.5)


def test_compare_adds_the_horseshoe_at_twenty_columns_and_ranks_it_first_on_sparse_data():
    X, y = simulate_regression(60, 20, correlation=0, signal_count=2)
    comparison = bl.compare(X, y, random_seed=1)
    assert comparison.summary["elpd_loo"].idxmax() == "horseshoe"
    assert comparison.coefficients.query("prior == 'horseshoe'")["classical"].isna().all()
    assert "horseshoe" not in bl.compare(X, y, term_priors={"x0": bl.Flat()}, random_seed=1).models
    with pytest.raises(bl.BayeslsqError, match="Horseshoe"):
        comparison.models["horseshoe"].mode()


def test_constant_column_has_no_mean_but_does_not_affect_predictions():
    X, y = simulate_regression(30, 4)
    X[:, 3] = 2.0
    regressor = BayesianRegressor(bl.Horseshoe(), random_state=1).fit(X, y)
    model, idata = regressor.model_, regressor.idata_
    np.testing.assert_allclose(model.predict(idata, X)["mean"], regressor.predict(X))
    assert model.predict(idata, X + 1)["mean"].isna().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"expected_nonzero": 3}, "below its 3 column"),
        ({"tau": 1, "expected_nonzero": 1}, "found both"),
        ({"tau": 0}, "positive"),
        ({}, "collapse"),
    ],
)
def test_invalid_requests_raise(options, message):
    X, _ = simulate_regression(20, 3)
    with pytest.raises(bl.BayeslsqError, match=message):
        bl.Model(X, X[:, 0], prior=bl.Horseshoe(**options))


def test_laplace_noise_mixes_with_many_slopes_near_zero():
    X, y = simulate_regression(150, 25, correlation=0.3)
    idata = bl.Model(X, y, prior=bl.Horseshoe(), noise="laplace").sample(random_seed=1)
    assert json.loads(idata.attrs["sampler"])["thin"] < 100
