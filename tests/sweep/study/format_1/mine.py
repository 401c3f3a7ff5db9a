import numpy as np

import dmlsweep
from dmlsweep import Data, Estimate


def plain(data, rng, label):
    """A mean, with an option whose name the study file has since taken."""
    from statistics import fmean

    return Estimate(fmean(data.y) + rng.normal(), len(label))


def exact(data, rng):
    return Estimate(data.y.mean(), 1.0, degrees_of_freedom=9)


def passes_on(data, rng):
    return dmlsweep.estimate(data, "dml-lasso", learners="ols")


def reads(data, rng):
    return Estimate(np.loadtxt("value.txt") + rng.normal(), 1.0)


def clustered(rng):
    d, x = rng.normal(size=60), rng.normal(size=(60, 2))
    return Data(d + rng.normal(size=60), d, x, theta=1.0, clusters=np.arange(60) % 10)
