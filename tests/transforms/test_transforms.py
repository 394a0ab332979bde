"""The transforms, alone and composed, against closed forms, finite differences and plain loops."""

import itertools

import numpy as np
import pytest
import scipy.optimize
import scipy.special
from compiler.random_programs import RandomProgram, quiet, weighted_sum
from compiler.rounding import Rounding
from hypothesis import given, note
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from promises.support import Memory, count_calls, finite_differences

import autograd_mini as ag
from autograd_mini import Tensor, nn
from autograd_mini.transforms import jacobians

rng = np.random.default_rng(0)
A, X, V = rng.normal(size=(4, 3)), rng.normal(size=3), rng.normal(size=3)
TREE = {"w": A, "rest": [X, (0.5, None)]}
seeds = st.integers(0, 2**32)


def layer(x):
    return np.tanh(A @ x)


def layer_jacobian(x):
    return (1 - layer(x) ** 2)[:, None] * A


def of_tree(p):
    x, (scale, _) = p["rest"]
    return scale * np.sum((p["w"] @ x) ** 2)


def assert_close(found, expected, atol=1e-12):
    """Equal containers, with leaves of equal shape and close values."""
    if isinstance(expected, dict | list | tuple):
        assert type(found) is type(expected) and len(found) == len(expected)
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_close(found[key], expected[key], atol)
    elif expected is None:
        assert found is None
    else:
        assert isinstance(found, np.ndarray | np.generic | float) and np.shape(found) == np.shape(expected)
        assert_allclose(found, expected, atol=atol, rtol=0)


@pytest.fixture(params=["eager", "numpy", "native"])
def wrap(request):
    return (lambda f: f) if request.param == "eager" else lambda f: ag.jit(f, backend=request.param)


def test_grad_over_nested_containers(wrap):
    h = A @ X
    expected = {"w": np.outer(h, X), "rest": [A.T @ h, (h @ h, None)]}
    assert_close(wrap(ag.value_and_grad(of_tree))(TREE), (of_tree(TREE), expected))


def test_argnums_and_keywords(wrap):
    def f(a, b, c, *, power):
        return a * b**power * c

    assert wrap(ag.grad(f, 1))(2.0, 3.0, 5.0, power=2) == 60
    assert wrap(ag.grad(f, (-1, 0)))(2.0, 3.0, 5.0, power=2) == (18, 45)
    assert wrap(ag.grad(lambda a, b: a @ b, (0,)))(X, X)[0].tolist() == X.tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ag.grad(np.sin, 1)(1.0), "1 positional"),
        (lambda: ag.grad(np.add, (0, -2))(1.0, 1.0), "twice"),
        (lambda: ag.grad(lambda x: (x, x))(1.0), "has_aux"),
        (lambda: ag.grad(lambda x: None)(1.0), "NoneType"),
        (lambda: ag.grad(np.sin, has_aux=True)(1.0), "pair"),
        (lambda: ag.grad(lambda x: x * 1j)(1.0), "real"),
        (lambda: ag.grad(lambda x: x.backward())(1.0), "inside grad"),
        (lambda: ag.vjp(np.sin, X)[1](np.ones(1)), r"shape \(3,\)"),
        (lambda: ag.vjp(lambda x: {"a": x}, X)[1]({"b": X}), "keys"),
        (lambda: ag.jvp(np.sin, X, X), "tuples"),
        (lambda: ag.jvp(np.sin, (X,), (1.0,)), r"shape \(3,\)"),
        (lambda: ag.jacobian(np.sin)(X * 1j), "complex"),
        (lambda: ag.vmap(np.add)(X, A), r"\[3, 4\]"),
        (lambda: ag.vmap(np.add, (0,))(X, X), "in_axes"),
        (lambda: ag.vmap(np.sin)(1.0), "scalar"),
        (lambda: ag.vmap(np.sin, 1)(X), "axis 1"),
        (lambda: ag.vmap(np.sin, out_axes=None)(X), "differs"),
        (lambda: ag.vmap(lambda x: x if x > 0 else -x)(X), "np.where"),
        (lambda: ag.vmap(lambda x: x[x > 0])(A), "np.where"),
    ],
)
def test_misuse_names_its_cause(call, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        call()


def test_has_aux_gives_plain_values(wrap):
    def f(x):
        return x @ x, {"double": 2 * x, "label": None}

    for result in (
        wrap(ag.grad(f, has_aux=True))(X)[1],
        wrap(ag.value_and_grad(f, has_aux=True))(X)[0][1],
        wrap(ag.jacobian(f, has_aux=True))(X)[1],
        wrap(ag.hessian(f, has_aux=True))(X)[1],
        wrap(lambda x: ag.vjp(f, x, has_aux=True)[2])(X),
        wrap(lambda x: ag.jvp(f, (x,), (x,), has_aux=True)[2])(X),
    ):
        assert_close(result, {"double": 2 * X, "label": None})


def test_aux_still_carries_an_outer_gradient(wrap):
    assert wrap(ag.grad(lambda x: ag.grad(lambda y: (y, x * y), has_aux=True)(x)[1]))(3.0) == 6


def test_derivatives_of_any_order(wrap):
    f = np.sin
    for order in range(1, 6):
        f = ag.elementwise_grad(f)
        assert_close(wrap(f)(X), np.sin(X + order * np.pi / 2))


def test_vjp_and_jvp(wrap):
    def f(x, p):
        return {"h": layer(x) * p["k"], "same": (x, x), "constant": np.ones(2), "sign": x > 0}

    u, J = np.arange(4.0), layer_jacobian(X)
    cotangent = {"same": (V, V), "h": u, "constant": np.ones(2), "sign": V}
    pulled = wrap(lambda x, u: ag.vjp(f, x, {"k": 2.0})[1](u))(X, cotangent)
    assert_close(pulled, (2 * u @ J + 2 * V, {"k": u @ layer(X)}))
    value, pushed = wrap(lambda x, v: ag.jvp(f, (x, {"k": 2.0}), (v, {"k": 3.0})))(X, V)
    assert_close(value["h"], 2 * layer(X))
    assert_close(
        pushed, {"h": 2 * J @ V + 3 * layer(X), "same": (V, V), "constant": np.zeros(2), "sign": 0 * V}
    )


def test_a_pullback_can_be_called_again_and_batched():
    pullback = ag.vjp(layer, X)[1]
    assert_close(np.array([pullback(u)[0] for u in np.eye(4)]), layer_jacobian(X))
    assert_close(ag.vmap(pullback)(np.eye(4)), (layer_jacobian(X),))


@pytest.mark.parametrize("f", [np.exp, np.conj, np.abs, np.imag, lambda z: z * np.conj(z[::-1]) * 1j])
@pytest.mark.parametrize(("z", "v"), [(X + 1j * V, V - 2j * X), (X, V)], ids=["complex", "real"])
def test_jvp_of_complex_values_is_the_directional_derivative(f, z, v):
    assert_close(ag.jvp(f, (z,), (v,))[1], finite_differences(lambda t: f(z + t * v), 0.0), atol=1e-9)


@pytest.mark.parametrize("chunk_entries", [1, 50, 1 << 22])
@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [((2,), (3, 4)), ((3, 4), (2,)), ((), (5,)), ((5,), ()), ((0,), (2,)), ((2,), (0,))],
)
def test_jacobian_in_either_direction_and_in_chunks(wrap, inputs, outputs, chunk_entries, monkeypatch):
    monkeypatch.setattr(jacobians, "CHUNK_ENTRIES", chunk_entries)
    M, x = (
        np.random.default_rng(1).normal(size=(np.empty(outputs).size, np.empty(inputs).size)),
        np.full(inputs, 0.3),
    )
    expected = (np.cos(M @ x.ravel())[:, None] * M).reshape(outputs + inputs)
    assert_close(wrap(ag.jacobian(lambda x: np.sin(M @ x.reshape(x.size)).reshape(outputs)))(x), expected)


@pytest.mark.parametrize("copies", [1, 9], ids=["reverse", "forward"])
def test_jacobians_nest_as_outputs_then_inputs(wrap, copies):
    def f(p, k):
        return [np.stack([p["x"] * k] * copies), k**2]

    expected = [({"x": np.stack([2 * np.eye(3)] * copies)}, np.stack([X] * copies)), ({"x": 0 * X}, 4.0)]
    assert_close(wrap(ag.jacobian(f, (0, 1)))({"x": X}, 2.0), expected)


def test_jacobians_between_real_and_complex():
    assert_close(ag.jacobian(lambda x: np.exp(1j * x))(X), np.diag(1j * np.exp(1j * X)))
    assert_close(ag.jacobian(lambda z: np.abs(z) ** 2)(X + 1j * V), np.diag(2 * (X + 1j * V)))


@pytest.mark.parametrize(("inputs", "outputs"), [(2, 3000), (3000, 2)])
def test_jacobian_takes_the_cheaper_direction(inputs, outputs):
    M = np.ones((outputs, inputs))
    with Memory() as memory:
        ag.jacobian(lambda x: np.sin(M @ np.sin(x)))(np.ones(inputs))
    assert memory.peak < 30 * M.nbytes  # the other direction has 1,500 times the entries


def test_chunks_bound_the_memory_of_a_hessian(monkeypatch):
    monkeypatch.setattr(jacobians, "CHUNK_ENTRIES", 10_000)
    M = np.ones((5000, 100))
    data = Tensor(M)
    with Memory() as memory:
        ag.hessian(lambda w: np.sum(np.sin(data @ w)))(np.ones(100))
    assert memory.peak < M.nbytes / 2  # all basis vectors at once would make cotangents the size of M


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_hessian_and_hvp(wrap):
    assert_close(wrap(ag.hessian(rosenbrock))(X), scipy.optimize.rosen_hess(X), atol=1e-10)
    product = wrap(ag.hvp(lambda x, k: k * rosenbrock(x)))(X, V, 2.0)
    assert_close(product, 2 * scipy.optimize.rosen_hess_prod(X, V), atol=1e-10)
    assert_close(wrap(ag.hessian(np.sum))(X), np.zeros((3, 3)))


def test_hessian_and_hvp_over_containers(wrap):
    def f(p):
        return p["k"] ** 2 * (p["x"] @ p["x"])

    p = {"x": X, "k": 3.0}
    assert_close(
        wrap(ag.hessian(f))(p), {"x": {"x": 18 * np.eye(3), "k": 12 * X}, "k": {"x": 12 * X, "k": 2 * X @ X}}
    )
    assert_close(wrap(ag.hvp(f))(p, {"k": 1.0, "x": V}), {"x": 18 * V + 12 * X, "k": 12 * X @ V + 2 * X @ X})


def test_results_go_straight_into_scipy(wrap):
    both = wrap(ag.value_and_grad(rosenbrock))
    for second in ({"hess": wrap(ag.hessian(rosenbrock))}, {"hessp": wrap(ag.hvp(rosenbrock))}):
        fit = scipy.optimize.minimize(both, np.zeros(3), jac=True, method="trust-ncg", tol=1e-9, **second)
        assert_close(fit.x, np.ones(3), atol=1e-8)
    fit = scipy.optimize.least_squares(lambda x: layer(x) - layer(X), 0 * X, wrap(ag.jacobian(layer)))
    assert_close(fit.x, X, atol=1e-6)


def test_stop_gradient_holds_at_every_order(wrap):
    def f(x):
        return x**2 * ag.stop_gradient({"x": x})["x"]

    assert wrap(ag.value_and_grad(f))(3.0) == (27, 18)
    assert wrap(ag.grad(ag.grad(f)))(3.0) == 6
    assert wrap(lambda x: ag.jvp(f, (x,), (1.0,)))(3.0) == (27, 18)
    assert_close(wrap(ag.vmap(ag.grad(ag.checkpoint(f))))(X), 2 * X**2)


def test_checkpoint_cuts_the_peak_memory_of_a_deep_chain():
    def block(x):
        for _ in range(10):
            x = np.sin(x)
        return x

    def peak_and_gradient(block):
        def chain(x):
            for _ in range(10):
                x = block(x)
            return x.sum()

        with Memory() as memory:
            gradient = ag.grad(chain)(np.ones(20_000))
        return memory.peak, gradient

    (plain, expected), (saving, found) = peak_and_gradient(block), peak_and_gradient(ag.checkpoint(block))
    assert saving < plain / 3
    assert_array_equal(found, expected)


def test_checkpoint_reaches_captured_parameters(wrap):
    def loss(w, x):
        block = ag.checkpoint(lambda p, *, k: {"h": np.tanh(w @ p["x"]), "w": k * w, "x": p["x"]})
        return sum(out.sum() for out in block({"x": x}, k=2).values())

    delta = 1 - layer(X) ** 2
    expected = np.outer(delta, X) + 2, delta @ A + 1
    assert_close(wrap(ag.grad(loss, (0, 1)))(A, X), expected)
    w = Tensor(A, requires_grad=True)
    loss(w, X).backward()
    assert_close(w.grad, expected[0])


def test_checkpoint_replays_what_ran_whatever_changes_afterwards():
    w, x, noise = (
        Tensor([2.0], requires_grad=True),
        Tensor([3.0], requires_grad=True),
        np.random.default_rng(0),
    )
    y = ag.checkpoint(lambda x: (x * w) ** 2 * noise.normal() if x > 0 else x)(x)
    with ag.no_grad():
        w -= 5
        x -= 5
    y.backward()
    assert_close([w.grad, x.grad], [2 * y.numpy() / 2, 2 * y.numpy() / 3])


@pytest.mark.parametrize(("in_axis", "out_axis"), [(0, 0), (1, -1), (-1, 1), (2, 2)])
def test_vmap_moves_axes(wrap, in_axis, out_axis):
    x = np.arange(24.0).reshape(2, 3, 4)
    expected = np.stack([m.T @ m for m in np.moveaxis(x, in_axis, 0)], out_axis)
    assert_close(wrap(ag.vmap(lambda m: m.T @ m, in_axis, out_axis))(x), expected)


def test_vmap_over_containers_with_unmapped_parts(wrap):
    def f(p, shift):
        return {"y": p["row"] @ p["x"] + shift, "shared": p["x"] * 2, "repeated": 1.0}

    mapped = ag.vmap(f, ({"x": None, "row": 0}, None), {"y": 0, "shared": None, "repeated": 0})
    assert_close(
        wrap(mapped)({"row": A, "x": X}, 1.0), {"y": A @ X + 1, "shared": 2 * X, "repeated": np.ones(4)}
    )


def test_vmap_nests_and_takes_an_empty_batch(wrap):
    assert_close(
        wrap(lambda a, b: ag.vmap(lambda u: ag.vmap(lambda v: u - v)(b))(a))(X, A[:, 0]), X[:, None] - A[:, 0]
    )
    assert_close(wrap(ag.vmap(ag.grad(rosenbrock)))(A[:0]), A[:0])


def test_vmap_of_grad_gives_each_examples_outer_product_without_a_loop(wrap):
    def loss(W, h, label):
        return nn.cross_entropy(W @ h, label)

    per_example = ag.vmap(ag.grad(loss), (None, 0, 0))
    H, labels = np.random.default_rng(1).normal(size=(200, 3)), np.arange(200) % 4
    delta = scipy.special.softmax(H @ A.T, axis=1) - np.eye(4)[labels]
    assert_close(wrap(per_example)(A, H, labels), delta[:, :, None] * H[:, None, :])
    few, many = (count_calls(per_example, A, H[:n], labels[:n]) for n in (2, 200))
    assert many < few + 50


def test_a_batched_value_that_escapes_vmap_raises():
    escaped = []
    ag.vmap(lambda x: (escaped.append(x), x)[1])(X)
    with pytest.raises(RuntimeError, match="vmap"):
        escaped[0] + 1


cube = ag.defop(lambda x, k=1.0: k * np.asarray(x) ** 3, lambda g, out, x, k=1.0: 3 * k * g * x**2)


def test_a_users_rule_is_what_runs(wrap):
    straight_through = ag.defop(np.round, lambda g, out, x: g)
    assert wrap(ag.value_and_grad(lambda x: straight_through(x) ** 2))(2.8) == (9, 6)


def test_a_users_op_takes_keywords_and_leaves_broadcasting_to_the_engine(wrap):
    times = ag.defop(np.multiply, lambda g, out, a, b: g * b, lambda g, out, a, b: g * a)
    found = wrap(ag.grad(lambda x, a: times(cube(x, k=2.0), a).sum(), (0, 1)))(X, A)
    assert_close(found, (6 * X**2 * A.sum(0), 2 * X**3 + 0 * A))


def test_a_rule_that_needs_plain_arrays_works_at_first_order_only(wrap):
    op = ag.defop(np.sin, lambda g, out, x: np.asarray(g) * np.cos(np.asarray(x)))
    assert_close(wrap(ag.jacobian(op))(X), np.diag(np.cos(X)))
    with pytest.raises(NotImplementedError, match="NumPy spelling"):
        wrap(ag.grad(ag.grad(op)))(1.0)


def test_users_ops_with_one_name_stay_apart(wrap):
    def add(x):
        return x + 1

    first, second = ag.defop(add, None), ag.defop(lambda x: x + 2, None)
    assert_close(wrap(lambda x: first(x) * second(x) + first(x))(X), (X + 1) * (X + 3))


def smooth(x):
    h = np.sin(x) * x[::-1]
    h[0] += cube(x[1]) / 9
    return np.where(x > -9, h, 0) + nn.softmax(A.T @ layer(x))


# Each turns a function from vectors to vectors into another. Beside it is the same in plain NumPy.
TRANSFORMS = {
    "jit": (ag.jit, lambda f: f),
    "checkpoint": (ag.checkpoint, lambda f: f),
    "vmap": (
        lambda f: lambda x: ag.vmap(f)(np.stack([x, x * V])).sum(0),
        lambda f: lambda x: f(x) + f(x * V),
    ),
    "grad": (lambda f: ag.grad(lambda x: f(x) @ V), lambda f: lambda x: V @ finite_differences(f, x, 5e-3)),
    "jvp": (
        lambda f: lambda x: ag.jvp(f, (x,), (x,))[1],
        lambda f: lambda x: finite_differences(lambda t: f(x + t * x), 0, 5e-3),
    ),
    "jacobian": (
        lambda f: lambda x: ag.jacobian(f)(x)[1],
        lambda f: lambda x: finite_differences(f, x, 5e-3)[1],
    ),
}


def check_composition(names):
    f = plain = smooth
    for name in reversed(names):
        f, plain = TRANSFORMS[name][0](f), TRANSFORMS[name][1](plain)
    for x in (V, X):
        assert_close(f(x), plain(x), atol=1e-6)
    return f, plain


@pytest.mark.parametrize("names", list(itertools.product(TRANSFORMS, repeat=2)), ids="-of-".join)
def test_any_two_transforms_compose_and_backward_goes_through_them(names):
    f, plain = check_composition(names)
    leaf = Tensor(X, requires_grad=True)
    (f(leaf) @ V).backward()
    assert_close(leaf.grad @ V, finite_differences(lambda t: plain(X + t * V) @ V, 0, 5e-3), atol=1e-6)


@given(st.lists(st.sampled_from(list(TRANSFORMS)), min_size=3, max_size=3))
def test_any_three_transforms_compose(names):
    check_composition(names)


@given(seeds)
def test_vmap_of_a_random_program_equals_a_loop(seed):
    program = RandomProgram(seed)
    note(program)
    first, second = program.arguments(0), program.arguments(1)
    axes = [0 if isinstance(x, np.ndarray) else None for x in first]
    if seed % 2:  # leave some unmapped, and then all indices, as they might index a plain array
        for i, spec in enumerate(program.inputs.values()):
            if isinstance(spec.values, int) or (i and (seed >> i) % 3 == 0):
                axes[i] = None
    batch = [np.stack([other, x]) if axis == 0 else x for x, other, axis in zip(first, second, axes)]
    with quiet():
        for f in (program.f, program.gradient):
            faults = Rounding(f, first).faults([out[1] for out in ag.vmap(f, axes)(*batch)])
            assert not faults, faults


@given(seeds)
def test_checkpoint_leaves_the_gradient_of_a_random_program(seed):
    program = RandomProgram(seed)
    note(program)
    args = program.arguments()
    with quiet():
        found = ag.grad(ag.checkpoint(weighted_sum(program.f)), program.argnums)(*args)
        faults = Rounding(program.gradient, args).faults(found)
    assert not faults, faults
