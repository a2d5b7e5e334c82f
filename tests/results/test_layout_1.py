"""Posterior files saved in layout 1 open, and give the results that the version that saved them gave."""

import json

import numpy as np
import pytest
import xarray as xr
from results.layout_1.write_files import CASES, DIRECTORY, FORMULAS, build_model, compute_results, load_data

import bayeslsq as bl
from bayeslsq import limits

EXPECTED = json.loads((DIRECTORY / "expected.json").read_text())


@pytest.mark.parametrize("name", CASES)
def test_file_opens_with_all_its_variables(name):
    saved = xr.load_datatree(DIRECTORY / f"{name}.nc")
    assert saved.attrs["layout_version"] == 1
    extended = build_model(name).add_groups(saved, "log_likelihood")
    assert extended["log_likelihood"]["y"].shape == (2, 40, 36)
    for group, variables in EXPECTED[name]["variables"].items():
        assert set(extended[group].data_vars) == set(variables)
        assert extended[group].to_dataset().identical(saved[group].to_dataset())


@pytest.mark.parametrize("name", CASES)
def test_predictions_mode_and_loo_are_unchanged(name):
    for key, actual in compute_results(name, xr.load_datatree(DIRECTORY / f"{name}.nc")).items():
        # LOO under a Laplace prior draws latent variances, so it has Monte Carlo error.
        is_simulated = key == "elpd_i" and name in ("bare_laplace", "fixed_laplace", "term_priors")
        np.testing.assert_allclose(
            actual, EXPECTED[name][key], rtol=0.03 if is_simulated else 1e-5, err_msg=key
        )


@pytest.mark.parametrize("name", ["spline_closed_form", "spline_interaction"])
def test_spline_columns_are_restored_for_data_read_in_chunks(name, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_CELLS", 0)
    model = bl.Model(FORMULAS[name], DIRECTORY / "data.csv", **CASES[name])
    mode = model.mode(xr.load_datatree(DIRECTORY / f"{name}.nc"))
    np.testing.assert_allclose(mode.coef, EXPECTED[name]["mode"], rtol=1e-5)


def test_restored_spline_columns_ignore_later_changes_to_the_data():
    name, data = "spline_closed_form", load_data()
    columns = {column: data[column].to_numpy(copy=True) for column in ("y", "x", "z", "w")}
    model = bl.Model(FORMULAS[name], columns, **CASES[name])
    for values in columns.values():
        values[:] = 1
    mode = model.mode(xr.load_datatree(DIRECTORY / f"{name}.nc"))
    np.testing.assert_allclose(mode.coef, EXPECTED[name]["mode"], rtol=1e-5)


def test_draws_of_another_spline_are_refused():
    model = bl.Model("y ~ cr(x, df=4) * group - 1", load_data(), prior=bl.Normal())
    with pytest.raises(bl.BayeslsqError, match="Pass draws from this model"):
        model.mode(xr.load_datatree(DIRECTORY / "spline_interaction.nc"))


def test_new_draws_retain_a_spline_column_that_term_priors_names():
    model = build_model("spline_column_prior")
    idata = model.sample(random_seed=1)
    assert idata["posterior"]["term"].values.tolist() == [*(f"cc(x, df=3)[{i}]" for i in (1, 2, 3)), "z"]
    assert np.corrcoef(model.predict(idata, load_data())["mean"], load_data()["y"])[0, 1] > 0.5


def test_a_column_named_as_a_saved_term_replaces_its_expression():
    data = load_data().assign(**{"I(x > 5)": lambda frame: frame["x"] > 5})
    formula = FORMULAS["codings"].replace("I(x > 5)", "`I(x > 5)`")
    mode = bl.Model(formula, data, **CASES["codings"]).mode(xr.load_datatree(DIRECTORY / "codings.nc"))
    np.testing.assert_allclose(mode.coef, EXPECTED["codings"]["mode"], rtol=1e-5)
