"""Inclusion probabilities equal those of BMS, and Bayes factors those of BayesFactor: write_expected.R."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayeslsq as bl


def read_table(name):
    return pd.read_csv(Path(__file__).parent / f"{name}.csv")


@pytest.mark.parametrize(
    ("column", "prior"),
    [
        ("uniform", bl.SpikeSlab(bl.GPrior(g=47), 0.5)),
        ("beta_binomial", bl.SpikeSlab(bl.GPrior(g=225), bl.Beta(1, 2))),
    ],
)
def test_uscrime_inclusion_equals_bms(column, prior):
    crime, expected = read_table("uscrime"), read_table("uscrime_inclusion").set_index("term")[column]
    crime = np.log(crime.assign(So=np.exp(crime["So"])))
    model = bl.Model(crime.drop(columns="y"), crime["y"], prior=prior)
    actual = model.compute_inclusion_probabilities(model.sample(random_seed=0))
    assert actual.to_dict() == pytest.approx(expected.to_dict(), abs=1e-10)
    sampled = model.compute_inclusion_probabilities(model.sample(4000, random_seed=0, method="gibbs"))
    assert sampled.values == pytest.approx(expected.values, abs=0.02)


def test_attitude_bayes_factors_equal_bayesfactor():
    attitude, expected = read_table("attitude"), read_table("attitude_bayes_factors")
    null_model = bl.Model("rating ~ 1", attitude)
    models = [bl.Model(f"rating ~ {terms}", attitude, prior=bl.GPrior()) for terms in expected["terms"]]
    actual = [bl.compute_log_bayes_factor(model, null_model) for model in models]
    assert actual == pytest.approx(expected["log_bayes_factor"].tolist(), abs=1e-5)

    # With equal prior probabilities, the model average's Bayes factor is the mean over all 64 subsets.
    average = bl.Model("rating ~ .", attitude, prior=bl.SpikeSlab(bl.GPrior(), 0.5))
    expected_average = np.log((1 + np.exp(expected["log_bayes_factor"]).sum()) / 64)
    assert bl.compute_log_bayes_factor(average, null_model) == pytest.approx(expected_average, abs=1e-5)
