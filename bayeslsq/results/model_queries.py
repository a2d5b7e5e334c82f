"""The methods of `Model` that concern linear functions of its coefficients.

Their implementations are imported on first use, so that a script that only samples does not load them.
"""

from functools import partial
from typing import TYPE_CHECKING

import pandas as pd
import xarray as xr

from bayeslsq.problem.problem import Problem
from bayeslsq.results.migration import match_saved_problem
from bayeslsq.types import AtValues, ByNames, HypothesisSpec

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bayeslsq.results.linear.queries import MarginalQuery


class ModelQueries:
    """A base class of `Model`, which sets `_problem`."""

    __slots__ = ()
    _problem: Problem

    def test_hypothesis(
        self, idata: xr.DataTree, spec: HypothesisSpec, *, ci_prob: float = 0.95
    ) -> pd.DataFrame:
        """Return the posterior probability of linear statements about the coefficients.

        Parameters
        ----------
        idata
            Draws from this model.
        spec
            A statement such as "a > b" or "2*a + b <= 1", or a list with one result row for each. A term's
            name states that each of its coefficients is zero.
        ci_prob
            The probability of the equal-tailed interval.

        Returns
        -------
        DataFrame
            `mean`, `sd`, `lower` and `upper` of the left side minus the right, and `probability`. That of an
            equality is NaN unless `SpikeSlab` can make it hold exactly.
        """
        from bayeslsq.results.linear.hypotheses import compute_posterior_test

        return compute_posterior_test(match_saved_problem(self._problem, idata), idata, spec, ci_prob)

    def compute_marginal_means(
        self,
        idata: xr.DataTree,
        variable: str,
        by: ByNames = None,
        at: AtValues = None,
        *,
        ci_prob: float = 0.95,
    ) -> pd.DataFrame:
        """Return `mean`, `sd`, `lower` and `upper` of the average prediction at each value of `variable`.

        Parameters
        ----------
        idata
            Draws from this model.
        variable, by, at, ci_prob
            As for `Estimate.compute_marginal_means`.
        """
        return self._build_query(idata, variable, by, at, ci_prob).compute_means()

    def compute_marginal_effects(
        self,
        idata: xr.DataTree,
        variable: str,
        by: ByNames = None,
        at: AtValues = None,
        *,
        ci_prob: float = 0.95,
    ) -> pd.DataFrame:
        """Return `mean`, `sd`, `lower` and `upper` of the average slope, or of each level's difference.

        Parameters
        ----------
        idata
            Draws from this model.
        variable, by, at, ci_prob
            As for `Estimate.compute_marginal_effects`.
        """
        return self._build_query(idata, variable, by, at, ci_prob).compute_effects()

    def plot_predictions(
        self,
        idata: xr.DataTree,
        variable: str,
        by: ByNames = None,
        at: AtValues = None,
        *,
        ci_prob: float = 0.95,
    ) -> "Figure":
        """Return a matplotlib figure of the marginal means against `variable`, over the data.

        Parameters
        ----------
        idata
            Draws from this model.
        variable, by, at, ci_prob
            As for `Estimate.plot_predictions`.
        """
        return self._build_query(idata, variable, by, at, ci_prob).plot_means()

    def _build_query(
        self, idata: xr.DataTree, variable: str, by: ByNames, at: AtValues, ci_prob: float
    ) -> "MarginalQuery":
        from bayeslsq.results.linear.functions import build_posterior_distribution
        from bayeslsq.results.linear.queries import MarginalQuery

        problem = match_saved_problem(self._problem, idata)
        build = partial(build_posterior_distribution, problem=problem, idata=idata)
        return MarginalQuery(problem.data, build, variable, by, at, ci_prob)
