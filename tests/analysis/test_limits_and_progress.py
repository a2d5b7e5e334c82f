"""Sizes that the analyses refuse, and the progress that they show."""

import itertools

import numpy as np
import pytest
from test_progress import install_terminal, wait_until

import bayeslsq as bl
from bayeslsq.analysis.assumptions import checks
from bayeslsq.analysis.comparison import compare

X = np.random.default_rng(0).normal(size=(120, 101))
y = X[:, 0] + np.random.default_rng(1).normal(size=120)


@pytest.mark.parametrize(
    "arguments",
    [{"alphas": 10**9}, {"alphas": range(1, 10**9)}, {"alphas": itertools.count(1)}, {"draws": 10**9}],
)
def test_oversized_path_is_refused(arguments):
    with pytest.raises(bl.LimitError, match=next(iter(arguments))):
        bl.prior_path(bl.Model(X, y, prior=bl.Laplace(alpha=1)), **arguments)


@pytest.mark.parametrize(("repeats", "column_count"), [(10**8, 1), (10**6, 101)])
def test_oversized_study_is_refused(repeats, column_count):
    estimators = dict.fromkeys("abc"[: min(column_count, 3)], "ols")
    with pytest.raises(bl.LimitError, match="repeats"):
        bl.sampling_study(
            X[:, :column_count], np.ones(column_count + 1), repeats=repeats, estimators=estimators
        )


def test_draws_of_all_priors_count_toward_the_limit():
    with pytest.raises(bl.LimitError, match="draws of all priors"):
        bl.compare(X, y, draws=500_000)


def test_plot_of_too_many_terms_is_refused():
    model = bl.Model(X, y)
    for result in (bl.prior_path(model, alphas=[1]), bl.sampling_study(X, np.ones(102), repeats=2)):
        with pytest.raises(bl.LimitError, match="terms selects 102 columns"):
            result.plot(terms=result.table["term"].unique())


@pytest.mark.parametrize(
    ("module", "function_name", "label"),
    [
        (compare, "load_dataset", "Reading the data"),
        (compare, "resolve_problem", "Checking prior 'flat'"),
        (compare, "fit_least_squares", "Fitting least squares"),
        (compare, "fit_prior", "Fitting prior 'flat'"),
        (compare, "rank_by_loo", "Ranking the priors"),
        (checks, "compute_residuals", "Checking the assumptions"),
    ],
)
def test_each_step_of_compare_shows_a_status_while_it_runs(monkeypatch, module, function_name, label):
    terminal, function = install_terminal(monkeypatch, 0.02), getattr(module, function_name)

    def run_after_status(*arguments, **options):
        wait_until(lambda: label in terminal.getvalue())
        return function(*arguments, **options)

    monkeypatch.setattr(module, function_name, run_after_status)
    str(bl.compare(X[:, :2], y, priors=[bl.Flat()]))
    assert label in terminal.getvalue()


def test_study_shows_its_bar_before_the_first_batch_ends(monkeypatch):
    terminal = install_terminal(monkeypatch, 0.02)

    def estimate_after_bar(X, y):
        wait_until(lambda: "Repeating" in terminal.getvalue())
        return np.zeros(2)

    bl.sampling_study(X[:, :1], [1, 1], estimators=[estimate_after_bar], repeats=2)
    assert "Repeating" in terminal.getvalue()


def test_progressbar_false_shows_nothing(monkeypatch):
    terminal = install_terminal(monkeypatch, 0)
    comparison = bl.compare(X[:, :2], y, priors=[bl.Normal()], progressbar=False, random_seed=0)
    bl.prior_path(comparison.models["normal"], alphas=3, progressbar=False, random_seed=0)
    bl.sampling_study(X[:, :1], [1, 1], progressbar=False)
    assert terminal.getvalue() == ""
