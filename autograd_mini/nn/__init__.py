"""Neural-network functions and layers."""

from ..ops.softmax import cross_entropy, log_softmax, logsumexp, relu, sigmoid, softmax, softplus

__all__ = ["cross_entropy", "log_softmax", "logsumexp", "relu", "sigmoid", "softmax", "softplus"]
