"""Plain NumPy: hand-written gradients, and the value alone."""

from functools import partial

import numpy as np
from scipy import special

from .common import NotEntered, namespace

xp = namespace(np, erf=special.erf, gammaln=special.gammaln)


def gradient(workload):
    if workload.by_hand is None:
        raise NotEntered
    return partial(workload.by_hand, *workload.params, *workload.data)


def value(workload):
    return partial(workload.f, xp, *workload.params, *workload.data)


ENGINES = {"numpy": (np.asarray, gradient), "numpy-value": (np.asarray, value)}
