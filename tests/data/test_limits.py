import subprocess
import sys

import pytest

MEMORY_LIMITED_SCRIPT = """
import resource, sys
import numpy as np, pandas as pd, scipy.sparse
from bayeslsq import limits
from bayeslsq.data.load import load_dataset
from bayeslsq.errors import LimitError

n = 100_000
rng = np.random.default_rng(0)
ids = pd.DataFrame({name: rng.integers(0, 3000, n) for name in "yab"}).assign(row=range(n))
ids.to_parquet(sys.argv[1])
wide = pd.DataFrame(np.ones((2, 2000))).add_prefix("v")
limits.MAX_FILE_CELLS, limits.CHUNK_CELLS = 0, 30_000
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))

for arguments in [
    ("y ~ C(a):C(b)", ids),
    ("y ~ C(a) * C(b)", sys.argv[1]),
    ("y ~ C(row)", ids),
    ("v0 ~ .^3", wide),
    ("y ~ poly(row, 50000)", ids),
    ("y ~ bs(row, df=50000)", ids),
    ("y ~ " + " + ".join(f"bs(row + {shift}, df=1000)" for shift in range(20)), ids),
    (scipy.sparse.eye_array(n, 19_000), ids.y),
]:
    try:
        load_dataset(*arguments, {})
    except LimitError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")
def test_oversized_design_raises_before_allocation(tmp_path):
    command = [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, tmp_path / "ids.parquet"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    causes = [
        "'C(a):C(b)' alone has 8,999,999",
        "'C(a):C(b)' alone",
        "write (1 | row), or absorb the levels, as in 'y ~ x | row'",
        "products of terms",
        "degree=50,000",
        "df=50,000",
        "columns for 100,000 rows",
        "19,000 columns",
    ]
    for message, cause in zip(result.stdout.splitlines(), causes, strict=True):
        assert cause in message
