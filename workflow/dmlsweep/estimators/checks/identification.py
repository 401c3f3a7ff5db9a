"""Refuse data from which the effect cannot be learnt, and name the columns at fault.

There are two kinds of fault: too few rows or clusters to estimate a variance, and controls or fixed
effects that determine the treatment, so that none of its variation is left to learn from.
"""

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.levels import is_constant_within
from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators import contrasts
from dmlsweep.estimators.checks import exact_fits, step_functions

MIN_CLUSTERS = 10
MIN_ROWS_PER_LEVEL = 10
MIN_CLUSTERS_PER_LEVEL = 5
# A panel may treat one unit for a few periods, and a group may be small. Fewer show no variance.
_FEWEST_FOR_A_VARIANCE = 2
_MOST_NAMED = 12


def check(data: Data, reads_controls: bool, flexible: bool) -> None:
    """Before each fit. A `flexible` method can form steps and interactions of the controls.

    A known truth makes no difference, so a study scores the refusals that a user would meet.
    """
    # Data from a table have already passed `check_table`.
    if data.source is None:
        _refuse_few_clusters(data)
        _refuse_small_group(data)
        _refuse_determined_by_fixed_effects(data)
        if reads_controls:
            _refuse_determined_by_controls(data)
    if flexible and reads_controls:
        _refuse_step_function(data)


def check_table(data: Data) -> None:
    """Once, when a table is coded: the faults that no method could overcome."""
    assert data.source is not None
    _refuse_few_clusters(data)
    for role, levels in data.source.levels.items():
        values = data.d if role == "treatment" else data.y
        _refuse_rare_level(data, role, (values > values.min()).astype(int), levels)
    if data.arms is not None:
        _refuse_rare_level(data, "treatment", contrasts.arm_codes(data), data.arms)
    _refuse_small_group(data)
    _refuse_determined_by_fixed_effects(data)
    _refuse_determined_by_controls(data)


def _refuse_few_clusters(data: Data) -> None:
    if data.clusters is not None and data.clustering.count < MIN_CLUSTERS:
        column = f" in {data.source.cluster!r}" if data.source else ""
        raise InfeasibleError(
            f"too few clusters{column}: there are {data.clustering.count}, "
            f"and a clustered standard error needs {MIN_CLUSTERS}"
        )


def _refuse_rare_level(data: Data, role: str, codes: np.ndarray, levels: tuple[str, ...]) -> None:
    """Each level of the "treatment" or the "outcome" must reach every training fold."""
    in_panel = role == "treatment" and data.absorb is not None
    fewest_rows = _FEWEST_FOR_A_VARIANCE if in_panel else MIN_ROWS_PER_LEVEL
    for code, level in enumerate(levels):
        members = data.clustering.at(codes == code)
        counts = [("rows", members.n, fewest_rows)]
        if members.is_clustered:
            counts.append(("clusters", members.count, MIN_CLUSTERS_PER_LEVEL))
        kind = ""
        if role == "treatment":
            kind = "treated " if code else "untreated "
        for noun, count, needed in counts:
            if count < needed:
                raise InfeasibleError(
                    f"too few {kind}{noun}: {_describe(data, role)} is {level!r} in only {count}, "
                    f"and each of its levels needs {needed}{_rare_level_advice(data, role, noun)}"
                )


def _rare_level_advice(data: Data, role: str, noun: str) -> str:
    if noun == "clusters":
        return (
            ". A clustered standard error would be too small. Without the cluster you get the "
            "estimate, with an interval that takes the rows to be independent"
        )
    if role == "outcome" or data.absorb is not None:
        return ""
    if data.arms is not None:
        return ". Merge that arm with another, or leave its rows out"
    return ". A panel needs fewer, if its units and periods are named with --absorb"


def _refuse_small_group(data: Data) -> None:
    for group, rows in contrasts.group_rows(data).items():
        if fault := _fault_in_group(data, rows):
            raise InfeasibleError(
                f"{fault} in the group {group!r}, which has {rows.sum():,} rows. Merge that group "
                "with another, or leave its rows out"
            )


def _fault_in_group(data: Data, rows: np.ndarray) -> str | None:
    treatment = _describe(data, "treatment")
    level_count = len(np.unique(data.d[rows]))
    if data.arms is None and level_count < 2:
        return f"{treatment} never varies"
    if data.arms is not None and level_count < len(data.arms):
        return f"{treatment} lacks an arm"
    if data.instruments is not None and not np.ptp(data.instruments[rows], axis=0).all():
        return f"{_describe(data, 'instrument')} has a level or a value that never varies"
    if contrasts.arm_sizes(data, rows).min() < _FEWEST_FOR_A_VARIANCE:
        return f"the effect of {treatment} rests on a single {data.clustering.noun}"
    return None


def _columns_that_must_vary(data: Data) -> list[tuple[str, np.ndarray]]:
    """Each column that needs a residual after controlling, with its role."""
    columns = [("treatment", column) for column in contrasts.treatments(data)]
    if data.instruments is not None:
        columns += [("instrument", column) for column in data.instruments.T]
    return [*columns, ("outcome", data.y)]


def _refuse_determined_by_fixed_effects(data: Data) -> None:
    if data.absorb is None:
        return
    names = [data.absorbed_name(factor) for factor in range(data.absorb.shape[1])]
    for role, column in _columns_that_must_vary(data):
        for name, codes in zip(names, data.absorb.T, strict=True):
            if is_constant_within(column, codes):
                raise InfeasibleError(
                    f"the absorbed effects reproduce {_describe(data, role)}, which never varies "
                    f"within a level of {name!r}. Do not absorb that column; if whole levels were "
                    "treated alike, make it the cluster"
                )
    columns = exact_fits.columns_determining_with_fixed_effects(data)
    if columns is not None:
        subject = "the absorbed effects and the controls" if columns else "the absorbed effects"
        raise InfeasibleError(
            f"{subject} reproduce {_describe(data, 'treatment')}, which leaves nothing to "
            f"estimate: it follows from {_listed([*map(data.control_name, columns), *names])}. "
            "Leave out one of these"
        )


def _refuse_determined_by_controls(data: Data) -> None:
    """Controls that give the treatment, an instrument or the outcome exactly."""
    roles, columns = zip(*_columns_that_must_vary(data), strict=True)
    found = exact_fits.determining_controls(data, np.array(columns))
    for role, names in zip(roles, found, strict=True):
        if not names:
            continue
        advice = "Leave out such controls"
        if role != "outcome" and names[0] in _categorical_controls(data):
            advice += "; if whole levels were treated alike, make it the cluster"
        raise InfeasibleError(
            f"the controls reproduce {_describe(data, role)}, which leaves nothing to estimate: "
            f"it follows from {_listed(names)}. {advice}"
        )


def _refuse_step_function(data: Data) -> None:
    names = step_functions.determining_controls(data)
    if not names:
        return
    if len(names) == 1:
        advice = (
            "If it only numbers the rows, exclude it; if whole levels of it were treated alike, "
            "make it the cluster"
        )
    else:
        advice = (
            "If they are groups and periods, as in difference in differences, make their effects "
            f"additive with --absorb {','.join(names)} (absorb= in Python). Otherwise exclude one"
        )
    raise InfeasibleError(
        f"the controls reproduce {_describe(data, 'treatment')}, which leaves this method nothing "
        f"to estimate: it follows from {' and '.join(map(repr, names))}. {advice}"
    )


def _categorical_controls(data: Data) -> list[str]:
    return [name for name, columns in data.control_columns() if columns.stop - columns.start > 1]


def _describe(data: Data, role: str) -> str:
    """Such as "the treatment 'trained'"."""
    if data.source is None:
        return f"the {role}"
    names = data.source.instruments if role == "instrument" else [getattr(data.source, role)]
    return f"the {role} {' or '.join(map(repr, names))}"


def _listed(names: list[str]) -> str:
    listed = ", ".join(map(repr, names[:_MOST_NAMED]))
    return f"{listed} and more" if len(names) > _MOST_NAMED else listed
