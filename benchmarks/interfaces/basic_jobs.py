"""Jobs with independent errors or AR(1), and no group effects, through every interface."""

import arviz as az
import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from scipy.linalg import toeplitz
from sklearn import linear_model as sk
from statsmodels.stats import diagnostic, outliers_influence, stattools

import bayeslsq as bl
from bayeslsq.sklearn import BayesianRegressor
from benchmarks.interfaces.commands import make_cli_command, make_script_command

TITLE = "Speed over the alternative, and our CPU time"
SIZES = {"300 x 9": (300, 6), "100,000 x 23": (100_000, 20)}
ALPHAS = np.geomspace(1e-2, 1e8, 30)
SCRIPT = """
import sys, pandas as pd, statsmodels.formula.api as smf
print(smf.ols(sys.argv[2], pd.read_csv(sys.argv[1])).fit().summary())
"""


def simulate_table(n, p):
    rng = np.random.default_rng(n)
    X = (rng.lognormal(0, 0.6, (n, p)) + rng.normal(size=(n, 1))) * 10 ** rng.uniform(-1, 3, p)
    data = pd.DataFrame(X, columns=[f"v{j}" for j in range(p)])
    data["site"] = rng.choice(["north", "east", "south", "west"], n)
    return data.assign(
        y=X @ (rng.normal(size=p) / X.std(axis=0)) + (data.site == "east") + 2 * rng.normal(size=n)
    )


def run_statsmodels_checks(y, A):
    fit = sm.OLS(y, A).fit()
    inflation = [outliers_influence.variance_inflation_factor(A, j) for j in range(1, A.shape[1])]
    tests = (
        diagnostic.linear_reset(fit),
        diagnostic.het_breuschpagan(fit.resid, A),
        stattools.omni_normtest(fit.resid),
    )
    return inflation, tests, stattools.durbin_watson(fit.resid), fit.get_influence().cooks_distance


def iter_jobs(data, directory):
    """Yield each job's name, its bayeslsq call, and the alternative's name and call."""
    formula = "y ~ " + " + ".join(data.columns[:-1])
    A = np.ascontiguousarray(formulaic.model_matrix(formula, data).rhs, dtype=float)
    X, y, weights = np.ascontiguousarray(A[:, 1:]), data.y.to_numpy(), 1 + np.arange(len(data)) % 3
    csv, parquet, workbook = (directory / f"data.{kind}" for kind in ("csv", "parquet", "xlsx"))
    subset = slice(min(len(data), 2000))
    pl.from_pandas(data).write_csv(csv)
    data.to_parquet(parquet)
    data[subset].to_excel(workbook, index=False)
    cov = toeplitz(0.5 ** np.arange(subset.stop)) + 0.1

    def fit_statsmodels(table):
        return smf.ols(formula, table).fit().bse

    def fit_with_formulaic(estimator):
        matrices = formulaic.model_matrix(formula, data)
        return estimator.fit(matrices.rhs, matrices.lhs)

    yield "OLS, arrays", lambda: bl.ols(X, y).se, "statsmodels", lambda: sm.OLS(y, A).fit().bse
    yield "OLS, formula", lambda: bl.ols(formula, data).se, "statsmodels", lambda: fit_statsmodels(data)
    polars_data = pl.from_pandas(data)
    yield (
        "OLS, Polars",
        lambda: bl.ols(formula, polars_data).se,
        "statsmodels",
        lambda: fit_statsmodels(polars_data.to_pandas()),
    )
    for name, path, read in (
        ("CSV", csv, pd.read_csv),
        ("Parquet", parquet, pd.read_parquet),
        ("xlsx, up to 2,000 rows", workbook, pd.read_excel),
    ):
        yield (
            f"OLS, {name}",
            lambda p=path: bl.ols(formula, p).se,
            "pandas + statsmodels",
            lambda p=path, r=read: fit_statsmodels(r(p)),
        )
    yield (
        "WLS",
        lambda: bl.ols(X, y, weights=weights).se,
        "statsmodels",
        lambda: sm.WLS(y, A, weights).fit().bse,
    )
    yield (
        "GLS, up to 2,000 rows",
        lambda: bl.ols(X[subset], y[subset], cov=cov).se,
        "statsmodels",
        lambda: sm.GLS(y[subset], A[subset], cov).fit().bse,
    )
    yield (
        "Estimating rho",
        lambda: bl.ols(X, y, cov=bl.AR1()).se,
        "GLSAR, iterated",
        lambda: sm.GLSAR(y, A, 1).iterative_fit(50, 1e-8).bse,
    )
    yield (
        "Ridge, formula",
        lambda: bl.ridge(formula, data),
        "formulaic + scikit-learn",
        lambda: fit_with_formulaic(sk.Ridge()),
    )
    yield (
        "Lasso, formula",
        lambda: bl.lasso(formula, data),
        "formulaic + scikit-learn",
        lambda: fit_with_formulaic(sk.Lasso()),
    )
    yield (
        "LAD, formula",
        lambda: bl.lad(formula, data),
        "statsmodels",
        lambda: smf.quantreg(formula, data).fit(),
    )
    yield (
        "Assumption checks",
        lambda: bl.check_assumptions(X, y),
        "statsmodels",
        lambda: run_statsmodels_checks(y, A),
    )
    yield (
        "Estimator, ridge prior",
        lambda: BayesianRegressor(bl.Normal(alpha=1)).fit(X, y).predict(X),
        "Ridge",
        lambda: sk.Ridge().fit(X, y).predict(X),
    )
    learned = BayesianRegressor(bl.Normal(), random_state=0)
    yield (
        "Estimator, learned prior",
        lambda: learned.fit(X, y).predict(X),
        "BayesianRidge",
        lambda: sk.BayesianRidge().fit(X, y).predict(X),
    )
    sparse, scaled = BayesianRegressor(bl.Laplace(), random_state=0), (X - X.mean(axis=0)) / X.std(axis=0)
    yield (
        "Estimator, learned Laplace prior",
        lambda: sparse.fit(X, y).predict(X),
        "LassoCV",
        lambda: sk.LassoCV().fit(scaled, y).predict(scaled),
    )
    yield (
        "Ridge path, with bands",
        lambda: bl.prior_path(bl.Model(X, y, prior=bl.Normal(alpha=1))),
        "30 of Ridge, and RidgeCV",
        lambda: [sk.Ridge(alpha).fit(X, y) for alpha in [*ALPHAS, sk.RidgeCV(ALPHAS).fit(X, y).alpha_]],
    )

    def find_pymc_mode():
        with pm.Model():
            sigma, beta = pm.HalfFlat("sigma"), pm.Laplace("beta", 0, 1, shape=X.shape[1])
            pm.Normal("y", pm.Flat("intercept") + scaled @ beta, sigma, observed=y)
            return pm.find_MAP(progressbar=False)

    yield (
        "Mode, Laplace prior",
        lambda: bl.Model(scaled, y, prior=bl.Laplace(scale=1), sigma=bl.Flat()).mode(),
        "pm.find_MAP",
        find_pymc_mode,
    )

    flat, fit = bl.Model(formula, data), smf.ols(formula, data).fit()
    exact = flat.sample(random_seed=1)
    estimate = bl.ols(formula, data)
    yield "Prediction, OLS", lambda: estimate.predict(data), "statsmodels", lambda: fit.predict(data)
    yield (
        "Prediction, flat",
        lambda: flat.predict(exact, data),
        "statsmodels",
        lambda: fit.get_prediction(data).summary_frame(),
    )
    model = bl.Model(X[subset], y[subset], prior=bl.Laplace())
    idata = model.sample(random_seed=1)
    full = model.add_groups(idata, "log_likelihood")

    def compute_quantiles():
        return np.quantile(model.predict_draws(idata, X[subset]), [0.025, 0.975], axis=(0, 1))

    yield (
        "Prediction, Laplace, up to 2,000 rows",
        lambda: model.predict(idata, X[subset]),
        "NumPy on the draws",
        compute_quantiles,
    )

    def compute_scipy_log_likelihood():
        draws = idata["posterior"]
        mean = draws["intercept"].values[..., None] + draws["beta"].values @ X[subset].T
        return stats.norm.logpdf(y[subset], mean, draws["sigma"].values[..., None])

    yield (
        "Log likelihood group, up to 2,000 rows",
        lambda: model.add_groups(idata, "log_likelihood"),
        "SciPy on the draws",
        compute_scipy_log_likelihood,
    )
    yield "LOO, Laplace, up to 2,000 rows", lambda: model.loo(idata), "ArviZ", lambda: az.loo(full)

    def run_statsmodels_study():
        rng, mean = np.random.default_rng(0), A[subset].sum(axis=1)
        return [sm.OLS(mean + rng.normal(size=len(mean)), A[subset]).fit().conf_int() for _ in range(100)]

    def run_study():
        return bl.sampling_study(X[subset], np.ones(A.shape[1]), estimators=["ols"], repeats=100)

    yield "Sampling study, 100 repeats", run_study, "statsmodels in a loop", run_statsmodels_study
    yield (
        "Sampling study of LAD, 10 repeats",
        lambda: bl.sampling_study(X[subset], np.ones(A.shape[1]), estimators=["lad"], repeats=10),
        "statsmodels in a loop",
        lambda: [
            sm.QuantReg(A[subset].sum(axis=1) + e, A[subset]).fit()
            for e in np.random.default_rng(0).normal(size=(10, subset.stop))
        ],
    )
    run_bayeslsq = make_cli_command("sample", csv, formula, "--out", directory / "draws.nc")
    yield (
        "Command line, flat posterior",
        run_bayeslsq,
        "a statsmodels script",
        make_script_command(SCRIPT, csv, formula),
    )
