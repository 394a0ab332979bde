import copy
import pickle

import numpy as np
import pytest
from scipy import stats

import autograd_mini as ag
from autograd_mini import nn

ONES = np.ones(4000)


def assert_independent(rows):
    rows = np.array([np.asarray(row) for row in rows]).reshape(-1, ONES.size)
    assert np.abs(np.corrcoef(rows) - np.eye(len(rows))).max() < 0.07


def test_copies_of_a_block_have_noise_of_their_own_which_the_seed_fixes():
    def noises():
        nn.seed(0)
        block = nn.ModuleList([nn.Dropout(), nn.Generator(1)])
        blocks = [block, copy.deepcopy(block), copy.deepcopy(block)]
        return [noise.tolist() for drop, rng in blocks for noise in (drop(ONES), rng.normal(ONES))]

    assert_independent(noises())
    assert noises() == noises()


def test_the_masks_of_a_saved_stream_never_change():
    layer = nn.Dropout()
    layer.stream[...] = [42, 7]
    for count in 7, 8:
        rng = np.random.default_rng(np.random.SeedSequence(42, spawn_key=(count,)))
        np.testing.assert_array_equal(layer(ONES), 2 * (rng.random(ONES.size, np.float32) < 0.5))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
def test_draws_have_their_distribution_and_dtype(dtype):
    rng = nn.Generator(0)
    normal, uniform = rng.normal(1, 3, ONES.size, dtype=dtype), rng.uniform(dtype(-1) * ONES.astype(dtype), 3)
    assert normal.dtype == uniform.dtype == dtype
    assert stats.kstest(normal.tolist(), stats.norm(1, 3).cdf).pvalue > 0.01
    assert stats.kstest(uniform.tolist(), stats.uniform(-1, 4).cdf).pvalue > 0.01
    assert_independent([normal, uniform, rng.normal(ONES), nn.Generator(2**80).normal(ONES)])
    assert (rng.normal().shape, rng.uniform(size=(2, 0)).shape, rng.normal().dtype) == ((), (2, 0), float)


def test_a_compiled_step_draws_what_an_eager_one_does(backend):
    def draws(decorate):
        rng = nn.Generator(3)
        step = decorate(lambda x: x * rng.normal(size=x.shape) + rng.uniform(size=len(x)))
        return [step(ONES) for _ in range(3)] + [rng.normal(ONES)]

    compiled = draws(ag.jit)
    np.testing.assert_allclose(compiled, draws(lambda f: f), atol=1e-14)
    assert_independent(compiled)


@pytest.mark.parametrize("decorate", [lambda f: f, ag.jit])
def test_a_draw_is_differentiated_by_its_parameters(decorate):
    rng, twin = nn.Generator(0), nn.Generator(0)
    slopes = decorate(ag.grad(lambda p: np.sum(rng.normal(p[0], p[1], 5) + rng.uniform(p[2], p[3], 5))))
    for _ in range(2):
        normal, uniform = twin.normal(size=5).numpy().sum(), twin.uniform(size=5).numpy().sum()
        np.testing.assert_allclose(slopes(np.arange(4.0)), [5, normal, 5 - uniform, uniform])


def test_a_generator_goes_on_where_it_was_saved_or_pickled(tmp_path):
    def run(seed):
        return {"rng": nn.Generator(seed), "model": nn.ModuleList([nn.Generator(seed + 1)])}

    def draws(run):
        return [run["rng"].normal().item(), run["model"][0].uniform().item()]

    saved = run(0)
    draws(saved)
    nn.save(saved, tmp_path / "run")
    assert (
        draws(pickle.loads(pickle.dumps(saved))) == draws(nn.load(run(5), tmp_path / "run")) == draws(saved)
    )
    with pytest.raises(ValueError, match="other from .* lacks 'stream'"):
        nn.load({"other": nn.Generator()}, tmp_path / "run")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Generator(-1), "seed must be"),
        (lambda: nn.Generator().normal(size=2.5), "size must be"),
        (lambda: nn.Generator().normal(np.ones((2, 3)), size=3), "too small"),
        (lambda: nn.Generator().uniform(dtype=int), "floating-point"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


MAPPINGS = {
    "vmap": lambda f: ag.vmap(f),
    "nested": lambda f: lambda x: ag.vmap(ag.vmap(f))(x.reshape(2, 3, -1)),
    "jit outside": lambda f: ag.jit(ag.vmap(f)),
    "jit inside": lambda f: ag.vmap(ag.jit(f)),
    "jit that is given no batch": lambda f: ag.vmap(lambda _: ag.jit(f)(ONES)),
    "grad inside": lambda f: ag.vmap(ag.elementwise_grad(f)),
    "grad outside": lambda f: ag.elementwise_grad(ag.vmap(f)),
    "checkpoint": lambda f: ag.vmap(ag.elementwise_grad(ag.checkpoint(f))),
    "all": lambda f: ag.jit(lambda x: ag.vmap(ag.elementwise_grad(ag.vmap(ag.jit(f))))(x.reshape(2, 3, -1))),
}


@pytest.mark.parametrize("name", MAPPINGS)
def test_each_example_under_vmap_has_noise_of_its_own(name, backend):
    def draws(mapping):
        nn.seed(0)
        drop, rng = nn.Dropout(), nn.Generator()
        mapped = [mapping(f) for f in (drop, lambda x: x * rng.normal(size=x.shape))]
        return [np.reshape(np.asarray(f(np.ones((6, ONES.size)))), (6, -1)) for f in mapped * 2]

    actual = draws(MAPPINGS[name])
    assert_independent(actual)
    np.testing.assert_array_equal(actual, draws(lambda f: f))  # which is the same as one call on the batch


def test_a_function_compiled_outside_vmap_does_not_share_its_noise_inside(backend):
    rng = nn.Generator(0)
    noise = ag.jit(lambda: rng.normal(ONES))
    assert_independent([noise(), noise(), *ag.vmap(lambda _: noise())(np.ones(3)), noise()])
