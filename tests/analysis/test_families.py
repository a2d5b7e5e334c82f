"""The analyses under blocks of `term_priors`, and under families that the package does not define."""

from dataclasses import dataclass

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats

import bayeslsq as bl
from bayeslsq.noise.laplace import LaplaceNoise
from bayeslsq.noise.protocol import NoiseModel
from bayeslsq.priors import Prior, PriorBlock

pytestmark = pytest.mark.filterwarnings("ignore::bayeslsq.ConvergenceWarning")
FORMULA = "y ~ a + b + c + d"
DATA = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 5)), columns=list("yabcd")).eval(
    "y = y + a + c"
)


class LogisticNoise(NoiseModel):
    name = "logistic"

    def compute_log_density(self, values, scale, parameters):
        return stats.logistic.logpdf(values, scale=scale)

    def compute_quantiles(self, probabilities, parameters):
        return stats.logistic.ppf(probabilities)

    def compute_variance(self, parameters):
        return np.pi**2 / 3

    def build_pymc_distribution(self, mean, scale, parameters):
        raise NotImplementedError


class RenamedLaplaceNoise(LaplaceNoise):
    name = "double exponential"


class LogisticBlock(PriorBlock):
    family = "Logistic"

    def compute_log_density(self, values, scale):
        return stats.logistic.logpdf(values, scale=scale)

    def sample_values(self, rng, shape):
        return rng.logistic(size=shape)

    def build_pymc_distribution(self, center, scale):
        raise NotImplementedError


@dataclass(frozen=True, repr=False)
class Logistic(Prior):
    def bind_columns(self, context, column_indices):
        count = len(column_indices)
        return LogisticBlock(column_indices=column_indices, center=np.zeros(count), unit=np.ones(count))


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("analyze", [bl.prior_path, bl.plot_geometry])
@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"noise": LogisticNoise()}, "the noise is Logistic"),
        ({"prior": Logistic()}, "the prior is Logistic"),
        ({"prior": bl.Normal(), "term_priors": {"a": Logistic()}}, "the prior of 'a' is Logistic"),
    ],
)
def test_family_without_a_penalty_is_refused_before_sampling(analyze, options, reason):
    with pytest.raises(bl.BayeslsqError, match=f"{analyze.__name__} needs the posterior mode, but {reason}"):
        analyze(bl.Model(FORMULA, DATA, **options))


def test_assumption_checks_depend_on_the_loss_and_not_on_the_name():
    with pytest.raises(bl.BayeslsqError, match="cannot be checked under Logistic noise"):
        bl.check_assumptions(FORMULA, DATA, noise=LogisticNoise())
    renamed, original = (
        bl.check_assumptions(FORMULA, DATA, noise=noise, weights=np.linspace(1, 3, 60))
        for noise in (RenamedLaplaceNoise(), "laplace")
    )
    assert str(renamed) == str(original)


def test_study_simulates_a_noise_model():
    study = bl.sampling_study(DATA[["a"]], [0, 1], noise=LogisticNoise(), estimators=["ols"], random_seed=0)
    variance, se = study.summary.loc["OLS", ["variance", "variance_se"]]
    assert variance == pytest.approx(np.pi**2 / 3 / (59 * DATA["a"].var()), abs=3 * se)
    with pytest.raises(bl.BayeslsqError, match=r"Logistic\(\) is not an estimator"):
        bl.sampling_study(DATA[["a"]], [0, 1], estimators=[Logistic()])


@pytest.mark.parametrize("row_count", [50, 150])
def test_study_errors_have_the_ar1_covariance(row_count):
    x = np.linspace(-1, 1, row_count)
    study = bl.sampling_study(x[:, None], [0, 1], cov=bl.AR1(0.7), estimators=["ols"], random_seed=0)
    covariance = 0.7 ** np.abs(np.subtract.outer(range(row_count), range(row_count)))
    variance, se = study.summary.loc["OLS", ["variance", "variance_se"]]
    assert variance == pytest.approx(x @ covariance @ x / (x @ x) ** 2, abs=3 * se)


def test_block_scales_appear_in_the_tables_plot_and_report(tmp_path):
    term_priors = {("c", "d"): bl.Normal(), "b": bl.Laplace()}
    comparison = bl.compare(
        FORMULA, DATA, priors=[bl.Flat(), bl.Normal()], term_priors=term_priors, random_seed=0
    )
    draws = comparison.idata["flat"].posterior["block_tau"].sel(block="c, d")
    median, lower, upper = np.quantile(draws, [0.5, 0.025, 0.975])
    assert comparison.summary.loc["flat", "block_tau[c, d]"] == pytest.approx(median)
    assert comparison.block_tau.iloc[0].tolist() == ["flat", "c, d", median, lower, upper]
    comparison.to_html(tmp_path / "report.html")
    for text in (str(comparison), (tmp_path / "report.html").read_text(encoding="utf-8")):
        assert f"[{lower:.3g}, {upper:.3g}]" in text
    axes = comparison.plot().axes[-1]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["c, d", "b"]
    np.testing.assert_allclose(axes.collections[0].get_segments()[0][:, 0], [lower, upper])


@pytest.mark.parametrize("noise", ["normal", "laplace"])
@pytest.mark.parametrize("prior", [bl.Normal(tau=0.3), bl.Laplace()])
def test_path_passes_through_the_mode_under_term_priors(prior, noise):
    term_priors = {("c", "d"): bl.Laplace(), "b": bl.Normal(scale=0.1, mu=1)}
    model = bl.Model(FORMULA, DATA, prior=prior, term_priors=term_priors, noise=noise)
    idata = model.sample(200, random_seed=0)
    path = bl.prior_path(model, idata, alphas=2, draws=50, random_seed=0)
    alpha = path.reference_alphas["learned" if prior == bl.Laplace() else "this model"]
    np.testing.assert_allclose(
        path.table["mode"][path.table["alpha"] == alpha], model.mode(idata).coef, atol=1e-6
    )


def test_path_of_chunked_data_marks_cross_validation():
    model = bl.Model(FORMULA, dd.from_pandas(DATA, 2), prior=bl.Normal(alpha=1))
    alpha = bl.prior_path(model, alphas=2).reference_alphas["cross-validated"]
    assert alpha == pytest.approx(bl.ridge(FORMULA, DATA, alpha="cv").alpha)
