"""Spike-and-slab priors and g-priors through the mode, prediction, LOO, compare and the other interfaces."""

import json
import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special, stats

import bayeslsq as bl
from bayeslsq import limits
from bayeslsq.cli import main
from bayeslsq.cli.specs import parse_prior
from bayeslsq.sklearn import BayesianRegressor

rng = np.random.default_rng(1)
X = rng.normal(size=(40, 6)) + 0.7 * rng.normal(size=(40, 1))
y = 1 + X @ [1.5, 0, 0, -1, 0, 0] + rng.normal(size=40)
FRAME = pd.DataFrame(X, columns=list("abcdeh")).assign(y=y, f=list("pqrs") * 10)
FORMULA = "y ~ a + b + c + d + f"
G_SLAB = bl.SpikeSlab(bl.GPrior(g=40), 0.5)
PRIORS = [bl.SpikeSlab(), G_SLAB, bl.GPrior()]


def compute_rss(columns):
    A = np.column_stack([np.ones(40), X[:, list(columns)]])
    return np.linalg.lstsq(A, y)[1][0]


def test_mode_is_the_best_subset_of_its_size():
    mode = bl.Model(X, y, prior=G_SLAB).mode()
    subset = tuple(np.flatnonzero(mode.values[1:]))
    assert subset == min(combinations(range(6), len(subset)), key=compute_rss)
    assert mode.values[1:][list(subset)] == pytest.approx(40 / 41 * bl.ols(X[:, subset], y).values[1:])
    assert "exhaustive search" in repr(mode)


@pytest.mark.parametrize("options", [{}, {"noise": "laplace"}, {"sigma": bl.HalfNormal(2)}])
def test_mode_given_the_subset_is_that_of_the_slab(options):
    mode = bl.Model(X, y, prior=bl.SpikeSlab(bl.Normal(tau=0.8), 0.1), **options).mode()
    expected = bl.Model(X[:, [0, 3]], y, prior=bl.Normal(tau=0.8), **options).mode()
    assert mode.values == pytest.approx(np.insert(expected.values, [2, 2, 3, 3], 0), abs=1e-7)
    assert mode.sigma == pytest.approx(expected.sigma)
    assert ("not exhaustive" in repr(mode)) == ("noise" in options)


@pytest.mark.parametrize("has_intercept", [True, False])
@pytest.mark.parametrize("prior", PRIORS[:2])
def test_empty_subset_can_be_the_mode(prior, has_intercept):
    noise = np.random.default_rng(0).normal(size=40)
    mode = bl.Model(X, noise, prior=prior, intercept=has_intercept).mode()
    assert mode.values == pytest.approx([noise.mean()] * has_intercept + [0] * 6)


def test_wide_data_and_search():
    rng = np.random.default_rng(0)
    wide_X = rng.normal(size=(80, 2500))
    wide_X[:, 2000], wide_X[:, 2400] = wide_X[:, 5], wide_X[:, 7] + 0.005 * rng.normal(size=80)
    model = bl.Model(wide_X, wide_X[:, 5:8] @ [2, -2, 2] + rng.normal(size=80), prior=bl.SpikeSlab())
    idata = model.sample(600, random_seed=0)
    included = idata["posterior"]["included"].values.mean(axis=1)
    assert included[:, [5, 2000, 7, 2400]] == pytest.approx(np.full((4, 4), 0.5), abs=0.1)
    probabilities = model.compute_inclusion_probabilities(idata)
    assert set(probabilities.nlargest(5).index) == {"x5", "x6", "x7", "x2000", "x2400"}
    assert np.count_nonzero(model.mode(idata).values) == 4


@pytest.mark.parametrize("method", ["exact", "gibbs"])
@pytest.mark.parametrize("prior", PRIORS[:2])
def test_duplicated_columns_share_inclusion_in_every_chain(prior, method):
    model = bl.Model(np.column_stack([X, X[:, 0], X[:, 0]]), y, prior=prior)
    included = model.sample(2000, random_seed=0, method=method)["posterior"]["included"].values[
        ..., [0, 6, 7]
    ]
    assert included.any(axis=-1).mean() > 0.999
    assert included.mean(axis=1) == pytest.approx(np.full((4, 3), included.mean()), abs=0.05)
    assert prior is not G_SLAB or included.sum(axis=-1).max() == 1


def test_pruned_enumeration_matches_every_subset():
    rng = np.random.default_rng(0)
    many_X = rng.normal(size=(200, 11))
    many_y = many_X[:, :3] @ [3, 2, 0.3] + rng.normal(size=200)
    subsets = (np.arange(2**11)[:, None] >> np.arange(11) & 1).astype(bool)
    centered, total = many_X - many_X.mean(axis=0), many_y.var() * 200
    rss = np.array(
        [np.linalg.lstsq(centered[:, s], many_y - many_y.mean())[1].sum() or total for s in subsets]
    )
    sizes = subsets.sum(axis=1)
    probabilities = special.softmax((199 - sizes) / 2 * np.log(201) - 199 / 2 * np.log1p(200 * rss / total))
    model = bl.Model(many_X, many_y, prior=bl.SpikeSlab(bl.GPrior(g=200), 0.5))
    idata = model.sample(10, random_seed=0)
    assert model.compute_inclusion_probabilities(idata).values == pytest.approx(
        probabilities @ subsets, abs=1e-11
    )
    assert model.list_top_subsets(idata, 150)["probability"].values == pytest.approx(
        np.sort(probabilities)[:-151:-1]
    )


def test_bare_prior_does_not_depend_on_coding():
    recoded = FRAME.assign(a=1000 * FRAME["a"] + 7, f=FRAME["f"].map(dict(zip("pqrs", "zyxw", strict=True))))
    results = []
    for frame in (FRAME, recoded):
        model = bl.Model("y ~ a * f + d", frame, prior=bl.SpikeSlab())
        results.append(model.compute_inclusion_probabilities(model.sample(10, random_seed=0)).values)
    assert results[0] == pytest.approx(results[1], abs=1e-7)


def test_convergence_checks_do_not_depend_on_units():
    model = bl.Model(1e8 * X, 1e-20 * y, prior=bl.SpikeSlab())
    assert json.loads(model.sample(random_seed=0, method="gibbs").attrs["sampler"])["thin"] < 10


def test_prediction_averages_over_subsets():
    model = bl.Model(X[:, :3], y, prior=G_SLAB)
    idata, expected = model.sample(10_000, random_seed=0), np.full(5, y.mean())
    for terms, _, probability in model.list_top_subsets(idata).itertuples(index=False):
        if columns := [int(term[1:]) for term in terms]:
            expected += probability * 40 / 41 * (bl.ols(X[:, columns], y).predict(X[:5, columns]) - y.mean())
    assert model.predict(idata, X[:5, :3])["mean"].values == pytest.approx(expected, abs=0.02)


def test_loo_matches_refitting():
    prior = bl.SpikeSlab(bl.Normal(tau=1.0), 0.3)
    model = bl.Model(X, y, prior=prior)
    scores = model.loo(model.sample(random_seed=0)).elpd_i.values
    for row in range(3):
        posterior = bl.Model(np.delete(X, row, 0), np.delete(y, row), prior=prior).sample(random_seed=0)[
            "posterior"
        ]
        mean = posterior["intercept"].values + posterior["beta"].values @ X[row]
        assert scores[row] == pytest.approx(
            np.log(stats.norm.pdf(y[row], mean, posterior["sigma"]).mean()), abs=0.05
        )


@pytest.mark.parametrize("term_priors", [{}, {"Intercept": bl.Normal(scale=2, mu=3), "x1": bl.Normal(tau=2)}])
def test_loo_of_a_row_with_high_leverage_matches_refitting(term_priors):
    outlying_X = X * np.where(np.arange(40) == 0, 30, 1)[:, None]
    outlying_y = y + (outlying_X - X) @ [1.5, 0, 0, -1, 0, 0]
    options = {"prior": bl.SpikeSlab(bl.Normal(tau=1.0), 0.5), "term_priors": term_priors, "sigma": 1.0}
    model = bl.Model(outlying_X, outlying_y, **options)
    loo = model.loo(model.sample(random_seed=0))
    posterior = bl.Model(X[1:], y[1:], **options).sample(20_000, random_seed=0)["posterior"]
    mean = posterior["intercept"].values + posterior["beta"].values @ outlying_X[0]
    assert loo.elpd_i.values[0] == pytest.approx(np.log(stats.norm.pdf(outlying_y[0], mean).mean()), abs=0.08)


def test_loo_given_subsets_under_a_g_slab_matches_the_g_prior():
    outlying_X = X[:, [0, 3]] * np.where(np.arange(40) == 0, 30, 1)[:, None]
    outlying_y = y + (outlying_X - X[:, [0, 3]]) @ [1.5, -1]
    priors = (bl.SpikeSlab(bl.GPrior(g=4000), 1 - 1e-9), bl.GPrior(g=4000))
    models = [bl.Model(outlying_X, outlying_y, prior=prior, sigma=1.0) for prior in priors]
    actual, expected = (model.loo(model.sample(random_seed=0)).elpd_i.values[0] for model in models)
    assert actual == pytest.approx(expected, abs=1e-8)


def test_compare_verifies_modes_and_reports_inclusion(tmp_path):
    priors = dict(zip(["bare", "g slab", "g"], PRIORS, strict=True))
    comparison = bl.compare(FORMULA, FRAME, priors=priors, verify=True, random_seed=0)
    table = comparison.coefficients.set_index(["prior", "term"])
    expected = comparison.models["bare"].compute_inclusion_probabilities(comparison.idata["bare"])
    assert table.loc["bare", "inclusion"][1:].to_dict() == expected.to_dict()
    assert table.loc["g", "inclusion"].isna().all()
    assert comparison.summary["verified"].tolist() == [True] * 3
    assert "inclusion" in repr(comparison)
    assert comparison.plot().axes
    comparison.to_html(tmp_path / "report.html")
    assert "best subset" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("prior", PRIORS)
def test_chunked_file_saved_draws_and_regressor(prior, tmp_path, monkeypatch):
    model = bl.Model(FORMULA, FRAME, prior=prior, sigma=bl.InverseGamma(2, 2))
    idata = model.sample(random_seed=0)
    model.add_groups(idata).to_netcdf(tmp_path / "draws.nc")
    loaded = xr.load_datatree(tmp_path / "draws.nc")
    assert pickle.loads(pickle.dumps(model)).mode(loaded).values == pytest.approx(model.mode(idata).values)

    FRAME.to_csv(tmp_path / "data.csv", index=False)
    monkeypatch.setattr(limits, "MAX_FILE_CELLS", 0)
    monkeypatch.setattr(limits, "CHUNK_CELLS", 100)
    chunked = bl.Model(FORMULA, tmp_path / "data.csv", prior=prior, sigma=bl.InverseGamma(2, 2))
    assert chunked.mode(idata).values == pytest.approx(model.mode(idata).values)
    assert chunked.loo(idata).elpd == pytest.approx(model.loo(idata).elpd)

    regressor = BayesianRegressor(prior=prior, random_state=0).fit(X, y)
    expected = bl.Model(X, y, prior=prior).sample(random_seed=1)["posterior"]["beta"].mean(["chain", "draw"])
    assert regressor.coef_ == pytest.approx(expected.values, abs=0.02)


def test_command_line(tmp_path, capsys):
    assert parse_prior("spikeslab:slab=gprior,g=40,inclusion=0.5") == G_SLAB
    assert parse_prior("spikeslab:inclusion=beta:1,5,tau=2") == bl.SpikeSlab(bl.Normal(tau=2), bl.Beta(1, 5))
    FRAME.to_csv(path := tmp_path / "data.csv", index=False)
    assert main(["compare", str(path), FORMULA, "--prior", "spikeslab", "--prior", "gprior:g=9"]) == 0
    assert "inclusion" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": G_SLAB, "noise": "laplace"}, "GPrior slab is not supported together with Laplace noise"),
        ({"prior": G_SLAB, "cov": bl.AR1()}, "a learned rho"),
        ({"prior": G_SLAB, "term_priors": {"a": bl.Normal()}}, "another prior that is not flat"),
        ({"prior": bl.SpikeSlab(), "term_priors": {"a": bl.Horseshoe()}}, "together with Horseshoe"),
        ({"prior": bl.SpikeSlab(), "term_priors": {"a": bl.Flat(lower=0)}}, "without bounds"),
        ({"prior": bl.SpikeSlab(bl.Normal(lower=0))}, "no bounds"),
        ({"term_priors": {"Intercept": bl.SpikeSlab()}}, "only to slopes"),
        ({"term_priors": {"Intercept": bl.GPrior()}}, "only to slopes"),
        ({"prior": bl.SpikeSlab(bl.Normal(scale=1, mu=1))}, "mu=0"),
    ],
)
def test_unsupported_models_are_refused(options, message):
    with pytest.raises(bl.BayeslsqError, match=message):
        bl.Model(FORMULA, FRAME, **options)


def test_invalid_requests_are_refused():
    for arguments in ({"inclusion": 1}, {"inclusion": "0.5"}, {"slab": bl.Laplace()}):
        with pytest.raises(bl.BayeslsqError, match="SpikeSlab's"):
            bl.SpikeSlab(**arguments)
    with pytest.raises(bl.BayeslsqError, match="discrete indicators"):
        bl.Model(X, y, prior=G_SLAB).sample(method="nuts")
    with pytest.raises(bl.BayeslsqError, match="No term has a SpikeSlab prior"):
        bl.Model(X, y).list_top_subsets(bl.Model(X, y).sample())
    wide_X = np.random.default_rng(0).normal(size=(40, 3 * limits.MAX_INCLUDED_COLUMNS))
    with pytest.raises(bl.LimitError, match="1,500 columns would be in the model"):
        bl.Model(wide_X, y, prior=G_SLAB)
    with pytest.raises(bl.ImproperPosteriorError, match="a subset of the columns fits 'y' exactly"):
        bl.Model(wide_X[:, :60], wide_X[:, 0], prior=bl.SpikeSlab()).sample(random_seed=0)
