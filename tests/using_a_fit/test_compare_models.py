"""`compare_models` against refitting without each row."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayeslsq as bl

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.normal(size=40), "z": RNG.normal(size=40), "n": RNG.uniform(1, 2, 40)})
TABLE["y"] = np.exp(1 + TABLE.x + RNG.normal(0, 0.3, 40))


def compute_refit_densities(X, response):
    """Return the flat prior's predictive log density of each row, given the others."""
    A, densities = np.column_stack([np.ones(len(X)), X]), []
    for row in range(len(A)):
        others, dof = np.arange(len(A)) != row, len(A) - 1 - A.shape[1]
        coef, (rss,), *_ = np.linalg.lstsq(A[others], response[others])
        variance = rss / dof * (1 + A[row] @ np.linalg.solve(A[others].T @ A[others], A[row]))
        densities.append(stats.t.logpdf(response[row], dof, A[row] @ coef, np.sqrt(variance)))
    return np.array(densities)


def test_transformed_responses_are_scored_on_the_scale_of_y():
    x, y, n = TABLE.x.values, TABLE.y.values, TABLE.n.values
    densities = {
        "y ~ x": compute_refit_densities(x, y),
        "log(y) ~ x": compute_refit_densities(x, np.log(y)) - np.log(y),
        "sqrt(y) ~ x": compute_refit_densities(x, np.sqrt(y)) - np.log(2 * np.sqrt(y)),
        "I(n / y) ~ x + offset(n)": compute_refit_densities(x, n / y - n) + np.log(n / y**2),
    }
    result = bl.compare_models({formula: bl.Model(formula, TABLE) for formula in densities})
    assert list(result.index) == sorted(densities, key=lambda name: -densities[name].sum())
    assert list(result) == ["rank", "elpd_loo", "elpd_se", "elpd_diff", "diff_se", "verdict"]
    for name, values in densities.items():
        differences = values - densities["log(y) ~ x"]
        assert list(result.loc[name].iloc[1:5]) == pytest.approx(
            [
                values.sum(),
                values.std(ddof=1) * 40**0.5,
                differences.sum(),
                differences.std(ddof=1) * 40**0.5,
            ],
            abs=1e-6,
        )


def test_rows_are_aligned_across_orders_and_missing_values():
    with pytest.warns(bl.BayeslsqWarning, match="Dropped 3"):
        large = bl.Model(
            "log(y) ~ x + z", TABLE.assign(z=TABLE.z.mask(TABLE.index < 3))[::-1], missing="drop"
        )
    with pytest.warns(bl.BayeslsqWarning, match="on the 37 rows.*'small'"):
        result = bl.compare_models({"small": bl.Model("y ~ x", TABLE), "large": large})
    y = TABLE.y.values
    differences = compute_refit_densities(TABLE.x, y)[3:] + np.log(y[3:])
    differences -= compute_refit_densities(TABLE[["x", "z"]][3:], np.log(y[3:]))
    assert list(result.loc["small", ["elpd_diff", "diff_se"]]) == pytest.approx(
        [differences.sum(), differences.std(ddof=1) * 37**0.5]
    )


def test_result_equals_that_of_compare():
    comparison = bl.compare("y ~ x + z", TABLE, priors=[bl.Flat(), bl.Normal()], random_seed=3)
    result = bl.compare_models(comparison.models, random_seed=3)
    pd.testing.assert_frame_equal(result, comparison.summary[result.columns].rename_axis("model"))
    pairs = {name: (model, comparison.idata[name]) for name, model in comparison.models.items()}
    pd.testing.assert_frame_equal(bl.compare_models(pairs), result)


def test_shared_response_needs_no_jacobian():
    result = bl.compare_models({name: bl.Model(f"abs(z) ~ {name}", TABLE) for name in "xn"})
    assert result.elpd_loo["x"] == pytest.approx(compute_refit_densities(TABLE.x, TABLE.z.abs().values).sum())


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("z ~ x", "responses differ"),
        ("log(n) ~ x", "responses differ"),
        ("I((y - 2)**2) ~ x", "not strictly monotonic"),
        ("I(y % 2) ~ x", "not strictly monotonic"),
        ("I(y > 2) ~ x", "not strictly monotonic"),
        ("sqrt(y) ~ x", "infinite slope"),
    ],
)
def test_incomparable_models_are_refused(formula, message):
    table = TABLE.assign(y=TABLE.y - TABLE.y.min())
    with pytest.raises(bl.BayeslsqError, match=message):
        bl.compare_models({"first": bl.Model("y ~ x", table), "second": bl.Model(formula, table)})


def test_invalid_arguments_raise():
    for models, message in (
        ({}, "empty dict"),
        ([], "found a list"),
        ({"a": bl.ols("y ~ x", TABLE)}, "use aic"),
    ):
        with pytest.raises(bl.BayeslsqError, match=message):
            bl.compare_models(models)
