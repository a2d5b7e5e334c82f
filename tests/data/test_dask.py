import os
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from data.fits import assert_same, fit_coefficients, fit_reference, solve_dataset
from distributed import Client, LocalCluster

from bayeslsq.data.load import load_dataset
from bayeslsq.errors import BayeslsqError, BayeslsqWarning
from bayeslsq.noise.ar1 import AR1

FORMULA = "y ~ center(x) * g + z"


@pytest.fixture(scope="module")
def cluster():
    settings = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **settings) as running:
        yield running


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        yield connected


def test_a_frame_on_a_cluster(client, frame):
    frame.loc[115:, "g"] = "a late level"
    client_pid = os.getpid()

    def assert_in_worker(partition):
        assert os.getpid() != client_pid
        return partition

    data = dd.from_pandas(frame, npartitions=7)
    data = data.map_partitions(assert_in_worker, meta=data)
    assert_same(fit_coefficients(FORMULA, data, weights="k"), fit_reference(FORMULA, frame, frame.k))
    assert_same(fit_coefficients(FORMULA, data, cov=AR1(0.5)), fit_coefficients(FORMULA, frame, cov=AR1(0.5)))
    with pytest.raises(BayeslsqError, match=r"In partition \d: 'log\(z\)' is missing"):
        load_dataset("y ~ log(z)", data, {})


def test_an_array_on_a_cluster(client, frame):
    X = da.from_array(frame[["x", "z"]].to_numpy(), chunks=(25, 1))
    y = da.from_array(frame.y.to_numpy(), chunks=50)
    dataset = load_dataset(X, y, {"weights": frame.k.to_numpy()})
    assert dataset.names == ("Intercept", "x0", "x1")
    assert dataset.design.response == "y"
    np.testing.assert_allclose(solve_dataset(dataset), fit_reference("y ~ x + z", frame, frame.k))
    sample = dataset.source.sample_rows(60, seed=0)
    np.testing.assert_array_equal(sample.y, frame.y[sample.positions])


def test_worker_failure_does_not_change_the_result(client, frame, tmp_path):
    marker_file = tmp_path / "lost"

    def stop_worker_once(partition, partition_info):
        if partition_info["number"] == 9 and not marker_file.exists():
            marker_file.touch()
            os._exit(1)
        return partition

    data = dd.from_pandas(frame, npartitions=12)
    dataset = load_dataset("y ~ x + z", data.map_partitions(stop_worker_once, meta=data), {"cov": AR1(0.5)})
    assert marker_file.exists()
    reference_dataset = load_dataset("y ~ x + z", data, {"cov": AR1(0.5)})
    np.testing.assert_array_equal(dataset.reduction.factor, reference_dataset.reduction.factor)
    assert dataset.n == len(frame)


def test_empty_partitions_and_missing_values_on_the_default_scheduler(frame):
    frame.loc[70, "g"] = None
    data = dd.from_pandas(frame, npartitions=6)
    with pytest.warns(BayeslsqWarning, match="Dropped 1 row"):
        dataset = load_dataset(FORMULA, data[data.index.to_series() >= 45], {"missing": "drop"})
    assert_same(solve_dataset(dataset), fit_reference(FORMULA, frame[45:].dropna()))
    copy = pickle.loads(pickle.dumps(dataset))
    np.testing.assert_array_equal(copy.source.sample_rows(1000, seed=0).y, frame[45:].dropna().y)
    np.testing.assert_array_equal(copy.design.encode_rows(data)[0], copy.design.encode_rows(frame)[0])


def test_x_and_y_from_one_frame(frame):
    data = dd.from_pandas(frame, npartitions=4)
    assert_same(
        fit_coefficients(data[["x", "k"]], data.y, weights="k"), fit_reference("y ~ x", frame, frame.k)
    )
    np.testing.assert_allclose(
        fit_coefficients(data[["x"]].values, data.y.values), fit_reference("y ~ x", frame)
    )
    np.testing.assert_allclose(fit_coefficients(data[["x"]].values, data.y), fit_reference("y ~ x", frame))


@pytest.mark.parametrize(
    "select",
    [
        lambda d: (d[["x", "z"]], d.y),
        lambda d: (d.drop(columns=["y", "g", "k"]), d[["y"]]),
        lambda d: (d[["x", "z"]].values, d.y.values),
        lambda d: (d[["x", "z"]].values, d.y),
    ],
)
def test_x_and_y_from_parquet(select, frame, tmp_path):
    dd.from_pandas(frame, npartitions=12).to_parquet(tmp_path)
    actual = fit_coefficients(*select(dd.read_parquet(tmp_path)))
    np.testing.assert_allclose(actual, fit_reference("y ~ x + z", frame))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda d: (d[["x"]], d.y.repartition(npartitions=2), {}), "same partitions"),
        (lambda d: (d[["x"]], d.y.map_partitions(lambda y: y[::-1]), {}), "different index"),
        (lambda d: (da.ones((120, 2)), np.ones(5), {}), "each of 120 rows"),
        (lambda d: (da.ones((120, 2, 2)), np.ones(120), {}), "3 dimension"),
        (lambda d: (da.ones((120, 2)), np.ones(120), {"cov": AR1()}), "needs all the rows"),
        (lambda d: ("y ~ x", d, {"weights": d.k}), "name a column"),
    ],
)
def test_invalid_arguments_raise(arguments, message, frame):
    with pytest.raises(BayeslsqError, match=message):
        load_dataset(*arguments(dd.from_pandas(frame, npartitions=4)))
