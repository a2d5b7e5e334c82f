"""Seeds, warnings, progress output and interruption of `Model.sample`."""

import pickle
import signal
import subprocess
import sys

import pytest
from support import (
    FOUR_ROWS,
    simulate_regression,
)

import bayeslsq as bl


def test_short_run_warns_and_suggests_more_draws():
    with pytest.warns(bl.ConvergenceWarning, match=r"effective draws.*Try draws=1000"):
        bl.Model("y ~ x", FOUR_ROWS, prior=bl.Laplace()).sample(30, random_seed=1)


@pytest.mark.parametrize(
    ("shape", "prior", "noise"),
    [
        ((300, 120), bl.Normal(), "normal"),
        ((300, 120), bl.Laplace(), "normal"),
        ((20, 50), bl.Laplace(), "normal"),
        ((900, 6), bl.Flat(), "laplace"),
    ],
)
def test_seeded_draws_do_not_depend_on_core_count(shape, prior, noise):
    model = bl.Model(*simulate_regression(*shape), prior=prior, noise=noise)
    serial, parallel = (
        model.sample(cores=1, random_seed=5),
        pickle.loads(pickle.dumps(model)).sample(cores=2, random_seed=5),
    )
    assert serial.identical(parallel)
    unseeded = model.sample()
    assert not unseeded.equals(serial)
    assert unseeded.identical(model.sample(random_seed=unseeded.attrs["seed"]))


def test_model_copies_its_data():
    X, y = simulate_regression(20, 2)
    model = bl.Model(X, y, noise="laplace")
    before = model.mode().coef
    X[:], y[:] = 0, 0
    assert model.mode().coef.equals(before)
    with pytest.raises(AttributeError):
        model.prior = bl.Normal()


def test_progress_bar_is_written_to_stderr(capsys):
    bl.Model("y ~ x", FOUR_ROWS).sample(progressbar=True)
    out, err = capsys.readouterr()
    assert (out, "Sampling" in err, "100%" in err) == ("", True, True)


LONG_RUN = """
import sys, numpy as np, bayeslsq as bl
from bayeslsq.inference.gibbs.dual_sampler import DualSampler
advance, calls = DualSampler.advance_chain, []
def advance_and_report(*arguments):
    advance(*arguments)
    calls.append(1)
    if len(calls) == 20:
        print("running", flush=True)
DualSampler.advance_chain = advance_and_report
X = np.random.default_rng(0).normal(size=(100, 300))
try:
    bl.Model(X[:, 1:], X[:, 0], prior=bl.Laplace()).sample(300_000, cores=2)
except KeyboardInterrupt:
    print("stopped", "pymc" in sys.modules, "matplotlib" in sys.modules)
"""


def test_sigint_interrupts_a_long_run():
    with subprocess.Popen([sys.executable, "-c", LONG_RUN], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "running\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0] == "stopped False False\n"


@pytest.mark.parametrize("method", ["auto", "gibbs", "nuts"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tune": 10**9}, "Pass tune=1000000 or less"),
        ({"chains": 10**8, "draws": 1}, "Pass chains=1000 or less"),
        ({"draws": 10**9}, "fewer draws"),
    ],
)
def test_oversized_run_raises_limit_error(arguments, message, method):
    with pytest.raises(bl.LimitError, match=message):
        bl.Model("y ~ x", FOUR_ROWS, prior=bl.Laplace()).sample(method=method, **arguments)


def test_overflow_in_a_sweep_raises(monkeypatch):
    from bayeslsq.inference.gibbs.coordinate_sampler import CoordinateSampler

    advance_chain = CoordinateSampler.advance_chain

    def advance_from_infinity(sampler, chain, thin, draws):
        chain.state.theta[0] = float("inf")
        advance_chain(sampler, chain, thin, draws)

    monkeypatch.setattr(CoordinateSampler, "advance_chain", advance_from_infinity)
    with pytest.raises(bl.BayeslsqError, match="overflowed"):
        bl.Model(*simulate_regression(20, 3), prior=bl.Laplace()).sample()
