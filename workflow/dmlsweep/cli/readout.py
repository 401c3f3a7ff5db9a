"""The results on one table, as text for a terminal."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import floor, log10
from textwrap import fill

from dmlsweep.cli.records import Record, label, source
from dmlsweep.core.data import Data

_WIDTH = 100
_MAX_NAMES = 200
_HEADINGS = ("method", "estimate", "SE", "95% interval", "p-value", "rows")
_SPLIT_HEADINGS = ("splits", "range of splits", "R2 of Y", "R2 of D", "RV")
_KEY = (
    "R2 is out of fold. RV, the robustness value, is the share of the unexplained variance of both "
    "Y and D that an unobserved confounder must explain to bring the estimate to zero."
)


def text(data: Data, results: Sequence[Record]) -> str:
    fitted = [record for record in results if "error" not in record]
    cross_fitted = any(record["split_estimates"] for record in fitted)
    places = _decimal_places(fitted)
    rows = [_HEADINGS + _SPLIT_HEADINGS, *(_row(record, places) for record in fitted)]
    table = _aligned([row if cross_fitted else row[: len(_HEADINGS)] for row in rows])
    details = _labelled(line for record in fitted for line in _details(record))
    parts = (describe(data), table, details, fill(_KEY, _WIDTH) * cross_fitted)
    return "\n\n".join(filter(None, parts))


def describe(data: Data) -> str:
    """Which rows and columns were used, and how they were coded."""
    return _labelled(_table_facts(data))


def _table_facts(data: Data) -> Iterator[tuple[str, str]]:
    table = source(data)
    outcome, treatment = table.outcome, table.treatment
    if levels := table.levels.get("outcome"):
        outcome += f" (event: {levels[1]}; otherwise: {levels[0]})"
    if levels := table.levels.get("treatment"):
        treatment += f" (treated: {levels[1]}, in {data.d.sum():,.0f} rows; untreated: {levels[0]})"
    yield "Outcome", outcome
    yield "Treatment", treatment
    controls = [
        name if width == 1 else f"{name} ({width} levels)"
        for name, width in zip(table.controls, table.widths, strict=True)
    ]
    yield f"Controls ({len(controls):,})", _listed(controls)
    if table.left_out:
        yield "Left out", _listed([f"{name} ({why})" for name, why in table.left_out.items()])
    if data.clusters is not None:
        yield "Clusters", f"{data.clusters.max() + 1:,}, by {table.cluster}"

    rows = [f"{data.n:,} used"]
    if table.without_outcome_or_treatment:
        rows.append(f"{table.without_outcome_or_treatment:,} dropped without outcome or treatment")
    if data.imputations:
        rows.append(f"{table.incomplete_rows:,} of them imputed {data.imputations} times")
    elif table.incomplete_rows:
        rows.append(f"{table.incomplete_rows:,} dropped for a missing control")
    yield "Rows", "; ".join(rows)
    if table.missing:
        yield "Missing", _listed([f"{name}: {count:,}" for name, count in table.missing.items()])


def _decimal_places(results: Sequence[Record]) -> int:
    """Enough for three digits of the smallest standard error."""
    smallest = min((record["se"] for record in results if record["se"]), default=1)
    return max(0, 2 - floor(log10(smallest)))


def _row(record: Record, places: int) -> tuple[str, ...]:
    def number(value: float | None) -> str:
        return _formatted(value, f",.{places}f" if places <= 8 else ".3e")

    splits, fit, p_value = record["split_estimates"], record["out_of_fold_r2"], record["p_value"]
    return (
        label(record),
        number(record["estimate"]),
        number(record["se"]),
        f"{number(record['ci_lower'])} to {number(record['ci_upper'])}",
        "<0.001" if p_value is not None and p_value < 0.001 else _formatted(p_value, ".3f"),
        f"{record['n']:,}",
        str(len(splits) or "-"),
        f"{number(min(splits))} to {number(max(splits))}" if len(splits) > 1 else "-",
        _formatted(fit.get("outcome"), "z.2f"),
        _formatted(fit.get("treatment"), "z.2f"),
        _formatted(record["robustness_value"], ".1%"),
    )


def _formatted(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _details(record: Record) -> Iterator[tuple[str, str]]:
    symbols = {"outcome": "Y", "treatment": "D"}
    for nuisance, weights in record["weights"].items():
        if len(weights) > 1 or record["method"] == "selected-dsl":
            yield f"{label(record)}, weights for {symbols[nuisance]}", _by_weight(weights)
    for nuisance, names in record["selected"].items():
        yield f"{label(record)}, selected for {symbols[nuisance]}", _listed(names)
    for failure in record["learner_failures"]:
        yield f"{label(record)}, failed learner", failure


def _by_weight(weights: Mapping[str, float]) -> str:
    ranked = sorted(weights, key=lambda learner: -weights[learner])
    return ", ".join(f"{learner} {weights[learner]:.2f}" for learner in ranked)


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _MAX_NAMES
    rest = f" and {more:,} more, which --json lists" if more > 0 else ""
    return ", ".join(names[:_MAX_NAMES]) + rest or "none"


def _labelled(lines: Iterable[tuple[str, str]]) -> str:
    pairs = list(lines)
    indent = 2 + max((len(name) for name, _ in pairs), default=0)
    return "\n".join(
        fill(
            value,
            max(_WIDTH, indent + 40),
            initial_indent=name.ljust(indent),
            subsequent_indent=" " * indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for name, value in pairs
    )


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
