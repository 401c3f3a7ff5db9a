"""The order in which learners are listed is no part of an estimator."""

import pytest

import dmlsweep
from dmlsweep.estimators import registry


@pytest.mark.parametrize("estimand", ["theta", "ate"])
def test_either_order_of_the_default_learners_is_the_default(estimand):
    data = dmlsweep.simulate("kang2007", n=200, seed=1)
    default = dmlsweep.estimate(data, estimand=estimand)
    swapped = dmlsweep.estimate(data, estimand=estimand, learners=["boosting", "lasso"])
    assert (swapped.estimate, swapped.se) == (default.estimate, default.se)


@pytest.mark.parametrize("name", ["dsl", "dsl-plus"])
def test_each_order_has_the_options_under_which_the_preset_is_stored(name):
    library = registry.METHODS[name].preset["learners"]
    method = registry.built_in_method(name, {"learners": library[::-1]})
    assert method.options["learners"] == library
