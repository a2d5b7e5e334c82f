"""Estimate the bias, variance, mean squared error and coverage of estimators by simulation."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayeslsq.analysis.study.estimators import Experiment, build_estimator, get_default_name
from bayeslsq.analysis.study.result import SamplingStudy, summarize_estimates
from bayeslsq.arguments import require_choice, require_integer, require_positive, require_probability
from bayeslsq.capabilities import Gaussian
from bayeslsq.data.load import load_dataset
from bayeslsq.data.reduction.dataset import Dataset, compute_fitted_values
from bayeslsq.errors import BayeslsqError, format_names
from bayeslsq.inference.settings import resolve_seed
from bayeslsq.limits import CHUNK_CELLS, MAX_GROUP_CELLS, MAX_STUDY_REPEATS, check_cells
from bayeslsq.noise.autoregression import AR
from bayeslsq.noise.correlation import Correlation
from bayeslsq.noise.protocol import NoiseModel, require_response_distribution
from bayeslsq.progress import show_status, track_progress
from bayeslsq.types import Array, Seed

type NoiseSampler = Callable[[np.random.Generator, tuple[int, int]], Array]

NOISE_SAMPLERS: dict[str, NoiseSampler] = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "laplace": lambda rng, shape: rng.laplace(size=shape),
    "student": lambda rng, shape: rng.standard_t(3, shape),
    "contaminated": lambda rng, shape: rng.standard_normal(shape) * np.where(rng.random(shape) < 0.1, 10, 1),
}


def sampling_study(
    X: Any,
    coef: Any,
    *,
    estimators: Sequence[Any] | Mapping[str, Any] | None = None,
    noise: str | NoiseModel | NoiseSampler = "normal",
    sigma: float = 1.0,
    weights: Any = None,
    cov: Any = None,
    intercept: bool = True,
    repeats: int = 2000,
    ci_prob: float = 0.95,
    random_seed: Seed = None,
    progressbar: bool | None = None,
) -> SamplingStudy:
    """Simulate y many times on one design, and apply every estimator to the same simulated data.

    Parameters
    ----------
    X, coef
        The design, and the true coefficients: a vector with the intercept first, or a dict or Series by name.
    estimators
        A list, or a dict by name, of: "ols", "lad", "wls" (which knows `weights`), "gls" (which knows `cov`
        too); `Normal(alpha=)` for ridge and `Laplace(alpha=)` for the lasso; a matrix that multiplies y; or a
        function of the arrays (X, y) that returns an `Estimate` or coefficients. By default OLS, beside WLS,
        GLS or LAD if `weights`, `cov` or non-normal `noise` is passed.
    noise, sigma
        Errors are sigma times "normal", "laplace", "student" (t with 3 degrees of freedom), "contaminated"
        (normal, with scale 10 in 10% of the rows), a `NoiseModel` that learns no parameter, or the result
        of a function of (rng, shape).
    weights, cov
        The errors' true precisions and covariance. Variances are proportional to 1 / weights.
    intercept
        Whether the model has an intercept.
    repeats
        The number of simulated responses.
    ci_prob
        The nominal coverage of the intervals.
    random_seed, progressbar
        As for `Model.sample`.

    Returns
    -------
    SamplingStudy
    """
    require_probability("ci_prob", ci_prob)
    noise_name, sample_noise = _resolve_noise_sampler(noise)
    sigma = require_positive("sigma", sigma)
    repeats = require_integer("repeats", repeats, 2, MAX_STUDY_REPEATS)
    with show_status("Reading the design", progressbar):
        experiment = Experiment.from_dataset(data := _load_design(X, intercept, weights, cov), ci_prob)
    true_coef, (n, k) = _resolve_true_coefficients(coef, data), experiment.columns.shape
    if estimators is None:
        estimators = ["ols", *["wls" if cov is None else "gls"] * (weights is not None or cov is not None)]
        estimators += ["lad"] * (sample_noise is not NOISE_SAMPLERS["normal"])
    specs = _assign_estimator_names(estimators)
    check_cells("The estimates", len(specs) * repeats * k, MAX_GROUP_CELLS, "Reduce repeats.")
    with show_status("Preparing the estimators", progressbar):
        fits = {name: build_estimator(name, spec, experiment) for name, spec in specs.items()}

    first_slope = int(data.design.intercept)
    mean = compute_fitted_values(experiment.rows.X, true_coef)
    # A separate random stream, because X may have been generated from the same seed.
    rng = np.random.default_rng([resolve_seed(random_seed), 1])
    batch_size = int(np.clip(CHUNK_CELLS // (n + k), 1, 250))
    estimates, covered = np.empty((len(fits), repeats, k)), np.empty((len(fits), repeats, k), np.float32)
    with track_progress("Repeating", repeats * len(fits), progressbar) as advance:
        for start in range(0, repeats, batch_size):
            Y = mean + sigma * _sample_errors(sample_noise, rng, min(batch_size, repeats - start), experiment)
            for index, fit in enumerate(fits.values()):
                coef_estimates, half_widths = fit(Y)
                estimates[index, start : start + batch_size] = coef_estimates
                covered[index, start : start + batch_size] = np.heaviside(
                    half_widths - np.abs(coef_estimates - true_coef), 1
                )
                advance(len(Y))

    noise_labels = [noise_name]
    noise_labels += ["heteroscedastic"] * (weights is not None) + ["correlated"] * (cov is not None)
    size_text = f"{repeats:,} repeats of {n:,} rows and {k - first_slope:,} slope(s)"
    labeled_estimates = xr.DataArray(
        estimates, {"estimator": list(fits), "term": list(data.names)}, ("estimator", "repeat", "term")
    )
    with show_status("Summarising the estimates", progressbar):
        table, summary = summarize_estimates(
            labeled_estimates, covered, true_coef, slice(first_slope if k > first_slope else 0, None)
        )
    return SamplingStudy(
        f"Sampling study: {size_text}; {', '.join(noise_labels)} noise",
        table,
        summary,
        labeled_estimates,
        ci_prob,
    )


def _resolve_noise_sampler(noise: str | NoiseModel | NoiseSampler) -> tuple[str, NoiseSampler]:
    """Return the name of the noise and the function that draws it at sigma = 1."""
    if isinstance(noise, Gaussian):
        noise = "normal"
    if isinstance(noise, NoiseModel):
        require_response_distribution(noise, "A study", "Pass corrected=False for asymmetric Laplace errors.")
        if noise.parameter_priors:
            names = ", ".join(noise.parameter_priors)
            raise BayeslsqError(f"A study simulates the errors, so noise needs a fixed {names}.")
        return noise.name, partial(noise.sample_errors, parameters={})
    if callable(noise):
        return "custom", noise
    require_choice("noise", noise, NOISE_SAMPLERS)
    return noise, NOISE_SAMPLERS[noise]


def _load_design(X: Any, intercept: bool, weights: Any, cov: Any) -> Dataset:
    if isinstance(X, str) or not hasattr(X, "__len__"):
        raise BayeslsqError(f"X must be an array or a frame of numbers, in memory; found {type(X).__name__}.")
    if isinstance(cov, Correlation) and cov.parameter_priors:
        example = "phi, as in AR(2, phi=[0.5, 0.2])" if isinstance(cov, AR) else "rho, as in AR1(0.7)"
        raise BayeslsqError(f"A study simulates the errors, so it needs their true {example}.")
    n = len(next(iter(X.values()), ()) if isinstance(X, Mapping) else X)
    data = load_dataset(X, np.zeros(n), {"intercept": intercept, "weights": weights, "cov": cov})
    if data.n < n:
        raise BayeslsqError("A weight of zero would give a row infinite variance. Remove those rows from X.")
    return data


def _resolve_true_coefficients(coef: Any, data: Dataset) -> Array:
    names = data.names
    if isinstance(coef, Mapping) or (isinstance(coef, pd.Series) and coef.index.inferred_type == "string"):
        if set(coef.keys()) != set(names):
            raise BayeslsqError(f"coef must name {format_names(names)}; found {format_names(coef.keys())}.")
        coef = [coef[name] for name in names]
    true_coef = pd.to_numeric(np.ravel(coef), errors="coerce").astype(float)
    if len(true_coef) != len(names) or not np.isfinite(true_coef).all():
        hint = " The intercept comes first; for none, pass intercept=False." * data.design.intercept
        raise BayeslsqError(
            f"coef must hold {len(names)} finite numbers, for {format_names(names)}; found "
            f"{np.isfinite(true_coef).sum()} among {len(true_coef)} value(s).{hint}"
        )
    return true_coef


def _assign_estimator_names(estimators: Any) -> dict[str, Any]:
    if isinstance(estimators, Mapping):
        names, specs = [str(name) for name in estimators], list(estimators.values())
    else:
        specs = list(estimators) if isinstance(estimators, list | tuple) else [estimators]
        names = [get_default_name(spec) for spec in specs]
    if not names or len(set(names)) < len(names):
        raise BayeslsqError(
            f"estimators must be one or more, with distinct names; found [{format_names(names)}]. "
            'Name them in a dict, as in {"OLS": "ols", "custom": f}.'
        )
    return dict(zip(names, specs, strict=True))


def _sample_errors(
    sample_noise: NoiseSampler, rng: np.random.Generator, count: int, experiment: Experiment
) -> Array:
    """Draw (count, n) i.i.d. errors at sigma = 1, and apply the inverse of the whitening transform."""
    rows, cov = experiment.rows, experiment.true_data.cov
    errors = np.array(sample_noise(rng, (count, len(rows))), dtype=float)
    if errors.shape != (count, len(rows)) or not np.isfinite(errors).all():
        raise BayeslsqError(
            f"noise(rng, shape) must return finite numbers of shape {(count, len(rows))}; "
            f"found shape {errors.shape}."
        )
    if cov is not None:
        errors = cov.correlate_errors(errors.T, rows.series_positions, {}).T
    return errors if rows.weights is None else errors / np.sqrt(rows.weights)
