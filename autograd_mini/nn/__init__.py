"""Neural-network functions and layers, under PyTorch's names."""

from . import functional as functional
from . import init as init
from . import utils as utils
from .activations import (
    GELU,
    Identity,
    LeakyReLU,
    LogSoftmax,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
    gelu,
    leaky_relu,
    log_softmax,
    logsumexp,
    relu,
    sigmoid,
    silu,
    softmax,
    softplus,
)
from .convolution import AvgPool2d, Conv2d, MaxPool2d, avg_pool2d, conv2d, max_pool2d
from .data import Minibatches
from .files import load, save
from .layers import Embedding, Flatten, Linear, linear
from .losses import (
    BCEWithLogitsLoss,
    CrossEntropyLoss,
    MSELoss,
    binary_cross_entropy_with_logits,
    cross_entropy,
    mse_loss,
)
from .module import Buffer, Module, ModuleList, Parameter, Sequential
from .noise import Dropout, Generator
from .normalization import BatchNorm, BatchNorm1d, BatchNorm2d, LayerNorm
from .randomness import seed
from .utils import clip_grad_norm_, clip_grad_value_

# A Module looks inside plain containers, so these need no classes of their own.
ModuleDict = ParameterDict = dict
ParameterList = list

__all__ = [
    "Buffer", "Module", "ModuleDict", "ModuleList", "Parameter", "ParameterDict", "ParameterList", "Sequential",
    "AvgPool2d", "Conv2d", "Dropout", "Embedding", "Flatten", "Linear", "MaxPool2d",
    "BatchNorm", "BatchNorm1d", "BatchNorm2d", "LayerNorm",
    "GELU", "Identity", "LeakyReLU", "LogSoftmax", "ReLU", "SiLU", "Sigmoid", "Softmax", "Softplus", "Tanh",
    "BCEWithLogitsLoss", "CrossEntropyLoss", "MSELoss",
    "Generator", "Minibatches", "clip_grad_norm_", "clip_grad_value_", "load", "save", "seed",
    "avg_pool2d", "conv2d", "linear", "max_pool2d",
    "gelu", "leaky_relu", "log_softmax", "logsumexp", "relu", "sigmoid", "silu", "softmax", "softplus",
    "binary_cross_entropy_with_logits", "cross_entropy", "mse_loss",
]  # fmt: skip
