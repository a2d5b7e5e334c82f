import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats
from sklearn.linear_model import Lasso, QuantileRegressor, Ridge

import bayeslsq as bl
from bayeslsq.analysis.penalty_grid import PenaltyGrid

RNG = np.random.default_rng(2)
X = RNG.normal(size=(80, 3)) * [1, 30, 0.1] + 5
Y = 4 + X @ [3, 0.05, 0] + 5 * RNG.normal(size=80)
W = RNG.uniform(1, 5, 80)


def get_column(path, name, alpha):
    return path.table.loc[path.table["alpha"] == alpha, name].to_numpy()


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    ("family", "noise", "regressor"),
    [
        (bl.Normal, "normal", Ridge()),
        (bl.Laplace, "normal", Lasso(tol=1e-13)),
        (bl.Laplace, "laplace", QuantileRegressor()),
    ],
)
def test_modes_match_scikit_learn_at_the_same_alpha(family, noise, regressor, standardize):
    model = bl.Model(X, Y, prior=family(tau=1.0, standardize=standardize), noise=noise, weights=W)
    path = bl.prior_path(model, alphas=[0.4, 0.02], random_seed=1)
    sd = np.sqrt(np.cov(X.T, aweights=W, ddof=0).diagonal()) if standardize else 1
    for alpha in (0.02, 0.4):
        regressor.set_params(alpha=alpha).fit(X / sd, Y, sample_weight=W)
        expected = np.append(regressor.intercept_, regressor.coef_ / sd)
        np.testing.assert_allclose(get_column(path, "mode", alpha), expected, atol=1e-6)
    assert ("standardised" in path.axis_label) == standardize


def test_the_ridge_band_is_students_t():
    path = bl.prior_path(bl.Model(X, Y, prior=bl.Normal(alpha=1)), alphas=[25], ci_prob=0.8)
    design, penalty = np.column_stack([np.ones(80), X]), np.diag([0, 25, 25, 25])
    inverse = np.linalg.inv(design.T @ design + penalty)
    mean = inverse @ design.T @ Y
    scale = np.sqrt(inverse.diagonal() * (Y @ Y - Y @ design @ mean) / 79)
    expected = [mean, *stats.t.interval(0.8, 79, mean, scale)]
    np.testing.assert_allclose(path.table[["mean", "lower", "upper"]].T, expected, rtol=1e-8)


def test_the_lasso_band_matches_quadrature():
    x, alpha = X[:, 0] - X[:, 0].mean(), 2.0
    path = bl.prior_path(bl.Model(X[:, :1], Y, prior=bl.Laplace(tau=1.0)), alphas=[alpha], random_seed=1)
    slopes = np.linspace(-4, 6, 5001)
    loss = ((Y - Y.mean() - np.outer(slopes, x)) ** 2).sum(axis=1) / 2 + 80 * alpha * np.abs(slopes)
    # With sigma integrated out, the density is a power of the lasso's objective.
    density = (loss / loss.min()) ** (-(79 + 2) / 2)
    density /= density.sum()
    mean, actual = density @ slopes, path.table.iloc[1]
    assert actual["mean"] == pytest.approx(mean, abs=4 * np.sqrt(density @ (slopes - mean) ** 2 / 1000))
    for bound, probability in (("lower", 0.025), ("upper", 0.975)):
        assert density[slopes < actual[bound]].sum() == pytest.approx(
            probability, abs=4 * np.sqrt(0.025 / 1000)
        )


@pytest.mark.parametrize("noise", ["normal", "laplace"])
@pytest.mark.parametrize(
    "prior",
    [bl.Normal(), bl.Laplace(), bl.Normal(scale=0.5, mu=1), bl.Laplace(scale=0.3), bl.Normal(tau=0.1)],
    ids=repr,
)
def test_path_equals_model_mode_at_reference_alpha(prior, noise):
    model = bl.Model(X, Y, prior=prior, noise=noise, weights=W)
    idata = model.sample(random_seed=1)
    path, mode = bl.prior_path(model, idata, alphas=2, random_seed=1), model.mode(idata)
    reference_alpha = path.reference_alphas["learned" if prior.is_bare else "this model"]
    assert reference_alpha == pytest.approx(mode.alpha or mode.penalty("textbook"))
    np.testing.assert_allclose(get_column(path, "mode", reference_alpha), mode.coef, atol=1e-7)
    assert ("cross-validated" in path.reference_alphas) != ("Cross-validation is not marked" in str(path))
    assert not (noise == "laplace" and "cross-validated" in path.reference_alphas)

    alphas, unpenalized_coef = (
        path.table["alpha"],
        (bl.ols if noise == "normal" else bl.lad)(X, Y, weights=W).coef,
    )
    errors = bl.ols(X, Y, weights=W).se
    np.testing.assert_allclose(path.unpenalized, unpenalized_coef)
    assert (np.abs(get_column(path, "mode", alphas.min()) - unpenalized_coef) < 0.3 * errors).all()
    center, sd = getattr(prior, "mu", 0), X.std(axis=0)
    remaining_norm = np.linalg.norm((get_column(path, "mode", alphas.max())[1:] - center) * sd)
    assert remaining_norm < 0.1 * np.linalg.norm((unpenalized_coef[1:] - center) * sd)


@pytest.mark.parametrize("sigma", [None, 2.0, bl.HalfNormal(3)])
@pytest.mark.parametrize("term_priors", [{}, {"x0": bl.Normal(scale=0.3)}])
def test_normal_prior_of_band_has_the_plotted_mode_under_laplace_noise(sigma, term_priors):
    options = {"noise": "laplace", "sigma": sigma, "term_priors": term_priors}
    problem, plotted = PenaltyGrid(
        bl.Model(X, Y, prior=bl.Normal(tau=1.0), **options).problem
    ).solve_at_weight(6.0)
    mode = bl.Model(X, Y, prior=bl.Normal(tau=problem.main_block.tau), **options).mode()
    assert mode.penalty("textbook") == pytest.approx(3.0)
    np.testing.assert_allclose(plotted, mode.coef, atol=1e-7)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(("family", "classical"), [(bl.Normal, bl.ridge), (bl.Laplace, bl.lasso)])
def test_cross_validated_alpha_matches_classical_estimator(family, classical, standardize):
    model = bl.Model(X, Y, prior=family(scale=2.0, standardize=standardize), cov=bl.AR1(0.3))
    path = bl.prior_path(model, alphas=2, random_seed=1)
    expected = classical(X, Y, alpha="cv", standardize=standardize, cov=bl.AR1(0.3))
    assert path.reference_alphas["cross-validated"] == pytest.approx(expected.alpha)
    np.testing.assert_allclose(
        get_column(path, "mode", path.reference_alphas["cross-validated"]), expected.coef, atol=1e-8
    )
    assert path.unpenalized.name == "GLS"


def test_learned_rho_is_fixed_at_its_median():
    model = bl.Model(X, Y, prior=bl.Normal(alpha=3), cov=bl.AR1())
    known = bl.Model(X, Y, prior=bl.Normal(alpha=3), cov=bl.AR1(0.4))
    idata = known.sample(draws=20, random_seed=1)
    idata.attrs.clear()
    idata["posterior"]["rho"] = 0.4 + 0 * idata["posterior"]["sigma"]
    path = bl.prior_path(model, idata, alphas=[3])
    pd.testing.assert_frame_equal(path.table, bl.prior_path(known, alphas=[3]).table)
    assert "0.400" in path.notes[0]


def test_wide_data_plot_notes_missing_ols_and_omitted_slopes():
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 40))).add_prefix("$\\x{$")
    path = bl.prior_path(bl.Model(wide, Y[:20] + 30 * wide.iloc[:, 7], prior=bl.Normal(alpha=5)), alphas=5)
    figure = path.plot()
    figure.canvas.draw()
    assert path.unpenalized is None
    assert "OLS is not marked: there are more coefficients than rows" in figure.get_supxlabel()
    assert "Of 40 slopes" in figure.get_supxlabel()
    assert figure.axes[0].get_title().endswith("$7")
    plotted = next(line for line in figure.axes[0].lines if line.get_label() == "posterior mode")
    np.testing.assert_array_equal(plotted.get_ydata(), path.table["mode"][8::41])
    pyplot.close(figure)


def test_a_flat_prior_gets_the_ridge_path():
    path = bl.prior_path(bl.Model(X, Y), alphas=[9])
    np.testing.assert_allclose(path.table["mode"], bl.ridge(X, Y, alpha=9, standardize=True).coef)
    assert list(path.reference_alphas) == ["cross-validated"]


def test_short_chains_give_one_warning():
    with pytest.warns(bl.ConvergenceWarning, match="at 2 alpha") as caught:
        bl.prior_path(bl.Model(X, Y, prior=bl.Laplace(alpha=1)), alphas=[1, 2], draws=10, random_seed=1)
    assert len(caught) == 1


def test_invalid_arguments_raise():
    model = bl.Model(X, Y)
    with pytest.raises(bl.BayeslsqError, match="must be a Model"):
        bl.prior_path("y ~ x")
    with pytest.raises(bl.BayeslsqError, match="alphas must be a positive"):
        bl.prior_path(model, alphas=[0, 1])
    with pytest.raises(bl.BayeslsqError, match="no path"):
        bl.prior_path(bl.Model("y ~ 1", {"y": Y}))
    with pytest.raises(bl.BayeslsqError, match="Choose from"):
        bl.prior_path(model, alphas=2).plot(["age"])


def test_all_slopes_share_axes_in_units_of_their_sd():
    data = bl.load_example("diabetes")
    path = bl.prior_path(bl.Model("progression ~ bmi + bp", data, prior=bl.Normal(alpha=1)), alphas=[10, 1e4])
    lines = {line.get_label().strip(): line.get_ydata() for line in path.plot_slopes().axes[0].lines}
    expected = [bl.ridge("progression ~ bmi + bp", data, alpha=a).coef["bp"] for a in (10, 1e4)]
    np.testing.assert_allclose(lines["bp"], np.multiply(expected, data["bp"].std(ddof=0)))
