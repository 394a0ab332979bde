"""The functions of `autograd_mini.scipy.special`, `autograd_mini.scipy.signal` and `autograd_mini.numpy`."""

import numpy as np
import scipy.signal
import scipy.special

import autograd_mini.numpy as anp
from autograd_mini.scipy import signal, special
from table.harness import call, record


def beside(original, module, names, draw, **options):
    for name in names.split():
        record(
            getattr(module, name), draw, oracle=getattr(original, name), label=original.__name__, **options
        )


def of_special(names, draw):
    beside(scipy.special, special, names, draw)


def logsumexp_call(d):
    a, signed = d.array(min_side=1), d.bool()
    weights = d.array(d.broadcastable(a.shape), *((-2, -0.5) if signed else (0.5, 2)))
    options = d.some(axis=d.axes(a), keepdims=True)
    return call(a, **options, **({"b": weights, "return_sign": True} if signed else d.some(b=weights)))


def broadcasting(*limits):
    def draw(d):
        shape = d.shape(max_dims=2)
        return call(*(d.array(d.broadcastable(shape), *pair) for pair in limits))

    return draw


of_special("logsumexp", logsumexp_call)
of_special(
    "softmax log_softmax", lambda d: call(x := d.array(min_dims=1, min_side=1), **d.some(axis=d.axes(x)))
)
of_special("polygamma", lambda d: call(d.one(1, 0, 3, d.integers((1,), 0, 4)), d.array(None, 0.5, 4)))
of_special("multigammaln", lambda d: call(d.array(None, 2, 6), d.int(1, 4)))
of_special("stdtr", broadcasting((0.5, 9), (-4, 4)))
of_special("gammainc gammaincc", broadcasting((0.3, 6), (0.2, 8)))
of_special("betainc betaincc", broadcasting((0.3, 6), (0.3, 6), (0.1, 0.9)))


def convolution(d, rank, **options):
    mode, small = d.one("full", "same", "valid"), [d.int(1, 3) for _ in range(rank)]
    large = [n + d.int(0, 2) if mode == "valid" else d.int(1, 4) for n in small]
    arrays = d.array(tuple(large), complex=True), d.array(tuple(small), complex=True)
    return call(*arrays[:: d.one(1, -1)], mode, **d.some(**options))


beside(scipy.signal, signal, "convolve", lambda d: convolution(d, d.int(1, 3), method=d.one("fft", "direct")))
beside(
    scipy.signal,
    signal,
    "convolve2d",
    lambda d: convolution(d, 2, boundary=d.one("wrap", "symm", "fill"), fillvalue=d.array(())),
)


def of_numpy(label, draw):
    """One record for a group of functions that share their code. The call's first argument names one."""

    def caller(module):
        def function(name, *args, **kwargs):
            target = getattr(module, name)
            return target[args] if name in ("r_", "c_") else target(*args, **kwargs)

        function.__name__ = f"numpy.{label}"
        return function

    record(caller(anp), draw, oracle=caller(np))


def nested(d):
    return d.one([[d.array(()), 1.5], (0.25, d.array(()))], [d.array((3,)), [1, 2, 3], d.array((3,))])


def joining(d):
    if d.bool():
        return call("r_", -1.0, d.array((2,)), [d.array(()), 2], d.one(d.array(()), slice(0, 1, 3j)))
    return call("c_", d.array((3,)), d.array((3, 2)), d.one([1, 2, 3], slice(3)))


of_numpy("array", lambda d: call(d.one("array", "asarray", "asanyarray"), nested(d)))
of_numpy(
    "full", lambda d: call(*d.one(("full", (2, 3)), ("full_like", [[0.0] * 3])), d.array(d.one((), (3,))))
)
of_numpy("sum", lambda d: call(d.one(*anp._REDUCTIONS), nested(d), **d.some(axis=d.int(0, 1))))
of_numpy("r_", joining)
