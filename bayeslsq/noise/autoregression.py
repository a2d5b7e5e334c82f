"""Stationary autoregressive errors of any order, parameterized by their partial autocorrelations."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np

from bayeslsq.arguments import is_number, require_integer
from bayeslsq.errors import BayeslsqError
from bayeslsq.limits import MAX_AR_ORDER
from bayeslsq.noise.correlation import Correlation
from bayeslsq.noise.protocol import Parameters, VectorParameter
from bayeslsq.noise.series import filtering
from bayeslsq.noise.series.positions import Segments, compute_distances, find_order, find_segments
from bayeslsq.noise.series.state_space import Process, build_process, compute_phi
from bayeslsq.priors.scalar_priors import CorrelationPrior, ProperPrior, Specification
from bayeslsq.types import Array, Indices

MAX_ARCTANH_RHO = 13.0  # within 1e-11 of 1, beyond which 1 - rho has too few significant digits
_MAX_FILTER_CELLS = 4_000_000  # held at once by the Kalman filter, if the parameters differ by column


class Autoregression(Specification, Correlation):
    """Errors of variance sigma**2 that follow an AR(`order`) process within each series.

    Positions are those of `noise.series.positions`, in any order.
    """

    order: int
    time: str | None
    group: str | None

    @property
    @abstractmethod
    def pacf(self) -> tuple[float, ...] | None:
        """The partial autocorrelations, or None if they are learned."""

    @property
    @abstractmethod
    def parameter_names(self) -> tuple[str, ...]:
        """The name of the partial autocorrelation at each lag."""

    @abstractmethod
    def fix_pacf(self, pacf: Sequence[float] | Array) -> Self:
        """Return the same errors with these partial autocorrelations known."""

    def _check_columns(self) -> None:
        for name, column in (("time", self.time), ("group", self.group)):
            if not isinstance(column, str | None):
                raise BayeslsqError(
                    f"{type(self).__name__}'s {name} must be the name of a column; found a value of type "
                    f"{type(column).__name__}. Add the values to the data, and pass their name."
                )
        if self.time is not None and self.time == self.group:
            raise BayeslsqError(f"time and group both name {self.time!r}. Each needs its own column.")

    @property
    def has_columns(self) -> bool:
        """Whether `time` or `group` positions the rows."""
        return self.time is not None or self.group is not None

    @property
    def parameter_priors(self) -> Mapping[str, ProperPrior]:
        return dict.fromkeys(self.parameter_names, CorrelationPrior()) if self.pacf is None else {}

    def get_pacf(self, parameters: Parameters) -> Sequence[Any]:
        """Return the known partial autocorrelations, or else their values in `parameters`."""
        return self.pacf or [parameters[name] for name in self.parameter_names]

    def build_process(self, parameters: Parameters) -> Process:
        """Return the process, with one value of its parameters for each draw if they are learned."""
        return build_process(np.reshape(self.get_pacf(parameters), (self.order, -1)))

    def _sort_rows(self, positions: Indices) -> tuple[Indices | slice, Segments]:
        order = find_order(positions)
        return order, find_segments(compute_distances(positions[order]), self.order)

    def _iterate_blocks(
        self, values: Array, positions: Indices, parameters: Parameters
    ) -> Iterator[tuple[Any, tuple[Process, Segments, Array]]]:
        """Yield the index of each block of columns, and the arguments of a function in `filtering`."""
        (order, segments), process = self._sort_rows(positions), self.build_process(parameters)
        if len(process.phi) == 1:
            yield order, (process, segments, values[order, None])
            return
        step = max(
            1,
            _MAX_FILTER_CELLS
            // ((int(segments.lengths.sum()) + self.order * len(segments.starts)) * self.order),
        )
        for start in range(0, len(process.phi), step):
            columns = slice(start, start + step)
            block = Process(self.order, *(part[columns] for part in process[1:]))
            yield (order, columns), (block, segments, values[order, columns, None])

    def compute_innovations(
        self, values: Array, positions: Indices, parameters: Parameters
    ) -> tuple[Array, float]:
        """Return L^-1 values for L L' = C, and for known parameters the log determinant of C."""
        innovations, log_det = np.empty(values.shape), np.zeros(1)
        for index, arguments in self._iterate_blocks(values, positions, parameters):
            block, log_det = filtering.compute_innovations(*arguments)
            innovations[index] = block.reshape(len(values), -1)
        return innovations, float(log_det[0])

    def whiten_rows(self, values: Array, positions: Indices) -> Array:
        if not (any(self.pacf or ()) and len(values)):
            return values
        return self.compute_innovations(values, positions, {})[0]

    def correlate_errors(self, errors: Array, positions: Indices, parameters: Parameters) -> Array:
        for index, arguments in self._iterate_blocks(errors, positions, parameters):
            errors[index] = filtering.correlate_innovations(*arguments).reshape(len(errors), -1)
        return errors

    def compute_conditionals(self, values: Array, positions: Indices) -> tuple[Array, Array]:
        if not any(self.pacf or ()):
            return values, np.ones(len(values))
        mapped, precision = self.condition_on_neighbors(values, positions, {})
        return mapped, precision[:, 0]

    def condition_on_neighbors(
        self, values: Array, positions: Indices, parameters: Parameters
    ) -> tuple[Array, Array]:
        """As `compute_conditionals`, with one draw of the `parameters` per column.

        q has a column for each.
        """
        mapped = np.empty(values.shape)
        precision = np.empty((len(values), 1 if self.pacf else values.shape[1]))
        for index, arguments in self._iterate_blocks(values, positions, parameters):
            block, block_precision = filtering.compute_conditionals(*arguments)
            mapped[index], precision[index] = block.reshape(len(values), -1), block_precision[..., 0]
        return mapped, precision

    def _format_columns(self) -> str:
        return f" over {self.time}" * (self.time is not None) + f" within {self.group}" * (
            self.group is not None
        )


def _convert_to_pacf(phi: Array) -> tuple[float, ...]:
    """Invert `compute_phi`, or raise if the process is not stationary."""
    pacf, remaining = [], phi
    while len(remaining):
        if not abs(r := float(remaining[-1])) < 1:
            raise BayeslsqError(
                f"AR's phi={phi.tolist()} is not stationary: 1 - phi[0] z - phi[1] z**2 - ... has a root "
                "with |z| <= 1. Difference the data, or omit phi to estimate it."
            )
        pacf.append(r)
        remaining = (remaining[:-1] + r * remaining[-2::-1][: len(remaining) - 1]) / ((1 - r) * (1 + r))
    return tuple(pacf[::-1])


@dataclass(frozen=True, repr=False)
class AR(Autoregression):
    """Stationary errors e[t] = phi[0] e[t - 1] + ... + phi[order - 1] e[t - order] + innovation.

    The likelihood is exact, and sigma is the standard deviation of the errors, not of the innovations.
    `Model` gives each partial autocorrelation a uniform prior on (-1, 1).

    Parameters
    ----------
    order
        The number of lags, from 1 to 50.
    time
        A column of integers or evenly spaced dates. The rows may then be in any order, with gaps.
    group
        A column whose levels are independent series.
    phi
        The coefficients, if they are known. By default they are estimated.
    """

    order: int
    time: str | None = None
    group: str | None = None
    _: KW_ONLY
    phi: Sequence[float] | None = None
    # Near a unit root, `phi` no longer determines these accurately.
    _fixed_pacf: tuple[float, ...] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if is_number(self.order) and -1 < self.order < 1 and self.order != 0:
            raise BayeslsqError(
                f"AR's order must be an integer; found {self.order!r}. For a known rho, use AR1(rho)."
            )
        object.__setattr__(self, "order", require_integer("AR's order", self.order, 1, MAX_AR_ORDER))
        self._check_columns()
        if self.phi is None:
            return
        values = list(self.phi) if np.ndim(self.phi) == 1 else [self.phi]
        if len(values) != self.order or not all(map(is_number, values)):
            raise BayeslsqError(f"AR's phi must be {self.order} number(s), one per lag; found {self.phi!r}.")
        object.__setattr__(self, "phi", tuple(np.array(values, dtype=float).tolist()))
        object.__setattr__(self, "_fixed_pacf", self._fixed_pacf or _convert_to_pacf(np.array(self.phi)))

    def __repr__(self) -> str:
        options = {"time": self.time, "group": self.group, "phi": self.phi}
        arguments = (f", {name}={value!r}" for name, value in options.items() if value is not None)
        return f"AR({self.order}{''.join(arguments)})"

    @property
    def pacf(self) -> tuple[float, ...] | None:
        return self._fixed_pacf

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return tuple(f"pacf_{lag}" for lag in range(1, self.order + 1))

    @property
    def vector_parameters(self) -> Mapping[str, VectorParameter]:
        return {
            "pacf": VectorParameter("lag", {name: lag for lag, name in enumerate(self.parameter_priors, 1)})
        }

    def derive_vectors(self, parameters: Parameters) -> Mapping[str, tuple[str, Sequence[Any]]]:
        is_present = self.pacf is None and self.parameter_names[0] in parameters
        return {"phi": ("lag", compute_phi(self.get_pacf(parameters)))} if is_present else {}

    def fix_pacf(self, pacf: Sequence[float] | Array) -> Self:
        values = tuple(map(float, pacf))
        return replace(self, phi=compute_phi(values), _fixed_pacf=values)

    def format_description(self) -> str:
        phi = "phi" if self.phi is None else ", ".join(format(value, ".6g") for value in self.phi)
        return f"with AR({self.order}) coefficients {phi}{self._format_columns()}"
