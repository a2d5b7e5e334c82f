"""Writers neither destroy data nor leave temporary files."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import bayeslsq as bl
from bayeslsq.atomic_write import write_atomically
from bayeslsq.report.html import check_page_path

CSV = "y,x\n1,1\n3,2\n6,3\n8,5\n10,6\n14,7\n"


@pytest.mark.parametrize(
    ("name", "read", "message"),
    [("a.csv", str, "is an input"), ("a.html", str, "is an input"), ("a.csv", pd.read_csv, "not an HTML")],
)
def test_to_html_does_not_overwrite_the_data(name, read, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text(CSV)
    comparison = bl.compare("y ~ x", read(name), priors=[bl.Flat()], random_seed=0)
    monkeypatch.chdir(tmp_path.parent)
    with pytest.raises(bl.BayeslsqError, match=message):
        comparison.to_html(tmp_path / name)
    assert (tmp_path / name).read_text() == CSV


@pytest.mark.parametrize(("name", "text"), [("a.html", "old"), ("a", "<!DOCTYPE html>\n<html>"), ("a", "")])
def test_a_page_may_replace_a_page_or_an_empty_file(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    assert check_page_path(tmp_path / name) == tmp_path / name


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_termination_removes_the_temporary_file(number, tmp_path):
    program = f"""
import signal
from bayeslsq.atomic_write import write_atomically
signal.signal({number}, signal.SIG_DFL)
with write_atomically("draws.nc") as temporary:
    temporary.write_text("partial")
    signal.raise_signal({number})
"""
    (tmp_path / "draws.nc").write_text("old")
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == -number
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"draws.nc": "old"}


def test_writing_works_in_any_thread_and_restores_the_signal_handler(tmp_path):
    def write_file(name):
        with write_atomically(tmp_path / name) as temporary:
            temporary.write_text(name)

    handler = signal.getsignal(signal.SIGTERM)
    write_file("a")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(write_file, "b").result()
    assert signal.getsignal(signal.SIGTERM) == handler
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "a", "b": "b"}
