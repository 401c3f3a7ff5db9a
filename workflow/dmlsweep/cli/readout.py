"""The results on one table, as text for a terminal."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import floor, isfinite, log10
from typing import NamedTuple

from dmlsweep.cli import meanings
from dmlsweep.cli.fitting import Result
from dmlsweep.cli.records import confidence_set
from dmlsweep.cli.table_facts import Line, describe, labelled, listed
from dmlsweep.core.data import Data
from dmlsweep.core.estimate import Estimate
from dmlsweep.core.text import aligned
from dmlsweep.inference.weak_instruments import has_anderson_rubin_set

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
_KEYS = {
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


class _Row(NamedTuple):
    method: str
    fit: Estimate

    @property
    def label(self) -> str:
        return meanings.method_label(self.method, self.fit)

    @property
    def effect(self) -> str:
        """In full, for a sentence."""
        places = (self.fit.arm and f"arm {self.fit.arm}", self.fit.group and f"in {self.fit.group}")
        return ", ".join(filter(None, (self.label, meanings.title(self.fit.estimand), *places)))


Columns = dict[str, Callable[[Estimate], str | None]]


def text(data: Data, results: Sequence[Result]) -> str:
    rows = [_Row(result.method, fit) for result in results for fit in result.estimates]
    fits = [row.fit for row in rows]
    weighted = [row for row in rows if row.fit.extras.keys() & _OVERLAP.keys()]
    needed = {
        "SE": any(fit.sandwich_se is not None for fit in fits),
        "R2": any(fit.r_squared for fit in fits),
        "RV": any(fit.robustness_value is not None for fit in fits),
        "Overlap": bool(weighted),
    }
    parts = (
        describe(data),
        _table(rows, _figures(data, fits), always=4),
        labelled([*meanings.explained(data, fits), *_findings(rows), *_remarks(results)]),
        _table(weighted, {name: _extra(key, form) for key, (name, form) in _OVERLAP.items()}),
        labelled(dict.fromkeys(line for row in rows for line in _details(row))),
        labelled((name, key) for name, key in _KEYS.items() if needed[name]),
    )
    return "\n\n".join(filter(None, parts))


def _table(rows: Sequence[_Row], figures: Columns, always: int = 0) -> str:
    """But for the first few figures, a column in which no row has anything is left out."""
    if not rows:
        return ""
    grouped = any(row.fit.group for row in rows)
    names: dict[str, list[str | None]] = {
        "method": [row.label for row in rows],
        "effect": [meanings.title(row.fit.estimand) for row in rows],
        "arm": [row.fit.arm for row in rows],
        "group": [row.fit.group or "(all)" * grouped for row in rows],
    }
    names = {heading: cells for heading, cells in names.items() if any(cells)}
    numbers = {heading: [cell(row.fit) for row in rows] for heading, cell in figures.items()}
    columns = [
        [heading, *(cell or "-" for cell in cells)]
        for place, (heading, cells) in enumerate((names | numbers).items())
        if place < len(names) + always or any(cells)
    ]
    return aligned(list(zip(*columns, strict=True)), left=len(names))


def _figures(data: Data, fits: Sequence[Estimate]) -> Columns:
    form = _number_form(fits)

    def stretch(lower: float, upper: float) -> str:
        return f"{lower:{form}} to {upper:{form}}"

    def splits(fit: Estimate) -> str | None:
        values = fit.split_estimates
        return stretch(min(values), max(values)) if len(values) > 1 else None

    def rows(fit: Estimate) -> str:
        names, codes = ((), data.d) if data.groups is None else data.group_levels
        return f"{(codes == names.index(fit.group)).sum() if fit.group in names else data.n:,}"

    return {
        "estimate": lambda fit: _formatted(fit.estimate, form),
        "SE": lambda fit: _formatted(fit.se, form),
        f"{100 * fits[0].level:g}% interval": lambda fit: " or ".join(
            stretch(*bounds) for bounds in confidence_set(fit)
        ),
        "p-value": lambda fit: _p_value(fit.p_value),
        "rows": rows,
        "first-stage F": lambda fit: _strength(fit.extras.get("first_stage_f")),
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


def _strength(value: float | None) -> str | None:
    """With perfect compliance, its size is that of rounding error."""
    return ">1,000,000" if value is not None and value > 1e6 else _formatted(value, ",.1f")


def _findings(rows: Sequence[_Row]) -> Iterator[Line]:
    for row in rows:
        fit = row.fit
        if "groups_equal_p" in fit.extras and fit.group is None:
            p_value = _p_value(fit.extras["groups_equal_p"])
            yield "Groups", f"{row.effect}: the test that all are equal has a p-value of {p_value}."
        if has_anderson_rubin_set(fit):
            shape = "" if all(map(isfinite, fit.ci)) else " It is unbounded"
            shape += " (two rays)" * bool(fit.gap) + ": the instrument is too weak." * bool(shape)
            yield "Interval", f"{row.effect}: the Anderson-Rubin set, valid at any F.{shape}"
        for warning in fit.warnings:
            yield "Warning", f"{row.effect}: {warning}"


def _remarks(results: Sequence[Result]) -> Iterator[Line]:
    for result in results:
        for remark in result.remarks:
            yield "Not shown", f"{result.method}: {remark}"


def _details(row: _Row) -> Iterator[Line]:
    fit = row.fit
    label = row.label if fit.estimand == "theta" else f"{row.label}, averages"
    for nuisance, weights in fit.weights.items():
        if len(weights) > 1 or row.method == "selected-dsl":
            yield f"{label}, weights for {_SYMBOLS.get(nuisance, nuisance)}", _by_weight(weights)
    for nuisance, names in fit.selected.items():
        yield f"{label}, selected for {_SYMBOLS.get(nuisance, nuisance)}", listed(names)
    for failure in fit.learner_failures:
        yield f"{row.label}, failed learner", failure
    if own := [name for name in fit.extras if name not in _SHOWN_ELSEWHERE]:
        yield row.effect, ", ".join(f"{name} {float(fit.extras[name]):.4g}" for name in own)


def _by_weight(weights: Mapping[str, float]) -> str:
    ranked = sorted(weights, key=lambda learner: -weights[learner])
    shown = [f"{learner} {weights[learner]:.2f}" for learner in ranked if weights[learner] >= 0.005]
    return ", ".join(shown + ["the others 0"] * (len(shown) < len(ranked)))
