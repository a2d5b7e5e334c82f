"""The compiled sweeps for group effects, against quadrature and importance sampling on dense matrices."""

import numpy as np
import pytest
from scipy import stats

import bayeslsq as bl
from bayeslsq.noise.student_t import StudentT
from tests.groups.dense_posterior import (
    Term,
    assert_matches_moments,
    build_grid,
    compute_moments,
    make_data,
    sample_covariances,
)

SIGMA_PRIOR = bl.HalfNormal(1)


def sample_model(formula, data, terms, draws=5000, method="auto", **options):
    priors = {term.grouping: bl.GroupPrior(bl.HalfNormal(term.scale), term.eta) for term in terms}
    model = bl.Model(formula, data, group_priors=priors, **({"sigma": SIGMA_PRIOR} | options))
    return model.sample(draws, random_seed=1, method=method)


def build_X(data, *names):
    return np.column_stack([np.ones(len(data)), *(data[name] for name in names)])


@pytest.mark.parametrize(
    ("groups", "terms"),
    [
        ("(1 | a)", [Term("a")]),
        ("(x || a)", [Term("a"), Term("a", ("x",))]),
        ("(1 | a) + (1 | inner)", [Term("a"), Term("inner", scale=0.5)]),
        ("(1 | a) + (1 | b)", [Term("a"), Term("b")]),
        ("(1 | a) + (1 | c)", [Term("a"), Term("c")]),
    ],
)
def test_draws_match_quadrature(groups, terms):
    data = make_data()
    nodes = build_grid(terms, 1.0, 120 if len(terms) == 1 else 22)
    moments, _ = compute_moments(data, build_X(data, "x"), terms, *nodes, weights=data.w.to_numpy())
    assert_matches_moments(sample_model(f"y ~ x + {groups}", data, terms, weights="w"), moments, 20_000)


@pytest.mark.parametrize(
    ("groups", "terms"),
    [
        ("(x | a)", [Term("a", ("1", "x"), eta=2)]),
        ("(x + z | a)", [Term("a", ("1", "x", "z"), 0.6)]),
        pytest.param(
            "(x | a) + (z | inner)",
            [Term("a", ("1", "x")), Term("inner", ("1", "z"), 0.5)],
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "(x | a) + (x | c)",
            [Term("a", ("1", "x"), 0.6), Term("c", ("1", "x"), 0.6)],
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "(1 | a) + (1 | b) + (1 | ab)",
            [Term("a"), Term("b"), Term("ab", scale=0.5)],
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "(1 | half) + (1 | a) + (1 | inner) + (1 | b)",
            [Term("half"), Term("a"), Term("inner", scale=0.5), Term("b")],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_draws_match_importance_sampling(groups, terms):
    data, rng, count = make_data(), np.random.default_rng(0), 12_000
    data = data.assign(ab=3 * data.a + data.b, half=data.a // 2)
    sigma = np.sqrt(stats.invgamma(6, scale=3).rvs(count, rng))
    covariances = [sample_covariances(term, rng, count) for term in terms]
    moments, ess = compute_moments(data, build_X(data, "x"), terms, sigma, covariances)
    idata = sample_model(f"y ~ x + {groups}", data, terms, sigma=bl.InverseGamma(6, 3))
    assert_matches_moments(idata, moments, ess)


def sample_prior_variances(name, rng, sigma):
    """Return the prior, and draws of the variances of two slopes given which they are normal."""
    shape, scale = (len(sigma), 2), 0.3 * sigma[:, None]
    learned_scale = scale * np.abs(rng.standard_normal((len(sigma), 1)))
    return {
        "normal": (bl.Normal(scale=0.3), np.full(shape, 0.09)),
        "ridge": (bl.Normal(tau=0.3), scale**2 * np.ones(shape)),
        "learned": (bl.Normal(tau=bl.HalfNormal(0.3), standardize=False), learned_scale**2 * np.ones(shape)),
        "laplace": (bl.Laplace(tau=0.3), 2 * scale**2 * rng.standard_exponential(shape)),
        "horseshoe": (bl.Horseshoe(tau=0.3), (scale * rng.standard_cauchy(shape)) ** 2),
        "spike": (bl.SpikeSlab(bl.Normal(tau=0.3), 0.5), np.where(rng.random(shape) < 0.5, scale**2, 1e-30)),
    }[name]


@pytest.mark.parametrize(
    "name",
    ["normal", "ridge", "learned", "laplace", "horseshoe", pytest.param("spike", marks=pytest.mark.slow)],
)
def test_priors_on_slopes_match_importance_sampling(name):
    data, rng, terms, count = make_data(), np.random.default_rng(0), [Term("a"), Term("b")], 12_000
    sigma = np.sqrt(stats.invgamma(6, scale=3).rvs(count, rng))
    prior, variances = sample_prior_variances(name, rng, sigma)
    covariances = [sample_covariances(term, rng, count) for term in terms]
    variances = np.column_stack([np.full(count, np.inf), variances])
    moments, ess = compute_moments(data, build_X(data, "x", "z"), terms, sigma, covariances, variances)
    formula, sigma_prior = "y ~ x + z + (1 | a) + (1 | b)", bl.InverseGamma(6, 3)
    assert_matches_moments(
        sample_model(formula, data, terms, 1500, prior=prior, sigma=sigma_prior), moments, ess
    )


@pytest.mark.slow
@pytest.mark.parametrize("noise", ["laplace", StudentT(3), StudentT()], ids=str)
def test_heavy_tailed_noise_matches_importance_sampling(noise):
    """The reference draws each row's latent precision from its prior. Rows 0 and 1 count twice."""
    data, rng, count = make_data(9).assign(repeats=[2, 2, *[1] * 7]), np.random.default_rng(0), 40_000
    data.loc[4, "y"] += 3
    rows, terms = data.loc[data.index.repeat(data.repeats)], [Term("a"), Term("inner", scale=0.5), Term("b")]
    if noise == "laplace":
        weights = rows.w.to_numpy() ** 2 / rng.exponential(2, (count, 11))
    else:
        nu = noise.nu or stats.gamma(2, scale=10).isf(
            rng.random((count, 1)) * stats.gamma(2, scale=10).sf(0.5)
        )
        weights = rows.w.to_numpy() * rng.gamma(nu / 2, 2 / nu, (count, 11))
    sigma = np.sqrt(stats.invgamma(6, scale=3).rvs(count, rng))
    covariances = [sample_covariances(term, rng, count) for term in terms]
    moments, ess = compute_moments(rows, build_X(rows, "x"), terms, sigma, covariances, weights=weights)
    options = {"noise": noise, "sigma": bl.InverseGamma(6, 3), "weights": "w", "frequencies": "repeats"}
    idata = sample_model("y ~ x + (1 | a) + (1 | inner) + (1 | b)", data, terms, **options)
    assert_matches_moments(idata, moments, ess)


@pytest.mark.slow
@pytest.mark.parametrize("prior", [bl.Flat(), bl.Normal()], ids=str)
def test_student_noise_starts_in_the_highest_mode_despite_leverage_outliers(prior):
    rng, g = np.random.default_rng(0), np.arange(120) % 8
    x = rng.normal(size=120)
    y = x + 0.3 * rng.normal(size=8)[g] + 0.2 * rng.normal(size=120)
    x[:12], y[:12] = rng.normal(8, 0.3, 12), rng.normal(-8, 1, 12)
    model = bl.Model("y ~ x + (1 | g)", {"x": x, "y": y, "g": g}, noise="student_t", prior=prior)
    slopes = model.sample(random_seed=1)["posterior"]["beta"].mean(["draw", "term"])
    assert slopes.values == pytest.approx(1, abs=0.06)
