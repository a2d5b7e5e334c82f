"""Progress bars and status lines."""

import io
import sys
import threading
import time

import dask.array as da
import numpy as np
import pytest

import bayeslsq as bl
from bayeslsq import progress


class TerminalBuffer(io.StringIO):
    def isatty(self):
        return True


def install_terminal(monkeypatch, delay_seconds):
    terminal = TerminalBuffer()
    monkeypatch.setattr("sys.stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "PROGRESS_DELAY_SECONDS", delay_seconds)
    return terminal


def wait_until(condition, timeout=20):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_status_appears_after_the_delay_with_a_literal_label(monkeypatch):
    terminal = install_terminal(monkeypatch, 0.01)
    with progress.show_status("Reading [bold]x"):
        wait_until(lambda: "Reading [bold]x" in terminal.getvalue())


def test_short_step_shows_no_status(monkeypatch):
    terminal = install_terminal(monkeypatch, 60)
    with progress.show_status("Reading"):
        pass
    assert terminal.getvalue() == ""


def test_status_is_not_written_to_a_pipe(monkeypatch, capsys):
    monkeypatch.setattr(progress, "PROGRESS_DELAY_SECONDS", 0)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    with progress.show_status("Reading"):
        time.sleep(0.05)
    assert capsys.readouterr().err == ""


def test_nested_steps_share_one_display_that_stops_on_error(monkeypatch):
    terminal = install_terminal(monkeypatch, 0)
    threads_before = set(threading.enumerate())

    def run_failing_step():
        with progress.show_status("Outer"), progress.track_progress("Inner", 2) as advance:
            advance(1)
            wait_until(lambda: all(text in terminal.getvalue() for text in ("Outer", "Inner", "50%")))
            raise KeyError

    with pytest.raises(KeyError):
        run_failing_step()
    hide_cursor, show_cursor = "\x1b[?25l", "\x1b[?25h"
    assert terminal.getvalue().count(hide_cursor) == terminal.getvalue().count(show_cursor) == 1
    wait_until(lambda: set(threading.enumerate()) <= threads_before)


def test_requested_bar_remains_in_a_log(capsys, monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)  # ipykernel sets it, and it makes any stream a terminal
    with progress.track_progress("Sampling", 2, show=True) as advance:
        advance(2)
    output = capsys.readouterr().err
    assert output.count("Sampling") == 1
    assert "100%" in output


def test_dask_fit_shows_a_status_while_partitions_are_computed(monkeypatch):
    terminal = install_terminal(monkeypatch, 0.01)

    def wait_for_status(block):
        if block[0, 0] > 0:  # the first partition is also computed alone, to name the columns
            terminal.truncate(0)
            wait_until(lambda: "Reading rows" in terminal.getvalue())
        return block

    X = da.arange(8.0, chunks=4)[:, None]
    fit = bl.ols(X.map_blocks(wait_for_status, meta=np.empty((0, 0))), 2 * X[:, 0] + X[:, 0] % 3)
    assert fit.coef["x0"] == pytest.approx(np.polyfit(range(8), 2 * np.arange(8) + np.arange(8) % 3, 1)[0])
