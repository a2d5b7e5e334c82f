"""The sections of a comparison that consist of a table and its caption."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from bayeslsq.analysis.comparison.fit import TOLERANCE
from bayeslsq.analysis.comparison.loo import MIN_ELPD_DIFFERENCE
from bayeslsq.errors import format_names
from bayeslsq.inference.convergence import MAX_R_HAT, MIN_ESS
from bayeslsq.noise.varying_scale import get_base_noise
from bayeslsq.priors.protocol import format_standardize
from bayeslsq.problem.describe import NO_EQUIVALENT_ESTIMATOR, get_least_squares_name
from bayeslsq.report.document import Block, Column, Paragraph, Section, Table
from bayeslsq.report.number_format import (
    MISSING_TEXT,
    format_interval,
    format_number,
    format_to_interval_width,
    format_with_precision,
)

if TYPE_CHECKING:
    from bayeslsq.analysis.comparison.result import Comparison

_METHOD_LABELS = {"exact": "independent", "gibbs": "Gibbs", "nuts": "NUTS"}

_PARAMETER_MEANINGS = {"nu": "its degrees of freedom, and a lower value means heavier tails"}


def build_priors_section(comparison: "Comparison") -> Section:
    """Tabulate each prior's equivalent estimator, penalty and hyperparameters."""
    summary, ols = comparison.summary.loc[list(comparison.models)], comparison.ols
    problems = [model.problem for model in comparison.models.values()]
    alphas = [
        format_number(alpha, ".4g")
        + f" ({format_standardize(standardize)})" * bool(standardize and pd.notna(alpha))
        for alpha, standardize in zip(summary["alpha"], summary["standardised"], strict=True)
    ]
    columns = [
        _build_text_column("twin", summary["twin"]),
        _build_text_column("alpha", alphas),
        _build_number_column("zeros", summary["zeros"], ",.0f"),
    ]
    sentences = [
        "A prior's twin is the classical estimator that equals the mode of its posterior. alpha is "
        "the twin's penalty as scikit-learn defines it, and zeros counts the slopes that it sets to "
        "exactly 0."
    ]
    if learned_names := [
        name
        for name, problem in zip(summary.index, problems, strict=True)
        if problem.main_block and problem.main_block.learns_tau
    ]:
        sentences.append(
            f"The scale of {format_names(learned_names)} is learned; the twin uses its posterior median."
        )
    if summary["standardised"].eq(True).any():
        sentences.append("A standardised alpha applies to columns scaled to unit variance.")
    if summary["standardised"].eq("invariant").any():
        sentences.append("An invariant alpha applies to columns that do not depend on the formula's coding.")
    noise_name = get_base_noise(problems[0].noise).name.replace("student_t", "Student-t")
    if problems[0].data.robust:
        columns.append(_build_number_column("sigma", summary["sigma"], ".4g"))
        sentences.append("sigma is about the residual standard deviation. The sandwich gives it no interval.")
    elif problems[0].learns_sigma:
        intervals = map(
            "[{:.4g}, {:.4g}]".format, summary["sigma_lower"], summary["sigma_upper"], strict=False
        )
        columns += [
            _build_number_column("sigma", summary["sigma"], ".4g"),
            Column("95% interval", list(intervals)),
        ]
        sentences.append(f"sigma is the scale of the {noise_name} noise (posterior median).")
    elif problems[0].noise.is_working_likelihood:
        sentences.append(f"sigma, the scale of the working likelihood, is {problems[0].sigma:g}.")
    else:
        sentences.append(f"sigma, the scale of the {noise_name} noise, is given as {problems[0].sigma:g}.")
    for name in map(problems[0].format_parameter, problems[0].noise.parameter_priors):
        columns.append(_build_number_column(name, summary[name], ".4g"))
        meaning = _PARAMETER_MEANINGS.get(name, "a parameter of the noise")
        sentences.append(f"{name} is {meaning} (posterior median).")
    if comparison.data.learns_autocorrelation and comparison.data.correlation_name == "phi":
        names = [f"phi[{lag}]" for lag in range(1, len(comparison.data.pacf) + 1)]
        columns += [_build_number_column(name, summary[name], ".4f") for name in names]
        sentences.append("phi holds the posterior medians of the errors' autoregressive coefficients.")
        sentences += ["The separate GLS column uses their REML estimates."] if ols else []
    elif comparison.data.learns_autocorrelation:
        columns.append(_build_number_column("rho", summary["rho"], ".4f"))
        sentences.append(
            "rho, the correlation of successive errors, is a posterior median, which each twin uses."
        )
        sentences += [f"The separate GLS column uses the REML estimate, {ols.rho:.5g}."] if ols else []
    return Section(
        "Priors", [Table(_build_text_column("prior", summary.index), columns), Paragraph(" ".join(sentences))]
    )


def build_modes_section(
    comparison: "Comparison", tables: dict[str, pd.DataFrame], terms: Sequence[str]
) -> Section:
    """Tabulate the classical estimates of `terms`. `tables` holds each prior's coefficient rows."""
    estimator_names, data = comparison.summary["twin"], comparison.data
    least_squares_name, columns = get_least_squares_name(data), []
    # Omit the least-squares column if it duplicates a prior's column: it would resemble an independent check.
    is_duplicate = any(
        estimator_names[name] == least_squares_name and table["classical"].notna().all()
        for name, table in tables.items()
    )
    is_reml = data.learns_autocorrelation or bool(data.design.structure.group_terms)
    if comparison.ols is not None and (is_reml or not is_duplicate):
        columns.append(
            _build_estimate_column(
                least_squares_name + " (REML)" * is_reml, next(iter(tables.values())), "ols"
            )
        )
    for name, table in tables.items():
        heading = "mode" if estimator_names[name] == NO_EQUIVALENT_ESTIMATOR else estimator_names[name]
        columns.append(_build_estimate_column(heading, table, "classical", name))
        if "pymc_mode" in table:
            columns.append(_build_estimate_column("PyMC", table, "pymc_mode", name))
    blocks: list[Block] = [Table(_build_text_column("term", terms), columns)]
    if len(terms) < len(data.names):
        text = (
            f"Only the {len(terms):,} terms of {len(data.names):,} that move the response most are shown, "
            "the largest first. The coefficients table has them all, as does the CSV output."
        )
        blocks.insert(0, Paragraph(text))
    return Section("Classical estimates, which are the posterior modes", blocks)


def describe_verification(comparison: "Comparison") -> Paragraph:
    """State whether the modes from PyMC agree with the classical estimates."""
    verified = comparison.summary["verified"]
    criterion = f"to {TOLERANCE:g} posterior standard deviations, with the same zeros"
    if comparison.verified is None:
        return Paragraph("No mode could be verified through PyMC. The notes say why.", alert=True)
    if comparison.verified:
        return Paragraph(
            f"Verified: {'the two' if verified.notna().all() else 'those checked'} agree {criterion}."
        )
    return Paragraph(
        f"VERIFICATION FAILED for {format_names(verified.index[verified.eq(False)])}: PyMC's mode and the "
        f"classical estimate do not agree {criterion}. One of them is wrong, so do not rely on either.",
        alert=True,
    )


def build_verification_sections(comparison: "Comparison") -> list[Section]:
    """Tabulate the agreement with PyMC's modes; no section without `verify=True`."""
    if "verified" not in comparison.summary:
        return []
    summary = comparison.summary.loc[list(comparison.models)]

    def format_flags(name: str, true: str, false: str) -> list[str]:
        return [MISSING_TEXT if pd.isna(flag) else true if flag else false for flag in summary[name]]

    columns = [
        _build_number_column("largest gap (sd)", summary["pymc_gap"], ".1e"),
        _build_text_column("same zeros", format_flags("same_zeros", "yes", "NO")),
        _build_text_column("result", format_flags("verified", "agrees", "FAILED")),
    ]
    explanation = Paragraph(
        "The PyMC columns come from a general-purpose optimiser applied to the PyMC model's log density. It "
        "uses no least-squares or penalised solver, so it is an independent check."
    )
    blocks: list[Block] = [
        explanation,
        Table(_build_text_column("prior", summary.index), columns),
        describe_verification(comparison),
    ]
    return [Section("Verification through PyMC", blocks)]


def build_posteriors_section(tables: dict[str, pd.DataFrame], terms: Sequence[str]) -> Section:
    """Tabulate the posterior means and 95% intervals of `terms`."""
    columns = []
    for name, table in tables.items():
        # Under SpikeSlab, an interval can be the point 0 while the mean is not.
        widths = (table["upper"] - table["lower"]).where(table["upper"] > table["lower"], table["sd"])
        means = list(map(format_to_interval_width, table["mean"], widths, strict=False))
        intervals = list(map(format_interval, table["lower"], table["upper"], strict=False))
        columns += [Column("mean", means, name), Column("95% interval", intervals, name)]
        if "inclusion" in table and table["inclusion"].notna().any():
            columns.append(Column("inclusion", [format_number(p, ".3f") for p in table["inclusion"]], name))
    blocks: list[Block] = [Table(_build_text_column("term", terms), columns)]
    if any((table["classical"] == 0).any() for table in tables.values()):
        blocks.append(
            Paragraph("A zero at the mode is not proof of no effect: the interval shows what is plausible.")
        )
    return Section("Posterior means and intervals", blocks)


def build_ranking_sections(summary: pd.DataFrame) -> list[Section]:
    """Tabulate the LOO scores; no section if no prior was scored."""
    if summary["rank"].isna().all():
        return []
    columns = [
        _build_number_column("elpd", summary["elpd_loo"], ".1f"),
        _build_number_column("se", summary["elpd_se"], ".1f"),
    ]
    caption = "elpd scores the prediction of each row from all the others, with standard error se."
    caption += " Higher is better."
    if len(summary) > 1:
        columns += [
            _build_number_column("difference", summary["elpd_diff"], ".1f"),
            _build_number_column("its se", summary["diff_se"], ".1f"),
            _build_text_column("verdict", summary["verdict"]),
        ]
        caption += f" A difference under {MIN_ELPD_DIFFERENCE:g}, or under twice its se, is within noise."
    return [
        Section(
            "Prediction, by leave-one-out",
            [Table(_build_text_column("prior", summary.index), columns), Paragraph(caption)],
        )
    ]


def build_convergence_section(comparison: "Comparison") -> Section:
    """Tabulate each prior's sampler, minimum ESS and maximum R-hat."""
    summary = comparison.summary.loc[list(comparison.models)]
    idata = next(iter(comparison.idata.values()))
    sizes = idata["posterior"].sizes
    columns = [
        _build_text_column("draws", summary["method"].map(_METHOD_LABELS)),
        _build_number_column("min ESS", summary["ess"], ",.0f"),
        _build_number_column("max R-hat", summary["r_hat"], ".3f"),
    ]
    caption = (
        f"{sizes['chain']} x {sizes['draw']:,} draws, seed {idata.attrs['seed']}. ESS is the number of "
        f"independent draws that they are worth (target: {MIN_ESS} or more), counting about 1,000 of "
        f"each chain at most. R-hat compares the chains (target: under {MAX_R_HAT})."
    )
    return Section(
        "Convergence", [Table(_build_text_column("prior", summary.index), columns), Paragraph(caption)]
    )


def _build_text_column(name: str, cells: Iterable[object]) -> Column:
    return Column(name, [str(cell) for cell in cells], numeric=False)


def _build_number_column(name: str, values: Iterable[float], format_spec: str) -> Column:
    return Column(name, [format_number(value, format_spec) for value in values])


def _build_estimate_column(name: str, table: pd.DataFrame, key: str, group: str = "") -> Column:
    return Column(
        name,
        list(map(format_with_precision, table[key], table["upper"] - table["lower"], strict=False)),
        group,
    )
