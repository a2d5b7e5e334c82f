"""A small script loads only the libraries that it uses, because importing them dominates its run time."""

import subprocess
import sys

SCRIPT = """
import sys
import bayeslsq as bl

def list_loaded(*names):
    return [name for name in names if name in sys.modules]

X, y = [[1.0], [2.0], [4.0], [5.0]], [1.0, 3.0, 2.0, 6.0]
bl.ols(X, y).se
print(list_loaded("xarray", "numba", "scipy.sparse", "scipy.special", "scipy.optimize"))
bl.Model(X, y).sample(draws=10)
print(list_loaded("numba", "scipy.sparse", "scipy.special", "scipy.optimize"))
"""


def test_least_squares_and_exact_draws_import_no_unused_library():
    result = subprocess.run([sys.executable, "-c", SCRIPT], check=True, capture_output=True, text=True)
    assert result.stdout.splitlines() == ["[]", "[]"]
