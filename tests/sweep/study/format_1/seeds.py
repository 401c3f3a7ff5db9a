import random

from dmlsweep import Estimate

random.seed(42)


def fit(data, rng):
    return Estimate(random.random(), 1.0)
