"""What data may ask of a method, and which combinations are sound. The rest is refused by name."""

from collections.abc import Collection

from dmlsweep.core.data import Data, is_two_valued
from dmlsweep.core.estimands import Feature
from dmlsweep.errors import InfeasibleError, InputError
from dmlsweep.estimators.options import AVERAGES, CommonOptions

_FOR_AVERAGES = frozenset({Feature.WEIGHTS, Feature.ARMS, Feature.GROUPS})
_BY_ESTIMAND = {
    "theta": frozenset(Feature),
    "ate": _FOR_AVERAGES,
    "att": _FOR_AVERAGES | {Feature.ABSORB},
    "sample-att": _FOR_AVERAGES | {Feature.ABSORB},
    "late": frozenset({Feature.WEIGHTS, Feature.GROUPS, Feature.INSTRUMENTS}),
}
_WAYS_ON = {
    Feature.ABSORB: "; a panel has theta and att, and strata can be categorical controls instead",
    Feature.INSTRUMENTS: "; those give theta and late",
}


def of(data: Data) -> list[Feature]:
    asked = (data.absorb, data.sample_weight, data.arms, data.groups, data.instruments)
    return [feature for feature, value in zip(Feature, asked, strict=True) if value is not None]


def check_options(method: str, estimands: Collection[str], options: CommonOptions) -> None:
    for estimand in options.estimands:
        if estimand not in estimands:
            raise InputError(
                f"{method} cannot estimate {estimand!r}, only {', '.join(map(repr, estimands))}"
            )
        if estimand != "theta" and (variant := options.published_variant()):
            raise InputError(f"{method}: {variant} is defined for theta alone, not for {estimand}")


def check_data(
    method: str,
    supports: Collection[Feature],
    needs: Collection[Feature],
    options: CommonOptions,
    data: Data,
) -> None:
    present = of(data)
    for feature in needs:
        if feature not in present:
            raise InfeasibleError(f"{method} needs {feature}")
    for feature in present:
        if feature not in supports:
            hint = "; 2sls and the cross-fitted methods do" * (feature == Feature.INSTRUMENTS)
            raise InfeasibleError(f"{method} does not support {feature}{hint}")
        if feature != Feature.ABSORB and (variant := options.published_variant()):
            raise InfeasibleError(f"{variant} cannot be combined with {feature}")
    if Feature.ARMS in present and Feature.INSTRUMENTS in present:
        raise InfeasibleError(f"{Feature.ARMS} cannot be combined with {Feature.INSTRUMENTS}")
    for estimand in options.estimands:
        for feature in present:
            if feature not in _BY_ESTIMAND[estimand]:
                raise InfeasibleError(
                    f"the estimand {estimand} cannot be combined with {feature}"
                    + _WAYS_ON.get(feature, "")
                )
        _check_levels(estimand, data)


def _check_levels(estimand: str, data: Data) -> None:
    if estimand in (*AVERAGES, "late") and data.arms is None and not is_two_valued(data.d):
        raise InfeasibleError(
            f"the estimand {estimand} needs a treatment with two values, or arms and a baseline"
        )
    z = data.instruments
    if estimand == "late" and (z is None or z.shape[1] > 1 or not is_two_valued(z)):
        raise InfeasibleError("the estimand late needs one instrument with two values")
