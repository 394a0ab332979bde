"""PyTensor in its default mode, with static shapes, `scan` for loops and `trust_input`."""

from functools import partial

import numpy as np
import pytensor
import pytensor.tensor as pt

from .common import NotEntered, namespace


def last_state(step, state, **loop):
    histories = pytensor.scan(step, outputs_info=list(state), return_updates=False, **loop)
    return [history[-1] for history in (histories if len(state) > 1 else [histories])]


def log_softmax(x, axis):
    return pt.special.log_softmax(x, axis=axis)


xp = namespace(
    pt,
    sigmoid=pt.sigmoid,
    softplus=pt.softplus,
    softmax=lambda x, axis: pt.special.softmax(x, axis=axis),
    log_softmax=log_softmax,
    logsumexp=lambda x, axis: pt.logsumexp(x, axis=axis),
    cross_entropy=lambda logits, y: -log_softmax(logits, 1)[pt.arange(y.shape[0]), y].mean(),
    scan=lambda step, state, xs: last_state(step, state, sequences=[xs]),
    iterate=lambda step, state, count: last_state(step, state, n_steps=count),
)


def build(workload):
    if workload.task != "value_and_grad":
        raise NotEntered
    args = [*workload.params, *workload.data]
    with pytensor.config.change_flags(floatX=args[0].dtype.name):  # or constants promote float32
        inputs = [pt.tensor(dtype=x.dtype.name, shape=x.shape) for x in args]
        loss = workload.f(xp, *inputs)
        grads = pytensor.grad(loss, inputs[: len(workload.params)])
        return partial(pytensor.function(inputs, [loss, *grads], trust_input=True), *args)


ENGINES = {"pytensor": (np.asarray, build)}
