"""A minimal reverse-mode autodiff engine whose language is plain NumPy."""

from . import core, ops  # noqa: F401
from .core.modes import no_grad
from .core.tensor import Tensor
from .ops.declare import defop
from .transforms.batching import vmap
from .transforms.checkpoints import checkpoint
from .transforms.derivatives import elementwise_grad, grad, hvp, jvp, stop_gradient, value_and_grad, vjp
from .transforms.jacobians import hessian, jacobian

__all__ = [
    "Tensor",
    "checkpoint",
    "defop",
    "elementwise_grad",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jvp",
    "no_grad",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "vmap",
]
