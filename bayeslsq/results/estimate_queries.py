"""The methods of `Estimate` that concern linear functions of its coefficients.

Their implementations are imported on first use, so that a script that only fits does not load them.
"""

from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from bayeslsq.data.reduction.dataset import compute_fitted_values
from bayeslsq.errors import BayeslsqError
from bayeslsq.problem.problem import Problem
from bayeslsq.results.absorbed_rows import encode_absorbed_rows
from bayeslsq.results.groups.group_fit import GroupFit
from bayeslsq.results.groups.group_rows import GroupOptions
from bayeslsq.results.sampling_covariance import SamplingCovariance
from bayeslsq.types import Array, AtValues, ByNames, HypothesisSpec

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bayeslsq.results.linear.queries import MarginalQuery


class EstimateQueries:
    """A base class of `Estimate`, which defines the attributes below."""

    title: str
    problem: Problem
    values: Array
    covariance: SamplingCovariance | None
    group_fit: GroupFit | None

    def _require_covariance(self, result: str) -> SamplingCovariance:
        if self.covariance is None:
            raise BayeslsqError(
                f"{self.title} has no exact {result} here. Use Model(...).sample() for posterior ones."
            )
        return self.covariance

    def predict(
        self, new_data: Any, *, include_groups: bool = True, allow_new_levels: bool = False
    ) -> pd.Series:
        """Return the fitted values of new rows, on their index. A row with a missing value gets NaN.

        Parameters
        ----------
        new_data
            A table or path with the predictors by name, or an array with them by position.
        include_groups
            False leaves all group effects out, and needs no grouping columns.
        allow_new_levels
            True gives a level that the fit does not have the effect 0. By default it is an error.
        """
        data, options = self.problem.data, GroupOptions(include_groups, allow_new_levels)
        roles = options.list_roles(data.design)
        encoded = (
            encode_absorbed_rows(data, new_data)
            if data.absorbed
            else data.design.encode_rows(new_data, roles)
        )
        X, index, offset, *_ = encoded
        if self.group_fit and (factors := options.build_factors(data.design, encoded)):
            offset = offset + self.group_fit.compute_row_effects(factors)
        return pd.Series(
            compute_fitted_values(X, self.values) + offset, index=index, name=data.design.response
        )

    def predict_interval(
        self,
        new_data: Any,
        kind: Literal["response", "marginal", "mean"] = "response",
        ci_prob: float = 0.95,
        *,
        weights: Any = None,
        include_groups: bool = True,
        allow_new_levels: bool = False,
    ) -> pd.DataFrame:
        """Return `mean`, `lower` and `upper` for each new row.

        Parameters
        ----------
        new_data
            A table or path with the predictors by name, or an array with them by position.
        kind
            "response" gives a prediction interval for a new observation, and "mean" a confidence interval for
            the regression line. "marginal" is as for `Model.predict`.
        ci_prob
            The coverage probability, between 0 and 1.
        weights
            The weights of the new rows: a number, a vector or a column's name.
        include_groups, allow_new_levels
            As for `predict`. The interval of a new level includes the variance of its effects.
        """
        from bayeslsq.results.linear.intervals import compute_prediction_intervals

        covariance = self._require_covariance("intervals")
        return compute_prediction_intervals(
            self.problem,
            self.values,
            covariance,
            new_data,
            kind,
            ci_prob,
            weights,
            self.group_fit,
            GroupOptions(include_groups, allow_new_levels),
        )

    def test_hypothesis(self, spec: HypothesisSpec) -> pd.DataFrame:
        """Test linear restrictions on the coefficients, with the covariance `vcov`.

        Parameters
        ----------
        spec
            "a = b" or "2*a + b = 1" is a two-sided t test, and "a > b" is a one-sided test with that
            alternative. A term's name, or a list of equalities and terms, is one joint F test.

        Returns
        -------
        DataFrame
            One row of `estimate` (the left side minus the right), `se`, `statistic`, `p_value`, `test` ("t"
            or "F"), `df_num` and `df_den`. With several restrictions, `estimate` and `se` are NaN.
        """
        from bayeslsq.results.linear.hypotheses import compute_wald_test

        return compute_wald_test(self.problem.data, self.values, self._require_covariance("tests"), spec)

    def compute_marginal_means(
        self, variable: str, by: ByNames = None, at: AtValues = None, *, ci_prob: float = 0.95
    ) -> pd.DataFrame:
        """Return the prediction with `variable` set to each value, averaged over the fitted rows.

        Parameters
        ----------
        variable
            A column of the data. Its values are those in `at`, or else its levels or distinct values. A
            numeric variable with more than 20 values is set to its extremes and quartiles.
        by
            One or more columns. Each combination of their values is averaged over its own rows. A numeric
            column with more than 20 values is set to its quartiles instead.
        at
            A value or a list of values, by column, that replaces the column in every row.
        ci_prob
            The coverage probability of the intervals.

        Returns
        -------
        DataFrame
            `mean`, `se`, `lower` and `upper`. The last three are NaN if the fit has no `vcov`.
        """
        return self._build_query(variable, by, at, ci_prob).compute_means()

    def compute_marginal_effects(
        self, variable: str, by: ByNames = None, at: AtValues = None, *, ci_prob: float = 0.95
    ) -> pd.DataFrame:
        """Return the slope in `variable`, or each level's difference from the reference, averaged over rows.

        Parameters
        ----------
        variable
            A column of the data. A slope is taken at its value in each row, or at its values in `at`.
        by, at, ci_prob
            As for `compute_marginal_means`, whose columns the result also has.
        """
        return self._build_query(variable, by, at, ci_prob).compute_effects()

    def plot_predictions(
        self, variable: str, by: ByNames = None, at: AtValues = None, *, ci_prob: float = 0.95
    ) -> "Figure":
        """Return a matplotlib figure of the marginal means against `variable`, over the data.

        Parameters
        ----------
        variable, by, at, ci_prob
            As for `compute_marginal_means`. Each value of `by` gets a curve with its confidence band.
        """
        return self._build_query(variable, by, at, ci_prob).plot_means()

    def _build_query(self, variable: str, by: ByNames, at: AtValues, ci_prob: float) -> "MarginalQuery":
        from bayeslsq.results.linear.functions import build_prediction_distribution
        from bayeslsq.results.linear.queries import MarginalQuery

        self.problem.data.require_unchanged_rows("Averaging over the fitted rows")
        build = partial(
            build_prediction_distribution,
            data=self.problem.data,
            coef=self.values,
            covariance=self.covariance,
            group_fit=self.group_fit,
        )
        return MarginalQuery(self.problem.data, build, variable, by, at, ci_prob)
