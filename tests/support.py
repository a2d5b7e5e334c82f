"""Shared test data and Monte Carlo assertions."""

import arviz as az
import numpy as np
import pandas as pd

FOUR_ROWS = pd.DataFrame({"x": [-1.0, -1, 1, 1], "y": [7.0, 9, 11, 13]})  # OLS: intercept 10, slope 2, RSS 4
DIABETES_FORMULA = "progression ~ ."


def simulate_regression(n, p, seed=0, sigma=1.0, correlation=0.5, signal_count=3):
    """Return equicorrelated `X` with unequal means, and `y` with `signal_count` slopes near `sigma`."""
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - correlation) * rng.normal(size=(n, p)) + np.sqrt(correlation) * rng.normal(size=(n, 1))
    X += rng.normal(size=p)
    beta = np.where(np.arange(p) < signal_count, rng.choice([-1, 1], p) * rng.uniform(0.5, 1.5, p), 0)
    return X, sigma * (2 + X @ beta + rng.normal(size=n))


def add_intercept(X):
    return np.column_stack([np.ones(len(X)), X])


def export_unwhitened(model):
    """Return `model.to_pymc()` without its linear transforms, so that points hold the coefficients."""
    from pymc.model.transform.conditioning import remove_value_transforms

    exported = model.to_pymc()
    transforms = exported.rvs_to_transforms
    variables = [rv for rv in exported.free_RVs if getattr(transforms[rv], "name", None) == "whitened"]
    return remove_value_transforms(exported, variables)


def get_scalar_draws(idata):
    """Map each scalar parameter's name to its draws, of shape (chain, draw)."""
    draws = {}
    for name, values in idata["posterior"].data_vars.items():
        if values.ndim == 2:
            draws[name] = values.values
        else:
            draws |= {f"{name}[{j}]": values.values[..., j] for j in range(values.shape[-1])}
    return draws


def compute_mean_and_mcse(values):
    """Return the mean of (chain, draw) `values` and its Monte Carlo standard error (MCSE), from ArviZ."""
    return values.mean(), float(az.mcse(values.astype(float), method="mean"))


def assert_mean(values, expected, label=""):
    mean, mcse = compute_mean_and_mcse(values)
    assert abs(mean - expected) < 4.5 * mcse, (
        f"{label}: {mean} is {(mean - expected) / mcse:.1f} standard errors off"
    )


def assert_same_posterior(first, second):
    """Assert equal probability, within 4.5 MCSE, below each parameter's pooled 10%, 50% and 90% quantiles."""
    first, second = get_scalar_draws(first), get_scalar_draws(second)
    assert first.keys() == second.keys()
    for name, values in first.items():
        for threshold in np.quantile(np.append(values, second[name]), [0.1, 0.5, 0.9]):
            (first_mass, first_mcse), (second_mass, second_mcse) = (
                compute_mean_and_mcse(values < threshold),
                compute_mean_and_mcse(second[name] < threshold),
            )
            assert abs(first_mass - second_mass) < 4.5 * np.hypot(first_mcse, second_mcse), (
                name,
                first_mass,
                second_mass,
            )
