"""Refuse data from which the effect cannot be learnt, and name the columns at fault."""

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.levels import is_constant_within
from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators import contrasts
from dmlsweep.estimators.checks import exact_fits
from dmlsweep.estimators.checks.step_functions import rebuilding_controls

MIN_CLUSTERS = 10
MIN_ROWS_PER_LEVEL = 10
MIN_CLUSTERS_PER_LEVEL = 5
# A panel may treat one unit for a few periods, and a group may be small. Fewer show no variance.
_FEWEST_FOR_A_VARIANCE = 2
_MOST_NAMED = 12


def check(data: Data, reads_controls: bool, flexible: bool) -> None:
    """Before a fit. A `flexible` method can form steps and interactions of the controls.

    Data with a known truth were made on purpose, and a sweep draws thousands. They are not searched
    for the slips of real tables, which would cost more than many a fit.
    """
    simulated = data.theta is not None or bool(data.truth)
    if data.source is None:
        _refuse_few_clusters(data)
        _refuse_small_group(data)
        _refuse_absorbed(data)
        if reads_controls:
            _refuse_reproduced(data, thorough=not simulated)
    if flexible and reads_controls and not simulated:
        _refuse_rebuilt(data)


def check_table(data: Data) -> None:
    """Once, when a table is coded: what no method could overcome."""
    assert data.source is not None
    _refuse_few_clusters(data)
    for role, levels in data.source.levels.items():
        values = data.d if role == "treatment" else data.y
        _refuse_rare_level(data, role, (values > values.min()).astype(int), levels)
    if data.arms is not None:
        _refuse_rare_level(data, "treatment", contrasts.arm_codes(data), data.arms)
    _refuse_small_group(data)
    _refuse_absorbed(data)
    _refuse_reproduced(data, thorough=True)


def _refuse_few_clusters(data: Data) -> None:
    if data.clusters is not None and (count := data.clusters.max() + 1) < MIN_CLUSTERS:
        column = f" in {data.source.cluster!r}" if data.source else ""
        raise InfeasibleError(
            f"too few clusters{column}: there are {count}, "
            f"and a clustered standard error needs {MIN_CLUSTERS}"
        )


def _refuse_rare_level(data: Data, role: str, codes: np.ndarray, levels: tuple[str, ...]) -> None:
    """Each level of the "treatment" or the "outcome" must reach every training fold."""
    in_panel = role == "treatment" and data.absorb is not None
    for code, level in enumerate(levels):
        rows = codes == code
        found = [("rows", rows.sum(), _FEWEST_FOR_A_VARIANCE if in_panel else MIN_ROWS_PER_LEVEL)]
        if data.clusters is not None:
            found.append(("clusters", len(np.unique(data.clusters[rows])), MIN_CLUSTERS_PER_LEVEL))
        for unit, count, needed in found:
            if count < needed:
                kind = "" if role == "outcome" else "treated " if code else "untreated "
                raise InfeasibleError(
                    f"too few {kind}{unit}: {_named(data, role)} is {level!r} in only {count}, "
                    f"and each of its levels needs {needed}{_way_on(data, role, unit)}"
                )


def _way_on(data: Data, role: str, unit: str) -> str:
    if unit == "clusters":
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
        if fault := _fault_among(rows, data):
            raise InfeasibleError(
                f"{fault} in the group {group!r}, which has {rows.sum():,} rows. Merge that group "
                "with another, or leave its rows out"
            )


def _fault_among(rows: np.ndarray, data: Data) -> str | None:
    treatment = _named(data, "treatment")
    if len(np.unique(data.d[rows])) < len(data.arms or (0, 1)):
        return f"{treatment} {'never varies' if data.arms is None else 'lacks an arm'}"
    if data.instruments is not None and not np.ptp(data.instruments[rows], axis=0).all():
        return f"{_named(data, 'instrument')} has a level or a value that never varies"
    if contrasts.level_sizes(data, rows).min() < _FEWEST_FOR_A_VARIANCE:
        unit = "row" if data.clusters is None else "cluster"
        return f"the effect of {treatment} rests on a single {unit}"
    return None


def _targets(data: Data) -> list[tuple[str, np.ndarray]]:
    """Each line of which the controls must leave something, after its role."""
    instruments = () if data.instruments is None else data.instruments.T
    return [
        *(("treatment", line) for line in contrasts.treatments(data)),
        *(("instrument", line) for line in instruments),
        ("outcome", data.y),
    ]


def _refuse_absorbed(data: Data) -> None:
    if data.absorb is None:
        return
    given = data.source.absorbed if data.source else ()
    names = given or [f"absorb[:, {k}]" for k in range(data.absorb.shape[1])]
    for role, line in _targets(data):
        for name, codes in zip(names, data.absorb.T, strict=True):
            if is_constant_within(line, codes):
                raise InfeasibleError(
                    f"the absorbed effects reproduce {_named(data, role)}, which never varies "
                    f"within a level of {name!r}. Do not absorb that column; if whole levels were "
                    "treated alike, make it the cluster"
                )
    # Simulated data are left to the methods, which refuse too but cannot name the columns.
    if data.theta is None and not data.truth and (found := exact_fits.beside_absorbed(data)):
        controls = list(map(data.control_name, found[0]))
        raise InfeasibleError(
            f"the absorbed effects{' and the controls' * bool(controls)} reproduce "
            f"{_named(data, 'treatment')}, which leaves nothing to estimate: it follows from "
            f"{_listed([*controls, *names])}. Leave out one of these"
        )


def _refuse_reproduced(data: Data, thorough: bool) -> None:
    """Controls that give the treatment, an instrument or the outcome exactly."""
    roles, lines = zip(*_targets(data), strict=True)
    search = exact_fits.culprits if thorough else exact_fits.copies
    for role, culprits in zip(roles, search(data, np.array(lines)), strict=True):
        if culprits:
            by_category = role != "outcome" and culprits[0] in _categories(data)
            way_on = "; if whole levels were treated alike, make it the cluster" * by_category
            raise InfeasibleError(
                f"the controls reproduce {_named(data, role)}, which leaves nothing to estimate: "
                f"it follows from {_listed(culprits)}. Leave out such controls{way_on}"
            )


def _refuse_rebuilt(data: Data) -> None:
    if not (names := rebuilding_controls(data)):
        return
    way_on = (
        "If it only numbers the rows, exclude it; if whole levels of it were treated alike, make "
        "it the cluster"
        if len(names) == 1
        else "If they are groups and periods, as in difference in differences, make their effects "
        f"additive with --absorb {','.join(names)} (absorb= in Python). Otherwise exclude one"
    )
    raise InfeasibleError(
        f"the controls reproduce {_named(data, 'treatment')}, which leaves this method nothing to "
        f"estimate: it follows from {' and '.join(map(repr, names))}. {way_on}"
    )


def _categories(data: Data) -> list[str]:
    widths = zip(data.source.controls, data.source.widths, strict=True) if data.source else ()
    return [name for name, width in widths if width > 1]


def _named(data: Data, role: str) -> str:
    if data.source is None:
        return f"the {role}"
    names = data.source.instruments if role == "instrument" else [getattr(data.source, role)]
    return f"the {role} {' or '.join(map(repr, names))}"


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:_MOST_NAMED])) + " and more" * (len(names) > _MOST_NAMED)
