"""A pickled `Estimate` holds no rows, and does everything that does not need them."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import bayeslsq as bl


def simulate_frame(row_count):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["x", "z", "y"]).assign(
        g=np.arange(row_count) % 5,
        h=rng.integers(6, size=row_count),
        w=rng.uniform(1, 2, row_count),
        t=np.arange(row_count) // 5,
        household=[f"secret {i // 2}" for i in range(row_count)],
    )
    frame["y"] += frame["x"] * (1 + frame["g"]) + np.sin(frame["g"]) + frame["h"]
    return frame.rename("secret {}".format)


FITS = {
    "ols": lambda data: bl.ols("y ~ log(w) + poly(x, 2) + C(g) + offset(z)", data),
    "arrays": lambda data: bl.ols(data[["x", "z"]], data["y"], cluster=data["household"]),
    "weights": lambda data: bl.ols("y ~ x", data, weights=data["w"]),
    "matrix": lambda data: bl.ols("y ~ x", data, cov=np.diag(data["w"]) + 0.1),
    "cluster": lambda data: bl.ols("y ~ x", data, cluster="household"),
    "absorbed": lambda data: bl.ols("y ~ x | g + h", data),
    "series": lambda data: bl.ols("y ~ x", data, cov=bl.AR1()),
    "panel": lambda data: bl.ols("y ~ x", data, cov=bl.AR(2, time="t", group="g")),
    "groups": lambda data: bl.ols("y ~ x + (x | g)", data),
    "crossed": lambda data: bl.ols("y ~ x + (1 | g) + (1 | h)", data),
    "sigma_formula": lambda data: bl.ols("y ~ x", data, sigma_formula="w"),
    "student_t": lambda data: bl.mle("y ~ x", data, noise=bl.StudentT(4)),
    "lad": lambda data: bl.lad("y ~ x", data),
    "ridge": lambda data: bl.ridge("y ~ x + C(h)", data, alpha="cv", standardize="invariant"),
    "mode": lambda data: bl.Model("y ~ x + z", data, prior=bl.Normal(alpha=1)).mode(),
    "robust mode": lambda data: bl.Model("y ~ x + z", data, cov_type="HC1").mode(),
}
FRAME = simulate_frame(120)


@pytest.mark.parametrize("name", FITS)
def test_pickle_holds_no_rows(name):
    fit = FITS[name](FRAME)
    row_values = np.concatenate([*FRAME[["x", "z", "y", "w"]].T.to_numpy(), fit.fitted, fit.residuals])
    content = pickle.dumps(fit)
    assert b"secret" not in content
    assert not any(value.tobytes() in content for value in row_values[row_values != 0])
    assert len(pickle.dumps(FITS[name](simulate_frame(360)))) < len(content) + 100


@pytest.mark.parametrize("name", FITS)
def test_unpickled_estimate_gives_the_same_results(name):
    fit, new_rows = FITS[name](FRAME), FRAME.head(7)
    loaded = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(fit))))
    assert (repr(loaded), loaded.aic, loaded.nobs) == (repr(fit), fit.aic, fit.nobs)
    assert bl.format_table({"fit": loaded}) == bl.format_table({"fit": fit})
    assert loaded.predict(new_rows).equals(fit.predict(new_rows))
    if fit.covariance:
        kind = "marginal" if fit.covariance.sigma else "mean"
        options = {"kind": kind, "weights": "w", "include_groups": name != "crossed"}
        assert loaded.predict_interval(new_rows, **options).equals(fit.predict_interval(new_rows, **options))
        hypothesis = f"`{fit.coef.index[-1]}` = 1"
        assert loaded.test_hypothesis(hypothesis).equals(fit.test_hypothesis(hypothesis))


@pytest.mark.parametrize(
    ("name", "use_rows"),
    [
        ("ols", lambda fit: fit.fitted),
        ("absorbed", lambda fit: fit.residuals),
        ("ols", lambda fit: fit.compute_marginal_effects("x")),
        ("student_t", lambda fit: fit.row_weights),
        ("groups", lambda fit: fit.plot_group_effects()),
        ("crossed", lambda fit: fit.predict_interval(FRAME)),
        ("panel", lambda fit: fit.predict_interval(FRAME)),
    ],
)
def test_methods_that_need_the_rows_raise_after_unpickling(name, use_rows):
    loaded = pickle.loads(pickle.dumps(FITS[name](FRAME)))
    with pytest.raises(bl.BayeslsqError, match="needs the training rows"):
        use_rows(loaded)


@pytest.mark.parametrize("copy_estimate", [copy.copy, copy.deepcopy])
@pytest.mark.parametrize("name", ["ols", "lad", "groups"])
def test_copies_retain_the_rows(name, copy_estimate):
    fit = FITS[name](FRAME)
    duplicate = copy_estimate(fit)
    assert duplicate.residuals.equals(fit.residuals)
    assert duplicate.table().equals(fit.table())
