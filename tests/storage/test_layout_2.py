"""Files of layout 2 keep their results, and every feature round-trips."""

import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from results.layout_1 import write_files as layout_1
from saved_models import (
    FEATURES,
    assert_same_predictions,
    build_feature_model,
    predict_features,
    save_and_load,
)

import bayeslsq as bl
from bayeslsq.noise.correlation import Correlation
from bayeslsq.priors.scalar_priors import Specification
from bayeslsq.storage.argument_schema import CLASSES

DIRECTORY = Path(__file__).with_name("layout_2")


def assert_same_results(actual, expected, columns=slice(None)):
    for key, values in expected.items():
        np.testing.assert_allclose(
            actual[key][:, columns], np.array(values)[:, columns], rtol=1e-6, atol=1e-8
        )


@pytest.mark.parametrize("name", FEATURES)
def test_stored_file_gives_the_results_of_its_original(name):
    """Only the mean and sd are compared: a release may change how it estimates quantiles from draws."""
    expected = json.loads((DIRECTORY / f"{name}.json").read_text())
    assert np.isfinite(np.array(expected["predict"])[:, :2]).all()
    assert_same_results(predict_features(name, *bl.load_model(DIRECTORY / f"{name}.nc")), expected, slice(2))


@pytest.mark.parametrize("name", FEATURES)
def test_feature_round_trips(name, tmp_path):
    """The stored draws save the time of compiling each sampler."""
    model, idata = build_feature_model(name), bl.load_model(DIRECTORY / f"{name}.nc")[1]
    del idata.attrs["specification"]
    loaded_model, loaded_idata = save_and_load(model, idata, tmp_path)
    assert loaded_idata["posterior"].identical(idata["posterior"])
    assert str(loaded_model) == str(model)
    assert_same_results(
        predict_features(name, loaded_model, loaded_idata), predict_features(name, model, idata)
    )


def test_every_public_argument_class_can_be_saved():
    values = [getattr(bl, name) for name in bl.__all__ if name[0].isupper()]
    classes = {value for value in values if issubclass(value, Specification | Correlation)}
    assert classes <= set(CLASSES.values())


@pytest.mark.parametrize("name", ["spline_closed_form"])
def test_draws_of_layout_1_can_be_saved_as_a_model(name, tmp_path):
    original = layout_1.build_model(name), xr.load_datatree(layout_1.DIRECTORY / f"{name}.nc")
    assert_same_predictions(original, save_and_load(*original, tmp_path), layout_1.load_data(), ["mean"])
