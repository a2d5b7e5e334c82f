import numpy as np
import pandas as pd
import pytest

from bayeslsq import limits


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    n = 120
    table = pd.DataFrame(
        {
            "x": rng.uniform(1, 3, n).round(4),
            "z": rng.normal(size=n).round(4),
            "g": rng.choice(["north", "süd", "west end"], n),
            "k": rng.integers(1, 4, n),
        }
    )
    table.insert(0, "y", (2 * table.x - table.z + (table.g == "süd") + rng.normal(size=n)).round(4))
    return table


@pytest.fixture
def in_chunks(monkeypatch):
    """Read every file in chunks of at most 100 cells."""
    monkeypatch.setattr(limits, "MAX_FILE_CELLS", 0)
    monkeypatch.setattr(limits, "CHUNK_CELLS", 100)


@pytest.fixture
def save(tmp_path):
    def write_file(text, encoding="utf-8", name="data.csv"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write_file
