"""Which features of the data go with which methods and estimands. The rest is refused by name."""

from collections.abc import Collection

from dmlsweep.core.data import Data
from dmlsweep.core.estimands import Estimand, Feature
from dmlsweep.core.levels import is_two_valued
from dmlsweep.errors import InfeasibleError, InputError
from dmlsweep.estimators.options import CommonOptions

# What to do instead, where a method or an estimand does not allow the feature.
_OTHER_METHODS = {Feature.INSTRUMENTS: "; 2sls and the cross-fitted methods do"}
_OTHER_ESTIMANDS = {
    Feature.ABSORB: "; a panel has theta and att, and strata can be categorical controls instead",
    Feature.INSTRUMENTS: "; those give theta and late",
}


def check_options(method: str, offered: Collection[Estimand], options: CommonOptions) -> None:
    """Refuse an estimand that the method does not offer, whatever the data."""
    for estimand in options.estimands:
        if estimand not in offered:
            names = ", ".join(repr(each.name) for each in offered)
            raise InputError(f"{method} cannot estimate {estimand.name!r}, only {names}")
        if not estimand.is_coefficient and (variant := options.published_variant()):
            raise InputError(
                f"{method}: {variant} is defined for theta alone, not for {estimand.name}"
            )


def check_data(
    method: str,
    supports: Collection[Feature],
    needs: Collection[Feature],
    options: CommonOptions,
    data: Data,
) -> None:
    """Refuse data that the method, its options or one of its estimands cannot honour."""
    present = data.features
    for feature in needs:
        if feature not in present:
            raise InfeasibleError(f"{method} needs {feature}")
    for feature in present:
        if feature not in supports:
            way_on = _OTHER_METHODS.get(feature, "")
            raise InfeasibleError(f"{method} does not support {feature}{way_on}")
        if feature != Feature.ABSORB and (variant := options.published_variant()):
            raise InfeasibleError(f"{variant} cannot be combined with {feature}")
    if Feature.ARMS in present and Feature.INSTRUMENTS in present:
        raise InfeasibleError(f"{Feature.ARMS} cannot be combined with {Feature.INSTRUMENTS}")
    for estimand in options.estimands:
        _check_estimand(estimand, present, data)


def _check_estimand(estimand: Estimand, present: list[Feature], data: Data) -> None:
    for feature in present:
        if feature not in estimand.allows:
            way_on = _OTHER_ESTIMANDS.get(feature, "")
            raise InfeasibleError(
                f"the estimand {estimand.name} cannot be combined with {feature}{way_on}"
            )
    if estimand.needs_arms and data.arms is None and not is_two_valued(data.d):
        raise InfeasibleError(
            f"the estimand {estimand.name} needs a treatment with two values, or arms and a "
            "baseline"
        )
    z = data.instruments
    if estimand.needs_binary_instrument and (z is None or z.shape[1] > 1 or not is_two_valued(z)):
        raise InfeasibleError(f"the estimand {estimand.name} needs one instrument with two values")
