"""The cost model follows the work that a method declares. It is never compared with a clock."""

import pytest

from dmlsweep import plugins
from dmlsweep.designs.base import DataShape
from dmlsweep.estimators import registry
from dmlsweep.sweep.study.cost import fit_seconds

BINARY = DataShape(2000, 50, binary=True)


def seconds(method, shape=BINARY, **options):
    return fit_seconds(plugins.method(method, options), shape)


@pytest.mark.parametrize("method", registry.METHODS)
def test_every_method_costs_more_on_more_rows(method):
    assert 0 < seconds(method) < seconds(method, BINARY._replace(n=20_000))


@pytest.mark.parametrize("method", ["dml-rf", "dsl", "dsl-plus"])
def test_each_further_column_to_predict_costs(method):
    assert seconds(method) < seconds(method, BINARY._replace(instruments=1))
    assert seconds(method) < seconds(method, BINARY._replace(arms=4))
    average = seconds(method, estimand="ate")
    assert average == seconds(method, estimand=["ate", "att", "sample-att"])
    assert average < seconds(method, estimand=["theta", "ate"])
    assert average < seconds(method, estimand="late")
    assert average < seconds(method, BINARY._replace(arms=4), estimand="ate")
