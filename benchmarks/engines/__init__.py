"""One module for each library, imported only in the process that races it.

An engine is a pair of functions. `convert(array)` gives the library's own array type. `build(workload)`, given
converted arrays, returns the call to time; it takes no arguments and returns finished results.
"""

import importlib

MODULES = {
    **dict.fromkeys(["jit", "jit-numpy", "eager", "grad"], "ours"),
    **dict.fromkeys(["torch", "torch.compile"], "with_torch"),
    **dict.fromkeys(["numpy", "numpy-value"], "by_hand"),
    "jax": "with_jax",
    "pytensor": "with_pytensor",
    "autograd": "with_autograd",
}


def module_of(engine):
    return importlib.import_module(f".{MODULES[engine]}", __name__)


def prepare(engine, workload):
    """Converts the data now, and returns a function that builds the call, so that building can be timed."""
    convert, build = module_of(engine).ENGINES[engine]
    converted = workload._replace(
        params=[convert(x) for x in workload.params],
        data=[convert(x) for x in workload.data],
        vector=None if workload.vector is None else convert(workload.vector),
    )
    return lambda: build(converted)
