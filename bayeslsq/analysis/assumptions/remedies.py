"""Spell the arguments that remedy a violation, given the options that the model already has."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bayeslsq.capabilities import Gaussian, StudentLoss
from bayeslsq.data.columns.numeric_columns import quote_column
from bayeslsq.data.formula.design import FormulaDesign
from bayeslsq.data.formula.expression import Factor
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.messages import Message, format_option, join_messages, to_message
from bayeslsq.noise.autoregression import Autoregression
from bayeslsq.noise.protocol import NoiseModel
from bayeslsq.types import Indices

STUDENT_NOISE = format_option("noise", Message("StudentT()", "student_t"))
MEDIAN_NOISE = format_option("noise", Message("Quantile(0.5)", "quantile:0.5"))
_MAX_LISTED_ROWS = 20
_QUOTED_OR_BAR = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'|[()|]""")


def _quote_factor(factor: Factor) -> str:
    return quote_column(factor.name) if factor.is_column else factor.name


def _format_formula(text: str) -> Message:
    option = format_option("formula", text)
    return Message(option, "the formula " + option.removeprefix("formula="))


def compute_max_lag(rho: float, row_count: int) -> int:
    """Return Andrews' (1991) bandwidth for Bartlett weights, under AR(1) scores with this `rho`."""
    rho = min(abs(rho), 0.97)
    return int(np.clip(1.1447 * (4 * rho**2 / (1 - rho**2) ** 2 * row_count) ** (1 / 3), 1, row_count // 4))


@dataclass(frozen=True)
class Remedies:
    """The model as the user specified it. Each `format_` method returns a clause that ends with arguments."""

    data: Dataset
    noise: NoiseModel
    unused_groupings: Mapping[str, Indices] = field(default_factory=dict)  # level codes, by column

    @property
    def has_groups(self) -> bool:
        """Whether the formula has group terms."""
        return bool(self.data.design.structure.group_terms)

    @property
    def allows_noise(self) -> bool:
        """Whether `noise=` can change without giving up a correlation or absorbed effects."""
        options = self.data.sandwich_options
        is_correlated = self.data.cov is not None or bool(
            options and (options.cluster_keys or options.max_lag)
        )
        return not (is_correlated or self.data.absorbed)

    @property
    def allows_sigma_formula(self) -> bool:
        """Whether `sigma_formula=` can be added."""
        return self.allows_noise and not self.has_groups and isinstance(self.noise, Gaussian | StudentLoss)

    @property
    def sigma_text(self) -> str:
        """The terms of the present `sigma_formula`, if any."""
        design = getattr(self.data.design, "sigma_design", None) or self.data.design
        if not (
            self.data.design.structure.sigma_columns
            and isinstance(design, FormulaDesign)
            and design.auxiliary_encoding
        ):
            return ""
        formula = design.auxiliary_encoding.terms.sigma_formula
        return "" if formula is None else formula.text.rpartition("~")[2].strip()

    @cached_property
    def term_texts(self) -> dict[str, str]:
        """The spelling of each term, by name. An array's columns are its terms."""
        if not isinstance(design := self.data.design, FormulaDesign):
            return {name: quote_column(name) for name in design.columns}
        return {
            ":".join(factor.name for factor in term): ":".join(map(_quote_factor, term))
            for term in design.formula.terms
        }

    def find_term(self, label: str) -> tuple[str, bool] | None:
        """Return the spelling of the term whose column has the repr `label`, and if it is that term."""
        design = self.data.design
        for name, columns in (design.terms or {column: (column,) for column in design.columns}).items():
            if label in map(repr, columns) and name in self.term_texts:
                return self.term_texts[name], columns == (name,)
        return None

    def format_arguments(self, *arguments: Message, retained: Collection[str] = ()) -> Message:
        """Return "pass `arguments`", after removing the options that conflict: all but those `retained`."""
        options, structure = self.data.sandwich_options, self.data.design.structure
        is_present = {
            "cov": self.data.cov is not None,
            "sigma_formula": bool(structure.sigma_columns),
            "cluster": bool(options and options.cluster_keys),
            "cov_type": bool(options and (not options.cluster_keys or options.cov_type != "HC1")),
            "max_lag": bool(options and options.max_lag is not None),
        }
        passed = {argument.partition("=")[0] for argument in arguments}.union(retained)
        if not isinstance(self.noise, Gaussian) and "noise" not in passed:
            arguments = (format_option("noise", "normal"), *arguments)
        removed = [format_option(name) for name in is_present if is_present[name] and name not in passed]
        text = Message(", ".join(arguments), " ".join(argument.command_line for argument in arguments))
        return to_message(
            t"remove {join_messages(' and ', *removed)} and pass {text}" if removed else t"pass {text}"
        )

    def format_sandwich(self) -> Message | None:
        """Return the sandwich covariance that allows for the model's own correlation, if there is one."""
        cov, structure = self.data.cov, self.data.design.structure
        if self.has_groups:
            return self.format_clusters(*(factor.grouping for factor in structure.group_factors))
        if structure.series is not None:
            return self.format_clusters(structure.series)
        if isinstance(cov, Autoregression):
            return self.format_hac(
                compute_max_lag(0.8 if cov.pacf is None else cov.pacf[0], int(self.data.n))
            )
        return None if cov is not None else self.format_arguments(format_option("cov_type", "HC3"))

    def format_clusters(self, *groupings: str) -> Message | None:
        """Return clusters by at most two columns, in place of any group terms."""
        design = self.data.design
        if not isinstance(design, FormulaDesign):
            return None
        columns = [
            name
            for name in groupings
            if name in design.encoding_spec.columns or name in self.unused_groupings
        ]
        if not 1 <= len(columns) <= 2:
            return None
        option = format_option("cluster", columns[0])
        if len(columns) == 2:
            second = format_option("cluster", columns[1])
            option = Message(f"cluster={columns!r}", f"{option.command_line} {second.command_line}")
        formula = [_format_formula(self._build_fixed_formula(design))] if self.has_groups else []
        return self.format_arguments(*formula, option)

    def format_hac(self, max_lag: int) -> Message:
        """Return a covariance that allows for serial correlation up to `max_lag`."""
        arguments = self.format_arguments(format_option("cov_type", "HAC"), format_option("max_lag", max_lag))
        time = self.data.design.structure.time
        return arguments if time is None else to_message(t"sort the rows by {time!r}, {arguments}")

    def format_added_terms(self, terms: str) -> Message | None:
        """Return the formula with `terms`, such as "+ a:b", before any absorbed effects."""
        if not isinstance(design := self.data.design, FormulaDesign):
            return None
        text, depth = design.formula.text, 0
        stop = len(text)
        for match in _QUOTED_OR_BAR.finditer(text):
            depth += (match[0] == "(") - (match[0] == ")")
            if match[0] == "|" and depth == 0:
                stop = min(stop, match.start())
        return to_message(t"pass {_format_formula(f'{text[:stop].strip()} {terms} {text[stop:]}'.strip())}")

    def format_absorbed_effects(self, grouping: str, omitted_terms: Collection[str]) -> Message | None:
        """Return the formula with fixed effects of every grouping, in place of the group terms."""
        design = self.data.design
        if not isinstance(design, FormulaDesign) or set(self.term_texts) <= set(omitted_terms):
            return None
        names = dict.fromkeys([grouping, *(factor.grouping for factor in design.structure.group_factors)])
        absorbed = " + ".join(
            quote_column(name) if name in design.encoding_spec.columns else name for name in names
        )
        return self.format_arguments(
            _format_formula(f"{self._build_fixed_formula(design, omitted_terms)} | {absorbed}")
        )

    def _build_fixed_formula(self, design: FormulaDesign, omitted_terms: Collection[str] = ()) -> str:
        terms = [text for name, text in self.term_texts.items() if name not in omitted_terms]
        right_side = " + ".join([*terms, *design.offsets] or ["1"]) + " - 1" * (not design.formula.intercept)
        return f"{_quote_factor(design.formula.response)} ~ {right_side}"

    def format_excluded_rows(self, positions: Indices) -> Message:
        """Return weights of 0 for the rows at `positions` in the data."""
        rows = self.data.get_rows("A remedy")
        listed, generic = np.unique(positions).tolist(), "give them weight 0 in"
        command_line = f"{generic} a column, and pass it as --weights"
        if rows.weights is not None or len(listed) > _MAX_LISTED_ROWS:
            return Message(f"{generic} weights=", command_line)
        return Message(f"pass weights=~np.isin(np.arange({rows.span}), {listed})", command_line)


def join_remedies(*parts: tuple[str, Message | None] | str) -> Message:
    """Join sentences. A pair is a purpose and its clause, or None to omit it. A last clause has no period."""
    sentences = [
        part if isinstance(part, str) else t"{part[0]}, {part[1]}"
        for part in parts
        if isinstance(part, str) or part[1]
    ]
    has_clause = any(not isinstance(part, str) and part[1] for part in parts)
    return join_messages("", join_messages(". ", *sentences), "" if has_clause else ".")
