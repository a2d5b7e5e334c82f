"""The filter with many parameter values at once, against dense linear algebra for each value."""

import numpy as np
import pytest
from statsmodels.tsa.arima_process import arma_acf

from bayeslsq.noise.series.filtering import compute_conditionals, forecast_values
from bayeslsq.noise.series.positions import compute_distances, find_segments
from bayeslsq.noise.series.state_space import build_process

DRAW_COUNT = 70


@pytest.mark.parametrize("order", [1, 2, 3, 7])
def test_conditionals_and_forecasts_of_many_draws_equal_dense_results(order):
    rng = np.random.default_rng(order)
    times, horizons = np.cumsum(rng.geometric(0.7, 30)), np.array([1, 2, 5])
    process = build_process(rng.uniform(-0.7, 0.7, (order, DRAW_COUNT)))
    values, distances = rng.normal(size=(len(times), DRAW_COUNT, 1)), compute_distances(times)
    mapped, precision = compute_conditionals(process, find_segments(distances, order), values)
    means, sds = forecast_values(process, distances, values, np.zeros(3, dtype=int), horizons)
    for draw in (0, 33, DRAW_COUNT - 1):
        acf, errors = arma_acf(np.append(1, -process.phi[draw]), [1], times[-1] + 6), values[:, draw, 0]
        inverse = np.linalg.inv(acf[np.abs(times[:, None] - times)])
        cross = acf[times[-1] + horizons[:, None] - times]
        np.testing.assert_allclose(precision[:, draw, 0], inverse.diagonal(), rtol=1e-7)
        np.testing.assert_allclose(
            mapped[:, draw, 0], inverse @ errors / inverse.diagonal() ** 0.5, atol=1e-7
        )
        np.testing.assert_allclose(means[:, draw, 0], cross @ inverse @ errors, atol=1e-7)
        np.testing.assert_allclose(sds[:, draw] ** 2, 1 - np.vecdot(cross @ inverse, cross), atol=1e-7)
