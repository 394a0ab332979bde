"""The ops of networks that the compiler knows, in order to simplify them and print them as maths.

That is why they are declared here and not in `nn`, which wraps them with its checks.
"""

from .activations import relu, sigmoid, softplus
from .first_order import cross_entropy, logsumexp
from .kernels import bounded
from .softmax import in_range, log_softmax, softmax

__all__ = [
    "bounded",
    "cross_entropy",
    "in_range",
    "log_softmax",
    "logsumexp",
    "relu",
    "sigmoid",
    "softmax",
    "softplus",
]
