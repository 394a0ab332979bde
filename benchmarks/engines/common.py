"""What the engines share: the namespace that losses are written over, the transforms, and Adam."""

from types import SimpleNamespace

LEARNING_RATE = 1e-3
ODE_TOLERANCES = {"rtol": 1e-12, "atol": 1e-12}  # tight enough for engines to agree
NAMES = {
    "": "abs arctan2 argmin clip concatenate convolve copy cos cov cumprod cumsum diag diff einsum exp interp "
    "log log1p max maximum median min minimum pad prod real roll sin sort sqrt stack std tanh trace where",
    "linalg": "cholesky eigvalsh inv norm slogdet solve",
    "fft": "fft2 rfft",
}


class NotEntered(Exception):
    """The engine does not race this workload."""


def picked(module, names):
    """Those of `names` that `module` has. A workload that needs another fails, and the report names it."""
    return {name: getattr(module, name) for name in names.split() if hasattr(module, name)}


def namespace(library, **own):
    """NumPy's functions from `library`, and composite ones spelled out. `own` has the fused or renamed forms."""

    def scan(step, state, xs):
        for x in xs:
            state = step(x, *state)
        return state

    def iterate(step, state, count):
        for _ in range(count):
            state = step(*state)
        return state

    def layer_norm(x, gain, bias):
        centred = x - x.mean(axis=-1, keepdims=True)
        return centred / xp.sqrt((centred**2).mean(axis=-1, keepdims=True) + 1e-5) * gain + bias

    xp = SimpleNamespace(
        scan=scan,
        iterate=iterate,
        layer_norm=layer_norm,
        linear=lambda x, W, b: x @ W + b,
        silu=lambda x: x * xp.sigmoid(x),
        attention=lambda q, k, v, scale: xp.softmax((q * scale) @ k.swapaxes(-1, -2), -1) @ v,
        logistic_loss=lambda z, y: (xp.softplus(z) - y * z).sum(),
    )
    for part, names in NAMES.items():
        module = getattr(library, part, None) if part else library
        vars(xp).update(picked(module, names))
    vars(xp).update(own)
    return xp


def bound(xp, workload):
    f = workload.f
    return lambda *args: f(xp, *args)


def transformed(transforms, xp, workload):
    """The workload's task as a function, made with one library's transforms, and its arguments."""
    f, t, task = bound(xp, workload), transforms, workload.task
    args, argnums = [*workload.params, *workload.data], tuple(range(len(workload.params)))
    if task == "hvp":
        return t.hvp(f), [args[0], workload.vector, *args[1:]]
    makers = {
        "call": lambda: f,
        "value_and_grad": lambda: t.value_and_grad(f, argnums),
        "jacobians": lambda: t.vmap(t.jacfwd(f)),
        "tall_jacobian": lambda: t.jacfwd(f),
        "wide_jacobian": lambda: t.jacrev(f),
        "hessian": lambda: t.hessian(f),
        "per_example": lambda: t.vmap(t.grad(f, argnums), (None,) * len(argnums) + (0,) * len(workload.data)),
    }
    if task not in makers:
        raise NotEntered
    return makers[task](), args


def adam_step(transforms, xp, workload):
    """A pure training step, on a state of [parameters, first moments, second moments, step count]."""
    value_and_grad, _ = transformed(transforms, xp, workload._replace(task="value_and_grad"))

    def step(state, *data):
        params, ms, vs, count = state
        loss, grads = value_and_grad(*params, *data)
        count = count + 1
        rate, correction = LEARNING_RATE / (1 - 0.9**count), 1 / xp.sqrt(1 - 0.999**count)
        ms = [0.9 * m + 0.1 * g for m, g in zip(ms, grads)]
        vs = [0.999 * v + 0.001 * g * g for v, g in zip(vs, grads)]
        params = [p - rate * m / (xp.sqrt(v) * correction + 1e-8) for p, m, v in zip(params, ms, vs)]
        return loss, [params, ms, vs, count]

    return step
