import pytest

from bayeslsq import limits
from tests.econometrics.panels import simulate_panel


@pytest.fixture
def panel():
    return simulate_panel()


@pytest.fixture(params=["file", "dask"])
def split_rows(request, tmp_path, monkeypatch):
    """Return a function that converts a frame to data that are read in chunks."""

    def convert_frame(frame):
        monkeypatch.setattr(limits, "CHUNK_CELLS", 150)
        if request.param == "dask":
            import dask.dataframe as dd

            return dd.from_pandas(frame, npartitions=3)
        monkeypatch.setattr(limits, "MAX_FILE_CELLS", 0)
        frame.to_parquet(tmp_path / "data.parquet")
        return tmp_path / "data.parquet"

    return convert_frame
