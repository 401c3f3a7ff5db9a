"""A study's description, and the names of the columns that it gives rise to.

The description is the part of study.json that does not depend on any result: the settings, the
scenarios and the cells (docs/results.md lists the keys). It is plain JSON, because the job that
collects the tables is given it in place of the study file. `study.describe` makes it.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from dmlsweep.sweep.store.cell_store import ReuseConditions
from dmlsweep.sweep.store.rows import PUBLIC_SCHEMA, WEIGHT

Description = Mapping[str, Any]

# The columns that the collected tables always have. No parameter, option or extra may take one.
FIXED_COLUMNS = frozenset(
    {
        "scenario",
        "design",
        "estimator",
        *PUBLIC_SCHEMA.names,
        *(field.name for field in WEIGHT),
        "fits",
    }
)


def reuse_conditions(description: Description, cell: Mapping[str, Any]) -> ReuseConditions:
    """The conditions for one of the description's `cells`."""
    return ReuseConditions(
        description["level"], description["timeout_seconds"], cell["plugin_folders"]
    )


def parameter_columns(scenarios: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """The column of each parameter, from the parameters of each scenario.

    The parameter `theta` gets none, since every row has its true effect in that column.
    """
    names = [name for parameters in scenarios for name in parameters if name != "theta"]
    return unique_columns(names, "parameter", FIXED_COLUMNS)


def unique_columns(names: Iterable[str], prefix: str, taken: Iterable[str]) -> dict[str, str]:
    """The column for each name: the name itself, unless that is `taken`.

    A taken name gets `prefix`, as often as it takes to differ from all other names and columns.
    """
    columns = {name: name for name in names}
    reserved = set(taken)
    in_use = reserved | columns.keys()
    for name in columns:
        if name in reserved:
            while columns[name] in in_use:
                columns[name] = f"{prefix}_{columns[name]}"
            in_use.add(columns[name])
    return columns


def original_names(columns: Mapping[str, str]) -> dict[str, str]:
    """The name behind each column that `unique_columns` gave a prefix."""
    return {column: name for name, column in columns.items() if column != name}
