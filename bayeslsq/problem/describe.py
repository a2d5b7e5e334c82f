"""Describe a problem as text."""

import math
from dataclasses import replace

from bayeslsq.capabilities import CheckLoss, ConvexPenalty, Gaussian, PowerLoss
from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.formula.design import FormulaDesign
from bayeslsq.data.formula.protocol import INTERCEPT
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.reduction.unsaved import UnsavedRows
from bayeslsq.errors import format_names
from bayeslsq.escaping import escape_control_characters
from bayeslsq.noise.normal import NormalNoise
from bayeslsq.noise.varying_scale import PRIOR_SD, SIGMA_BETA, VaryingScale, get_base_noise
from bayeslsq.priors import PriorBlock
from bayeslsq.problem.describe_groups import format_group_equations
from bayeslsq.problem.problem import Problem, format_term_key
from bayeslsq.problem.row_form import RowNoise
from bayeslsq.problem.saved_problem import SavedProblem

NO_EQUIVALENT_ESTIMATOR = "no standard twin"


def is_weighted(data: Dataset) -> bool:
    """Return whether the rows have unequal weights."""
    if isinstance(data.source, Rows):
        return data.source.weights is not None
    if isinstance(data.source, UnsavedRows):
        return data.source.is_weighted
    return data.reduction.totals.weight != data.observation_count


def get_least_squares_name(data: Dataset) -> str:
    """Return "OLS", "WLS", "GLS" or, with `sigma_formula`, "FGLS"; with group terms, "BLUP"."""
    if data.design.structure.group_terms:
        return "BLUP"
    if data.design.structure.sigma_columns:
        return "FGLS"
    return "GLS" if data.cov is not None else "WLS" if is_weighted(data) else "OLS"


def get_equivalent_estimator_name(problem: Problem) -> str:
    """Return the name of the classical estimator that the mode equals."""
    noise, block = problem.noise, problem.main_block
    if isinstance(noise, RowNoise):
        return NO_EQUIVALENT_ESTIMATOR if problem.group_blocks else _name_row_estimator(problem)
    if not isinstance(noise, PowerLoss):
        return NO_EQUIVALENT_ESTIMATOR
    if problem.data.robust and problem.blocks:
        return NO_EQUIVALENT_ESTIMATOR
    if problem.group_blocks and (noise.degree != 2 or problem.selection_blocks or problem.data.cov):
        return NO_EQUIVALENT_ESTIMATOR
    if name := next(filter(None, (other.estimator_name for other in problem.blocks)), None):
        return name if len(problem.blocks) == 1 and noise.degree == 2 else NO_EQUIVALENT_ESTIMATOR
    qualifier = _describe_bounds(problem)
    if all(isinstance(other, ConvexPenalty) and not any(other.penalty_factors) for other in problem.blocks):
        return qualifier + ("LAD" if noise.degree == 1 else get_least_squares_name(problem.data))
    large_term_count = len(_list_large_terms(problem))
    if not isinstance(block, ConvexPenalty) or len(problem.blocks) > 1 + large_term_count:
        return NO_EQUIVALENT_ESTIMATOR
    flat_slope_count = problem.is_flat[int(problem.data.design.intercept) :].sum()
    if flat_slope_count > (problem.basis.constant_index is not None) or block.center.any():
        return NO_EQUIVALENT_ESTIMATOR
    name = qualifier + "LAD " * (noise.degree == 1) + get_penalty_name(block)
    return name + " + BLUP" * bool(problem.group_blocks) + " with several alphas" * bool(large_term_count)


def _name_row_estimator(problem: Problem) -> str:
    """Qualify the name of the estimator under normal noise."""
    noise = get_base_noise(problem.noise)
    name = get_equivalent_estimator_name(replace(problem, noise=NormalNoise()))
    loss = f"quantile regression at {noise.q:g}" if isinstance(noise, CheckLoss) else "t regression"
    loss = "feasible GLS" if isinstance(noise, Gaussian) else loss
    if name == NO_EQUIVALENT_ESTIMATOR or any(block.estimator_name for block in problem.blocks):
        return NO_EQUIVALENT_ESTIMATOR
    unpenalized = get_least_squares_name(problem.data)
    return name.replace(unpenalized, loss) if name.endswith(unpenalized) else f"{loss} with {name}"


def get_penalty_name(block: PriorBlock) -> str:
    """Return "ridge", "lasso" or "elastic net", for a block with the `ConvexPenalty` capability."""
    assert isinstance(block, ConvexPenalty)
    return "ridge" if block.degree == 2 else "elastic net" if block.penalty_factors[1] else "lasso"


def _describe_bounds(problem: Problem) -> str:
    bounds = {(block.lower, block.upper) for block in problem.blocks if block.has_bounds}
    is_main_bounded = problem.main_block is not None and problem.main_block.has_bounds
    return "non-negative " if is_main_bounded and bounds == {(0, math.inf)} else "bounded " * bool(bounds)


def _list_large_terms(problem: Problem) -> list[str]:
    """Return the terms that have the main prior, with a scale of their own."""
    entry_labels = {None, *map(format_term_key, problem.term_priors)}
    return [str(block.label) for block in problem.blocks if block.label not in entry_labels]


def describe_rows(data: Dataset) -> str:
    """Return the counts of the rows used and dropped."""
    dropped_count = data.reduction.totals.dropped
    suffix = f" ({dropped_count:,} more dropped for missing values)" if dropped_count else ""
    return f"{data.observation_count:,.0f} rows{suffix}"


def describe_absorbed_effects(data: Dataset) -> list[str]:
    """Return a line with the absorbed factors and their degrees of freedom, if there are any."""
    if (absorbed := data.absorbed) is None:
        return []
    levels = data.design.structure.levels
    factors = ", ".join(f"{name} ({len(levels[name]):,} levels)" for name in data.design.structure.absorbed)
    singletons = f", of which {absorbed.singleton_count:,} fit singleton rows" * bool(
        absorbed.singleton_count
    )
    assert isinstance(data.design, FormulaDesign)
    terms = f"; they include {format_names(names)}" if (names := data.design.formula.absorbed_terms) else ""
    return [f"Absorbed: {factors}; {absorbed.rank:,} independent effects{singletons}{terms}"]


def describe_problem(problem: Problem) -> str:
    """Return the model in full, with a line for each distribution."""
    if isinstance(problem, SavedProblem):
        return "\n".join(map(escape_control_characters, problem.description.split("\n")))
    data, columns = problem.data, problem.data.design.columns
    names = ", ".join(columns if len(columns) <= 12 else (*columns[:10], "...", columns[-1]))
    observed = get_least_squares_name(data) if data.robust else data.design.response
    lines = [(observed, _format_likelihood(problem)), *_format_coefficients(problem)]
    lines += format_group_equations(problem)
    priors, scale_lines = dict(problem.parameter_priors), []
    if isinstance(noise := problem.noise, VaryingScale):
        priors = {name: prior for name, prior in priors.items() if name not in noise.element_names}
        distribution = f"~ Normal, with sd about {PRIOR_SD:g} for the log scale of a row"
        scale_lines = [(SIGMA_BETA, f"{distribution}; Z: {format_names(noise.columns)}")]
    tau_names = [block.tau_name for block in problem.blocks if block.learns_tau]
    for name in dict.fromkeys([*tau_names, "sigma", *priors]):
        is_known = name not in priors
        lines.append(
            (name, f"= {problem.sigma:.6g}")
            if is_known
            else priors[name].format_equation(problem.format_parameter(name))
        )
    lines += scale_lines
    width = max(len(name) for name, _ in lines)
    text = [
        f"Bayesian linear regression: {describe_rows(data)}, {len(columns):,} slope(s)",
        *(f"  {name:>{width}} {distribution}" for name, distribution in lines),
        *([f"  Terms: {names}"] if columns else []),
        *(f"  {line}" for line in describe_absorbed_effects(data)),
        f"  Mode: {get_equivalent_estimator_name(problem)}",
    ]
    return "\n".join(map(escape_control_characters, text))


def _format_likelihood(problem: Problem) -> str:
    data = problem.data
    terms = ["intercept"] * data.design.intercept + ["X beta"] * bool(data.design.columns)
    terms += ["Z group_effect"] * bool(problem.group_blocks)
    if data.robust:
        sandwich = data.robust.sandwich
        return (
            f"~ StudentT({sandwich.dof:,.0f}, coefficients, V), for the estimates from "
            f"{data.design.response} and their sandwich covariance V: {sandwich.label}"
        )
    effects = [f"effect[{name}]" for name in data.design.structure.absorbed]
    mean = " + ".join([*terms, *effects, *data.design.offsets])
    scale = problem.noise.format_scale(is_weighted(data))
    distribution = f"~ {problem.noise.format_distribution(mean, scale)}"
    return distribution if data.cov is None else f"{distribution}, {data.cov.format_description()}"


def _format_coefficients(problem: Problem) -> list[tuple[str, str]]:
    blocks = {block.label: block for block in problem.blocks}
    labels = [label for key in problem.term_priors if (label := format_term_key(key)) != INTERCEPT]
    labels += _list_large_terms(problem)
    lines = [(f"beta[{label}]", _format_block(problem, blocks.get(label))) for label in labels]
    if problem.data.design.columns:
        lines.append(("other beta" if labels else "beta", _format_block(problem, problem.main_block)))
    if problem.data.design.intercept:
        intercept_block = next((block for block in problem.blocks if block.column_indices[0] == 0), None)
        lines.insert(0, ("intercept", _format_block(problem, intercept_block)))
    elif problem.basis.constant_index is not None:
        lines.insert(0, ("constant in X beta", _format_block(problem, None)))
    return lines


def _format_block(problem: Problem, block: PriorBlock | None) -> str:
    if block is None:
        return "~ Flat"
    distribution = f"~ {block.format_distribution(problem.format_parameter(block.tau_name))}"
    is_literal = (block.label is not None or block.has_bounds) and not (
        block.sigma_power or block.is_standardized
    )
    return distribution if is_literal else f"{distribution}, from {block.prior}"
