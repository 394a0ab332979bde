import numpy as np

from table.harness import call, record


def like(d, *args):
    return call(d.array(), *args, **d.some(dtype=d.one(np.float32, int, complex), shape=d.shape()))


def filled(function, *args, **kwargs):
    out = function(*args, **kwargs)
    out[...] = 3
    return out


record(np.zeros_like, like)
record(np.empty_like, like, run=filled)
