"""Validate `cov_type`, `max_lag` and `cluster`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayeslsq.arguments import require_choice, require_integer
from bayeslsq.data.reduction.sandwich_types import SandwichOptions
from bayeslsq.data.sources.dask_source import is_dask
from bayeslsq.data.sources.options import DataOptions
from bayeslsq.errors import BayeslsqError
from bayeslsq.messages import format_argument_name, format_option

COVARIANCE_TYPES = ("HC0", "HC1", "HC2", "HC3", "HAC")


@dataclass(frozen=True)
class SandwichRequest:
    """The options, and by key each grouping: a column's name or a vector of labels."""

    options: SandwichOptions
    groupings: dict[str, Any]

    @property
    def columns(self) -> tuple[str, ...]:
        """The groupings that are names of columns."""
        return tuple(value for value in self.groupings.values() if isinstance(value, str))

    @property
    def vectors(self) -> dict[str, Any]:
        """The groupings that are vectors, by key."""
        return {key: value for key, value in self.groupings.items() if not isinstance(value, str)}


def parse_sandwich_options(options: DataOptions) -> SandwichRequest | None:
    """Return the request in `options`, or None if they ask for the model-based covariance."""
    cov_type, max_lag, cluster = options.get("cov_type"), options.get("max_lag"), options.get("cluster")
    if cov_type is not None:
        require_choice("cov_type", cov_type, COVARIANCE_TYPES)
    if max_lag is not None and cov_type != "HAC":
        raise BayeslsqError(
            t"{format_option('max_lag')} applies only with {format_option('cov_type', 'HAC')}."
        )
    if cov_type is None and cluster is None:
        return None
    values = [] if cluster is None else _list_groupings(cluster)
    groupings = {value if isinstance(value, str) else f"| {i}": value for i, value in enumerate(values)}
    if len(groupings) < len(values):
        raise BayeslsqError(t"{format_argument_name('cluster')} names {values[0]!r} twice. Name it once.")
    names = [value if isinstance(value, str) else getattr(value, "name", None) for value in values]
    labels = tuple(
        str(name) if name and not hasattr(value, "chunks") else "cluster" + f"[{i}]" * (len(values) > 1)
        for i, (name, value) in enumerate(zip(names, values, strict=True))
    )
    parsed = SandwichOptions(cov_type or "HC1", None, tuple(groupings), labels)
    for name in ("cov", *(("cluster", "frequencies") if cov_type == "HAC" else ())):
        if options.get(name) is not None:
            option = parsed.option if name == "cov" else format_option("cov_type", cov_type)
            raise BayeslsqError(
                t"{option} cannot go with {format_option(name)}: {_CONFLICTS[name]}. Use one."
            )
    if cov_type == "HAC":
        if max_lag is None:
            raise BayeslsqError(
                t"{format_option('cov_type', 'HAC')} needs {format_option('max_lag')}, the largest distance "
                t"in rows at which errors are correlated. A common choice is 0.75 n**(1/3) for n rows."
            )
        parsed = replace(parsed, max_lag=require_integer("max_lag", max_lag, 0))
    return SandwichRequest(parsed, groupings)


_CONFLICTS = {
    "cov": "one models the errors' covariance, and the other estimates its effect without a model",
    "cluster": "clusters already allow any correlation among their rows",
    "frequencies": "repeated rows have no order",
}


def _list_groupings(cluster: Any) -> list[Any]:
    if isinstance(cluster, str) or (is_dask(cluster) and cluster.ndim == 1):
        return [cluster]
    if isinstance(cluster, list | tuple) and all(
        np.ndim(value) or (isinstance(value, str) and len(cluster) <= 3) for value in cluster[:1]
    ):
        groupings = list(cluster)
    elif np.ndim(cluster) == 2:
        is_frame = hasattr(cluster, "columns")
        groupings = [cluster[name] for name in cluster.columns] if is_frame else list(cluster.T)
    else:
        groupings = [cluster]
    if not 1 <= len(groupings) <= 2:
        raise BayeslsqError(
            t"{format_argument_name('cluster')} takes one or two columns or vectors of labels; "
            t"found {len(groupings)}."
        )
    return groupings
