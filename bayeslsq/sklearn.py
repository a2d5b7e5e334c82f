"""The scikit-learn interface to `Model`."""

from dataclasses import fields, replace
from typing import Any, Self

import numpy as np
import xarray as xr
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from bayeslsq.data.array_scales import add_sigma_formula
from bayeslsq.data.arrays import ArrayDesign
from bayeslsq.data.formula.protocol import INTERCEPT
from bayeslsq.data.load import DataOptions, load_dataset
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.errors import BayeslsqError, ImproperPosteriorError, format_names
from bayeslsq.inference import sampling
from bayeslsq.inference.chains import Draws
from bayeslsq.inference.exact.gaussian_posterior import get_unsupported_reason
from bayeslsq.inference.exact.sampler import compute_posterior_mean
from bayeslsq.inference.mode.posterior_mode import find_mode
from bayeslsq.inference.settings import check_settings
from bayeslsq.model import Model
from bayeslsq.noise.protocol import NoiseModel
from bayeslsq.priors import InverseGamma, Normal, Prior, SigmaPrior
from bayeslsq.problem.column_rank import compute_column_span
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.resolve import resolve_problem
from bayeslsq.results.tree import to_tree
from bayeslsq.types import Array

_ARRAY_OPTIONS = {"accept_sparse": "csr", "dtype": np.float64}


class BayesianRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Bayesian linear regression for pipelines, grid searches and cross-validation.

    Parameters
    ----------
    prior
        As for `Model`. The default, `Normal()`, learns its scale. `Normal(alpha=1)` predicts as `Ridge()`
        does.
    noise, sigma
        As for `Model`.
    sigma_formula
        As for `Model`, in terms of the feature names, or of x0, x1 and so on if X has none.
    cov_type, max_lag
        As for `Model`: a sandwich covariance for a robust posterior. `fit` takes the labels of any clusters.
    fit_intercept
        Whether to add an intercept, with a flat prior.
    draws, chains, random_state
        How to sample. Where the posterior mean is found without draws, they affect `idata_` and not `coef_`.

    Attributes
    ----------
    coef_, intercept_
        Posterior means. For the lasso's zeros, use `model_.mode()`.
    model_
        The fitted `Model`.
    """

    def __init__(
        self,
        prior: Prior | None = None,
        *,
        noise: str | NoiseModel = "normal",
        sigma: SigmaPrior = None,
        sigma_formula: str | None = None,
        cov_type: str | None = None,
        max_lag: int | None = None,
        fit_intercept: bool = True,
        draws: int = 1000,
        chains: int = 4,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
    ) -> None:
        self.prior = prior
        self.noise = noise
        self.sigma = sigma
        self.sigma_formula = sigma_formula
        self.cov_type = cov_type
        self.max_lag = max_lag
        self.fit_intercept = fit_intercept
        self.draws = draws
        self.chains = chains
        self.random_state = random_state

    @property
    def _prior(self) -> Prior:
        return Normal() if self.prior is None else self.prior

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def set_params(self, **params: Any) -> Self:
        """Set parameters. `prior__alpha` and the like replace the prior with a copy that has that value."""
        nested = {
            key.removeprefix("prior__"): params.pop(key) for key in list(params) if key.startswith("prior__")
        }
        super().set_params(**params)
        if nested:
            if unknown := sorted(nested.keys() - {field.name for field in fields(self._prior)}):
                raise BayeslsqError(f"The prior {self._prior} has no parameter {format_names(unknown)}.")
            self.prior = replace(self._prior, **nested)
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None, cluster: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X, y
            The predictors and the response.
        sample_weight
            `Model`'s `weights`: precisions, as in weighted least squares.
        cluster
            One or two columns of labels, for a cluster-robust posterior.
        """
        data, sigma = self._load_dataset(X, y, sample_weight, cluster), self.sigma
        if self.prior is None and sigma is None and not data.sandwich_options:
            sigma = _select_default_sigma(data)
        problem = resolve_problem(data, self._prior, noise=self.noise, sigma=sigma)
        try:
            self.model_ = Model.from_problem(problem)
        except ImproperPosteriorError as error:
            if problem.data.n == 1:
                raise ImproperPosteriorError(f"Cannot fit 1 sample. {error}") from None
            raise
        state = self.random_state
        seed = int(state.randint(2**31)) if isinstance(state, np.random.RandomState) else state
        self._settings = check_settings(self.draws, self.chains, None, None, seed, None)
        self._method = sampling.choose_method(problem, "auto")
        self._draws: Draws | None = None
        self._idata: xr.DataTree | None = None
        mean = _compute_exact_mean(problem)
        if mean is None:
            mean = self._get_draws().coef.mean(axis=(0, 1))
        first = int(problem.data.design.intercept)
        self.intercept_, self.coef_ = float(mean[:first].sum()), mean[first:]
        return self

    def _load_dataset(self, X: Any, y: Any, weights: Any, cluster: Any) -> Dataset:
        # On small data, scikit-learn's conversions would take a good part of the fit's time.
        ready = _is_ready(X, 2) and _is_ready(y, 1) and len(X) == len(y)
        X, y = validate_data(self, X, y, skip_check_array=ready, y_numeric=True, **_ARRAY_OPTIONS)
        if weights is not None:
            # By position, as everywhere in scikit-learn, whatever index they have.
            weights = np.asarray(weights, dtype=float)
            weights = np.full(len(y), weights) if weights.ndim == 0 else weights
            if not weights.any():
                raise BayeslsqError("Every sample_weight is zero. Give some row a positive weight.")
        options = DataOptions(intercept=self.fit_intercept, weights=weights, cluster=cluster)
        data = load_dataset(X, y, options | {"cov_type": self.cov_type, "max_lag": self.max_lag}, keep=True)
        names = tuple(getattr(self, "feature_names_in_", ()))
        if names and INTERCEPT not in names:
            data = replace(data, design=ArrayDesign("y", names, data.design.intercept, named=True))
        return data if self.sigma_formula is None else add_sigma_formula(data, self.sigma_formula)

    def _get_draws(self) -> Draws:
        if self._draws is None:
            self._draws = sampling.sample_posterior(self.model_.problem, self._settings, self._method)
        return self._draws

    @property
    def idata_(self) -> xr.DataTree:
        """The posterior draws, for ArviZ. The tree is built on first use."""
        check_is_fitted(self, "model_")
        if self._idata is None:
            self._idata = to_tree(self.model_.problem, self._get_draws(), self._settings, self._method)
        return self._idata

    def predict(
        self, X: Any, return_std: bool = False, *, weights: Any = None
    ) -> Array | tuple[Array, Array]:
        """The posterior mean of each row, and with `return_std` the sd of its response, noise included.

        `weights` are the new rows' own, which set their noise.
        """
        check_is_fitted(self, "coef_")
        X = validate_data(self, X, reset=False, skip_check_array=_is_ready(X, 2), **_ARRAY_OPTIONS)
        mean = X @ self.coef_ + self.intercept_
        if not return_std:
            return mean
        weights = weights if weights is None or np.isscalar(weights) else np.asarray(weights)
        return mean, self.model_.predict(self.idata_, X, weights=weights)["sd"].to_numpy(copy=True)


def _select_default_sigma(data: Dataset) -> SigmaPrior:
    """Return the reference prior, unless tall data fit exactly.

    Then return one that stops sigma near zero.
    """
    count = len(data.names)
    if count >= data.n or not compute_column_span(data, np.ones(count, dtype=bool)).fits_exactly:
        return None
    response_size = float(np.linalg.norm(data.system[1])) / np.sqrt(data.n) or 1.0
    return InverseGamma(1.0, (1e-10 * response_size) ** 2)


def _is_ready(values: Any, dimensions: int) -> bool:
    """Whether this is already a finite float64 array, with something in it."""
    is_float_array = type(values) is np.ndarray and values.dtype == np.float64 and values.ndim == dimensions
    return bool(is_float_array and values.size and np.isfinite(values).all())


def _compute_exact_mean(problem: Problem) -> Array | None:
    """The posterior mean, where it needs no draws."""
    if get_unsupported_reason(problem):
        return None
    if any(block.learns_tau or block.sigma_power == 0 for block in problem.blocks):
        return compute_posterior_mean(problem)
    # The coefficients are normal about one point whatever sigma is, and the mode finds it soonest.
    return find_mode(replace(problem, sigma=1.0)).coef
