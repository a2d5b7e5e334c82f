"""The classical estimators. Each takes `(formula, data)` or `(X, y)`, and the data options of `Model`."""

from typing import Any, Literal, Unpack

from bayeslsq.arguments import is_number
from bayeslsq.capabilities import CheckLoss, Gaussian, PowerLoss, StudentLoss
from bayeslsq.data.load import DataOptions, load_dataset
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.sources.options import check_options
from bayeslsq.data.sources.table_opening import open_table
from bayeslsq.errors import BayeslsqError
from bayeslsq.inference.cross_validation import FOLD_COUNT
from bayeslsq.noise.protocol import NoiseModel
from bayeslsq.noise.quantile import require_quantile
from bayeslsq.noise.registry import resolve_noise
from bayeslsq.priors import ElasticNet, Flat, Normal
from bayeslsq.priors.elastic_net import require_l1_ratio
from bayeslsq.priors.shrinkage import check_standardize
from bayeslsq.problem.resolve import resolve_problem
from bayeslsq.results.classical_fits import SELECTION_REMARKS, fit_lad, fit_least_squares, fit_penalized
from bayeslsq.results.estimate import Estimate
from bayeslsq.types import Standardize


def ols(formula: Any, data: Any, **options: Unpack[DataOptions]) -> Estimate:
    """Fit least squares: weighted with `weights`, generalized with `cov`. `AR1()` and `AR(p)` use REML.

    With group terms such as `(1 | g)`, or with `sigma_formula`, it estimates their variances by REML.

    Parameters
    ----------
    formula, data
        A formula and a table or path, as in `("y ~ x", frame)`, or `(X, y)`.
    **options
        The data options of `Model`, such as `weights`, `frequencies`, `cov` and `missing`.
        `cov_type` ("HC0" to "HC3", or "HAC" with `max_lag`) and `cluster` give sandwich standard errors.

    Returns
    -------
    Estimate
        With standard errors, and sigma**2 = RSS / (n - k) for k coefficients.
    """
    return fit_least_squares(load_dataset(formula, data, options))


def mle(
    formula: Any, data: Any, *, noise: str | NoiseModel = "normal", **options: Unpack[DataOptions]
) -> Estimate:
    """Fit by maximum likelihood.

    Parameters
    ----------
    formula, data
        A formula and a table or path, as in `("y ~ x", frame)`, or `(X, y)`.
    noise
        "normal" gives least squares, "laplace" least absolute deviations, "student_t" or `StudentT(nu)` t
        regression, and `Quantile(q)` quantile regression.
    **options
        The data options of `Model`, such as `weights`, `frequencies`, `cov` and `missing`.

    Returns
    -------
    Estimate
        sigma divides by n. Standard errors divide by n - k, as those of `ols` do.
    """
    dataset = load_dataset(formula, data, options)
    noise_model = resolve_noise(noise)
    if isinstance(noise_model, Gaussian):
        return fit_least_squares(dataset, is_maximum_likelihood=True)
    if isinstance(noise_model, StudentLoss):
        from bayeslsq.results.row_fits import fit_student_regression

        return fit_student_regression(resolve_problem(dataset, Flat(), noise=noise_model))
    if isinstance(noise_model, CheckLoss):
        return fit_lad(dataset, noise_model.q)
    if not isinstance(noise_model, PowerLoss):
        raise BayeslsqError(f"mle has no solver for {noise_model.title} noise. Use Model(...).sample().")
    return fit_lad(dataset, name="Maximum likelihood (Laplace noise)")


def lad(formula: Any, data: Any, *, quantile: float = 0.5, **options: Unpack[DataOptions]) -> Estimate:
    """Fit least absolute deviations, or the regression of another quantile, exactly.

    Parameters
    ----------
    formula, data
        A formula and a table or path, as in `("y ~ x", frame)`, or `(X, y)`.
    quantile
        The probability below the fitted line, strictly between 0 and 1.
    **options
        The data options of `Model`, such as `weights`, `frequencies`, `cov` and `missing`.

    Returns
    -------
    Estimate
        With standard errors that allow for unequal variances. sigma is twice the mean check loss, which at
        the median is the mean absolute residual. `unique` is False if the minimizer is not unique.
    """
    require_quantile("quantile", quantile)
    return fit_lad(load_dataset(formula, data, options), float(quantile))


def ridge(
    formula: Any,
    data: Any,
    *,
    alpha: float | Literal["cv", "1se"] = 1.0,
    standardize: Standardize = False,
    folds: Any = None,
    **options: Unpack[DataOptions],
) -> Estimate:
    """Minimize RSS + alpha |slopes|**2, as scikit-learn's `Ridge` does.

    With group terms, RSS is the generalized one, at the variances that `ols` estimates.

    Parameters
    ----------
    formula, data
        A formula and a table or path, as in `("y ~ x", frame)`, or `(X, y)`.
    alpha
        The penalty, at least 0. "cv" selects the one of minimum cross-validation error, and "1se" the
        largest whose error is within one standard error of that minimum.
    standardize
        True applies the penalty to columns scaled to unit variance, and "invariant" to columns that do not
        depend on the formula's coding. Coefficients keep their meaning and the data's units.
    folds
        With "cv" or "1se": a count (default 5), a column name or vector of fold labels, or a scikit-learn
        splitter. With a count, the folds depend on the values of the rows and not on their order.
    **options
        The data options of `Model`, such as `weights`, `frequencies`, `cov` and `missing`.

    Returns
    -------
    Estimate
        With `alpha` and any `cv_scores`, and without sigma or standard errors.
    """
    dataset, folds = _load_with_folds(formula, data, options, alpha, folds)
    return fit_penalized(dataset, Normal(tau=1.0, standardize=standardize), alpha, folds)


def lasso(
    formula: Any,
    data: Any,
    *,
    alpha: float | Literal["cv", "1se"] = 1.0,
    l1_ratio: float = 1.0,
    standardize: Standardize = False,
    folds: Any = None,
    **options: Unpack[DataOptions],
) -> Estimate:
    """Minimize RSS / (2 n) + alpha sum(|slopes|), as scikit-learn's `Lasso` does, with exact zeros.

    With group terms, RSS is the generalized one, at the variances that `ols` estimates.

    Parameters
    ----------
    formula, data
        A formula and a table or path, as in `("y ~ x", frame)`, or `(X, y)`.
    alpha
        The penalty, at least 0. "cv" selects the one of minimum cross-validation error, and "1se" the
        largest whose error is within one standard error of that minimum.
    l1_ratio
        Below 1, the penalty is alpha (l1_ratio sum(|slopes|) + (1 - l1_ratio) sum(slopes**2) / 2), as in
        scikit-learn's `ElasticNet`.
    standardize
        True applies the penalty to columns scaled to unit variance, and "invariant" to columns that do not
        depend on the formula's coding. Coefficients keep their meaning and the data's units.
    folds
        With "cv" or "1se": a count (default 5), a column name or vector of fold labels, or a scikit-learn
        splitter. With a count, the folds depend on the values of the rows and not on their order.
    **options
        The data options of `Model`, such as `weights`, `frequencies`, `cov` and `missing`.

    Returns
    -------
    Estimate
        With `alpha` and any `cv_scores`, and without sigma or standard errors.
    """
    require_l1_ratio("l1_ratio", l1_ratio)
    check_standardize("lasso", standardize)
    dataset, folds = _load_with_folds(formula, data, options, alpha, folds)
    return fit_penalized(dataset, ElasticNet(1.0, l1_ratio, standardize), alpha, folds)


def _load_with_folds(
    formula: Any, data: Any, options: DataOptions, alpha: Any, folds: Any
) -> tuple[Dataset, Any]:
    """Validate `alpha`, and return the dataset and `folds`, with a column name replaced by its values."""
    is_cross_validated = isinstance(alpha, str) and alpha in SELECTION_REMARKS
    if not (is_cross_validated or (is_number(alpha) and alpha >= 0)):
        raise BayeslsqError(f'alpha must be a number that is not negative, "cv" or "1se"; found {alpha!r}.')
    if folds is not None and not is_cross_validated:
        raise BayeslsqError(f'folds= requires alpha="cv" or alpha="1se"; found alpha={alpha!r}.')
    if not isinstance(folds, str):
        return load_dataset(formula, data, options), FOLD_COUNT if folds is None else folds
    if not isinstance(formula, str):
        raise BayeslsqError(
            f"folds={folds!r} names a column, which requires a formula. With (X, y), pass the labels."
        )
    dataset = load_dataset(formula, data, options, reserved_columns=[folds])
    table = open_table(data, [folds], check_options(options))
    assert table is not None
    return dataset, table.read_columns([folds]).columns[folds].to_numpy()
