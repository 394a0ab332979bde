"""Functions that other processes import."""

import numpy as np

import autograd_mini as ag


def cubes(x):
    return np.sum(x**3)


@ag.jit
def gradient_of_cubes(x):
    return ag.grad(cubes)(x)


@ag.vmap
@ag.grad
@ag.jit
def slopes_of_cubes(x):
    return cubes(x)


def backward(w):
    cubes(w).backward()
    return w
