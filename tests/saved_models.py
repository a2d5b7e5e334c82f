"""Data and helpers for the tests of saved models."""

import numpy as np
import pandas as pd

import bayeslsq as bl


def simulate_frame(row_count=60, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["x", "km/h", "y"]).assign(
        year=rng.uniform(1990, 2020, row_count),
        g=np.resize(["b", "a", "ü:c"], row_count),
        h=np.resize([10, 20, 30, 40, 50], row_count),
        size=pd.Categorical(rng.choice(["S", "M", "L"], row_count), ["S", "M", "L"], ordered=True),
        flag=rng.random(row_count) < 0.5,
        w=rng.uniform(1, 3, row_count),
        t=np.arange(row_count),
    )
    return frame.assign(y=frame["y"] + frame["x"] + frame["h"] / 20).rename("patient {}".format)


FRAME = simulate_frame()
NEW_ROWS = (
    simulate_frame(7, seed=1).assign(t=np.arange(60, 67), x=np.linspace(-1, 1, 7)).reset_index(drop=True)
)


# The models of the files in tests/storage/layout_2, each with the options of its predictions.
FEATURES = {
    "formula": (
        "y ~ bs(x, df=4) + cr(w, df=3, constraints='center') + poly(`km/h`, 2) + C(g, contr.sum) * "
        "scale(year) + I(size > 'S') + flag + offset(w)",
        {"prior": bl.Normal(alpha=2), "term_priors": {"flag": bl.Flat()}},
        {},
    ),
    "groups": (
        "y ~ x + (1 + x | h) + (1 | g)",
        {"group_priors": {"g": bl.GroupPrior(sd={"Intercept": bl.HalfNormal(1)})}},
        {"allow_new_levels": True},
    ),
    "absorbed": ("y ~ x | g + h", {"prior": bl.Normal(), "weights": "w"}, {"weights": "w"}),
    "sandwich": ("y ~ x + g", {"cov_type": "HC3"}, {"kind": "mean"}),
    "student_t": ("y ~ x", {"noise": bl.StudentT(), "sigma_formula": "g + center(w)"}, {}),
    "quantile": ("y ~ x", {"noise": bl.Quantile(0.7)}, {"kind": "mean"}),
    "panel": ("y ~ x", {"cov": bl.AR(2, time="step", group="g")}, {}),
    "series": ("y ~ x", {"cov": bl.AR1(0.5), "prior": bl.SpikeSlab()}, {}),
}


def build_feature_model(name):
    formula, options, _ = FEATURES[name]
    return bl.Model(formula, FRAME.assign(step=FRAME["t"] // 3), **options)


def predict_features(name, model, idata):
    """Return the predictions and a hypothesis test of a model of `FEATURES`, as one matrix each."""
    new_rows = NEW_ROWS.assign(step=NEW_ROWS["t"] // 3)
    if name == "groups":
        new_rows.loc[0, "h"] = 99
    hypothesis = f"`{model.problem.data.names[-1]}` > 0"
    return {
        "predict": model.predict(idata, new_rows, **FEATURES[name][2]).to_numpy(),
        "test_hypothesis": model.test_hypothesis(idata, hypothesis).to_numpy(),
    }


def save_and_load(model, idata, directory):
    bl.save_model(model, idata, directory / "model.nc")
    return bl.load_model(directory / "model.nc")


def assert_same_predictions(original, loaded, new_rows, kinds=("response", "marginal", "mean"), **options):
    """Assert that two (model, idata) pairs give the same summaries, to rounding, and the same draws."""
    for kind in kinds:
        summaries = [model.predict(idata, new_rows, kind, **options) for model, idata in (loaded, original)]
        pd.testing.assert_frame_equal(*summaries, rtol=1e-8, atol=1e-10)
        draws = [model.predict_draws(idata, new_rows, kind, **options) for model, idata in (loaded, original)]
        np.testing.assert_allclose(*draws, rtol=1e-10, atol=1e-10)
