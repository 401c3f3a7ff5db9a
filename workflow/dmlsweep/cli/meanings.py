"""What each estimate is an estimate of, in words."""

from collections.abc import Iterator, Sequence

import numpy as np

from dmlsweep.cli.records import source
from dmlsweep.cli.table_facts import Paragraph
from dmlsweep.core.data import Data
from dmlsweep.core.estimands import Scale, estimand_named
from dmlsweep.core.estimate import Estimate
from dmlsweep.core.key import NO_SCORE
from dmlsweep.estimators.options import AIPW_SCORE

_USUAL_SCORES = (NO_SCORE, "partialling-out", AIPW_SCORE)


def title(estimand: str) -> str:
    return estimand_named(estimand).title


def method_label(method: str, fit: Estimate) -> str:
    """The method's name, with its score where that is not the usual one."""
    return method if fit.score in _USUAL_SCORES else f"{method} ({fit.score})"


def explained(data: Data, fits: Sequence[Estimate]) -> Iterator[Paragraph]:
    estimands = dict.fromkeys(fit.key.record for fit in fits)
    for estimand in estimands:
        if estimand.is_coefficient:
            yield estimand.title, _coefficient(data)
        elif estimand.definition and data.absorb is not None:
            imputed = "Their untreated outcomes are imputed from the untreated rows."
            yield estimand.title, f"{estimand.definition} {imputed}"
        elif estimand.definition:
            yield estimand.title, estimand.definition
    levels = source(data).levels.get("outcome")
    if levels and any(estimand.scale is Scale.DIFFERENCE for estimand in estimands):
        yield "Scale", _risk_difference(data, event=levels[1])


def _coefficient(data: Data) -> str:
    """What θ means depends on the treatment's coding, so its record has no fixed definition."""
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
        adjusted_for = "controls" if data.absorb is None else "controls and the absorbed effects"
        rows = f"the {adjusted_for} leave the treatment most uncertain"
    return (
        f"{effect}, if it is the same for all rows. If effects vary, it is a weighted average of "
        f"them, with most weight where {rows}."
    )


def _risk_difference(data: Data, event: str) -> str:
    step = float(np.ptp(data.y))
    unit = "0.01" if step == 1 else f"{step / 100:g}"
    return (
        f"Effects are differences in the probability that {source(data).outcome} is {event} (risk "
        f"differences, not odds ratios): {unit} is one percentage point."
    )
