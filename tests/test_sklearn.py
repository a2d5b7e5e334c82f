"""`BayesianRegressor`, against scikit-learn's checks and estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import bayeslsq as bl
from bayeslsq.sklearn import BayesianRegressor

RNG = np.random.default_rng(0)
X = RNG.normal(size=(50, 4)) * [1, 10, 0.1, 1]
Y = 3 + X @ [1, 0.2, 0, 0] + 2 * RNG.normal(size=50)
W = RNG.uniform(0.2, 3, 50)


def test_check_estimator():
    check_estimator(BayesianRegressor(bl.Normal(alpha=1)), on_skip=None)


def test_default_predictive_sd_is_the_noise_scale_in_any_units():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(300, 3))
    response = features @ [10, 5, 0] + 0.1 * rng.normal(size=300)
    for unit in (1, 0.1):
        sd = BayesianRegressor().fit(features * unit, response).predict(features * unit, return_std=True)[1]
        np.testing.assert_allclose(sd, 0.1, rtol=0.1)


@pytest.mark.parametrize("slopes", [[1, 2, 0, 0], [0, 0, 0, 0]])
def test_default_interpolates_a_noise_free_response(slopes):
    regressor = BayesianRegressor().fit(X, 3 + X @ slopes)
    np.testing.assert_allclose(regressor.coef_, slopes, atol=1e-6)
    assert regressor.predict(X, return_std=True)[1].max() < 1e-6


def test_check_estimator_with_a_learned_scale():
    reason = "weights are precisions, not repeats"
    check_estimator(
        BayesianRegressor(),
        on_skip=None,
        expected_failed_checks={
            f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
        },
    )


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    "options", [{"prior": bl.Normal(alpha=4)}, {"prior": bl.Normal(scale=1), "sigma": 2}]
)
def test_a_fixed_normal_prior_is_ridge(options, intercept):
    actual = BayesianRegressor(**options, fit_intercept=intercept).fit(X, Y, sample_weight=W)
    reference = Ridge(alpha=4, fit_intercept=intercept).fit(X, Y, sample_weight=W)
    np.testing.assert_allclose(actual.coef_, reference.coef_)
    np.testing.assert_allclose(actual.predict(X), reference.predict(X))


def test_the_flat_priors_sd_is_that_of_the_prediction_interval():
    design = sm.add_constant(X)
    reference = sm.WLS(Y, design, W).fit().get_prediction(design, weights=W)
    regressor = BayesianRegressor(bl.Flat()).fit(X, Y, W)
    mean, sd = regressor.predict(X, return_std=True, weights=W)
    np.testing.assert_allclose(mean, reference.predicted_mean)
    np.testing.assert_allclose(sd, reference.se_obs * np.sqrt(45 / 43))


@pytest.mark.parametrize(
    "options",
    [{"prior": bl.Laplace()}, {"prior": bl.Flat(), "noise": "laplace"}],
)
def test_without_a_closed_form_coef_is_the_mean_of_the_models_draws(options):
    frame = pd.DataFrame(X, columns=list("abcd"))
    regressor = BayesianRegressor(**options, random_state=3).fit(frame, Y)
    reference = bl.Model(frame, Y, **options).sample(random_seed=3)["posterior"]
    np.testing.assert_allclose(regressor.coef_, reference["beta"].mean(("chain", "draw")))
    assert regressor.idata_["posterior"]["term"].values.tolist() == list("abcd")
    mean, sd = regressor.predict(frame, return_std=True)
    np.testing.assert_allclose(
        [mean, sd], regressor.model_.predict(regressor.idata_, frame)[["mean", "sd"]].T
    )


def test_lazy_draws_correspond_to_the_last_fit():
    regressor = BayesianRegressor()
    with pytest.raises(NotFittedError):
        _ = regressor.idata_
    first = regressor.fit(X, Y).idata_["posterior"]["intercept"].mean()
    copy = pickle.loads(pickle.dumps(regressor.fit(X, Y + 100)))
    assert regressor.idata_["posterior"]["intercept"].mean() - first == pytest.approx(100, abs=1)
    np.testing.assert_array_equal(copy.idata_["posterior"]["beta"], regressor.idata_["posterior"]["beta"])


def test_pipelines_searches_and_cross_validation_agree_with_ridge():
    actual, reference = (
        make_pipeline(StandardScaler(), last) for last in (BayesianRegressor(bl.Normal(alpha=1)), Ridge())
    )
    np.testing.assert_allclose(cross_val_score(actual, X, Y), cross_val_score(reference, X, Y))
    alphas = [0.1, 10, 1000]
    search = GridSearchCV(actual, {"bayesianregressor__prior": [bl.Normal(alpha=a) for a in alphas]}).fit(
        X, Y
    )
    expected = GridSearchCV(reference, {"ridge__alpha": alphas}).fit(X, Y)
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"])
    assert (search.best_estimator_.predict(X, return_std=True)[1] > 1).all()


def test_grid_search_sets_prior_parameters():
    alphas = [0.1, 10, 1000]
    search = GridSearchCV(BayesianRegressor(), {"prior__alpha": alphas}).fit(X, Y)
    expected = GridSearchCV(Ridge(), {"alpha": alphas}).fit(X, Y)
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"])
    assert BayesianRegressor().set_params(prior__tau=2, prior=bl.Laplace()).prior == bl.Laplace(tau=2)
    with pytest.raises(bl.BayeslsqError, match="has no parameter 'alpha'"):
        BayesianRegressor(bl.Flat()).set_params(prior__alpha=1)
