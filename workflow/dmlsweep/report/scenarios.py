"""What a study varies: short names for its scenarios, and the grids that they form.

A scenario is a design with a value for each of its parameters. Each entry of `scenarios:` is a
grid of them, and several entries may together fill a larger one. The report draws and tabulates
its measures along the axes of those larger grids.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from dmlsweep.report.collected import CollectedTables

# A set of values for each parameter. It stands for all of their combinations.
_ValueSets = dict[str, frozenset[Any]]


@dataclass(frozen=True)
class ScenarioGrid:
    """Scenarios of one design that fill a grid."""

    # The words that all their titles share.
    name: str
    # The values of each parameter that varies.
    axes: dict[str, list[Any]]
    # Each scenario's name, by its values on the axes.
    scenarios: dict[tuple[Any, ...], str]

    def scenario(self, position: Mapping[str, Any]) -> str | None:
        """Name the scenario with these values on the axes, if the study has it."""
        return self.scenarios.get(tuple(position[axis] for axis in self.axes))

    def is_numeric(self, axis: str) -> bool:
        return is_numeric(self.axes[axis])

    def slices(self, *shown: str | None) -> Iterator[dict[str, Any]]:
        """Yield every combination of values on the axes that a figure does not show."""
        others = [axis for axis in self.axes if axis not in shown]
        for values in itertools.product(*(self.axes[axis] for axis in others)):
            yield dict(zip(others, values, strict=True))


class DesignDescription(NamedTuple):
    name: str
    description: str
    scenario_count: int
    # Each parameter's values, as text.
    parameters: dict[str, list[str]]


def describe(position: Mapping[str, Any]) -> str:
    """Write parameters or options as "n=100, p=20"."""
    return ", ".join(f"{name}={value_text(value)}" for name, value in position.items())


def value_text(value: Any) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def hashable(value: Any) -> Any:
    """Return a form of a parameter's value that can be a key, and a tick on an axis."""
    if value is None:
        return "null"
    return str(value) if isinstance(value, list | dict) else value


def is_numeric(values: Collection[Any]) -> bool:
    """Whether all values are finite numbers. Truth values do not count as numbers."""
    return all(type(value) in (int, float) and math.isfinite(value) for value in values)


def ordered(values: Collection[Any]) -> list[Any]:
    """Sort numbers, and leave any other values in the study's order."""
    return sorted(values) if is_numeric(values) else list(values)


def titles(results: CollectedTables) -> dict[str, str]:
    """Return each scenario's title: its name, without the design if several share just one."""
    scenarios = results.study["scenarios"]
    is_implied = len(scenarios) > 1 and len({entry["design"] for entry in scenarios}) == 1
    prefix = f"{scenarios[0]['design']} " if is_implied else ""
    return {scenario: scenario.removeprefix(prefix) for scenario in results.parameters}


def describe_designs(results: CollectedTables) -> list[DesignDescription]:
    entries = results.study["scenarios"]
    descriptions = {entry["design"]: entry.get("description", "") for entry in entries}
    designs = []
    for design, scenarios in _parameters_by_design(results).items():
        texts = {}
        for name, values in _distinct_values(scenarios.values()).items():
            if values != [hashable(None)]:
                texts[name] = [value_text(value) for value in ordered(values)]
        designs.append(DesignDescription(design, descriptions[design], len(scenarios), texts))
    return designs


def grids(results: CollectedTables) -> list[ScenarioGrid]:
    """Return the study's grids of several scenarios, joined wherever two form a larger one."""
    scenario_titles = titles(results)
    all_grids = []
    for design, scenarios in _parameters_by_design(results).items():
        joined: list[_ValueSets] = []
        for entry in results.study["grids"]:
            if entry["design"] == design:
                values = _distinct_values(scenarios[name] for name in entry["scenarios"])
                _add_grid(joined, {name: frozenset(values[name]) for name in values})
        design_values = _distinct_values(scenarios.values())
        for grid in joined:
            axes = {}
            for name, values_in_grid in grid.items():
                if len(values_in_grid) > 1:
                    axes[name] = ordered([v for v in design_values[name] if v in values_in_grid])
            if not axes:
                continue
            members = {}
            for scenario, parameters in scenarios.items():
                if all(parameters[name] in grid[name] for name in grid):
                    members[tuple(parameters[axis] for axis in axes)] = scenario
            name = _shared_words(scenario_titles[scenario] for scenario in members.values())
            all_grids.append(ScenarioGrid(name, axes, members))
    return all_grids


def _parameters_by_design(results: CollectedTables) -> dict[str, dict[str, dict[str, Any]]]:
    """Return hashable parameters, by design and then by scenario.

    All scenarios of a design get the same parameters. One that a scenario lacks is "default".
    """
    designs: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)
    for entry in results.study["scenarios"]:
        designs[entry["design"]][entry["scenario"]] = entry["parameters"]
    for scenarios in designs.values():
        names = dict.fromkeys(itertools.chain.from_iterable(scenarios.values()))
        for scenario, values in scenarios.items():
            scenarios[scenario] = {name: hashable(values.get(name, "default")) for name in names}
    return designs


def _distinct_values(scenarios: Iterable[dict[str, Any]]) -> dict[str, list[Any]]:
    """List each parameter's values, in the order in which they first appear."""
    values = defaultdict(list)
    for parameters in scenarios:
        for name, value in parameters.items():
            values[name].append(value)
    return {name: list(dict.fromkeys(values[name])) for name in values}


def _add_grid(joined: list[_ValueSets], new: _ValueSets) -> None:
    """Add `new` to `joined`, merged with any grid that it can be, and so on in turn."""
    for i, grid in enumerate(joined):
        if _union_is_grid(grid, new):
            del joined[i]
            _add_grid(joined, {name: grid[name] | new[name] for name in grid})
            return
    joined.append(new)


def _union_is_grid(a: _ValueSets, b: _ValueSets) -> bool:
    """Whether the two differ in at most one parameter, or one of them contains the other."""
    differing = [name for name in a if a[name] != b[name]]
    return (
        len(differing) <= 1
        or all(a[name] <= b[name] for name in differing)
        or all(b[name] <= a[name] for name in differing)
    )


def _shared_words(texts: Iterable[str]) -> str:
    first, *others = (text.split() for text in texts)
    return " ".join(word for word in first if all(word in other for other in others))
