"""Stands in for what `plugins` does not export yet."""

import random
from types import SimpleNamespace

import numpy as np

from dmlsweep import plugins

if not hasattr(plugins, "observed"):
    _revision = plugins.revision
    vars(plugins).update(
        observed=lambda: SimpleNamespace(files={}, versions={}, random_on_import=False),
        reseed=lambda words: (np.random.seed(words), random.seed(words.tobytes())),  # noqa: NPY002
        child_seconds=lambda: 0,
        stop_helpers=lambda: None,
        is_loading=lambda: False,
        current_versions=lambda names: {},
        file_hash=lambda path: None,
        parameters=lambda name, frozen: [],
        revision=lambda frozen, docstrings=True: _revision(frozen),
    )
