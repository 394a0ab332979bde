"""`jax.jit`, with 64-bit floats, synchronous dispatch, `lax.scan` for loops and donated training state."""

from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import ode, sparse
from jax.scipy import linalg, special

from .common import ODE_TOLERANCES, adam_step, namespace, picked, transformed

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_enable_async_dispatch", False)


def cross_entropy(logits, y):
    return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(y, logits.shape[1], dtype=logits.dtype)).sum() / len(
        y
    )


def conv_relu_pool(x, kernel, bias):
    """Channels last, as XLA computes on a CPU; the transposes between two blocks cancel."""
    layout = ("NHWC", "OIHW", "NHWC")
    x = lax.conv_general_dilated(x.transpose(0, 2, 3, 1), kernel, (1, 1), "SAME", dimension_numbers=layout)
    n, h, w, c = x.shape
    return jax.nn.relu(x + bias).reshape(n, h // 2, 2, w // 2, 2, c).max((2, 4)).transpose(0, 3, 1, 2)


def solve_tridiagonal(bands, b):
    """From SciPy's layout of the bands."""
    return lax.linalg.tridiagonal_solve(
        jnp.pad(bands[2, :-1], (1, 0)), bands[1], jnp.pad(bands[0, 1:], (0, 1)), b
    )


def csr(data, like):
    """Without the barrier, XLA spends many seconds on folding the constant pattern."""
    return sparse.BCSR((data, *lax.optimization_barrier((like.indices, like.indptr))), shape=like.shape)


def root(f, x0):
    """JAX has no root finder, but gives Newton's method its implicit derivative."""

    def newton(f, x):
        def step(x):
            return x - jnp.linalg.solve(jax.jacfwd(f)(x), f(x))

        return lax.while_loop(lambda x: abs(f(x)).max() > 1e-12, step, x)

    return lax.custom_root(f, x0, newton, lambda linear, y: jnp.linalg.solve(jax.jacfwd(linear)(y), y))


xp = namespace(
    jnp,
    **picked(jax.nn, "log_softmax logsumexp relu sigmoid silu softmax softplus"),
    cross_entropy=cross_entropy,
    conv_relu_pool=conv_relu_pool,
    assigned=lambda x, key, values: x.at[key].set(values),
    stop_gradient=lax.stop_gradient,
    erf=special.erf,
    gammaln=special.gammaln,
    scipy=jax.scipy,
    lax=lax,
    grad_through_while=jax.jacfwd,  # it has no reverse mode there
    solve_tridiagonal=solve_tridiagonal,
    root=root,
    odeint=partial(ode.odeint, **ODE_TOLERANCES),
    csr=csr,
    spsolve=lambda a, b: sparse.linalg.spsolve(a.data, a.indices, a.indptr, b),
    solve_lower=partial(linalg.solve_triangular, lower=True),
    scan=lambda step, state, xs: lax.scan(lambda state, x: (step(x, *state), None), state, xs)[0],
    iterate=lambda step, state, n: lax.scan(lambda state, _: (step(*state), None), state, length=n)[0],
)
transforms = SimpleNamespace(
    **picked(jax, "grad value_and_grad jacfwd jacrev hessian vmap"),
    hvp=lambda f: lambda x, v, *data: jax.jvp(lambda x: jax.grad(f)(x, *data), (x,), (v,))[1],
)


def train(workload):
    step = jax.jit(adam_step(transforms, xp, workload), donate_argnums=0)
    params, data = workload.params, workload.data
    moments = [[jax.device_put(np.zeros(x.shape, x.dtype)) for x in params] for _ in range(2)]
    state = [params, *moments, jax.device_put(np.zeros((), params[0].dtype))]

    def call():
        nonlocal state
        loss, state = step(state, *data)
        return loss.block_until_ready()

    return call


def build(workload):
    if workload.task == "train":
        return train(workload)
    f, args = transformed(transforms, xp, workload)
    f = jax.jit(f)

    def call():
        out = f(*args)
        # A program's results are ready together, and walking them all would cost microseconds.
        (out[0] if type(out) is tuple else out).block_until_ready()
        return out

    return call


def convert(x):
    return jnp.array(x).block_until_ready()


ENGINES = {"jax": (convert, build)}
