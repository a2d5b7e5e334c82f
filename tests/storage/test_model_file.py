"""What the file holds, and how loading treats files that are damaged, foreign or from another release."""

import json
import zlib
from dataclasses import dataclass, field, fields

import arviz as az
import h5py
import numpy as np
import pytest
import xarray as xr
from saved_models import FRAME, NEW_ROWS

import bayeslsq as bl
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.problem.problem import Problem


@pytest.fixture(scope="module")
def fit():
    model = bl.Model("y ~ x + scale(w) + g", FRAME, prior=bl.Normal(alpha=1))
    return model, model.sample(50, 2, random_seed=1)


@pytest.fixture(scope="module")
def saved_path(fit, tmp_path_factory):
    bl.save_model(*fit, path := tmp_path_factory.mktemp("model") / "model.nc")
    return path


@pytest.fixture
def path(saved_path, tmp_path):
    return saved_path.copy_into(tmp_path)


def edit_document(path, edit):
    with h5py.File(path, "r+") as file:
        attrs = file["saved_model"].attrs
        edit(document := json.loads(attrs["document"]))
        attrs["document"] = json.dumps(document)
        attrs["crc32"] = zlib.crc32(attrs["document"].encode())


def test_arviz_opens_the_file(fit, path):
    with az.from_netcdf(path) as tree:
        assert az.summary(tree).equals(az.summary(fit[1]))


def test_file_holds_no_value_or_label_of_any_row(fit, tmp_path):
    model, idata = fit
    full = model.add_groups(idata)
    full.attrs["note"] = "patient 3"
    full["posterior"]["residual"] = xr.DataArray(FRAME["y"].to_numpy(), dims="row")
    bl.save_model(model, full, path := tmp_path / "model.nc")
    contents = path.read_bytes()
    assert b"patient" not in contents
    for value in FRAME[["x", "w", "y"]].to_numpy().ravel():
        assert value.tobytes() not in contents
        assert str(value)[:12].encode() not in contents
    with xr.open_datatree(path) as tree:
        assert set(tree.children) == {"posterior", "prior", "log_prior", "saved_model"}
        assert all(len(FRAME) not in node.sizes.values() for node in tree.subtree)
    assert "mu" in full["posterior"]


def test_failed_save_leaves_the_old_file(fit, path, monkeypatch):
    def write_and_fail(self, store):
        store.set_attribute("half", "written")
        raise OSError("No space left on device")

    contents = path.read_bytes()
    monkeypatch.setattr(xr.Dataset, "dump_to_store", write_and_fail)
    with pytest.raises(OSError, match="No space"):
        bl.save_model(*fit, path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == contents


@pytest.mark.parametrize("fraction", [0.001, 0.5, 0.999])
def test_truncated_file_is_reported(fraction, path):
    contents = path.read_bytes()
    path.write_bytes(contents[: int(fraction * len(contents))])
    with pytest.raises(bl.BayeslsqError, match="truncated or damaged"):
        bl.load_model(path)


def test_changed_draw_is_detected(fit, path):
    value = fit[1]["posterior"]["sigma"].values[0, 0]
    path.write_bytes(path.read_bytes().replace(value.tobytes(), (2 * value).tobytes()))
    with pytest.raises(bl.BayeslsqError, match="truncated or damaged"):
        bl.load_model(path)


def test_changed_document_is_detected(path):
    path.write_bytes(
        path.read_bytes().replace(b'"center": 1', b'"center": 7').replace(b'"center": 2', b'"center": 7')
    )
    with pytest.raises(bl.BayeslsqError, match="does not match its checksum"):
        bl.load_model(path)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path, idata: path.unlink(), "There is no file"),
        (lambda path, idata: path.write_bytes(b""), "not a netCDF-4 file"),
        (lambda path, idata: FRAME.to_csv(path), "not a netCDF-4 file"),
        (lambda path, idata: FRAME.to_pickle(path), "not a netCDF-4 file"),
        (lambda path, idata: xr.Dataset({"a": 1}).to_netcdf(path), "holds no bayeslsq model"),
        (lambda path, idata: idata.to_netcdf(path), "holds draws without their model"),
    ],
)
def test_foreign_file_is_reported(write, message, fit, path):
    write(path, fit[1])
    with pytest.raises(bl.BayeslsqError, match=message):
        bl.load_model(path)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: d.update(link="logit"), "newer bayeslsq: it has the entry 'link'"),
        (lambda d: d["noise"].update({"class": "pathlib.Path"}), "it has the class 'pathlib.Path'"),
        (lambda d: d["prior"]["arguments"].update(shape=1), "its Normal has the argument 'shape'"),
        (lambda d: d["prior"]["arguments"].update(alpha=-1), "damaged .*alpha"),
        (lambda d: d.pop("columns"), "damaged .it lacks 'columns'"),
        (lambda d: d["factor_levels"]["g"].reverse(), "do not give its columns"),
        (lambda d: d["transform_states"].clear(), "no state for 'scale.w.'"),
    ],
)
def test_invalid_document_is_reported(edit, message, path):
    edit_document(path, edit)
    with pytest.raises(bl.BayeslsqError, match=message):
        bl.load_model(path)


def test_formula_in_a_file_is_not_executed(path):
    marker = path.with_name("marker")
    edit_document(path, lambda d: d["formula"].update(text=f"y ~ I(open({str(marker)!r}, 'w'))"))
    with pytest.raises(bl.BayeslsqError, match="open"):
        bl.load_model(path)
    assert not marker.exists()


def test_later_layout_is_refused(path):
    with h5py.File(path, "r+") as file:
        file["saved_model"].attrs["layout_version"] = 3
    with pytest.raises(bl.BayeslsqError, match="newer bayeslsq: it has layout 3"):
        bl.load_model(path)


def test_user_defined_class_is_refused(tmp_path):
    class CustomNormal(bl.Normal):
        pass

    model = bl.Model("y ~ x", FRAME, prior=CustomNormal(alpha=1))
    with pytest.raises(bl.BayeslsqError, match="cannot store the class CustomNormal"):
        bl.save_model(model, model.sample(10), tmp_path / "model.nc")


def test_unknown_feature_is_refused_not_dropped(fit, tmp_path):
    @dataclass(frozen=True)
    class CensoredDataset(Dataset):
        censoring: dict = field(default_factory=dict)

    def get_arguments(value):
        return {f.name: getattr(value, f.name) for f in fields(value) if f.init}

    problem = fit[0].problem
    data = CensoredDataset(**get_arguments(problem.data), censoring={"upper": 3})
    model = bl.Model.from_problem(Problem(**get_arguments(problem) | {"data": data}))
    with pytest.raises(bl.BayeslsqError, match="cannot store a model with censoring"):
        bl.save_model(model, fit[1], tmp_path / "model.nc")


@pytest.mark.slow
def test_tree_without_attributes_is_saved(fit, tmp_path):
    model, idata = fit
    bl.save_model(
        model, xr.DataTree.from_dict({"posterior": idata["posterior"].to_dataset()}), tmp_path / "a.nc"
    )
    loaded_model, loaded_idata = bl.load_model(tmp_path / "a.nc")
    assert loaded_idata.attrs["specification"] == idata.attrs["specification"]
    np.testing.assert_allclose(loaded_model.predict(loaded_idata, NEW_ROWS), model.predict(idata, NEW_ROWS))
