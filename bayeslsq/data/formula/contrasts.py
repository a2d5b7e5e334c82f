"""The arguments of `C(...)` as plain data, and the contrast matrices that formulaic builds from them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bayeslsq.data.formula.values import Option, to_numbers, to_option
from bayeslsq.data.sources.cell_text import format_label
from bayeslsq.errors import format_names
from bayeslsq.types import Array


@dataclass(frozen=True)
class ContrastSpec:
    """A name in formulaic's `contr` registry, with its options."""

    name: str
    options: Mapping[str, Any]

    def build_columns(self, factor: str, levels: Sequence[str], is_reduced: bool) -> tuple[Array, list[str]]:
        """Return the (levels, columns) contrast matrix and the column names."""
        from formulaic.transforms import ContrastsRegistry

        if self.options.get("base", levels[0]) not in levels:
            raise ValueError(f"the reference {self.options['base']!r} is not among {format_names(levels)}")
        contrasts, levels = getattr(ContrastsRegistry, self.name)(**self.options), list(levels)
        matrix = contrasts.get_coding_matrix(levels, is_reduced)
        pattern = contrasts.get_factor_format(levels, is_reduced)
        return matrix.to_numpy(dtype=float), [pattern.format(name=factor, field=f) for f in matrix.columns]

    def count_columns(self, default_count: int) -> int:
        """Return the column count: that of a custom matrix, or else `default_count`."""
        return len(self.options["contrasts"][0]) if self.name == "custom" else default_count


@dataclass(frozen=True)
class CategoricalOptions:
    """The arguments of `C(x, ...)` after the first."""

    contrasts: ContrastSpec | None
    levels: tuple[str, ...] | None


def build_categorical_options(contrasts: Option = None, *, levels: Option = None) -> CategoricalOptions:
    """Validate the options of `C(x, ...)`."""
    if not isinstance(contrasts, ContrastSpec | None):
        contrasts = _build_custom(contrasts)
    if levels is not None:
        levels = tuple(map(format_label, to_option("levels", levels, tuple)))
        if not levels or len(set(levels)) < len(levels):
            raise ValueError("levels must list one or more labels, each once")
    return CategoricalOptions(contrasts, levels)


def build_factor_options(levels: Option = None) -> CategoricalOptions:
    """Validate the options of R's `factor(x, ...)`."""
    return build_categorical_options(levels=levels)


def _build_treatment(name: str, base: Option = None) -> ContrastSpec:
    return ContrastSpec(name, {} if base is None else {"base": format_label(base)})


def _build_patsy_treatment(reference: Option = None) -> ContrastSpec:
    return _build_treatment("treatment", reference)


def _build_sum() -> ContrastSpec:
    return ContrastSpec("sum", {})


def _build_helmert(reverse: Option = True, scale: Option = False) -> ContrastSpec:
    options = {"reverse": to_option("reverse", reverse, bool), "scale": to_option("scale", scale, bool)}
    return ContrastSpec("helmert", options)


def _build_difference(backward: Option = True) -> ContrastSpec:
    return ContrastSpec("diff", {"backward": to_option("backward", backward, bool)})


def _build_polynomial(scores: Option = None) -> ContrastSpec:
    return ContrastSpec("poly", {} if scores is None else {"scores": _to_vector(scores)})


def _build_custom(contrasts: Option, names: Option = None) -> ContrastSpec:
    if isinstance(contrasts, dict):
        names = tuple(contrasts) if names is None else names
        matrix = np.array(list(map(_to_vector, contrasts.values()))).T
    else:
        matrix = np.array(list(map(_to_vector, to_option("contrasts", contrasts, tuple))))
    if not matrix.size:
        raise ValueError("the contrast matrix is empty")
    names = None if names is None else list(map(str, to_option("names", names, tuple)))
    return ContrastSpec("custom", {"contrasts": matrix.tolist(), "names": names})


def _to_vector(constant: Any) -> list[float]:
    return to_numbers(to_option("each contrast or score vector", constant, tuple)).tolist()


CONTRASTS: Mapping[str, Callable[..., ContrastSpec]] = {
    "contr.treatment": partial(_build_treatment, "treatment"),
    "contr.SAS": partial(_build_treatment, "SAS"),
    "contr.custom": _build_custom,
    "Treatment": _build_patsy_treatment,
    **dict.fromkeys(("contr.sum", "Sum"), _build_sum),
    **dict.fromkeys(("contr.helmert", "Helmert"), _build_helmert),
    **dict.fromkeys(("contr.diff", "Diff"), _build_difference),
    **dict.fromkeys(("contr.poly", "Poly"), _build_polynomial),
}
