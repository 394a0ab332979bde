"""HIPS autograd."""

from functools import partial
from types import SimpleNamespace

import autograd
import autograd.numpy as anp
import numpy as np
from autograd.scipy import integrate, linalg, signal, special

from .common import ODE_TOLERANCES, bound, namespace, transformed


def log_softmax(x, axis):
    return x - log_sum_exp(x, axis, keepdims=True)


def softmax(x, axis):
    e = anp.exp(x - autograd.tracer.getval(x).max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def log_sum_exp(x, axis, keepdims=False):
    """SciPy's own, which autograd wraps, spends most of a small call on checking its arguments."""
    top = autograd.tracer.getval(x).max(axis, keepdims=True)
    total = anp.log(anp.exp(x - top).sum(axis, keepdims=keepdims))
    return total + (top if keepdims else top.squeeze(axis))


def looped(f, in_axes):
    """It has no vmap."""

    def mapped(*args):
        examples = zip(*args[in_axes.index(0) :])
        return [np.stack(part) for part in zip(*(f(*args[: in_axes.index(0)], *x) for x in examples))]

    return mapped


def jacfwd(f):
    def matrix(x, *data):
        push = autograd.make_jvp(f)(x, *data)
        return np.stack([push(direction)[1] for direction in np.eye(x.size)], -1)

    return matrix


xp = namespace(
    anp,
    softmax=softmax,
    log_softmax=log_softmax,
    logsumexp=log_sum_exp,
    cross_entropy=lambda logits, y: -log_softmax(logits, 1)[np.arange(len(y)), y].mean(),
    relu=lambda x: anp.maximum(x, 0),
    sigmoid=special.expit,
    softplus=lambda x: anp.logaddexp(0, x),
    erf=special.erf,
    gammaln=special.gammaln,
    eigvalsh=lambda a: anp.linalg.eigh(a)[0],  # its eigvalsh has no derivative
    solve_lower=partial(linalg.solve_triangular, lower=True),
    sqrtm=linalg.sqrtm,
    solve_sylvester=linalg.solve_sylvester,
    solve_tridiagonal=partial(linalg.solve_banded, (1, 1)),
    odeint=lambda f, y0, t, p: integrate.odeint(f, y0, t, autograd.builtins.tuple((p,)), **ODE_TOLERANCES),
    pad=lambda x, width: anp.pad(x, width, "constant"),
    convolve=lambda x, k, mode: signal.convolve(x, k, mode=mode),
)
transforms = SimpleNamespace(
    grad=autograd.grad,
    value_and_grad=autograd.value_and_grad,
    hessian=autograd.hessian,
    jacrev=autograd.jacobian,
    jacfwd=jacfwd,
    vmap=looped,
    hvp=lambda f: lambda x, v, *data: autograd.make_hvp(f)(x, *data)[0](v),
)


def build(workload):
    if workload.task != "vjp":
        f, args = transformed(transforms, xp, workload)
        return partial(f, *args)
    record = autograd.make_vjp(bound(xp, workload), tuple(range(len(workload.params))))

    def call():
        pullback, out = record(*workload.params, *workload.data)
        return out, pullback(workload.vector)

    return call


ENGINES = {"autograd": (np.asarray, build)}
