"""A cell is one scenario and one estimator, with all that decides its numbers."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from dmlsweep import plugins
from dmlsweep.designs.base import Drawable
from dmlsweep.estimators.method import Method

# Part of every cell's hash: raise it whenever the random streams or the pilot change.
REVISION = 1


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def code_revisions(design: Drawable, method: Method) -> dict[str, Any]:
    """The revision of each piece of built-in code that a cell runs."""
    estimator = {"estimator": method.revisions} if method.revisions else {}
    return {"sweep": REVISION, **design.revisions, **estimator}


def _short(name: str) -> str:
    """A plug-in goes by its function's name."""
    return plugins.split(name)[1] if plugins.is_reference(name) else name


def switched_on(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Without the settings that are off, so that a release can add one and keep its cells."""
    return {
        key: value for key, value in settings.items() if value is not None and value is not False
    }


def _in_effect(kind: str, settings: dict[str, Any]) -> dict[str, Any]:
    return settings if plugins.is_reference(kind) else switched_on(settings)


@dataclass(frozen=True, eq=False)
class Cell:
    """Plug-ins are named without their folders, and a file parameter holds its content's hash."""

    seed: int
    design: str
    parameters: dict[str, Any]
    method: str
    options: dict[str, Any]
    revisions: dict[str, Any]
    plugin_revisions: dict[str, str]
    # These say where to find the plug-ins and the file parameters, and are not hashed.
    snapshots: dict[str, plugins.Snapshot]
    files: dict[str, str]
    # The hash of each file under `depends:`, by its path. `plugin_revisions` stands for them.
    depends: dict[str, str] = field(default_factory=dict)
    # The folder, where it is not the one that the hash names, and the one that this replaces.
    home: str | None = None
    replaces: str | None = None

    @property
    def identity(self) -> dict[str, Any]:
        names = ("seed", "design", "parameters", "method", "options", "revisions")
        return {name: getattr(self, name) for name in (*names, "plugin_revisions")}

    @cached_property
    def folder(self) -> str:
        if self.home:
            return self.home
        size = [f"{key}{self.parameters[key]}" for key in ("n", "p") if self.parameters.get(key)]
        words = [_short(self.design), *size, _short(self.method)]
        slug = "_".join(re.sub(r"[^A-Za-z0-9]+", "-", word)[:24].strip("-") for word in words)
        hashed = {
            **self.identity,
            "parameters": _in_effect(self.design, self.parameters),
            "options": _in_effect(self.method, self.options),
        }
        return f"{slug}_{digest(hashed)[:16]}"

    @property
    def short_id(self) -> str:
        """The start of the hash that ends the folder's name."""
        return self.folder.rpartition("_")[2][:8]

    @cached_property
    def entropy(self) -> int:
        """The root of the random streams. Neither the estimator nor any revision is in it."""
        parameters = _in_effect(self.design, self.parameters)
        return int(digest([self.seed, _short(self.design), parameters]), 16)

    @cached_property
    def drawable(self) -> Drawable:
        return plugins.design(self.design, {**self.parameters, **self.files})

    @cached_property
    def estimator(self) -> Method:
        return plugins.method(self.method, self.options)

    @property
    def plugin_folders(self) -> list[str]:
        return [self.snapshots[file]["folder"] for file in sorted(self.snapshots)]

    @cached_property
    def is_given_the_level(self) -> bool:
        """As far as its plug-in's signature tells."""
        if not plugins.is_reference(self.method) or "level" in self.options:
            return False
        snapshot = self.snapshots[plugins.split(self.method)[0]]
        return "level" in plugins.parameters(self.method, snapshot)

    @property
    def needs_pilot(self) -> bool:
        return self.estimator.needs_pilot
