"""The functions of `nn` on their own, for `import autograd_mini.nn.functional as F`."""

from ..ops.activations import relu, sigmoid, softplus
from ..ops.softmax import cross_entropy, log_softmax, logsumexp, softmax
from .activations import gelu, leaky_relu, silu
from .convolution import avg_pool2d, conv2d, max_pool2d
from .layers import linear
from .losses import binary_cross_entropy_with_logits, mse_loss

__all__ = [
    "avg_pool2d",
    "binary_cross_entropy_with_logits",
    "conv2d",
    "cross_entropy",
    "gelu",
    "leaky_relu",
    "linear",
    "log_softmax",
    "logsumexp",
    "max_pool2d",
    "mse_loss",
    "relu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
]
