"""Who races in each suite, and the goals."""

from typing import NamedTuple


class Goal(NamedTuple):
    """How many times better `engine` is to be than the best of `peers`, workload by workload."""

    engine: str
    peers: tuple[str, ...]
    mean: float | None = None  # geometric
    worst: float | None = None
    metric: str = "time"
    suffix: str = ""  # only the workloads whose names end so


class Suite(NamedTuple):
    engines: list[str]
    goals: list[Goal]


OURS = ["jit", "jit-numpy", "eager", "grad"]
SKIPPED = {("torch.compile", "core/pendulum"): "compiling the unrolled loop did not finish in 300 s"}
FIRST_CALL_LIMIT = 2.0  # seconds, for jit
RESPELLING_LIMIT = 1.25  # how many times as long as its respelled form a natural spelling may take under jit
FIRST_CALL = Goal("jit", ("jax",), 2, metric="first")
MEMORY = Goal("jit", ("torch",), 1, 0.8, metric="memory")
PROGRAMS = Suite(
    [*OURS, "jax", "torch", "autograd"],
    [
        Goal("jit", ("jax",), 4, 1),
        Goal("eager", ("torch",), 1.5, 0.9),
        Goal("grad", ("autograd",), 3),
        FIRST_CALL,
        MEMORY,
    ],
)
SUITES = {
    "core": Suite(
        [*OURS, "jax", "torch", "torch.compile", "pytensor", "autograd", "numpy"],
        [
            Goal("jit", ("jax", "torch.compile", "pytensor"), 3.5, 1.25),
            Goal("eager", ("torch",), 2, 0.9),
            Goal("grad", ("autograd",), 3),
            FIRST_CALL,
            MEMORY,
            MEMORY._replace(engine="eager"),
        ],
    ),
    "training": Suite(
        ["jit", "jax", "torch", "torch.compile"],
        [Goal("jit", ("jax", "torch", "torch.compile"), 2, 1), MEMORY],
    ),
    "programs": PROGRAMS,
    "sciences": PROGRAMS,
    "fresh": PROGRAMS,
    "spellings": Suite(
        ["jit", "eager", "jax", "torch"], [Goal("jit", ("jax",), 2, 1), Goal("eager", ("torch",)), FIRST_CALL]
    ),
    "solvers": Suite(
        ["jit", "grad", "jax", "autograd"],
        [Goal("jit", ("jax",), 2, 1), Goal("grad", ("autograd",), 3), FIRST_CALL],
    ),
    "likelihoods": Suite(["jit", "grad", "jax"], [Goal("jit", ("jax",), 2, 1), FIRST_CALL]),
    "loops": Suite(["jit", "jax"], [Goal("jit", ("jax",), 2, 1), FIRST_CALL]),
    "transforms": Suite(
        ["jit", "grad", "jax", "torch", "autograd"],
        [Goal("jit", ("jax",), 2, 1), Goal("grad", ("torch",)), Goal("grad", ("autograd",), 3), FIRST_CALL],
    ),
    "families": Suite(
        ["eager", "torch", "autograd", "numpy-value"],
        [
            Goal("eager", ("torch",)),
            Goal("eager", ("autograd",)),
            Goal("eager", ("numpy-value",), worst=1 / 5, suffix="-large"),
        ],
    ),
}
