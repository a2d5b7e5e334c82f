import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats
from scipy.optimize import minimize_scalar

import bayeslsq as bl
from bayeslsq.analysis.geometry import SlopePlane
from bayeslsq.inference.mode.posterior_mode import find_mode

RNG = np.random.default_rng(5)
X = RNG.normal(size=(41, 3)) @ [[1, 0.5, 0], [0, 1, 3], [0, 0, 10]] + 7
Y = 2 + X @ [2, 0.2, 0.1] + 2 * RNG.normal(size=41)
W = RNG.uniform(0.5, 2, 41)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def get_marker_points(figure):
    lines = [line for line in figure.axes[0].lines if "\n" in line.get_label()]
    return {line.get_label().split("\n")[0]: line.get_xydata()[0] for line in lines}


@pytest.mark.parametrize("noise", ["normal", "laplace"])
@pytest.mark.parametrize("family", [bl.Normal, bl.Laplace])
def test_the_surfaces_are_the_log_densities(family, noise):
    prior, term_priors = family(tau=0.2, standardize=True), {"x0": bl.Normal(scale=0.7, mu=1)}
    problem = bl.Model(X, Y, prior=prior, noise=noise, weights=W, term_priors=term_priors).problem
    mode = find_mode(problem)
    plane, points = SlopePlane(problem, mode, [3, 1]), np.array([[0.0, 0], [0.3, 1], [-0.1, 2.5]])
    errors = stats.norm(0, mode.sigma / np.sqrt(W)) if noise == "normal" else stats.laplace(0, mode.sigma / W)
    prior_scale = 0.2 * mode.sigma / np.sqrt(np.cov(X[:, 2], aweights=W, ddof=0))
    main_prior = (stats.norm if family is bl.Normal else stats.laplace)(0, prior_scale)

    def compute_profile_loss(point):
        residuals = Y - X @ [point[1], mode.coef[2], point[0]]
        return minimize_scalar(lambda intercept: -errors.logpdf(residuals - intercept).sum(), tol=1e-12).fun

    penalty = -main_prior.logpdf(points[:, 0]) - stats.norm.logpdf(points[:, 1], 1, 0.7)
    np.testing.assert_allclose(
        np.diff(plane.compute_negative_log_likelihood(points)),
        np.diff([compute_profile_loss(p) for p in points]),
        rtol=1e-6,
    )
    np.testing.assert_allclose(np.diff(plane.compute_negative_log_prior(points)), np.diff(penalty), rtol=1e-9)


@pytest.mark.parametrize("noise", ["normal", "laplace"])
@pytest.mark.parametrize("prior", [bl.Flat(), bl.Normal(), bl.Laplace(), bl.Laplace(scale=0.1)], ids=repr)
def test_markers_match_the_estimates(prior, noise):
    model = bl.Model(X, Y, prior=prior, noise=noise)
    idata = model.sample(random_seed=1)
    figure, pair = bl.plot_geometry(model, idata, terms=("x2", "x0")), ["x2", "x0"]
    classical, mean, mode = get_marker_points(figure).values()
    np.testing.assert_allclose(classical, bl.mle(X, Y, noise=noise).coef[pair])
    np.testing.assert_allclose(mean, idata["posterior"]["beta"].sel(term=pair).mean(("chain", "draw")))
    np.testing.assert_allclose(mode, model.mode(idata).coef[pair])
    assert "hold the other 1 slope(s) at the mode" in figure.get_supxlabel()


def test_bold_contours_meet_at_a_zero_mode_with_nonzero_mean():
    frame = pd.DataFrame(X[:, :2], columns=["a", "$\\b{$"])
    figure = bl.plot_geometry(bl.Model(frame, Y, prior=bl.Laplace(alpha=1.2)))
    figure.canvas.draw()
    points, ax = get_marker_points(figure), figure.axes[0]
    assert points["posterior mode (lasso)"][1] == 0
    assert points["posterior mean"][1] > 0.1
    assert "exactly 0" in figure.get_supxlabel()
    bold = [
        collection
        for collection in ax.collections
        if hasattr(collection, "levels") and len(collection.levels) == 1
    ]
    assert len(bold) == 2
    for contour in bold:
        assert (
            np.abs(contour.get_paths()[0].vertices - points["posterior mode (lasso)"]).sum(axis=1).min()
            < 1e-6
        )


def test_wide_data_note_that_ols_is_missing():
    wide = np.random.default_rng(0).normal(size=(10, 30))
    figure = bl.plot_geometry(bl.Model(wide, Y[:10], prior=bl.Normal(alpha=3)))
    assert "OLS" not in get_marker_points(figure)
    assert "OLS is not marked" in figure.get_supxlabel()


@pytest.mark.parametrize(
    ("columns", "terms", "message"),
    [
        (1, None, "needs two slopes"),
        (3, ("x0", "x0"), "two different"),
        (3, ("x0", "Intercept"), "Choose from"),
    ],
)
def test_invalid_arguments_raise(columns, terms, message):
    with pytest.raises(bl.BayeslsqError, match=message):
        bl.plot_geometry(bl.Model(X[:, :columns], Y), terms=terms)


def test_the_prior_contour_through_the_mode_is_not_cropped():
    model = bl.Model("progression ~ bmi + bp", bl.load_example("diabetes"), prior=bl.Normal(alpha=500))
    axes, radius = bl.plot_geometry(model).axes[0], np.linalg.norm(model.mode().coef[["bmi", "bp"]])
    assert axes.get_xlim()[0] < -radius
    assert axes.get_xlim()[1] > radius
