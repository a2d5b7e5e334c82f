"""The notebooks run from a fresh kernel, and are committed with their results."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))


def list_outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def count_plots(notebook):
    return sum("image/png" in output.get("data", {}) for output in list_outputs(notebook))


def list_errors(notebook):
    """A progress bar, which appears if a step takes a second, is not an error. It has escape sequences."""
    return [
        out
        for out in list_outputs(notebook)
        if out.output_type == "error"
        or (out.get("name") == "stderr" and ("Warning" in out.text or "\x1b[" not in out.text))
    ]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_is_committed_with_its_results(path):
    committed = nbformat.read(path, as_version=4)
    counts = [cell.execution_count for cell in committed.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1)), "Run the notebook from the top before committing it."
    assert not list_errors(committed)


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs(path, tmp_path, monkeypatch):
    committed, fresh = (nbformat.read(path, as_version=4) for _ in range(2))
    monkeypatch.delenv("MPLBACKEND", raising=False)  # so that the kernel renders plots inline
    NotebookClient(fresh, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    assert not list_errors(fresh)
    assert count_plots(fresh) == count_plots(committed) > 0
