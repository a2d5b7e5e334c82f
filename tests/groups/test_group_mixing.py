"""The sweeps mix without thinning on the designs that defeat one-at-a-time Gibbs sampling."""

import json
from dataclasses import replace

import arviz_stats
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import bayeslsq as bl
from bayeslsq.inference.groups import samplers
from tests.calibration import compute_p_value
from tests.groups.dense_posterior import get_draws
from tests.groups.group_calibration import GROUP_CASES, run_group_calibration


def make_design(**sds):
    """Return 720 rows of unit noise, with effects of the given sd for each grouping."""
    rng, i = np.random.default_rng(0), np.arange(720)
    data = pd.DataFrame({"top": i // 120, "mid": i // 24, "low": i // 4, "x": rng.normal(size=720)})
    data = data.assign(other=i % 8, within=4 * data.top + i % 4, cell=8 * data.top + i % 8)
    data = data.assign(z=rng.normal(size=30)[data.mid], year=2000 + i % 24)
    effects = sum(sd * rng.normal(size=180)[data[name]] for name, sd in sds.items())
    return data.assign(y=data.x + effects + rng.normal(size=720))


@pytest.mark.parametrize(
    ("terms", "sds", "options"),
    [
        ("z + (1 | mid)", {"mid": 1000}, {}),
        ("z + (x | mid)", {"mid": 0}, {}),
        ("year + (year | mid)", {"mid": 3}, {}),
        ("z + (1 | top) + (1 | mid) + (1 | low)", {"top": 100, "mid": 50, "low": 20}, {}),
        ("z + (1 | mid) + (1 | other)", {"mid": 100, "other": 100}, {"prior": bl.Horseshoe()}),
        ("0 + (1 | mid) + (1 | within)", {"mid": 100, "within": 100}, {}),
        ("(1 | top) + (1 | other) + (1 | cell)", {"top": 50, "other": 50, "cell": 20}, {}),
    ],
)
def test_chains_mix(terms, sds, options):
    idata = bl.Model(f"y ~ x + {terms}", make_design(**sds), **options).sample(random_seed=1)
    draws = np.dstack([get_draws(idata, name) for name in ("coef", "sigma", "group_sd", "group_effect")])
    assert json.loads(idata.attrs["sampler"])["thin"] <= 4
    assert arviz_stats.ess(draws, chain_axis=0, draw_axis=1, method="mean").min() > 600


def test_chunks_and_frequencies_give_the_same_posterior():
    data, formula = make_design(mid=1).assign(repeats=np.tile([1, 2, 3], 240)), "y ~ x + z + (x | mid)"
    expected = bl.Model(formula, data.loc[data.index.repeat(data.repeats)]).sample(random_seed=1)
    chunked = bl.Model(formula, dd.from_pandas(data, npartitions=3), frequencies="repeats")
    actual = chunked.sample(random_seed=1)
    for name in ("coef", "sigma", "group_sd", "group_corr", "group_effect"):
        first, second = get_draws(expected, name), get_draws(actual, name)
        assert (
            np.abs(first.mean(axis=(0, 1)) - second.mean(axis=(0, 1))) < 0.12 * first.std(axis=(0, 1))
        ).all()


def test_draws_do_not_depend_on_cores():
    model = bl.Model("y ~ x + (x | low) + (1 | other)", make_design(low=1))
    first, second = (model.sample(random_seed=1, cores=cores).posterior for cores in (1, 2))
    assert first.to_dataset().equals(second.to_dataset())


@pytest.mark.slow
@pytest.mark.parametrize("name", GROUP_CASES)
def test_ranks_are_uniform(name):
    assert compute_p_value(run_group_calibration(GROUP_CASES[name], 150)) > 0.01 / len(GROUP_CASES)


@pytest.mark.slow
def test_injected_fault_is_detected(monkeypatch):
    """sigma's density counts each effect as a further row."""
    original = samplers.build_standard_form
    monkeypatch.setattr(samplers, "build_standard_form", lambda p: replace(original(p), n=p.data.n + 3))
    assert compute_p_value(run_group_calibration(GROUP_CASES["3 groups"], 150)) < 0.01 / len(GROUP_CASES)
