"""Marginal means, marginal effects and their plot, for an estimate or a posterior alike."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.results.linear.functions import Distribution, LinearFunctions
from bayeslsq.results.linear.marginal import Cells, build_cells, build_marginal_effects, build_marginal_means
from bayeslsq.results.linear.variables import FittedVariables
from bayeslsq.types import AtValues, ByNames

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class MarginalQuery:
    """The arguments that the three methods share, and the fit to which they apply."""

    data: Dataset
    build_distribution: Callable[[LinearFunctions], Distribution]
    variable: str
    by: ByNames
    at: AtValues
    ci_prob: float

    def _build_cells(self, purpose: str) -> Cells:
        return build_cells(FittedVariables(self.data, purpose), self.variable, self.by, self.at)

    def compute_means(self) -> pd.DataFrame:
        """Return the result of `compute_marginal_means`."""
        functions = build_marginal_means(self._build_cells("compute_marginal_means"), self.variable)
        return self.build_distribution(functions).summarize_values(self.ci_prob)

    def compute_effects(self) -> pd.DataFrame:
        """Return the result of `compute_marginal_effects`."""
        functions = build_marginal_effects(self._build_cells("compute_marginal_effects"), self.variable)
        return self.build_distribution(functions).summarize_values(self.ci_prob)

    def plot_means(self) -> "Figure":
        """Return the result of `plot_predictions`."""
        from bayeslsq.results.linear.plotting import plot_marginal_means

        cells = self._build_cells("plot_predictions")
        return plot_marginal_means(cells, self.variable, self.build_distribution, self.ci_prob)
