"""A minimal reverse-mode autodiff engine whose language is plain NumPy."""

import importlib
from typing import TYPE_CHECKING, Any

from . import ops  # noqa: F401
from .array import heap  # noqa: F401
from .array.modes import no_grad
from .array.tensor import Tensor

if TYPE_CHECKING:
    from . import distributed as distributed
    from . import extend as extend
    from . import manual as manual
    from . import nn as nn
    from . import numpy as numpy
    from . import optim as optim
    from . import scipy as scipy
    from . import testing as testing
    from .compiler.jit import jit
    from .compiler.printing.explain import explain
    from .compiler.printing.source import source
    from .debug.anomaly import detect_anomaly
    from .debug.drawing import draw
    from .transforms.batching import vmap
    from .transforms.checkpoints import checkpoint
    from .transforms.custom import custom_vjp, defop
    from .transforms.derivatives import elementwise_grad, grad, hvp, jvp, stop_gradient, value_and_grad, vjp
    from .transforms.jacobians import hessian, jacobian
    from .transforms.loops import cond, scan, while_loop

__all__ = [
    "Tensor",
    "checkpoint",
    "cond",
    "custom_vjp",
    "defop",
    "detect_anomaly",
    "draw",
    "elementwise_grad",
    "explain",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jit",
    "jvp",
    "no_grad",
    "scan",
    "source",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]

_LAZY = {
    **dict.fromkeys(("grad", "value_and_grad", "elementwise_grad"), ".transforms.derivatives"),
    **dict.fromkeys(("vjp", "jvp", "hvp", "stop_gradient"), ".transforms.derivatives"),
    **dict.fromkeys(("jacobian", "hessian"), ".transforms.jacobians"),
    **dict.fromkeys(("defop", "custom_vjp"), ".transforms.custom"),
    **dict.fromkeys(("scan", "while_loop", "cond"), ".transforms.loops"),
    "checkpoint": ".transforms.checkpoints",
    "vmap": ".transforms.batching",
    "jit": ".compiler.jit",
    "source": ".compiler.printing.source",
    "explain": ".compiler.printing.explain",
    "draw": ".debug.drawing",
    "detect_anomaly": ".debug.anomaly",
}

if not TYPE_CHECKING:  # so that editors still flag a misspelt name

    def __getattr__(name: str) -> Any:
        if name in ("nn", "optim", "manual", "testing", "distributed", "extend", "numpy", "scipy"):
            return importlib.import_module(f".{name}", __name__)
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(_LAZY[name], __name__), name)
        return globals()[name]
