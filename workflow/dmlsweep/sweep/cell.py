"""A cell: one scenario and one estimator, with everything that decides their numbers.

A hash of all that names the cell's folder in the store. So two studies that ask for the same cell
share its results, and an edit that could change a number leads to a new folder.
"""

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
    """The SHA-256 of a value's JSON, in hexadecimal. The order of keys does not matter."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def code_revisions(design: Drawable, method: Method) -> dict[str, Any]:
    """The revision of each piece of built-in code that a cell runs."""
    revisions: dict[str, Any] = {"sweep": REVISION, **design.revisions}
    if method.revisions:
        revisions["estimator"] = method.revisions
    return revisions


def switched_on(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are neither None nor False.

    Only these are hashed, so a release can add a setting that is off and keep every stored cell.
    """
    return {
        key: value for key, value in settings.items() if value is not None and value is not False
    }


def _settings_to_hash(name: str, settings: dict[str, Any]) -> dict[str, Any]:
    """All of a plug-in's settings count, since None or False may differ from its default."""
    return settings if plugins.is_reference(name) else switched_on(settings)


def _short_name(name: str) -> str:
    """The name of a built-in design or method, or of a plug-in's function."""
    return plugins.split(name)[1] if plugins.is_reference(name) else name


@dataclass(frozen=True, eq=False)
class Cell:
    """The fields are stored under these names in cell.json.

    So that a project can move, plug-ins are named without their folders, and a parameter that
    names a file holds the hash of the file's content.
    """

    seed: int
    design: str
    parameters: dict[str, Any]
    method: str
    options: dict[str, Any]
    # Of the built-in code, and of each plug-in's code by its file name.
    revisions: dict[str, Any]
    plugin_revisions: dict[str, str]

    # The fields from here on are not hashed.

    # The text and folder of each plug-in, by its file name. Empty if the cell has no plug-in.
    snapshots: dict[str, plugins.Snapshot]
    # The path behind each parameter that names a file.
    files: dict[str, str]
    # The hash of each file under `depends:`, by its path. `plugin_revisions` stands for them.
    depends: dict[str, str] = field(default_factory=dict)
    # Set by `study.migration`: the cell's folder, where that is not the one that its hash names,
    # and the folder of format 1 that this one replaces.
    home: str | None = None
    replaces: str | None = None

    @property
    def identity(self) -> dict[str, Any]:
        """The fields that are hashed."""
        return {
            "seed": self.seed,
            "design": self.design,
            "parameters": self.parameters,
            "method": self.method,
            "options": self.options,
            "revisions": self.revisions,
            "plugin_revisions": self.plugin_revisions,
        }

    @cached_property
    def folder(self) -> str:
        """The name of its folder in the store: `<design>_<size>_<method>_<hash>`."""
        if self.home:
            return self.home
        size = [f"{key}{self.parameters[key]}" for key in ("n", "p") if self.parameters.get(key)]
        words = [_short_name(self.design), *size, _short_name(self.method)]
        slug = "_".join(re.sub(r"[^A-Za-z0-9]+", "-", word)[:24].strip("-") for word in words)
        hashed = {
            **self.identity,
            "parameters": _settings_to_hash(self.design, self.parameters),
            "options": _settings_to_hash(self.method, self.options),
        }
        return f"{slug}_{digest(hashed)[:16]}"

    @property
    def short_id(self) -> str:
        """The start of the hash that ends the folder's name."""
        return self.folder.rpartition("_")[2][:8]

    @cached_property
    def entropy(self) -> int:
        """The root of the cell's random streams.

        It depends on neither the estimator nor any revision, so all estimators see the same data.
        """
        parameters = _settings_to_hash(self.design, self.parameters)
        return int(digest([self.seed, _short_name(self.design), parameters]), 16)

    @cached_property
    def drawable(self) -> Drawable:
        return plugins.design(self.design, {**self.parameters, **self.files})

    @cached_property
    def estimator(self) -> Method:
        return plugins.method(self.method, self.options)

    @property
    def plugin_folders(self) -> list[str]:
        return [self.snapshots[file]["folder"] for file in sorted(self.snapshots)]

    @property
    def uses_user_files(self) -> bool:
        """Whether it runs a plug-in or reads a user's table."""
        return bool(self.snapshots or self.files)

    @cached_property
    def plugin_takes_level(self) -> bool:
        """Whether the estimator is a plug-in whose signature asks for the study's `level`."""
        if not plugins.is_reference(self.method) or "level" in self.options:
            return False
        snapshot = self.snapshots[plugins.split(self.method)[0]]
        return "level" in plugins.parameters(self.method, snapshot)

    @property
    def needs_pilot(self) -> bool:
        return self.estimator.needs_pilot
