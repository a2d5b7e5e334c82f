"""Jobs with group effects, absorbed effects, sandwich errors, other noise models and sparse designs."""

from contextlib import redirect_stdout
from functools import cache, partial

import mixedlm_rs
import numpy as np
import pandas as pd
import polars as pl
import pyfixest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import sparse
from sklearn import linear_model as sk
from statsmodels.miscmodels.tmodel import TLinearModel

import bayeslsq as bl
from bayeslsq.sklearn import BayesianRegressor
from benchmarks.interfaces.commands import make_cli_command, make_script_command

TITLE = "Structured models: speed over any alternative, and our CPU time"
SIZES = {"1,000 rows": (1_000,), "10,000 rows": (10_000,)}
NUMERIC_COLUMNS = ["income", "age", "dose", "share"]
FORMULA = "y ~ income + age + dose + share + site"
MODELS = {
    "group intercepts": (FORMULA + " + (1 | firm)", {}),
    "group slopes": (FORMULA + " + (dose | firm)", {}),
    "crossed groups": (FORMULA + " + (1 | firm) + (1 | region)", {}),
    "absorbed effects": (FORMULA + " | firm + region", {}),
    "clusters": (FORMULA, {"cluster": "firm"}),
    "Student-t": (FORMULA, {"noise": "student_t"}),
    "quantile": (FORMULA, {"noise": bl.Quantile(0.8)}),
    "sigma_formula": (FORMULA, {"sigma_formula": "share + site"}),
    "AR(2) panel": (FORMULA, {"cov": bl.AR(2, time="day", group="firm")}),
}
MIXED_SCRIPT = """
import sys, pandas as pd, statsmodels.formula.api as smf
print(smf.mixedlm(sys.argv[2], pd.read_csv(sys.argv[1]), groups="firm").fit().summary())
"""


def simulate_table(row_count):
    """Simulate a shuffled panel with log-normal firm sizes, 20 rows a firm on average, and gaps in time."""
    rng = np.random.default_rng(row_count)
    firm_count = row_count // 20
    shares = rng.lognormal(0, 1, firm_count)
    firm = np.sort(rng.choice(firm_count, row_count, p=shares / shares.sum()))
    region = np.minimum(rng.geometric(0.1, row_count), 30) - 1
    data = pd.DataFrame(
        {
            "income": rng.lognormal(10, 1, row_count),
            "age": rng.uniform(18, 80, row_count),
            "dose": rng.gamma(2, 3, row_count),
            "share": rng.beta(1, 8, row_count),
            "site": rng.choice(["north", "east", "south", "west"], row_count, p=[0.6, 0.25, 0.1, 0.05]),
            "firm": [f"firm {code}" for code in firm],
            "region": [f"region {code}" for code in region],
            "day": np.cumsum(rng.geometric(0.9, row_count)),
        }
    )
    effects = rng.normal(0, (1, 0.1), (firm_count, 2))[firm]
    data["y"] = (
        data[NUMERIC_COLUMNS] @ [2e-5, 0.03, 0.2, -3]
        + (data.site == "east")
        + effects[:, 0]
        + effects[:, 1] * data.dose
        + rng.normal(0, 0.5, 30)[region]
        + np.exp(data.share) * rng.standard_t(5, row_count)
    )
    return data.sample(frac=1, random_state=0, ignore_index=True)


def compute_standard_errors(estimator, *arguments, **options):
    return estimator(*arguments, **options).se


def fit_t_linear_model(y, A):
    with redirect_stdout(None):  # its constructor prints
        return TLinearModel(y, A).fit(method="bfgs", disp=False).bse


def iter_classical_jobs(data, csv, parquet):
    X, y, labels = data[NUMERIC_COLUMNS].to_numpy(), data.y.to_numpy(), data.firm.to_numpy()
    A, run_ols = sm.add_constant(X), partial(partial, compute_standard_errors, bl.ols)

    def fit_mixedlm(table, slopes=None):
        return mixedlm_rs.mixedlm(FORMULA, table, groups=table["firm"], re_formula=slopes).fit().bse

    intercepts, absorbed = MODELS["group intercepts"][0], MODELS["absorbed effects"][0]
    yield "REML, intercepts", run_ols(intercepts, data), "mixedlm-rs", lambda: fit_mixedlm(data)
    yield "REML, CSV", run_ols(intercepts, csv), "pandas + mixedlm-rs", lambda: fit_mixedlm(pd.read_csv(csv))
    yield (
        "REML, slopes",
        run_ols(MODELS["group slopes"][0], data),
        "mixedlm-rs",
        lambda: fit_mixedlm(data, "~dose"),
    )
    yield "REML, crossed", run_ols(MODELS["crossed groups"][0], data), "", None
    yield (
        "Absorbed effects, clustered, Parquet",
        run_ols(absorbed, parquet, cluster="firm"),
        "pandas + pyfixest",
        lambda: pyfixest.feols(absorbed, pd.read_parquet(parquet), vcov={"CRV1": "firm"}, lean=True).se(),
    )
    for name, options, peer_options in (
        ("HC3", {"cov_type": "HC3"}, {}),
        ("HAC", {"cov_type": "HAC", "max_lag": 8}, {"cov_kwds": {"maxlags": 8}}),
    ):
        yield (
            f"{name}, arrays",
            run_ols(X, y, **options),
            "statsmodels",
            lambda kind=name, extra=peer_options: sm.OLS(y, A).fit(cov_type=kind, **extra).bse,
        )
    yield (
        "Clusters, arrays",
        run_ols(X, y, cluster=labels),
        "statsmodels",
        lambda: sm.OLS(y, A).fit(cov_type="cluster", cov_kwds={"groups": pd.factorize(labels)[0]}).bse,
    )
    yield (
        "Two-way clusters, formula",
        run_ols(FORMULA, data, cluster=["firm", "region"]),
        "pyfixest",
        lambda: pyfixest.feols(FORMULA, data, vcov={"CRV1": "firm + region"}, lean=True).se(),
    )
    yield (
        "Student-t regression, arrays",
        lambda: bl.mle(X, y, noise="student_t").se,
        "statsmodels",
        lambda: fit_t_linear_model(y, A),
    )
    yield (
        "Quantile regression, arrays",
        lambda: bl.lad(X, y, quantile=0.8).se,
        "statsmodels",
        lambda: sm.QuantReg(y, A).fit(0.8).bse,
    )
    for name in ("sigma_formula", "AR(2) panel"):
        yield f"REML, {name}", run_ols(FORMULA, data, **MODELS[name][1]), "", None
    yield (
        "AR(2), arrays",
        run_ols(X, y, cov=bl.AR(2)),
        "GLSAR, iterated",
        lambda: sm.GLSAR(y, A, 2).iterative_fit(50, 1e-8).bse,
    )
    design = sparse.csr_array(pd.get_dummies(data[["dose", "firm", "region"]], dtype=float).to_numpy())
    yield "Ridge, sparse X", lambda: bl.ridge(design, y), "scikit-learn", lambda: sk.Ridge().fit(design, y)
    yield (
        "Lasso, sparse X",
        lambda: bl.lasso(design, y, alpha=0.002),
        "scikit-learn",
        lambda: sk.Lasso(0.002).fit(design, y),
    )
    yield (
        "Estimator, ridge prior, sparse X",
        lambda: BayesianRegressor(bl.Normal(alpha=1)).fit(design, y).predict(design),
        "Ridge",
        lambda: sk.Ridge().fit(design, y).predict(design),
    )
    yield (
        "Estimator, learned prior, sparse X",
        lambda: BayesianRegressor().fit(design, y).predict(design),
        "BayesianRidge, dense X",
        lambda: sk.BayesianRidge().fit(design.toarray(), y).predict(design),
    )
    yield (
        "Estimator, quantile",
        lambda: BayesianRegressor(noise=bl.Quantile(0.8), random_state=0).fit(X, y).predict(X),
        "QuantileRegressor",
        lambda: sk.QuantileRegressor(quantile=0.8, alpha=0).fit(X, y).predict(X),
    )


def iter_query_jobs(data):
    formula = FORMULA + " + dose:site"
    estimate, fit = bl.ols(formula, data), smf.ols(formula, data).fit()
    hypotheses = ["age = dose", "share = 0"]
    yield (
        "F test",
        lambda: estimate.test_hypothesis(hypotheses),
        "statsmodels",
        lambda: fit.f_test(hypotheses),
    )
    yield (
        "Marginal effects",
        lambda: estimate.compute_marginal_effects("dose"),
        "statsmodels, two predictions",
        lambda: (fit.predict(data.assign(dose=data.dose + 1)) - fit.predict(data)).mean(),
    )
    yield (
        "Prediction intervals",
        lambda: estimate.predict_interval(data),
        "statsmodels",
        lambda: fit.get_prediction(data).summary_frame(),
    )


def iter_posterior_jobs(name, data, path):
    formula, options = MODELS[name]

    def sample_posterior():
        model = bl.Model(formula, data, **options)
        return model, model.sample(random_seed=1)

    get_posterior = cache(sample_posterior)

    def predict_rows():
        model, idata = get_posterior()
        # Neither a working likelihood nor a sandwich gives a distribution for the response.
        return model.predict(idata, later_rows, kind="response" if has_distribution else "mean")

    def save_and_load():
        bl.save_model(*get_posterior(), path)
        return bl.load_model(path)

    later_rows = data.assign(day=data.groupby("firm").day.transform("max") + 1 + data.index % 5)
    has_distribution = name not in ("clusters", "quantile")
    yield f"Draws, {name}", sample_posterior, "", None
    yield f"Prediction, {name}", predict_rows, "", None
    if has_distribution:
        yield f"LOO, {name}", lambda: bl.Model.loo(*get_posterior()), "", None
    yield f"Checks, {name}", lambda: bl.check_assumptions(formula, data, **options), "", None
    if name in ("crossed groups", "AR(2) panel"):
        yield f"Save and load, {name}", save_and_load, "", None


def iter_jobs(data, directory):
    """Yield each job's name, its bayeslsq call, and the alternative's name and call, which may be None."""
    csv, parquet, output = directory / "data.csv", directory / "data.parquet", directory / "model.nc"
    pl.from_pandas(data).write_csv(csv)
    data.to_parquet(parquet)
    yield from iter_classical_jobs(data, csv, parquet)
    yield from iter_query_jobs(data)
    for name in MODELS:
        yield from iter_posterior_jobs(name, data, output)
    yield (
        "Command line, group intercepts",
        make_cli_command("sample", csv, MODELS["group intercepts"][0], "--out", output),
        "a statsmodels script",
        make_script_command(MIXED_SCRIPT, csv, FORMULA),
    )
