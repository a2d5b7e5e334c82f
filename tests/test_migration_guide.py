"""Every call in the right column of docs/migrating.md runs, and those of Python peers give their answers."""

import re
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib import pyplot

import bayeslsq as bl
from bayeslsq.sklearn import BayesianRegressor

PAGE = (Path(__file__).parents[1] / "docs" / "migrating.md").read_text(encoding="utf-8")
CALLS = [
    call.replace(r"\|", "|")
    for cell in re.findall(r"^\| `.* \| (`.*) \|$", PAGE, re.MULTILINE)
    for call in re.findall(r"`([^`]+)`", cell)
    if re.match(r"(bl|az|fit|mixed_fit|model)\.|BayesianRegressor", call)
]


@pytest.fixture(scope="module")
def namespace():
    rng = np.random.default_rng(0)
    g, t = np.divmod(np.arange(600), 10)
    df = pd.DataFrame({"x": rng.normal(size=600), "z": rng.normal(size=600), "g": g, "h": t, "t": t})
    start, slope = rng.normal(size=(2, 60))[:, g]
    df = df.assign(y=start + (1 + slope / 2) * df.x + rng.normal(size=600), w=rng.uniform(1, 2, 600))
    model = bl.Model("y ~ x + z", df)
    return {
        **{"bl": bl, "az": az, "BayesianRegressor": BayesianRegressor},
        **{"df": df, "X": df[["x", "z"]], "y": df.y, "new": df.head(3)},
        "fit": bl.ols("y ~ x + z + C(g)", df),
        "mixed_fit": bl.ols("y ~ x + (x | g)", df),
        "model": model,
        "idata": model.sample(250, random_seed=1),
    }


def test_every_call_runs(namespace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(CALLS) > 70
    for call in CALLS:
        assert eval(call, namespace) is not None or "save_model" in call, call
    pyplot.close("all")


@pytest.mark.parametrize(
    ("options", "cov_type", "cov_kwds"),
    [
        ({"cov_type": "HC3"}, "HC3", {}),
        ({"cluster": "g"}, "cluster", {"groups": np.arange(600) // 10}),
        ({"cov_type": "HAC", "max_lag": 4}, "HAC", {"maxlags": 4, "use_correction": True}),
    ],
)
def test_robust_errors_equal_those_of_statsmodels(namespace, options, cov_type, cov_kwds):
    expected = smf.ols("y ~ x", namespace["df"]).fit(cov_type=cov_type, cov_kwds=cov_kwds)
    np.testing.assert_allclose(bl.ols("y ~ x", namespace["df"], **options).se, expected.bse)
    assert bl.ols("y ~ x", namespace["df"]).aic == pytest.approx(expected.aic + 2)
