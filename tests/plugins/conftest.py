from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest

import dmlsweep
from dmlsweep import designs, plugins
from dmlsweep.estimators.fit import fit

HEADER = "import os, random, warnings\nimport numpy as np\nfrom dmlsweep import Data, Estimate\n"


class Jobs:
    """Runs plug-ins as a sweep's jobs do."""

    def write(self, name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        header = HEADER if name.endswith(".py") else ""
        Path(name).write_text(header + dedent(text).lstrip())

    def start(self, *references):
        files = [plugins.split(each)[0] for each in references if plugins.is_reference(each)]
        plugins.pin({})
        plugins.pin({file: plugins.snapshot(Path(file)) for file in files})

    def replicate(self, method, index, design=None, **options):
        plugins.reseed(np.array([index, 0], np.uint32))
        drawable = plugins.design(design or "alanazi2022", {} if design else {"n": 30, "p": 3})
        data = designs.draw(drawable, np.random.default_rng([index, 0]))
        plugins.reseed(np.array([index, 1], np.uint32))
        return fit(plugins.method(method, options), data, np.random.default_rng([index, 1]))

    def shard(self, method, indices, design=None, **options):
        self.start(method, design)
        return [self.replicate(method, k, design, **options)[0].estimate for k in indices]


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plugins.pin({})
    yield Jobs()
    plugins.pin({})
    plugins.stop_r()


@pytest.fixture
def data():
    return dmlsweep.simulate("alanazi2022", n=30, p=3, seed=0)
