"""The result of one assumption check, and the rule that converts a p-value to a status."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from bayeslsq.messages import join_messages
from bayeslsq.report.document import Paragraph

SIGNIFICANCE_LEVEL = 0.01  # per check, after Bonferroni's correction for the tests within it


@dataclass(frozen=True)
class CheckResult:
    """The status of one assumption. `plot_data` holds the keyword arguments of its diagnostic panel."""

    status: Literal["ok", "violated", "caution", "not tested"]
    finding: str
    remedy: str = ""
    p_value: float = np.nan
    plot_data: dict[str, Any] = field(default_factory=dict)

    def build_paragraph(self, name: str) -> Paragraph:
        """Return the finding about the assumption `name` with any remedy, highlighted if violated."""
        is_violated = self.status == "violated"
        text = join_messages(" ", self.finding, self.remedy) if self.remedy else self.finding
        return Paragraph(text, f"{name.capitalize()} ({self.status})", alert=is_violated)


def build_check_result(
    p_value: float,
    exceeds_effect_threshold: bool,
    ok_text: str,
    violation_text: str,
    remedy: Callable[[], str],
    significance_level: float = SIGNIFICANCE_LEVEL,
    **plot_data: Any,
) -> CheckResult:
    """Report a violation if `p_value < significance_level` and the effect size exceeds its threshold.

    The threshold is needed because a large sample rejects any model. Only a violation calls `remedy`.
    """
    p_value = float(min(p_value, 1.0))
    p_text = "p < 0.0001" if p_value < 1e-4 else f"p = {p_value:.2g}"
    if p_value >= significance_level:
        return CheckResult("ok", f"{ok_text} ({p_text}).", "", p_value, plot_data)
    if not exceeds_effect_threshold:
        finding = f"{violation_text}: significant ({p_text}), but the effect size is negligible."
        return CheckResult("ok", finding, "", p_value, plot_data)
    return CheckResult("violated", f"{violation_text} ({p_text}).", remedy(), p_value, plot_data)
