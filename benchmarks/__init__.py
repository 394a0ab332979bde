"""The speed race. Run `python benchmarks/race.py --help`."""

from .engines import prepare
from .workloads import load


def runner(name, engine="jit", scale=1):
    """One workload, such as "core/gmm", as a call with no arguments, for profiling.

    With our jit engines it is a `functools.partial`: `.func` is the compiled function, `.args` its arguments.
    """
    return prepare(engine, load(name, scale))()
