"""The results on one table, as text for a terminal."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import floor, log10
from typing import NamedTuple

from dmlsweep.cli import meanings
from dmlsweep.cli.fitting import MethodResult
from dmlsweep.cli.records import confidence_set, source
from dmlsweep.cli.table_facts import Paragraph, describe, labelled, listed
from dmlsweep.core.data import Data
from dmlsweep.core.estimate import ANDERSON_RUBIN, CLUSTER_JACKKNIFE, Estimate
from dmlsweep.core.text import aligned
from dmlsweep.estimators import contrasts

_SYMBOLS = {"outcome": "Y", "treatment": "D", "instrument": "Z"}
# The extras of the overlap table: their headings and formats.
_OVERLAP = {
    "effective_treated": ("effective treated", ",.0f"),
    "effective_untreated": ("effective untreated", ",.0f"),
    "imbalance_before": ("imbalance before", ".2f"),
    "imbalance_after": ("after", ".2f"),
    "without_counterparts": ("without counterparts", ".1%"),
}
_SHOWN_ELSEWHERE = {*_OVERLAP, "first_stage_f", "groups_equal_p", "negative_weights"}
_LEGEND = {
    "SE": "With clusters, this is the sandwich's, as in DoubleML. The interval and the p-value "
    "use the larger one of the cluster jackknife.",
    "R2": "How much of Y and of D was taken out before the last step. Learners predict out of "
    "fold; absorbed effects, and the terms that dsl-plus finds, are fitted on all rows.",
    "RV": "The robustness value: the share of the unexplained variance of both Y and D that an "
    "unobserved confounder must explain to bring the estimate to zero.",
    "Overlap": "Effective sizes are the equally weighted rows that would be as precise. Imbalance "
    "is the largest difference between the arms in a control's mean, in SDs, before and after "
    "weighting. Rows without counterparts are unlike any row of the other arm. For the LATE, "
    "the arms are the instrument's.",
}


class _EstimateRow(NamedTuple):
    method: str
    fit: Estimate

    @property
    def label(self) -> str:
        return meanings.method_label(self.method, self.fit)

    @property
    def effect(self) -> str:
        """In full, for a sentence."""
        parts = [self.label, self.fit.key.record.title]
        if self.fit.arm:
            parts.append(f"arm {self.fit.arm}")
        if self.fit.group:
            parts.append(f"in {self.fit.group}")
        return ", ".join(parts)


# By its heading, what a column shows of an estimate.
Columns = dict[str, Callable[[Estimate], str | None]]


def text(data: Data, results: Sequence[MethodResult]) -> str:
    rows = [_EstimateRow(result.method, fit) for result in results for fit in result.estimates]
    fits = [row.fit for row in rows]
    weighted = [row for row in rows if row.fit.extras.keys() & _OVERLAP.keys()]
    needed = {
        "SE": any(CLUSTER_JACKKNIFE in fit.ci_methods for fit in fits),
        "R2": any(fit.r_squared for fit in fits),
        "RV": any(fit.robustness_value is not None for fit in fits),
        "Overlap": bool(weighted),
    }
    comments = [
        *meanings.explained(data, fits),
        *_findings(rows),
        *_warnings(data, rows),
        *_remarks(results),
    ]
    parts = (
        describe(data),
        _table(rows, _figures(data, fits), always=4),
        labelled(comments),
        _table(weighted, {name: _extra(key, form) for key, (name, form) in _OVERLAP.items()}),
        labelled(dict.fromkeys(line for row in rows for line in _details(row))),
        labelled((name, key) for name, key in _LEGEND.items() if needed[name]),
    )
    return "\n\n".join(filter(None, parts))


def _table(rows: Sequence[_EstimateRow], figures: Columns, always: int = 0) -> str:
    """An empty column is left out, unless it is one of the first `always` figures."""
    if not rows:
        return ""
    without_group = "(all)" if any(row.fit.group for row in rows) else None
    names: dict[str, list[str | None]] = {
        "method": [row.label for row in rows],
        "effect": [row.fit.key.record.title for row in rows],
        "arm": [row.fit.arm for row in rows],
        "group": [row.fit.group or without_group for row in rows],
    }
    names = {heading: cells for heading, cells in names.items() if any(cells)}
    numbers = {heading: [cell(row.fit) for row in rows] for heading, cell in figures.items()}
    columns = [
        [heading, *(cell or "-" for cell in cells)]
        for index, (heading, cells) in enumerate((names | numbers).items())
        if index < len(names) + always or any(cells)
    ]
    return aligned(list(zip(*columns, strict=True)), left=len(names))


def _figures(data: Data, fits: Sequence[Estimate]) -> Columns:
    form = _number_form(fits)
    group_sizes = {name: rows.sum() for name, rows in contrasts.group_rows(data).items()}

    def stretch(lower: float, upper: float) -> str:
        return f"{lower:{form}} to {upper:{form}}"

    def splits(fit: Estimate) -> str | None:
        values = fit.split_estimates
        return stretch(min(values), max(values)) if len(values) > 1 else None

    def rows(fit: Estimate) -> str:
        return f"{group_sizes.get(fit.group or '', data.n):,}"

    return {
        "estimate": lambda fit: _formatted(fit.estimate, form),
        "SE": lambda fit: _formatted(fit.se, form),
        f"{100 * fits[0].level:g}% interval": lambda fit: " or ".join(
            stretch(*bounds) for bounds in confidence_set(fit)
        ),
        "p-value": lambda fit: _p_value(fit.p_value),
        "rows": rows,
        "first-stage F": lambda fit: _first_stage_f(fit.extras.get("first_stage_f")),
        "splits": lambda fit: _formatted(len(fit.split_estimates) or None, "d"),
        "range of splits": splits,
        "R2 of Y": lambda fit: _formatted(fit.r_squared.get("outcome"), "z.2f"),
        "R2 of D": lambda fit: _formatted(fit.r_squared.get("treatment"), "z.2f"),
        "RV": lambda fit: _formatted(fit.robustness_value, ".1%"),
    }


def _number_form(fits: Sequence[Estimate]) -> str:
    """Enough places for three digits of the smallest standard error, or else of an estimate."""
    sizes = [fit.se or abs(fit.estimate) / 10 for fit in fits]
    places = max(0, 2 - floor(log10(min(filter(None, sizes), default=1))))
    return f",.{places}f" if places <= 8 else ".3e"


def _extra(name: str, form: str) -> Callable[[Estimate], str | None]:
    return lambda fit: _formatted(fit.extras.get(name), form)


def _formatted(value: float | None, form: str) -> str | None:
    return None if value is None else format(value, form)


def _p_value(value: float | None) -> str | None:
    return "<0.001" if value is not None and value < 0.001 else _formatted(value, ".3f")


def _first_stage_f(value: float | None) -> str | None:
    """With perfect compliance, its size is that of rounding error."""
    return ">1,000,000" if value is not None and value > 1e6 else _formatted(value, ",.1f")


def _findings(rows: Sequence[_EstimateRow]) -> Iterator[Paragraph]:
    for row in rows:
        fit = row.fit
        if "groups_equal_p" in fit.extras and fit.group is None:
            p_value = _p_value(fit.extras["groups_equal_p"])
            yield "Groups", f"{row.effect}: the test that all are equal has a p-value of {p_value}."
        if ANDERSON_RUBIN in fit.ci_methods:
            yield "Interval", f"{row.effect}: the Anderson-Rubin set, valid at any F."


def _warnings(data: Data, rows: Sequence[_EstimateRow]) -> Iterator[Paragraph]:
    """Each once, after the effects that have it, unless there are several and all do."""
    effects: dict[str, list[str]] = {}
    for row in rows:
        for warning in row.fit.warnings:
            # The table's notes stand above, with its other facts.
            if warning not in source(data).notes:
                effects.setdefault(warning, []).append(row.effect)
    for warning, names in effects.items():
        subject = "all estimates" if len(names) == len(rows) > 1 else "; ".join(names)
        yield "Warning", f"{subject}: {warning}"


def _remarks(results: Sequence[MethodResult]) -> Iterator[Paragraph]:
    for result in results:
        for remark in result.remarks:
            yield "Not shown", f"{result.method}: {remark}"


def _details(row: _EstimateRow) -> Iterator[Paragraph]:
    fit = row.fit
    label = row.label if fit.key.record.is_coefficient else f"{row.label}, averages"
    for nuisance, weights in fit.weights.items():
        if len(weights) > 1 or row.method == "selected-dsl":
            yield f"{label}, weights for {_SYMBOLS.get(nuisance, nuisance)}", _by_weight(weights)
    for nuisance, selected in fit.selected.items():
        yield f"{label}, selected for {_SYMBOLS.get(nuisance, nuisance)}", listed(selected)
    for failure in fit.learner_failures:
        yield f"{row.label}, failed learner", failure
    if names := [name for name in fit.extras if name not in _SHOWN_ELSEWHERE]:
        yield row.effect, ", ".join(f"{name} {float(fit.extras[name]):.4g}" for name in names)


def _by_weight(weights: Mapping[str, float]) -> str:
    ranked = sorted(weights, key=lambda learner: -weights[learner])
    shown = [f"{learner} {weights[learner]:.2f}" for learner in ranked if weights[learner] >= 0.005]
    if len(shown) < len(ranked):
        shown.append("the others 0")
    return ", ".join(shown)
