"""`GroupPrior`, the default prior's invariance, and the posteriors that are refused."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import assert_mean

import bayeslsq as bl
from bayeslsq.cli.specs import parse_group_priors
from tests.groups.dense_posterior import make_data

DATA = make_data(60)


@pytest.mark.parametrize(
    ("groups", "shift"), [("(x + z | a)", 2000), ("(x || a) + (1 | b)", 0), ("(0 + x + z | a)", 0)]
)
def test_default_prior_gives_the_same_predictions_in_any_units(groups, shift):
    converted = DATA.assign(x=DATA.x * 1e4 + shift * 1e4, z=DATA.z / 500, y=DATA.y * 1e-3 + 7, w=DATA.w * 40)
    predictions = []
    for data in (DATA, converted):
        model = bl.Model(f"y ~ x + z + {groups}", data, weights="w")
        predictions.append(model.predict_draws(model.sample(random_seed=1), data[:6], "mean").values)
    first, second = predictions[0], (predictions[1] - 7) * 1e3
    center = first.mean(axis=(0, 1))
    for row in range(6):
        for power in (1, 2):
            difference = (first[..., row] - center[row]) ** power - (second[..., row] - center[row]) ** power
            assert abs(difference.mean()) < 4.5 * difference.std() / np.sqrt(1000) + 1e-6


@pytest.mark.parametrize("seed", range(5))
def test_default_prior_implies_the_same_covariance_of_y_in_any_coding(seed):
    rng, covariances = np.random.default_rng(seed), []
    scales, shifts = np.exp(rng.normal(0, 5, 2)), rng.normal(0, 100, 2)
    converted = DATA.assign(x=(DATA.x + shifts[0]) * scales[0], z=(DATA.z + shifts[1]) * scales[1])
    for data, names in ((DATA, ["x", "z"]), (converted, ["z", "x"])):
        (block,) = bl.Model(f"y ~ 1 + ({' + '.join(names)} | a)", data).problem.group_blocks
        columns = np.column_stack([np.ones(60), data[names]]) @ block.basis
        covariances.append(
            columns[:, [0, 1 + names.index("x"), 1 + names.index("z")]] * block.sd_priors[0].scale
        )
    assert covariances[0] == pytest.approx(covariances[1], abs=1e-8)
    assert covariances[0].T @ covariances[0] / 60 == pytest.approx(np.eye(3) * 2.5**2 * DATA.y.var(ddof=0))


def test_model_prints_each_prior():
    priors = {"a": bl.GroupPrior({"Intercept": bl.HalfNormal(3), "x": bl.HalfCauchy(1)}, eta=2)}
    lines = [
        line.strip()
        for line in str(bl.Model("y ~ x + (x | a) + (z | b)", DATA, group_priors=priors)).splitlines()
    ]
    assert {
        "group_effect[1, x|a] ~ MvNormal(0, group_sd, group_corr), 4 levels",
        "group_sd[1|a] ~ HalfNormal(scale=3)",
        "group_sd[x|a] ~ HalfCauchy(scale=1)",
        "group_corr[1, x|a] ~ LKJ(2)",
        f"group_sd[1, z|b] ~ HalfNormal(scale={2.5 * DATA.y.std(ddof=0):.6g}) on standardised columns",
    } <= set(lines)


def test_prior_groups_follow_the_prior():
    model = bl.Model("y ~ x + (x + z | a)", DATA, group_priors={"a": bl.GroupPrior(bl.HalfNormal(2), eta=2)})
    tree = model.add_groups(model.sample(random_seed=1), "prior", "log_prior")
    prior, posterior = tree["prior"], tree["posterior"]
    assert_mean(prior["group_sd"].values[..., 2] ** 2, 4)
    assert_mean(prior["group_effect"].values[..., 5] ** 2, 4)
    for pair in range(3):  # under LKJ(eta), each correlation has variance 1 / (2 eta + q - 1)
        assert_mean(prior["group_corr"].values[..., pair] ** 2, 1 / 6)
    expected = stats.halfnorm.logpdf(posterior["group_sd"], scale=2).sum(axis=-1)
    assert tree["log_prior"]["group_sd"].values == pytest.approx(expected)
    r = np.moveaxis(posterior["group_corr"].values, -1, 0)
    determinant = 1 - (r**2).sum(axis=0) + 2 * r.prod(axis=0)
    assert tree["log_prior"]["group_corr"].values == pytest.approx(np.log(determinant / (3 * np.pi**2 / 16)))


def test_draws_of_another_group_prior_are_refused():
    idata = bl.Model("y ~ x + (1 | a)", DATA).sample(random_seed=1)
    for formula, priors in (("y ~ x + (1 | a)", {"a": bl.GroupPrior(eta=2)}), ("y ~ x + (1 | b)", None)):
        with pytest.raises(bl.BayeslsqError, match="sampled with group_"):
            bl.Model(formula, DATA, group_priors=priors).predict(idata, DATA)


@pytest.mark.parametrize(
    ("groups", "options", "message"),
    [
        ("(1 | a)", {"group_priors": {"b": bl.GroupPrior()}}, "names 'b'.*groupings are 'a'"),
        ("z", {"group_priors": {"a": bl.GroupPrior()}}, "no term such as"),
        ("(1 | a)", {"group_priors": bl.GroupPrior()}, "must be a dict"),
        ("(1 | a)", {"group_priors": {"a": bl.HalfNormal(1)}}, "must give 'a' a GroupPrior"),
        (
            "(1 | a)",
            {"group_priors": {"a": bl.GroupPrior({"x": bl.HalfNormal(1)})}},
            "names 'x', but its columns",
        ),
        ("(x | a)", {"group_priors": {"a": bl.GroupPrior({"x": bl.HalfNormal(1)})}}, "lacks 'Intercept'"),
        ("(x + I(2 * x) | a)", {}, "linearly dependent"),
        ("(1 | a)", {"cov": np.eye(len(DATA))}, "a matrix in cov"),
        ("(1 | a)", {"cov": bl.AR1(0.5), "prior": bl.SpikeSlab()}, "group terms and correlated errors"),
        ("(1 | a)", {"noise": bl.Quantile(0.9)}, "cannot go with group terms"),
        ("(1 | a)", {"prior": bl.SpikeSlab(bl.GPrior())}, "GPrior slab"),
        ("(1 | a)", {"prior": bl.SpikeSlab(), "noise": "laplace"}, "Use normal noise"),
    ],
)
def test_invalid_arguments_raise(groups, options, message):
    with pytest.raises(bl.BayeslsqError, match=message):
        bl.Model(f"y ~ x + {groups}", DATA, **options)


@pytest.mark.parametrize("arguments", [{"sd": 3}, {"sd": {"x": bl.Flat()}}, {"eta": 0}])
def test_invalid_group_prior_raises(arguments):
    with pytest.raises(bl.BayeslsqError, match="GroupPrior's"):
        bl.GroupPrior(**arguments)


def test_closed_forms_are_refused():
    model = bl.Model("y ~ x + (1 | a)", DATA, prior=bl.Normal(tau=1))
    with pytest.raises(bl.BayeslsqError, match="no closed form"):
        model.sample(method="exact")
    with pytest.raises(bl.BayeslsqError, match="no closed form"):
        bl.compute_log_bayes_factor(model, bl.Model("y ~ 1", DATA))


PAIRS = pd.DataFrame(
    {"g": np.repeat(range(6), 2), "h": np.repeat(range(7), 2)[1:-1], "x": DATA.x[:12], "y": DATA.y[:12]}
)


@pytest.mark.parametrize(
    ("formula", "data"),
    [
        ("y ~ x + (1 | a)", DATA.assign(y=DATA.a**2 + 3 * DATA.x + 1e6)),
        ("y ~ x + (x | g)", PAIRS),
        ("y ~ 1 + (1 | g) + (1 | h)", PAIRS),
    ],
)
def test_exact_fit_by_the_effects_is_improper(formula, data):
    with pytest.raises(bl.ImproperPosteriorError, match="with the effects of"):
        bl.Model(formula, data)
    idata = bl.Model(formula, data, sigma=bl.InverseGamma(3, 1)).sample(random_seed=1)
    assert np.isfinite(idata.posterior["group_effect"]).all()


def test_exact_fit_by_crossed_effects_raises_when_sampled():
    model = bl.Model("y ~ x + (1 | a) + (1 | b)", DATA.assign(y=DATA.a**2 + np.sqrt(DATA.b)))
    with pytest.raises(bl.BayeslsqError, match="almost exactly"):
        model.sample(random_seed=1)


def test_command_line_specifications():
    specs = ["a:b=inversegamma:1,2,eta=3", "G=sd[Intercept]=halfnormal:5,sd[log(X)]=halfcauchy:1", "h=eta=2"]
    assert parse_group_priors(specs) == {
        "a:b": bl.GroupPrior(bl.InverseGamma(1, 2), 3),
        "G": bl.GroupPrior({"Intercept": bl.HalfNormal(5), "log(X)": bl.HalfCauchy(1)}),
        "h": bl.GroupPrior(eta=2),
    }
    for invalid in (["g"], ["g=eta=1,eta=2"], ["g=eta=1", "g=eta=2"], ["g=3"], ["g=normal"]):
        with pytest.raises(bl.BayeslsqError, match=r"group-prior|sd"):
            parse_group_priors(invalid)
