"""The demonstration: least squares, maximum likelihood and three priors on the diabetes data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayeslsq.analysis.comparison.compare import compare
from bayeslsq.analysis.comparison.fit import TOLERANCE
from bayeslsq.analysis.comparison.result import Comparison
from bayeslsq.errors import emit_warning
from bayeslsq.examples import load_example
from bayeslsq.model import Model
from bayeslsq.priors import Flat, Laplace, Normal
from bayeslsq.report.document import Block, Column, Paragraph, Preformatted, Section, Table
from bayeslsq.report.number_format import format_number

_FORMULA = "progression ~ ."
# Stronger than the data would select, so that ridge and the lasso differ visibly.
_PRIORS = {
    "flat": Flat(),
    "normal": Normal(alpha=300, standardize=True),
    "laplace": Laplace(alpha=4, standardize=True),
}
_DRAWS = 10_000  # per chain, for smooth densities
_INTRODUCTION = Section(
    "Least squares, ridge and the lasso are the modes of three posteriors",
    [
        Paragraph(
            "The data are 442 diabetes patients. We predict the progression of the disease over a year from "
            "age, sex, body mass index (bmi), blood pressure (bp) and six blood tests."
        ),
        Paragraph(
            "A prior says which slopes are plausible before the data are seen, and the posterior says "
            "which are plausible after. A flat prior has no preference, and its posterior mode is "
            "ordinary least squares (OLS). A normal prior favours small slopes, and its mode is ridge "
            "regression. A Laplace prior favours a few large slopes, and its mode is the lasso. Each "
            "posterior also quantifies the uncertainty."
        ),
        Paragraph(
            "The two shrinking priors are deliberately strong here, to show how they differ; by default "
            "their strength is learned. A mode is joint: the peak over all slopes at once. The plot shows "
            "each slope's marginal posterior, which averages over the other slopes, so the lasso can be "
            "exactly zero where its curve peaks elsewhere."
        ),
    ],
)
_NEXT = Section(
    "On your own data",
    [Preformatted('bayeslsq compare FILE.csv "y ~ x1 + x2" --report report.html')],
)


@dataclass(frozen=True)
class Demo:
    """The comparison, the maximum-likelihood section, and whether PyMC verified both."""

    comparison: Comparison
    likelihood: Section
    verified: bool

    def wrap_sections(self, sections: Sequence[Section]) -> list[Section]:
        """Insert the demonstration's sections around the comparison's `sections`."""
        split_index = 1 + next(
            index for index, section in enumerate(sections) if section.title.startswith("Verif")
        )
        return [_INTRODUCTION, *sections[:split_index], self.likelihood, *sections[split_index:], _NEXT]


def run_demo() -> Demo:
    """Fit and verify everything, with a fixed seed."""
    data = load_example("diabetes")
    comparison = compare(_FORMULA, data, priors=_PRIORS, draws=_DRAWS, verify=True, random_seed=1)
    ols, pymc_mode = comparison.ols, Model(_FORMULA, data, sigma=Flat()).mode(method="pymc")
    assert ols is not None
    assert pymc_mode.sigma is not None

    variance = float(np.mean((data["progression"] - ols.predict(data)) ** 2))
    max_difference = float(((pymc_mode.coef - ols.coef).abs() / ols.table()["se"]).max(skipna=False))
    agrees = max_difference <= TOLERANCE and abs(pymc_mode.sigma**2 / variance - 1) <= TOLERANCE
    summary = (
        f"The largest difference in any of the {len(ols.values)} coefficients is "
        f"{max_difference:.1e} standard errors."
    )
    summary = f"Verified. {summary}" if agrees else f"VERIFICATION FAILED for maximum likelihood. {summary}"
    if not agrees:
        emit_warning(summary)
    displayed_terms = ["Intercept", "bmi"]
    columns = [
        Column(name, [format_number(value, ".9g") for value in (*fit.coef[displayed_terms], squared)])
        for name, fit, squared in (
            ("OLS, and RSS / n", ols, variance),
            ("PyMC's maximum", pymc_mode, pymc_mode.sigma**2),
        )
    ]
    blocks: list[Block] = [
        Paragraph(
            "With flat priors on the coefficients and on sigma, the posterior is the likelihood itself. "
            "Its mode should be OLS, with sigma^2 the residual sum of squares (RSS) over the n rows."
        ),
        Table(Column("", [*displayed_terms, "sigma^2"], numeric=False), columns),
        Paragraph(summary, alert=not agrees),
    ]
    likelihood = Section("Maximum likelihood is least squares too", blocks)
    return Demo(comparison, likelihood, agrees and comparison.verified is True)
