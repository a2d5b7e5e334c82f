"""`to_pymc()` has the log density of the stand-alone models and of the compiled samplers."""

import runpy

import numpy as np
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.compile.mode import Mode
from support import assert_same_posterior, simulate_regression

import bayeslsq as bl
from bayeslsq.inference.gibbs.sampler_selection import select_sampler
from bayeslsq.inference.row_starts import build_corrected_form
from models import quantile, sigma_formula, student_t

X, y = simulate_regression(40, 3, sigma=7)
WEIGHTS, COUNTS = np.linspace(1, 3, 40), np.arange(40) % 2 + 1


def list_points():
    rng = np.random.default_rng(0)
    for _ in range(5):
        point = {"intercept": rng.normal(), "beta": rng.normal(size=3), "sigma_beta": rng.normal(size=2) / 4}
        yield point | {name: rng.uniform(2, 9) for name in ("sigma", "nu")}


def evaluate_log_density(model):
    model = remove_value_transforms(model)
    density = model.compile_fn(model.logp(), mode=Mode("py", "fast_compile"))
    return np.array([density({v.name: point[v.name] for v in model.value_vars}) for point in list_points()])


@pytest.mark.parametrize(
    ("build_reference_model", "options"),
    [
        (lambda: student_t.build_model(X, y), {"noise": "student_t"}),
        (lambda: quantile.build_model(X, y, 0.8), {"noise": bl.Quantile(0.8, corrected=False)}),
        (lambda: sigma_formula.build_model(X, y, X[:, :2]), {"sigma_formula": "x0 + x1"}),
    ],
    ids=["student_t", "quantile", "sigma_formula"],
)
def test_same_log_density_as_the_textbook_model(build_reference_model, options):
    actual = evaluate_log_density(bl.Model(X, y, **options).to_pymc())
    assert np.ptp(actual - evaluate_log_density(build_reference_model())) < 1e-9


def test_corrected_quantile_has_the_samplers_density():
    model = bl.Model(
        X, y, noise=bl.Quantile(0.7), prior=bl.Normal(scale=3, mu=1), weights=WEIGHTS, frequencies=COUNTS
    )
    form = build_corrected_form(model.problem)
    thetas = [form.to_theta(np.append(point["intercept"], point["beta"])) for point in list_points()]
    expected = [form.compute_log_density(theta, {"sigma": form.sigma}) for theta in thetas]
    assert np.ptp(evaluate_log_density(model.to_pymc()) - expected) < 1e-9


def test_mode_jumps_use_the_exported_density():
    options = {"sigma_formula": "x0 + x1", "sigma": bl.HalfCauchy(5), "weights": WEIGHTS}
    model = bl.Model(X, y, noise="student_t", prior=bl.Laplace(tau=0.5), **options)
    sampler, noise, expected = select_sampler(model.problem)[0], model.problem.noise, []
    for point in list_points():
        theta = np.roll(
            build_corrected_form(model.problem).to_theta(np.append(point["intercept"], point["beta"])), -1
        )
        parameters = point | dict(zip(noise.element_names, point["sigma_beta"], strict=True))
        log_jacobian = np.log(point["nu"]) - noise.center @ point["sigma_beta"]
        expected.append(sampler.compute_log_density(theta, parameters) - log_jacobian)
    assert np.ptp(evaluate_log_density(model.to_pymc()) - expected) < 1e-9


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"noise": "student_t", "sigma_formula": "x0 + x1", "prior": bl.Laplace()},
        {"noise": bl.Quantile(0.8), "prior": bl.Normal()},
    ],
    ids=["student_t", "quantile"],
)
def test_nuts_agrees_with_gibbs(options):
    model = bl.Model(X, y, weights=WEIGHTS, **options)
    assert_same_posterior(model.sample(random_seed=0), model.sample(random_seed=0, method="nuts"))


@pytest.mark.slow
@pytest.mark.parametrize("module", [student_t, quantile, sigma_formula])
def test_reference_model_runs_as_a_script(module, capsys):
    runpy.run_path(module.__file__, run_name="__main__")
    assert "beta[0]" in capsys.readouterr().out
