"""autograd_mini: compiled by each back end, eager with `backward`, and `grad` on plain arrays."""

from functools import partial
from types import SimpleNamespace

import numpy as np
from scipy import special

import autograd_mini as ag
from autograd_mini import Tensor, nn, optim
from autograd_mini.scipy import integrate, linalg, optimize, sparse

from .common import LEARNING_RATE, ODE_TOLERANCES, NotEntered, bound, namespace, picked, transformed


def assigned(x, key, values):
    x = x.copy()
    x[key] = values
    return x


xp = namespace(
    np,
    **picked(nn, "cross_entropy log_softmax logsumexp relu sigmoid softmax softplus"),
    logistic_loss=lambda z, y: nn.binary_cross_entropy_with_logits(z, y, reduction="sum"),
    assigned=assigned,
    erf=special.erf,
    gammaln=special.gammaln,
    stop_gradient=ag.stop_gradient,
    scipy=ag.scipy,
    lax=ag,
    grad_through_while=ag.grad,
    sqrtm=linalg.sqrtm,
    solve_sylvester=linalg.solve_sylvester,
    solve_tridiagonal=partial(linalg.solve_banded, (1, 1)),
    root=lambda f, x0: optimize.root(f, x0, tol=1e-12).x,
    odeint=lambda f, y0, t, p: integrate.odeint(f, y0, t, (p,), **ODE_TOLERANCES),
    csr=lambda data, like: sparse.csr_array((data, like.indices, like.indptr), like.shape),
    spsolve=sparse.linalg.spsolve,
    solve_lower=np.linalg.solve,  # NumPy has no triangular solver
)
transforms = SimpleNamespace(
    **picked(ag, "grad value_and_grad hessian hvp vmap"),
    jacfwd=ag.jacobian,
    jacrev=ag.jacobian,
)


def training_step(workload):
    if workload.layers:
        model = workload.layers(nn)
        # Linear keeps its weights out×in.
        weights = [x.T.copy() if x.ndim == 2 else x for x in workload.params]
        model.load_state_dict(dict(zip(model.state_dict(), weights, strict=True)))
        params, loss_of = model.parameters(), lambda X, y: nn.cross_entropy(model(X), y)
    else:
        params, f = [nn.Parameter(x) for x in workload.params], workload.f
        loss_of = lambda *data: f(xp, *params, *data)  # noqa: E731
    opt = optim.Adam(params, lr=LEARNING_RATE)

    def step(*data):
        opt.zero_grad()
        loss = loss_of(*data)
        loss.backward()
        opt.step()
        return loss

    return step, workload.data


def on_arrays(backend, workload):
    f, args = training_step(workload) if workload.task == "train" else transformed(transforms, xp, workload)
    return partial(ag.jit(f, backend=backend) if backend else f, *args)


def eager(workload):
    if workload.task not in ("value_and_grad", "vjp"):
        raise NotEntered
    f, params, data, vector = bound(xp, workload), workload.params, workload.data, workload.vector
    for param in params:
        param.requires_grad = True

    def call():
        for param in params:
            param.grad = None
        out = f(*params, *data)
        out.backward(vector)
        return out, [param.grad for param in params]

    return call


ENGINES = {
    "jit": (np.asarray, partial(on_arrays, "native")),
    "jit-numpy": (np.asarray, partial(on_arrays, "numpy")),
    "grad": (np.asarray, partial(on_arrays, None)),
    "eager": (Tensor, eager),
}
