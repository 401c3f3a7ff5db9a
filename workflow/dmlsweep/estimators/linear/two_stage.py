"""Two-stage least squares, on residuals from the controls.

There is one treatment, or one for each group, and each has the same number of instruments. With one
each, the effect carries its reduced form, from which `fit` makes a set that holds however weak the
instrument is. With several, it carries the first-stage F.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dmlsweep.core.key import Key
from dmlsweep.estimators.linear.final_stage import FinalStage
from dmlsweep.inference import moments
from dmlsweep.inference.effect import Effect
from dmlsweep.inference.variance import covariance

# Below this first-stage F, Staiger and Stock (1997) call the instruments weak.
_WEAK = 10


def two_stage_effects(
    stage: FinalStage,
    keys: Sequence[Key],
    outcome: np.ndarray,
    treatments: np.ndarray,
    instruments: np.ndarray,
) -> list[Effect]:
    """k effects, from an outcome (n,), treatments (k, n) and instruments (k × m, n)."""
    if len(instruments) > len(treatments):
        return _overidentified(replace(stage, folds=None), keys, outcome, treatments, instruments)
    on_outcome = stage.effects(keys, outcome, instruments)
    # By treatment, and then by instrument.
    first_stages = [stage.effects(keys, treatment, instruments) for treatment in treatments]
    if len(treatments) == 1:
        return [on_outcome[0].divided_by(first_stages[0][0])]

    effects = stage.effects(keys, outcome, treatments, instruments)
    by_group = []
    for group, effect in enumerate(effects):
        # A group's reduced form: its instrument's effect on Y, net of the other groups' treatments.
        net = on_outcome[group]
        for other, other_effect in enumerate(effects):
            if other != group:
                net = net.minus(other_effect.estimate, first_stages[other][group])
        by_group.append(replace(effect, reduced_form=(net, first_stages[group][group])))
    return by_group


def _overidentified(
    stage: FinalStage,
    keys: Sequence[Key],
    outcome: np.ndarray,
    treatments: np.ndarray,
    instruments: np.ndarray,
) -> list[Effect]:
    """The first stage's fitted values are the instruments of the second."""
    # The first stage has a constant, as out-of-fold residuals are not centred.
    regressors = np.vstack([instruments, stage.partialled_out.root_weights])
    fitted = treatments @ moments.linear_weights(regressors, regressors).T @ regressors
    count = len(instruments) // len(treatments)
    effects = []
    for index, effect in enumerate(stage.effects(keys, outcome, treatments, fitted)):
        slopes = stage.effects([Key()] * len(instruments), treatments[index], instruments)
        first_stage_f = _wald_f(stage, slopes[index * count : (index + 1) * count])
        effect = effect.with_details(extras={"first_stage_f": first_stage_f})
        if first_stage_f < _WEAK:
            warning = (
                f"the instruments are weak (first-stage F below {_WEAK}), so the interval is too "
                "short; with the best one alone it holds at any strength"
            )
            effect = effect.with_details(warnings=(warning,))
        effects.append(effect)
    return effects


def _wald_f(stage: FinalStage, slopes: Sequence[Effect]) -> float:
    """π̂'V⁻¹π̂ / m, for m slopes π̂ with the robust covariance V."""
    estimates = np.array([each.estimate for each in slopes])
    solved = np.linalg.lstsq(covariance(slopes, stage.clustering), estimates)[0]
    return float(estimates @ solved / len(slopes))
