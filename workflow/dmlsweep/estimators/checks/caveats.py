"""The warnings that follow from the data, whichever method was fitted to them."""

from dataclasses import replace

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.levels import is_two_valued
from dmlsweep.estimators import contrasts
from dmlsweep.estimators.checks.identification import MIN_CLUSTERS, MIN_ROWS_PER_LEVEL
from dmlsweep.inference.draft import Draft


def with_caveats(drafts: list[Draft], data: Data) -> list[Draft]:
    if data.clusters is None and (data.groups is not None or data.absorb is not None):
        drafts = _allowing_for_few_rows(drafts, data)
    if _is_staggered(data):
        drafts = list(map(_with_staggered_warning, drafts))
    warnings = []
    if data.clusters is None and data.absorb is not None:
        warnings.append(_independent_rows_warning(data))
    if data.source is not None:
        warnings += data.source.notes
    return [each.with_warnings(*warnings) for each in drafts]


def _allowing_for_few_rows(drafts: list[Draft], data: Data) -> list[Draft]:
    """A small group or a panel may have only m rows in an arm, and so m − 1 degrees of freedom."""
    sizes_by_group = {
        group: contrasts.arm_sizes(data, rows)
        for group, rows in contrasts.populations(data).items()
    }
    allowed = []
    for draft in drafts:
        # A plug-in may name arms and groups that the data do not have.
        sizes = sizes_by_group.get(draft.group, sizes_by_group[None])
        if data.arms is not None and draft.arm in data.arms[1:]:
            sizes = sizes[[0, data.arms.index(draft.arm)]]
        count = sizes.min()
        if count < MIN_ROWS_PER_LEVEL and draft.se is not None and not draft.has_own_interval:
            degrees_of_freedom = min(draft.degrees_of_freedom, max(count - 1.0, 1.0))
            draft = replace(draft, degrees_of_freedom=degrees_of_freedom).with_warnings(
                f"it rests on {count} rows, whose errors are taken to be independent"
            )
        allowed.append(draft)
    return allowed


def _is_staggered(data: Data) -> bool:
    """Whether a unit that is treated at some time is untreated while another is treated."""
    if data.absorb is None or data.absorb.shape[1] < 2:
        return False
    if data.instruments is not None or not is_two_valued(data.d):
        return False
    treated = data.d > data.d.min()
    # For each factor and row, whether any row of that level is treated.
    level_is_treated = [np.bincount(codes, treated)[codes] > 0 for codes in data.absorb.T]
    return bool(np.any(np.all(level_is_treated, axis=0) & ~treated))


def _with_staggered_warning(draft: Draft) -> Draft:
    if not draft.key.record.is_coefficient:
        return draft
    warning = (
        "adoption is staggered, and with these fixed effects theta assumes one effect for all "
        "units and periods. If effects differ or grow, it can weigh some negatively, and even have "
        "the wrong sign"
    )
    if (share := draft.extras.get("negative_weights")) is not None:
        warning += f"; here {share:.1%} of the treated rows have negative weights"
    return draft.with_warnings(f"{warning}. The ATT (--estimand att) assumes no such thing")


def _independent_rows_warning(data: Data) -> str:
    warning = "the rows are taken to be independent"
    if data.units.count < MIN_CLUSTERS:
        return warning
    unit = data.absorbed_name(data.unit_factor)
    way_on = "make it the cluster" if data.source is None else f"add --cluster {unit}"
    return f"{warning}. If {unit} is a panel's unit, {way_on}"
