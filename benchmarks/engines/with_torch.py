"""PyTorch with its fused functions: eager, and `torch.compile` of the loss and its gradient as one graph."""

from functools import partial
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from torch import func

from .common import LEARNING_RATE, adam_step, bound, namespace, picked, transformed


def value_and_grad(f, argnums):
    both = func.grad_and_value(f, argnums)
    return lambda *args: both(*args)[::-1]


def interp(x, grid, values):
    i = torch.searchsorted(grid, x.detach()) - 1
    return values[i] + (x - grid[i]) * (values.diff() / grid.diff())[i]


def assigned(x, key, values):
    x = x.clone()
    x[key] = values
    return x


xp = namespace(
    torch,
    **picked(torch, "erf log_softmax logsumexp relu sigmoid softmax"),
    cross_entropy=F.cross_entropy,
    silu=F.silu,
    softplus=F.softplus,
    logistic_loss=partial(F.binary_cross_entropy_with_logits, reduction="sum"),
    linear=lambda x, W, b: torch.addmm(b, x, W) if x.ndim == 2 else F.linear(x, W.T, b),
    layer_norm=lambda x, gain, bias: F.layer_norm(x, gain.shape, gain, bias),
    attention=lambda q, k, v, scale: F.scaled_dot_product_attention(q, k, v, scale=scale),
    conv_relu_pool=lambda x, kernel, bias: F.max_pool2d(F.conv2d(x, kernel, bias, padding=1).relu_(), 2),
    solve_lower=partial(torch.linalg.solve_triangular, upper=False),
    gammaln=torch.lgamma,
    copy=torch.clone,
    max=torch.amax,
    min=torch.amin,
    stop_gradient=torch.detach,
    assigned=assigned,
    std=partial(torch.std, correction=0),
    sort=lambda x: torch.sort(x).values,
    median=lambda x: torch.quantile(x, 0.5),  # torch.median does not average the middle two
    pad=lambda x, width: F.pad(x, (width,) * 2 * x.ndim),
    convolve=lambda x, k, mode: F.conv1d(x[None, None], k.flip(0)[None, None], padding=mode)[0, 0],
    interp=interp,
)
transforms = SimpleNamespace(
    **picked(func, "grad jacfwd jacrev hessian vmap"),
    value_and_grad=value_and_grad,
    hvp=lambda f: lambda x, v, *data: func.vjp(lambda x: func.grad(f)(x, *data), x)[1](v)[0],
)


def eager(workload):
    if workload.task not in ("value_and_grad", "vjp", "train"):
        f, args = transformed(transforms, xp, workload)
        return partial(f, *args)
    f, data, vector = bound(xp, workload), workload.data, workload.vector
    params = [x.requires_grad_() for x in workload.params]

    def differentiate():
        out = f(*params, *data)
        return out, torch.autograd.grad(out, params, vector)

    def step(opt):
        opt.zero_grad()
        loss = f(*params, *data)
        loss.backward()
        opt.step()
        return loss

    if workload.task == "train":
        return partial(step, torch.optim.Adam(params, lr=LEARNING_RATE, fused=True))
    return differentiate


def training_step(workload):
    pure, params = adam_step(transforms, xp, workload), workload.params
    moments = [[torch.zeros_like(x) for x in params] for _ in range(2)]

    def step(state, *data):
        loss, new = pure(state, *data)
        for old_group, new_group in zip(state[:3], new[:3]):
            for old, value in zip(old_group, new_group):
                old.copy_(value)
        state[3].copy_(new[3])
        return loss

    count = params[0].new_zeros(1)  # torch.compile drops writes to a 0-d float64
    return step, [[params, *moments, count], *workload.data]


def compiled(workload):
    torch.compiler.reset()  # or every call would first fail the guards of earlier workloads
    f, args = training_step(workload) if workload.task == "train" else transformed(transforms, xp, workload)
    return partial(torch.compile(f, fullgraph=True, dynamic=False), *args)


def convert(x):
    x = torch.tensor(x)
    return x.to(memory_format=torch.channels_last) if x.ndim == 4 else x  # the layout of its CPU convolutions


ENGINES = {"torch": (convert, eager), "torch.compile": (convert, compiled)}
