"""The classical estimators against NumPy, scikit-learn, skglm and statsmodels, on all cores.

python -m benchmarks.estimators [large] [wide] [small] [robust] [validation]
"""

import sys

import numpy as np
import statsmodels.api as sm
from sklearn import linear_model as sk
from sklearn.model_selection import PredefinedSplit

import bayeslsq as bl
from bayeslsq.data.load import load_dataset
from bayeslsq.data.reduction.dataset import limit_blas_threads
from bayeslsq.inference.mode.penalized_fit import PenalizedFit
from bayeslsq.problem.resolve import resolve_problem
from bayeslsq.problem.standard_form import build_standard_form
from benchmarks.measure import (
    format_duration,
    format_number,
    load_diabetes,
    print_heading,
    print_row,
    simulate_data,
    time_alternately,
)


def compare_with_peers(job, fit_bayeslsq, peers, tolerance=1e-6, lower_bound=None):
    """Time bayeslsq and `peers`, which all return slopes. Check agreement and print the fastest peer."""
    results, times = time_alternately(fit_bayeslsq, *peers.values(), *([lower_bound] if lower_bound else []))
    for name, peer_result in zip(peers, results[1:], strict=False):
        if (difference := np.abs(results[0] - peer_result).max() / np.abs(peer_result).max()) > tolerance:
            raise SystemExit(f"{job}: {name} disagrees by {difference:.1e}")
    best = int(np.argmin(times[1 : 1 + len(peers)]))
    gram_ratio = f"{times[0] / times[-1]:.2f} x" if lower_bound else ""
    peer = f"{list(peers)[best]}, {format_duration(times[1 + best])}"
    print_row(job, format_duration(times[0]), peer, f"{times[1 + best] / times[0]:.1f} x", gram_ratio)


def get_slopes(fit):
    return fit.coef.values[1:]


def compute_alpha_max(X, y):
    return np.abs((y - y.mean()) @ X).max() / len(y)


def build_lasso_peers(X, y, alpha):
    import skglm

    tall, by_column = len(X) > X.shape[1], np.asfortranarray(X)
    return {
        "scikit-learn": lambda: sk.Lasso(alpha, precompute=tall, tol=1e-10, max_iter=10**5).fit(X, y).coef_,
        "skglm": lambda: skglm.Lasso(alpha, tol=1e-10).fit(by_column, y).coef_,
    }


def compute_lasso_path(X, y, alphas):
    """Solve the path as cross-validation does on each fold. No public function returns only the path."""
    return compute_modes(resolve_problem(load_dataset(X, y, {}), bl.Laplace(tau=1.0)), alphas * len(y))[:, 1:]


@limit_blas_threads
def compute_modes(problem, weights):
    return PenalizedFit(build_standard_form(problem), is_repeated=True).solve_path(weights)


def measure_shape(n, p):
    X, y = simulate_data(n, p, 0.5, p // 5)
    A, shape, alpha_max = sm.add_constant(X), f"{n:,} x {p}", compute_alpha_max(X, y)
    alphas = alpha_max * np.geomspace(1, 1e-3, 100)

    def compute_gram():
        return X.T @ X

    def fit_ols():
        fit = bl.ols(X, y)
        return get_slopes(fit) + 0 * fit.se.values[1:]

    def compute_peer_path():
        return sk.lasso_path(X - X.mean(axis=0), y - y.mean(), alphas=alphas, precompute=True, tol=1e-10)[1].T

    lstsq, regression = (
        {"lstsq": lambda: np.linalg.lstsq(A, y)[0][1:]},
        {"scikit-learn": lambda: sk.LinearRegression().fit(X, y).coef_},
    )
    compare_with_peers(
        f"OLS with errors, {shape}",
        fit_ols,
        lstsq if p < 100 else regression,
        lower_bound=compute_gram,
    )
    ridge = {"scikit-learn": lambda: sk.Ridge(100).fit(X, y).coef_}
    compare_with_peers(
        f"Ridge, {shape}",
        lambda: get_slopes(bl.ridge(X, y, alpha=100)),
        ridge,
        lower_bound=compute_gram,
    )
    compare_with_peers(
        f"Lasso, {shape}",
        lambda: get_slopes(bl.lasso(X, y, alpha=alpha_max / 100)),
        build_lasso_peers(X, y, alpha_max / 100),
        lower_bound=compute_gram,
    )
    compare_with_peers(
        f"Lasso path, {shape}",
        lambda: compute_lasso_path(X, y, alphas),
        {"scikit-learn": compute_peer_path},
        lower_bound=compute_gram,
    )
    if p < 100:
        _, (uncorrelated, correlated) = time_alternately(
            lambda: bl.ols(X, y), lambda: bl.ols(X, y, cov=bl.AR1(0.6))
        )
        print_row(
            f"AR(1), {shape}",
            format_duration(correlated),
            f"our OLS, {format_duration(uncorrelated)}",
            f"{format_number(correlated / uncorrelated)} x as long",
            "",
        )


def measure_large():
    measure_shape(1_000_000, 50)
    measure_shape(20_000, 500)


def measure_wide():
    X, y = simulate_data(200, 10_000, 0.5, 10)
    for divisor in (10, 50):
        alpha = compute_alpha_max(X, y) / divisor
        peers = {"skglm": build_lasso_peers(X, y, alpha)["skglm"]}
        compare_with_peers(
            f"Lasso, 200 x 10,000, alpha max / {divisor}",
            lambda a=alpha: get_slopes(bl.lasso(X, y, alpha=a)),
            peers,
        )
    compare_with_peers(
        "Ridge, 200 x 10,000",
        lambda: get_slopes(bl.ridge(X, y)),
        {"scikit-learn": lambda: sk.Ridge().fit(X, y).coef_},
    )


def measure_small():
    X, y = load_diabetes()
    pairs = {
        "OLS": (bl.ols, sk.LinearRegression()),
        "MLE": (bl.mle, sk.LinearRegression()),
        "Ridge": (bl.ridge, sk.Ridge()),
        "Lasso": (bl.lasso, sk.Lasso(tol=1e-10)),
        "LAD": (bl.lad, sk.QuantileRegressor(alpha=0)),
    }
    for name, (fit_bayeslsq, peer_estimator) in pairs.items():
        compare_with_peers(
            f"{name}, 442 x 10",
            lambda f=fit_bayeslsq: get_slopes(f(X, y)),
            {"scikit-learn": lambda e=peer_estimator: e.fit(X, y).coef_},
        )


def measure_robust():
    X, y = simulate_data(20_000, 20, 0.5, 8)
    y, A = y + np.random.default_rng(1).standard_t(2, len(y)), sm.add_constant(X)
    peers = {"statsmodels": lambda: sm.QuantReg(y, A).fit().params[1:]}
    compare_with_peers("LAD, 20,000 x 20", lambda: get_slopes(bl.lad(X, y)), peers, tolerance=1e-3)


def measure_validation():
    # Each tries 100 values of alpha, but not the same ones, so the fits agree only roughly.
    for n, p in ((100_000, 50), (5_000, 200)):
        X, y = simulate_data(n, p, 0.5, p // 5)
        folds = PredefinedSplit(np.arange(n) % 5)
        for fit_bayeslsq, peer_estimator in (
            (bl.ridge, sk.RidgeCV(np.geomspace(1e-3, 1e6, 100))),
            (bl.lasso, sk.LassoCV(cv=folds)),
        ):
            peers = {type(peer_estimator).__name__: lambda e=peer_estimator, X=X, y=y: e.fit(X, y).coef_}
            compare_with_peers(
                f'{fit_bayeslsq.__name__}(alpha="cv"), {n:,} x {p}',
                lambda f=fit_bayeslsq, X=X, y=y: get_slopes(f(X, y, alpha="cv")),
                peers,
                0.02,
            )


def main(names=()):
    print_heading("Classical estimators", "Job", "bayeslsq", "Fastest peer", "Ratio", "Time over X'X alone")
    for part in (measure_large, measure_wide, measure_small, measure_robust, measure_validation):
        if not names or part.__name__.removeprefix("measure_") in names:
            part()


if __name__ == "__main__":
    main(sys.argv[1:])
