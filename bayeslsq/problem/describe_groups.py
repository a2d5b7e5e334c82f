"""Describe the distribution of the group effects as text."""

import numpy as np

from bayeslsq.data.formula.group_labels import format_term_label
from bayeslsq.indexing import list_block_slices
from bayeslsq.problem.problem import Problem


def format_group_equations(problem: Problem) -> list[tuple[str, str]]:
    """Return the two sides of each line that `print(model)` shows for the group terms."""
    lines = []
    for factor, block in zip(problem.data.design.structure.group_factors, problem.group_blocks, strict=True):
        for term in list_block_slices(factor.block_sizes):
            columns, priors = factor.columns[term], block.sd_priors[term]
            label = format_term_label(columns, factor.grouping)
            distribution = "Normal(0, group_sd)" if len(columns) == 1 else "MvNormal(0, group_sd, group_corr)"
            lines.append((f"group_effect[{label}]", f"~ {distribution}, {len(factor.levels):,} levels"))
            is_standardized = not np.array_equal(block.basis[term, term], np.eye(len(columns)))
            suffix = " on standardised columns" * is_standardized
            labels = [format_term_label([name], factor.grouping) for name in columns]
            for sd_label, prior in zip([label] if len(set(priors)) == 1 else labels, priors, strict=False):
                name, equation = prior.format_equation(f"group_sd[{sd_label}]")
                lines.append((name, equation + suffix))
            if len(columns) > 1:
                lines.append((f"group_corr[{label}]", f"~ LKJ({block.eta:.6g}){suffix}"))
    return lines
