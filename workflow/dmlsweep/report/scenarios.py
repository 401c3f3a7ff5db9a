"""What a study varies: short names for its scenarios, and the grids that they form."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from dmlsweep.report.collected import CollectedTables

Box = dict[str, frozenset[Any]]


@dataclass(frozen=True)
class Family:
    """Scenarios of one design that fill a grid. `name` is what their titles have in common."""

    name: str
    axes: dict[str, list[Any]]
    scenarios: dict[tuple[Any, ...], str]

    def scenario(self, position: Mapping[str, Any]) -> str | None:
        return self.scenarios.get(tuple(position[axis] for axis in self.axes))

    def numeric(self, axis: str) -> bool:
        return numeric(self.axes[axis])

    def slices(self, *shown: str | None) -> Iterator[dict[str, Any]]:
        """Every combination of the axes that a figure does not show."""
        rest = [axis for axis in self.axes if axis not in shown]
        for values in itertools.product(*(self.axes[axis] for axis in rest)):
            yield dict(zip(rest, values, strict=True))


def describe(position: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value_text(value)}" for name, value in position.items())


def value_text(value: Any) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def titles(results: CollectedTables) -> dict[str, str]:
    """Each scenario's label, less its design where all have the same."""
    scenarios = results.study["scenarios"]
    implied = len(scenarios) > 1 and len({entry["design"] for entry in scenarios}) == 1
    prefix = f"{scenarios[0]['design']} " if implied else ""
    return {label: label.removeprefix(prefix) for label in results.parameters}


def designs(results: CollectedTables) -> Iterator[tuple[str, str, int, dict[str, list[str]]]]:
    """Each design with its description, its number of scenarios and its parameters' values."""
    about = {entry["design"]: entry.get("description", "") for entry in results.study["scenarios"]}
    for design, scenarios in _by_design(results).items():
        values = {name: ordered(found) for name, found in _counts(scenarios).items()}
        texts = {name: list(map(value_text, v)) for name, v in values.items() if v != ["null"]}
        yield design, about[design], len(scenarios), texts


def families(results: CollectedTables) -> list[Family]:
    """The study's grids, joined wherever two of them form a larger one."""
    names, found = titles(results), []
    for design, scenarios in _by_design(results).items():
        boxes: list[Box] = []
        for grid in results.study["grids"]:
            if grid["design"] == design:
                counts = _counts({label: scenarios[label] for label in grid["scenarios"]})
                _add(boxes, {name: frozenset(count) for name, count in counts.items()})
        counts = _counts(scenarios)
        for box in boxes:
            axes = {name: _ordered(counts[name], box[name]) for name in box if len(box[name]) > 1}
            if not axes:
                continue
            members = {
                tuple(given[axis] for axis in axes): label
                for label, given in scenarios.items()
                if all(given[name] in values for name, values in box.items())
            }
            first, *others = (names[label].split() for label in members.values())
            common = [word for word in first if all(word in other for other in others)]
            found.append(Family(" ".join(common), axes, members))
    return found


def _by_design(results: CollectedTables) -> dict[str, dict[str, dict[str, Any]]]:
    """Every scenario of a design gets the same parameters, with values that can be hashed."""
    given: dict[str, dict[str, Any]] = {}
    for entry in results.study["scenarios"]:
        given.setdefault(entry["design"], {})[entry["scenario"]] = entry["parameters"]
    designs = {}
    for design, scenarios in given.items():
        names = dict.fromkeys(itertools.chain.from_iterable(scenarios.values()))
        designs[design] = {
            label: {name: hashable(values.get(name, "default")) for name in names}
            for label, values in scenarios.items()
        }
    return designs


def hashable(value: Any) -> Any:
    """A value that can name a place on an axis."""
    if value is None:
        return "null"
    return str(value) if isinstance(value, list | dict) else value


def _counts(scenarios: dict[str, dict[str, Any]]) -> dict[str, Counter[Any]]:
    names = next(iter(scenarios.values()))
    return {name: Counter(given[name] for given in scenarios.values()) for name in names}


def _ordered(known: Counter[Any], wanted: frozenset[Any]) -> list[Any]:
    return ordered([value for value in known if value in wanted])


def ordered(values: Collection[Any]) -> list[Any]:
    return sorted(values) if numeric(values) else list(values)


def numeric(values: Collection[Any]) -> bool:
    return all(type(value) in (int, float) and math.isfinite(value) for value in values)


def _add(boxes: list[Box], new: Box) -> None:
    for i, box in enumerate(boxes):
        differing = (name for name in box if box[name] != new[name])
        if (
            len(list(itertools.islice(differing, 2))) < 2
            or all(new[name] <= box[name] for name in box)
            or all(box[name] <= new[name] for name in box)
        ):
            del boxes[i]
            _add(boxes, {name: box[name] | new[name] for name in box})
            return
    boxes.append(new)
