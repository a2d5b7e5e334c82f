"""The routes for wide data under a Laplace prior, against each other."""

import numpy as np
import pytest
import xarray as xr
from support import assert_same_posterior

import bayeslsq as bl
from bayeslsq.inference.gibbs import dual_sampler, sampler_selection


def simulate_model(row_count, column_count, noise_sd, **options):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count))
    y = X[:, :3].sum(axis=1) + noise_sd * rng.normal(size=row_count)
    return bl.Model(X, y, **{"prior": bl.Laplace()} | options)


def select_terms(idata):
    return xr.DataTree.from_dict({"posterior": idata["posterior"].to_dataset().isel(term=slice(8))})


@pytest.mark.parametrize("shape", [(110, 115), (15, 150)])
def test_dual_sweep_matches_coordinate_moves(shape, monkeypatch):
    model = simulate_model(*shape, 2.0, prior=bl.Laplace(tau=bl.HalfNormal(0.1)))
    results = []
    for uses_coordinates in (False, True):
        monkeypatch.setattr(
            sampler_selection, "prefers_coordinates", lambda form, value=uses_coordinates: value
        )
        results.append(model.sample(random_seed=0))
        assert ("coordinates" in results[-1].attrs["sampler"]) == uses_coordinates
    assert_same_posterior(*map(select_terms, results))


@pytest.mark.parametrize(("noise_sd", "expected"), [(2.0, "CoordinateSampler"), (1e-3, "DualSampler")])
def test_coordinate_moves_require_a_fit_far_from_interpolation(noise_sd, expected):
    sampler = sampler_selection.select_sampler(simulate_model(150, 155, noise_sd).problem)[0]
    assert type(sampler).__name__ == expected


@pytest.mark.parametrize("unit", [1.0, 1e-30])
def test_single_precision_changes_a_sweep_far_less_than_its_randomness(unit, monkeypatch):
    rng = np.random.default_rng(0)
    X, y = unit * rng.normal(size=(30, 600)), rng.normal(size=30)
    problem, thetas = bl.Model(X, y, prior=bl.Laplace(tau=1 / unit), sigma=1.0).problem, []
    for max_condition in (dual_sampler._MAX_SINGLE_CONDITION, 0):
        monkeypatch.setattr(dual_sampler, "_MAX_SINGLE_CONDITION", max_condition)
        sampler = sampler_selection.select_sampler(problem)[0]
        draws = sampler.allocate_draws(1)
        sampler.advance_chain(sampler.create_chain(np.random.default_rng(1), 0), 1, draws)
        thetas.append(draws.theta[0] * unit)
    assert 0 < np.abs(thetas[0] - thetas[1]).max() < 1e-5
    assert np.abs(X / unit @ (thetas[0] - thetas[1])).max() < 1e-3  # the fit's posterior sd is about 1
