"""The ops of networks that the compiler knows, in order to simplify them and print them as maths.

That is why they are declared here and not in `nn`, which wraps them with its checks.
"""

from .activations import relu, sigmoid, softplus
from .kernels import bounded
from .softmax import cross_entropy, in_range, log_softmax, logsumexp, softmax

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
