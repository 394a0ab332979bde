"""Depth is free."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from promises.support import LONG, Memory, count_calls

import autograd_mini as ag
from autograd_mini import Tensor, nn, optim

SIZE = 100_000
ARRAY = 8 * SIZE

DEEP = """
import gc, sys, threading
import numpy as np
from autograd_mini import Tensor, grad  # before the limit is lowered, as imports nest deeply

def chain(x, step=lambda x: x + 1):
    for _ in range(int(sys.argv[1])):
        x = step(x)
    return x

def main():
    w = Tensor([1.0], requires_grad=True)
    chain(w)  # dropped whole
    chain(w).backward()
    chain(w * 1, lambda x: x[::-1]).backward()
    print(w.grad, grad(chain)(1.0), grad(grad(lambda x: chain(x) ** 2))(1.0))

gc.disable()
sys.setrecursionlimit(60)
threading.stack_size(1 << 20)  # too small for recursion in C, beyond the fixed depth that Python 3.13 frees at
threading.Thread(target=main).start()
"""


def test_a_deep_chain_needs_no_recursion():
    command = [sys.executable, "-c", DEEP, str(1_000_000 if LONG else 30_000)]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr) == ("[2.] 1.0 2.0\n", "")


def chain(x):
    for _ in range(len(x)):
        x = x * 0.5 + x * 0.5  # the number of paths doubles
    return x.sum()


def reads(x):
    x = np.sin(x)
    return sum(x[i] * x[i - 1] for i in range(len(x)))


def with_checks(x):
    total = x[0]
    for i in range(len(x)):
        total = total + x[i] if total > 0 else total
    return total


@pytest.mark.parametrize("f", [chain, reads, with_checks, lambda x: np.stack(list(x)).sum()])
def test_work_is_linear_in_the_number_of_ops(f):
    small, large = (count_calls(ag.grad(f), np.ones(n)) for n in (100, 400))
    assert large < 4.2 * small


def test_reading_entries_in_a_loop_makes_no_dense_gradient_for_each():
    w, held = Tensor(np.ones(SIZE), requires_grad=True), []
    spy = ag.defop(np.positive, lambda g, out, x: (held.append(memory.now), g)[1])
    loss = sum(spy(w[i]) for i in range(50))
    with Memory() as memory:
        loss.backward()
    assert w.grad.sum() == len(held) == 50
    assert max(held) < ARRAY / 2


@pytest.mark.parametrize(
    ("step", "arrays_a_step"),
    [(lambda x: -(x + 1) * 2.0, 0), (lambda x: np.tanh(x + 1), 1), (lambda x: np.sin(x) + 1, 1)],
)
def test_a_node_keeps_only_what_its_rules_read(step, arrays_a_step):
    x = Tensor(np.ones(SIZE), requires_grad=True)
    with Memory() as memory:
        for _ in range(20):
            x = step(x)
        assert memory.now < (20 * arrays_a_step + 1.5) * ARRAY


def test_backward_frees_as_it_goes():
    held = []
    spy = ag.defop(np.negative, lambda g, out, x: (held.append(memory.now), -g)[1])
    w = Tensor(np.ones(SIZE), requires_grad=True)
    with Memory() as memory:
        x = spy(w)
        for _ in range(30):
            x = np.tanh(x)
        x = x.sum()
        assert memory.now > 30 * ARRAY
        x.backward()
        assert held[0] < 6 * ARRAY
        assert memory.now < 1.5 * ARRAY  # the gradient


def busy(x):
    h = np.tanh(x) * 1
    view = h[1:]
    view *= np.where(x[1:] > 0, x[:-1], 0)
    return np.sum(nn.softmax(h) * h[::-1])


@pytest.mark.parametrize(
    "run",
    [
        lambda x: busy(Tensor(x, requires_grad=True)),
        lambda x: busy(Tensor(x, requires_grad=True)).backward(),
        ag.grad(busy),
        ag.grad(ag.checkpoint(busy)),
        lambda x: ag.vjp(busy, x),
        lambda x: ag.hvp(busy)(x, x),
        lambda x: ag.jvp(busy, (x,), (x,)),
        lambda x: ag.vmap(ag.grad(busy))(x[None]),
    ],
)
def test_nothing_waits_for_the_cycle_collector(run):
    x = np.ones(SIZE)
    run(x)
    with Memory() as memory:
        run(x)
        assert memory.now < ARRAY / 10


def test_a_compiled_function_does_not_keep_its_first_arguments(backend):
    step = ag.jit(ag.grad(lambda x: np.sum(np.tanh(x) * x)))
    step(np.ones(3))
    with Memory() as memory:
        step(np.ones(10 * SIZE))
        assert memory.now < 5 * ARRAY


def test_a_second_backward_raises_and_changes_nothing():
    w = Tensor([1.0], requires_grad=True)
    h = w * w
    h.backward(retain_graph=True)
    h.backward()
    for root in (h, h + w):
        with pytest.raises(RuntimeError, match="retain_graph"):
            root.backward()
    assert_array_equal(w.grad, [4])


@pytest.mark.parametrize("wrap", [lambda f: f, ag.jit], ids=["eager", "jit"])
def test_memory_is_flat_over_many_steps(wrap, backend):
    model, X = nn.Linear(3, 2), np.ones((4, 3))
    optimiser = optim.Adam(model.parameters())

    @wrap
    def step(X):
        optimiser.zero_grad()
        loss = nn.cross_entropy(model(X), [0, 1, 1, 0])
        loss.backward()
        optimiser.step()
        return loss

    for _ in range(3):
        step(X)
    with Memory() as memory:
        for _ in range(100):
            step(X)
        before = memory.settled
        for _ in range(100_000 if LONG else 300):
            step(X)
        assert memory.settled - before < 10_000
