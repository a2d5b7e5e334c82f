"""A point estimate: a classical fit or a posterior mode."""

import math
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from bayeslsq.arguments import require_choice, require_probability
from bayeslsq.data.formula.protocol import INTERCEPT, Design
from bayeslsq.data.reduction.dataset import compute_fitted_values
from bayeslsq.data.reduction.group_reduction import build_group_factors
from bayeslsq.errors import BayeslsqError
from bayeslsq.problem.problem import Problem
from bayeslsq.results.estimate_display import format_estimate_html, format_estimate_text
from bayeslsq.results.estimate_queries import EstimateQueries
from bayeslsq.results.groups.group_fit import GroupFit
from bayeslsq.results.penalty import CONVENTIONS
from bayeslsq.results.sampling_covariance import SamplingCovariance
from bayeslsq.types import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@lru_cache(maxsize=4)
def _build_term_index(intercept: bool, columns: tuple[str, ...]) -> pd.Index:
    """Return the index of coefficient names. Cached: building it takes as long as a small fit."""
    return pd.Index([INTERCEPT] * intercept + list(columns), name="term")


@dataclass(frozen=True, repr=False, eq=False)
class Estimate(EstimateQueries):
    """A point estimate, with coefficients in the data's units.

    An attribute that is not defined for the estimator is None. A pickle omits the training rows, so after
    loading one, `fitted`, `residuals`, marginal means and the like raise an error. Copies retain the rows.

    Attributes
    ----------
    title
        The estimator, the response and the row count.
    problem
        The data and the model in resolved form. It is not a public interface.
    values
        `coef` as an array.
    sigma
        The noise scale.
    rho
        The lag-1 correlation of AR(1) errors.
    nu, phi, sigma_beta
        The degrees of freedom of Student-t noise, and the coefficients of AR errors and of `sigma_formula`.
    group_fit
        The arrays behind `group_sd`, `group_corr` and `group_effects`. It is not a public interface.
    r2
        1 - RSS / TSS after whitening. TSS is about the mean, or about zero if there is no intercept.
    loglik
        The log likelihood at the estimate, or for `ols` at its maximum over sigma. With group terms,
        that of `ols` is the restricted one.
    unique
        False if other coefficients attain the same objective value.
    covariance
        `vcov` as a square root, with the degrees of freedom of the tests and intervals.
    df_resid
        The number of observations minus the number of coefficients, for an unpenalized fit.
    parameter_count
        The number of estimated parameters in `aic` and `bic`, including sigma.
    penalties
        The penalty in each convention that `penalty` accepts.
    remarks
        How "sigma", "rho" or another parameter was obtained, for printing.
    notes
        Further lines to print.
    cv_table
        `cv_scores` as an array.
    """

    title: str
    problem: Problem
    values: Array
    sigma: float | None = None
    rho: float | None = None
    nu: float | None = None
    phi: pd.Series | None = None
    sigma_beta: pd.Series | None = None
    group_fit: GroupFit | None = None
    r2: float | None = None
    loglik: float | None = None
    unique: bool = True
    covariance: SamplingCovariance | None = None
    df_resid: float | None = None
    parameter_count: int | None = None
    penalties: Mapping[str, float] = field(default_factory=dict)
    remarks: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    cv_table: Array | None = None

    @property
    def design(self) -> Design:
        """The column names, and the encoding of new rows."""
        return self.problem.data.design

    @property
    def standard_errors(self) -> Array | None:
        """`se` as an array."""
        return None if self.covariance is None else self.covariance.standard_errors

    @property
    def dof(self) -> float | Array | None:
        """The degrees of freedom of the t tests and intervals; with group terms, one per coefficient."""
        return None if self.covariance is None else self.covariance.compute_dof()

    @property
    def group_sd(self) -> pd.Series | None:
        """The standard deviations of the group effects, labeled as in `Days|Subject`."""
        return None if self.group_fit is None else self.group_fit.build_sd_series()

    @property
    def group_corr(self) -> pd.Series | None:
        """The correlations within each group term, labeled as in `1, Days|Subject`."""
        return None if self.group_fit is None else self.group_fit.build_correlation_series()

    @property
    def group_effects(self) -> pd.DataFrame | None:
        """One row per effect: `group`, `term`, `level`, the predicted `effect` and its conditional `sd`."""
        return None if self.group_fit is None else self.group_fit.build_effect_frame()

    @property
    def is_singular(self) -> bool:
        """Whether a group term's estimated covariance is singular, as with a variance of 0."""
        return bool(self.group_fit and self.group_fit.boundary_note)

    def plot_group_effects(self, group: str | None = None) -> "Figure":
        """Return a matplotlib figure of the group effects, beside each level's separate estimate.

        Parameters
        ----------
        group
            The grouping to plot; by default all.
        """
        from bayeslsq.results.groups.shrinkage_plot import plot_estimated_effects

        return plot_estimated_effects(self.problem.data, self.values, self.group_fit, group)

    @cached_property
    def coef(self) -> pd.Series:
        """The coefficients by name, "Intercept" first."""
        return self._to_series("coef", self.values)

    def _to_series(self, name: str, values: Array) -> pd.Series:
        index = _build_term_index(self.design.intercept, self.design.columns).view()
        return pd.Series(values.copy(), index=index, name=name, copy=False)

    @property
    def se(self) -> pd.Series | None:
        """Standard errors, for an unpenalized classical fit."""
        return None if self.standard_errors is None else self._to_series("se", self.standard_errors)

    @property
    def vcov(self) -> pd.DataFrame | None:
        """The sampling covariance of the coefficients, of which `se` is the root of the diagonal."""
        if self.covariance is None:
            return None
        root = self.covariance.transform_root()
        return pd.DataFrame(root @ root.T, index=self.coef.index, columns=self.coef.index, copy=False)

    @cached_property
    def _fitted_values(self) -> Array:
        data = self.problem.data
        rows = data.get_rows("Estimate.fitted")
        data.require_unchanged_rows("Computing fitted values or residuals")
        if data.absorbed:
            rows = data.absorbed.transform_rows(rows)
        values = rows.add_offset(compute_fitted_values(rows.X, self.values))
        if self.group_fit:
            values += self.group_fit.compute_row_effects(build_group_factors(self.design.structure, rows))
        return values

    @property
    def fitted(self) -> pd.Series:
        """The fitted values of the rows that were used, on their index."""
        labels = self.problem.data.get_rows("Estimate.fitted").labels
        return pd.Series(self._fitted_values, index=labels, name="fitted", copy=True)

    @property
    def residuals(self) -> pd.Series:
        """The response minus `fitted`, neither weighted nor whitened."""
        return (self.problem.data.get_rows("Estimate.residuals").response - self.fitted).rename("residuals")

    @property
    def row_weights(self) -> pd.Series | None:
        """Under Student-t noise, the weight of each row in the fit: about 1, or near 0 for an outlier."""
        from bayeslsq.results.row_weights import average_row_weights, has_row_weights
        from bayeslsq.results.tree import Posterior

        if not has_row_weights(self.problem):
            return None
        self.problem.data.require_unchanged_rows("Estimate.row_weights")
        return average_row_weights(
            self.problem, Posterior(self.values[None], {"sigma": np.array([self.sigma])}, {})
        )

    @property
    def nobs(self) -> int:
        """The number of observations used, counting `frequencies`."""
        return round(self.problem.data.observation_count)

    @property
    def aic(self) -> float | None:
        """-2 `loglik` + 2 `parameter_count`, for an unpenalized classical fit."""
        return self._compute_criterion(2.0)

    @property
    def bic(self) -> float | None:
        """-2 `loglik` + log(`nobs`) `parameter_count`, for an unpenalized classical fit."""
        return self._compute_criterion(math.log(self.nobs))

    def _compute_criterion(self, parameter_penalty: float) -> float | None:
        if self.loglik is None or self.parameter_count is None:
            return None
        return parameter_penalty * self.parameter_count - 2 * self.loglik

    @property
    def alpha(self) -> float | None:
        """The penalty as scikit-learn's `alpha`, on the columns that the prior is on."""
        return self.penalties.get("sklearn")

    @property
    def cv_scores(self) -> pd.DataFrame | None:
        """For each `alpha` tried, in descending order: the `mean` held-out squared error and its `se`."""
        if self.cv_table is None:
            return None
        return pd.DataFrame(self.cv_table, columns=["alpha", "mean", "se"], copy=True)

    def plot_cv(self) -> "Figure":
        """Return a matplotlib figure of `cv_scores`, with the minimum and the selected `alpha` marked."""
        if (scores := self.cv_scores) is None or self.alpha is None:
            raise BayeslsqError('plot_cv() needs a fit from ridge or lasso with alpha="cv" or alpha="1se".')
        from bayeslsq.report.cross_validation_plot import plot_cross_validation

        return plot_cross_validation(self.title, scores, self.alpha)

    def penalty(self, convention: str) -> float:
        """Return the penalty in another library's parameterization, or 0 for an unpenalized fit.

        Parameters
        ----------
        convention
            "sklearn", "statsmodels", "glmnet" or "textbook".
        """
        require_choice("convention", convention, CONVENTIONS)
        if not self.penalties:
            return 0.0
        if convention not in self.penalties:
            raise BayeslsqError(f'{convention} has no such estimator ({self.title}). Use "textbook".')
        return self.penalties[convention]

    def conf_int(self, ci_prob: float = 0.95) -> pd.DataFrame:
        """Return Student's t confidence intervals, as columns `lower` and `upper`.

        Parameters
        ----------
        ci_prob
            The coverage probability, between 0 and 1.
        """
        from scipy.special import stdtrit

        require_probability("ci_prob", ci_prob)
        covariance = self._require_covariance("confidence intervals")
        half_width = stdtrit(covariance.compute_dof(), (1 + ci_prob) / 2) * covariance.standard_errors
        return pd.DataFrame(
            {"lower": self.values - half_width, "upper": self.values + half_width}, index=self.coef.index
        )

    def table(self) -> pd.DataFrame:
        """Return the coefficients with, if defined, standard errors, t tests and 95% intervals.

        `statistic` and `p_value` equal `t` and `p`, under the names that `test_hypothesis` uses.
        """
        if self.standard_errors is None:
            return self.coef.to_frame()
        from scipy.special import stdtr

        with np.errstate(divide="ignore", invalid="ignore"):
            t = self.values / self.standard_errors
        table = self.coef.to_frame().assign(se=self.standard_errors, t=t, p=2 * stdtr(self.dof, -np.abs(t)))
        if isinstance(self.dof, np.ndarray):
            table.insert(2, "dof", self.dof)
        return table.join(self.conf_int().add_suffix(" 95%")).assign(statistic=t, p_value=table["p"])

    def _get_fields(self) -> dict[str, Any]:
        return {entry.name: getattr(self, entry.name) for entry in fields(self)}

    def __getstate__(self) -> dict[str, Any]:
        from bayeslsq.results.estimate_pickling import remove_training_rows

        return remove_training_rows(self._get_fields())

    # By default, copies would also go through `__getstate__`.
    def __copy__(self) -> Self:
        return replace(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return replace(self, **deepcopy(self._get_fields(), memo))

    def __repr__(self) -> str:
        return format_estimate_text(self)

    def _repr_html_(self) -> str:
        return format_estimate_html(self)
