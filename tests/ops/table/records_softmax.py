import numpy as np

from autograd_mini import nn
from table.harness import call, record


def logsumexp(x, axis=None, keepdims=False):
    return np.log(np.sum(np.exp(x), axis, keepdims=keepdims))


def log_softmax(x, axis=-1):
    return x - logsumexp(x, axis, True)


def cross_entropy(logits, target, reduction="mean", axis=-1):
    log_p = log_softmax(logits, axis)
    if np.shape(target) == log_p.shape:
        costs = -np.sum(np.asarray(target, log_p.dtype) * log_p, axis)
    else:
        costs = -np.take_along_axis(log_p, np.expand_dims(target, axis), axis).squeeze(axis)
    return {"mean": np.mean, "sum": np.sum, "none": lambda costs: costs}[reduction](costs)


def along_an_axis(d):
    return call(x := d.array(min_dims=1, min_side=1), **d.some(axis=d.axis(x)))


record(nn.softmax, along_an_axis, oracle=lambda x, axis=-1: np.exp(log_softmax(x, axis)))
record(nn.log_softmax, along_an_axis, oracle=log_softmax)
record(
    nn.logsumexp,
    lambda d: call(x := d.array(min_side=1), **d.some(axis=d.axes(x), keepdims=True)),
    oracle=logsumexp,
)
record(nn.sigmoid, lambda d: call(d.array()), oracle=lambda x: (1 + np.tanh(x / 2)) / 2)
record(nn.relu, lambda d: call(d.array()), oracle=lambda x: x * (x > 0))
record(nn.softplus, lambda d: call(d.array()), oracle=lambda x: np.log(1 + np.exp(x)))


@record(nn.cross_entropy, oracle=cross_entropy)
def _(d):
    x = d.array(min_dims=1, min_side=2)
    axis = d.axis(x)
    target = d.one(d.integers(x.sum(axis).shape, 0, x.shape[axis]), d.array(x.shape, 0, 1))
    return call(x, target, d.one("mean", "sum", "none"), axis)
