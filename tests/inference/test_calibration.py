"""Short simulation-based calibration, with fault injection to verify its power."""

import pytest
from calibration import CASES, LINE_CASES, compute_p_value, run_calibration
from faults import FAULTS, inject_fault, omit_normalizing_constant

REPLICATION_COUNT = 150
SIGNIFICANCE_LEVEL = 0.01 / len(CASES)


# One case for each sweep. The others run with -m slow.
DEFAULT_CASES = {
    "normal alpha, tall",
    "normal learned, wide",
    "normal learned, Gibbs, tall",
    "Laplace tau, tall",
    "Laplace learned, wide",
    "Laplace noise, Laplace learned, tall",
    "horseshoe, one group",
    "horseshoe, wide",
    "blocks, tall",
    "elastic net, tall",
    "bounds, tall",
    "rho, normal alpha",
    "rho, Laplace alpha",
}


def mark_slow_cases(names):
    return [pytest.param(name, marks=[pytest.mark.slow] * (name not in DEFAULT_CASES)) for name in names]


@pytest.mark.parametrize("name", mark_slow_cases(CASES))
def test_ranks_are_uniform(name):
    replication_count = REPLICATION_COUNT // 3 if name in LINE_CASES else REPLICATION_COUNT
    assert compute_p_value(run_calibration(CASES[name], replication_count)) > SIGNIFICANCE_LEVEL


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    "name",
    mark_slow_cases(
        ["normal alpha, tall", "Laplace tau, tall", "Laplace noise, Laplace tau, wide", "rho, normal learned"]
    ),
)
def test_injected_fault_is_detected(name, fault, monkeypatch):
    FAULTS[fault](monkeypatch)
    assert compute_p_value(run_calibration(CASES[name], REPLICATION_COUNT)) < SIGNIFICANCE_LEVEL


def test_injected_fault_is_detected_under_the_horseshoe(monkeypatch):
    FAULTS["wrong shape"](monkeypatch)
    assert (
        compute_p_value(run_calibration(CASES["horseshoe, one group"], REPLICATION_COUNT))
        < SIGNIFICANCE_LEVEL
    )


@pytest.mark.parametrize("name", ["elastic net, tall", "bounds, tall"])
def test_omitted_normalizing_constant_is_detected(name, monkeypatch):
    inject_fault(monkeypatch, omit_normalizing_constant)
    assert compute_p_value(run_calibration(CASES[name], REPLICATION_COUNT // 3)) < SIGNIFICANCE_LEVEL
