"""The result of `prior_path`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from bayeslsq.analysis.reference_estimates import select_terms
from bayeslsq.escaping import escape_control_characters
from bayeslsq.limits import MAX_PLOT_TERMS
from bayeslsq.progress import show_status

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_PANELS = 12


@dataclass(frozen=True, repr=False, eq=False)
class PriorPath:
    """Coefficients, in the data's own units, as functions of the penalty `alpha`.

    Attributes
    ----------
    table
        One row per `alpha` and `term`, with the `mode` and the posterior `mean`, `lower` and `upper`.
    axis_label
        The definition of `alpha`.
    reference_alphas
        The alphas that are "learned" (or for a fixed prior "this model") and "cross-validated".
    unpenalized
        The OLS, WLS, GLS or LAD coefficients, under that name, or None.
    notes
        Which parameters are fixed, and why any reference point is missing.
    """

    title: str
    table: pd.DataFrame
    axis_label: str
    reference_alphas: dict[str, float]
    unpenalized: pd.Series | None
    notes: list[str]
    ci_prob: float
    _ranked_slopes: list[str]
    _columns_by_term: Mapping[str, Sequence[str]]
    _column_sd: pd.Series

    @show_status("Plotting")
    def plot_slopes(self) -> "Figure":
        """Plot every slope on common axes, per standard deviation of its column: modes beside means."""
        from bayeslsq.report.path_plot import plot_all_slopes

        slopes = self._column_sd.index
        paths = {
            name: self.table.pivot_table(name, "alpha", "term", dropna=False)[slopes] * self._column_sd
            for name in ("mode", "mean")
        }
        return plot_all_slopes(self.title, paths, self._ranked_slopes, self.axis_label, self.reference_alphas)

    @show_status("Plotting")
    def plot(self, terms: Sequence[str] | None = None) -> "Figure":
        """Plot the path, with one panel per term.

        Parameters
        ----------
        terms
            The terms to plot. The default is the twelve slopes with the largest |slope| * column sd.
        """
        from bayeslsq.report.path_plot import plot_path

        notes = self.notes
        if terms is None:
            terms = self._ranked_slopes[:_MAX_PANELS]
            if len(self._ranked_slopes) > _MAX_PANELS:
                slope_count = len(self._ranked_slopes)
                notes = [
                    f"Of {slope_count:,} slopes, the {_MAX_PANELS} that move the fit most are shown.",
                    *notes,
                ]
        terms = select_terms(
            terms, self.table["term"].unique().tolist(), self._columns_by_term, MAX_PLOT_TERMS
        )
        return plot_path(
            self.title,
            self.table,
            terms,
            self.axis_label,
            self.reference_alphas,
            self.unpenalized,
            notes,
            self.ci_prob,
        )

    def __repr__(self) -> str:
        alphas = self.table["alpha"].unique()
        lines = [
            self.title,
            f"  {len(alphas)} alphas from {alphas.min():.4g} to {alphas.max():.4g}: {self.axis_label}",
            *(f"  {name}: {alpha:.4g}" for name, alpha in self.reference_alphas.items()),
        ]
        return "\n".join(map(escape_control_characters, [*lines, *self.notes]))
