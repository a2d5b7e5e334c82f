"""Encode the group terms of new rows."""

from dataclasses import dataclass

from bayeslsq.data.formula.protocol import Design, EncodedRows
from bayeslsq.data.formula.row_structure import Role
from bayeslsq.data.reduction.group_reduction import build_group_factors
from bayeslsq.errors import BayeslsqError, format_names
from bayeslsq.messages import Message
from bayeslsq.solvers.mixed.group_factor import GroupFactor

_NEW_LEVELS_OPTION = Message("allow_new_levels=True", "--allow-new-levels")
_NO_GROUPS_OPTION = Message("include_groups=False", "--no-groups")


@dataclass(frozen=True)
class GroupOptions:
    """The arguments of `predict` that concern group effects."""

    include_groups: bool = True
    allow_new_levels: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value not in (True, False):
                raise BayeslsqError(f"{name} must be True or False; found {value!r}.")

    def list_roles(self, design: Design) -> tuple[Role, ...]:
        """Return the roles whose columns the new rows need for the group terms of `design`."""
        if design.structure.absorbed and not self.include_groups:
            raise BayeslsqError(
                t"{_NO_GROUPS_OPTION} does not apply to absorbed effects: they include "
                t"the intercept, so a prediction without them is not defined. For the average over their "
                t"levels, use compute_marginal_means."
            )
        return ("group_terms",) if self.include_groups and design.structure.group_terms else ()

    def build_factors(self, design: Design, encoded: EncodedRows) -> list[GroupFactor]:
        """Return the factors of rows encoded with `list_roles`. New levels follow the fitted ones."""
        if not self.list_roles(design):
            return []
        for factor in design.structure.group_factors:
            if (levels := encoded.new_levels[factor.grouping]) and not self.allow_new_levels:
                raise BayeslsqError(
                    t"{factor.grouping!r} has the level(s) {format_names(levels)}, which the fit does not "
                    t"have. Check their spelling, pass {_NEW_LEVELS_OPTION} to predict "
                    t"them as new levels, or pass {_NO_GROUPS_OPTION} to leave all "
                    t"group effects out."
                )
        return build_group_factors(design.structure, encoded)


DEFAULT_GROUP_OPTIONS = GroupOptions()
