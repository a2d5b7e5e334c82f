"""What printed fits, tables, plots and messages show."""

import numpy as np
import pandas as pd
import pytest

import bayeslsq as bl
from bayeslsq.cli.messages import format_for_command_line


@pytest.fixture(scope="module")
def schools():
    rng, school = np.random.default_rng(0), np.repeat(np.arange(50), 10)
    x = rng.normal(size=500)
    x[:10] *= 1e-3  # the first school's separate slope is then extreme
    y = rng.normal(size=50)[school] + rng.normal(size=50)[school] * x + rng.normal(size=500)
    return bl.ols("y ~ x + (x | school)", pd.DataFrame({"school": school, "x": x, "y": y}))


def test_wide_lasso_displays_every_nonzero_coefficient():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 500))).add_prefix("gene")
    fit = bl.lasso(X, 5 * X["gene250"], alpha=1)
    for text in (str(fit), fit._repr_html_()):
        assert "gene250" in text
        assert "gene0" not in text
        assert "Not shown: 499 of 501 coefficients, which are 0." in text


def test_extreme_separate_estimate_does_not_set_the_axis_range(schools):
    axis = schools.plot_group_effects().axes[1]
    assert np.abs(axis.get_xlim()).max() < 10
    assert "beyond the axis" in axis.get_legend_handles_labels()[1]


def test_table_qualifies_the_aic_of_reml_fits(schools):
    assert "only among REML fits" in bl.format_table([schools])


def test_new_level_error_names_existing_flags(schools):
    with pytest.raises(bl.BayeslsqError) as error:
        schools.predict({"school": [99], "x": 0})
    message = format_for_command_line(error.value)
    assert "pass --allow-new-levels to" in message
    assert "pass --no-groups to" in message


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC3"}])
def test_flat_prior_intervals_equal_those_of_ols(options):
    data = bl.load_example("engel")
    expected = bl.ols("foodexp ~ income", data, **options)
    table = bl.compare("foodexp ~ income", data, priors=[bl.Flat()], **options).coefficients
    np.testing.assert_allclose(table["mean"], expected.coef)
    np.testing.assert_allclose(table[["lower", "upper"]], expected.conf_int())
