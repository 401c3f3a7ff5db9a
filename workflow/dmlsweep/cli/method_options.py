"""Share the options of one command out among its methods."""

from collections.abc import Mapping, Sequence
from typing import Any

from dmlsweep import plugins
from dmlsweep.core.data import Data
from dmlsweep.errors import InputError
from dmlsweep.estimators import registry

Options = dict[str, Any]
# These have flags of their own.
_FLAGS = ("seed", "threads", "method")


def distribute(names: Sequence[str], settings: Mapping[str, Any]) -> dict[str, Options]:
    """Each setting goes to the built-in methods that use it, or else to the plug-ins."""
    if flags := [key for key in settings if key in _FLAGS]:
        raise InputError(f"give {flags[0]} as --{flags[0]}, not with --set")
    plugin_names = list(filter(plugins.is_reference, names))
    plan: dict[str, Options] = {name: {} for name in names}
    for name in names:
        if name not in plugin_names:
            plugins.check("method", name, {})
            plan[name] = plugins.used_options(name, settings)
    used = {key for options in plan.values() for key in options}
    if not plugin_names:
        # Asking a method that draws no split to repeat it is harmless.
        used.add("repeats")
    for key, value in settings.items():
        if key not in used:
            # A method that has the option can say best why it has no use for it.
            having = [name for name in names if _has_option(name, key)]
            for name in plugin_names or having or names:
                plan[name][key] = value
    for name, options in plan.items():
        plugins.check("method", name, options)
        plugins.method(name, options)
    return plan


def with_repeats(name: str, options: Options, repeats: int | None, data: Data) -> Options:
    """`repeats`, from --repeats, goes before a setting, and that before the default."""
    if not _has_option(name, "repeats"):
        return options
    if repeats:
        return options | {"repeats": repeats}
    return {"repeats": default_repeats(data)} | options


def default_repeats(data: Data) -> int:
    """The split matters less the more rows there are. Each imputation has a split of its own."""
    if data.imputations:
        return 1
    values = data.n * max(data.p, 10)
    if values <= 50_000:
        return 10
    return 4 if values <= 1_000_000 else 2


def with_estimands(name: str, options: Options, estimands: Sequence[str]) -> Options:
    """A plug-in that takes no estimand may still return the ones that were asked for."""
    if not estimands:
        return options
    asking = options | {"estimand": estimands[0] if len(estimands) == 1 else list(estimands)}
    try:
        plugins.check("method", name, asking)
    except InputError:
        return options
    return asking


def may_have_residuals(name: str) -> bool:
    return plugins.is_reference(name) or _has_option(name, "folds")


def _has_option(name: str, key: str) -> bool:
    return name in registry.METHODS and key in registry.METHODS[name].options.model_fields
