"""What each estimate is an estimate of, in words."""

from collections.abc import Iterator, Sequence

import numpy as np

from dmlsweep.cli.records import source
from dmlsweep.cli.table_facts import Line
from dmlsweep.core.data import Data, is_two_valued
from dmlsweep.core.estimate import Estimate
from dmlsweep.estimators.checks.identification import MIN_CLUSTERS

_TITLES = {"ate": "ATE", "att": "ATT", "sample-att": "sample ATT", "late": "LATE"}
_AVERAGES = {
    "ate": "The average treatment effect, in the population that all rows come from.",
    "att": "The average treatment effect on the treated, in the population that they come from.",
    "sample-att": "The average treatment effect on the treated rows at hand.",
    "late": "The average effect among compliers: those whose treatment the instrument changes.",
}
_USUAL_SCORES = ("none", "partialling-out", "aipw")


def title(estimand: str) -> str:
    return _TITLES.get(estimand, estimand)


def method_label(method: str, fit: Estimate) -> str:
    """The method's name, with its score where that is not the usual one."""
    return method if fit.score in _USUAL_SCORES else f"{method} ({fit.score})"


def explained(data: Data, fits: Sequence[Estimate]) -> Iterator[Line]:
    for estimand in dict.fromkeys(fit.estimand for fit in fits):
        if estimand == "theta":
            yield "theta", _theta(data)
        elif estimand in _AVERAGES:
            panel = " Their untreated outcomes are imputed from the untreated rows."
            yield title(estimand), _AVERAGES[estimand] + panel * (data.absorb is not None)
    if levels := source(data).levels.get("outcome"):
        yield "Scale", _scale(data, levels[1])
    if _is_staggered(data) and any(fit.estimand == "theta" for fit in fits):
        yield "Staggered", _staggered(fits)
    if data.absorb is not None and data.clusters is None:
        largest = source(data).absorbed[data.absorb.max(axis=0).argmax()]
        advice = f" If {largest} is a panel's unit, add --cluster {largest}."
        enough = int(data.absorb.max()) + 1 >= MIN_CLUSTERS
        yield "Errors", "The rows are taken to be independent." + advice * enough


def _theta(data: Data) -> str:
    table = source(data)
    if data.arms is not None:
        effect = f"The effect of each arm against {data.arms[0]}"
    elif "treatment" in table.levels:
        effect = "The effect of being treated"
    else:
        effect = f"The effect of one more unit of {table.treatment}"
    if data.instruments is not None:
        rows = "the instruments move the treatment most"
    else:
        holders = "controls" if data.absorb is None else "controls and the absorbed effects"
        rows = f"the {holders} leave the treatment most uncertain"
    return (
        f"{effect}, if it is the same for all rows. If effects vary, it is a weighted average of "
        f"them, with most weight where {rows}."
    )


def _scale(data: Data, event: str) -> str:
    step = float(np.ptp(data.y))
    unit = "0.01" if step == 1 else f"{step / 100:g}"
    return (
        f"Effects are differences in the probability that {source(data).outcome} is {event} (risk "
        f"differences, not odds ratios): {unit} is one percentage point."
    )


def _is_staggered(data: Data) -> bool:
    """Whether a unit that is treated at some time is untreated while another is treated."""
    if data.absorb is None or data.absorb.shape[1] < 2 or not is_two_valued(data.d):
        return False
    if data.instruments is not None:
        return False
    treated = data.d > data.d.min()
    reached = np.array([np.bincount(codes, treated)[codes] > 0 for codes in data.absorb.T])
    return bool(np.any(reached.all(axis=0) & ~treated))


def _staggered(fits: Sequence[Estimate]) -> str:
    shares = [fit.extras["negative_weights"] for fit in fits if "negative_weights" in fit.extras]
    found = f"; here {shares[0]:.1%} of the treated rows have negative weights" if shares else ""
    return (
        "Beside these fixed effects, theta assumes one effect for all units and periods. If units "
        "are treated at different times and effects differ or grow, it can weigh some negatively, "
        f"and even have the wrong sign{found}. The ATT (--estimand att) assumes no such thing."
    )
