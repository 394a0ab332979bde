"""One record for each layer, which builds it from our `nn` or from PyTorch's."""

from typing import NamedTuple

import numpy as np

from autograd_mini import nn


class Case(NamedTuple):
    name: str
    shape: tuple
    args: tuple = ()
    options: dict = {}

    def __str__(self):
        return "-".join(map(str, [self.name, len(self.shape), *self.args, *self.options])).replace(" ", "")

    def build(self, library=nn, **more):
        return getattr(library, self.name)(*self.args, **self.options, **more)

    def ours(self):
        """With weights and statistics moved off their initial ones and zeros, which would hide mistakes."""
        nn.seed(0)
        layer = self.build()
        for tensor in layer.parameters() + layer.buffers():
            if tensor.dtype == float:
                nn.init.uniform_(tensor, 0.5, 1.5)
        return layer

    def input(self, seed=0):
        rng = np.random.default_rng(seed)
        return rng.integers(5, size=self.shape) if self.name == "Embedding" else rng.normal(size=self.shape)


IMAGES = (2, 2, 6, 5)
CASES = [
    Case("Linear", (4, 3), (3, 2)),
    Case("Linear", (2, 4, 3), (3, 2), {"bias": False}),
    Case("Linear", (3,), (3, 2)),
    Case("Conv2d", IMAGES, (2, 3, 3)),
    Case("Conv2d", IMAGES, (2, 3, (3, 2), (2, 1), (1, 2), (1, 2))),
    Case("Conv2d", IMAGES, (2, 4, 2), {"padding": "same", "groups": 2, "bias": False}),
    Case("Conv2d", IMAGES[1:], (2, 1, 1)),
    Case("MaxPool2d", IMAGES, (2,)),
    Case("MaxPool2d", IMAGES, (3, 2, 1)),
    Case("MaxPool2d", IMAGES[1:], (2, 1), {"dilation": 2}),
    Case("AvgPool2d", IMAGES, (2,)),
    Case("AvgPool2d", IMAGES, ((3, 2), 1, 1)),
    Case("Flatten", IMAGES),
    Case("Flatten", IMAGES, (0, 1)),
    Case("Embedding", (3, 4), (5, 3)),
    Case("LayerNorm", (3, 4), (4,)),
    Case("LayerNorm", (2, 3, 4), ((3, 4),), {"bias": False}),
    Case("LayerNorm", (3, 4), (4, 0.1), {"elementwise_affine": False}),
    Case("BatchNorm1d", (5, 3), (3,)),
    Case("BatchNorm1d", (2, 3, 4), (3,), {"momentum": None, "affine": False}),
    Case("BatchNorm2d", IMAGES, (2, 0.01, 0.3)),
    *(Case(name, (3, 4)) for name in "Identity Tanh Sigmoid ReLU LeakyReLU Softplus SiLU GELU".split()),  # noqa: SIM905
    Case("GELU", (3, 4), ("tanh",)),
    Case("Softmax", (3, 4), options={"dim": 0}),
    Case("LogSoftmax", (3, 4), (1,)),
]

OPTIMIZERS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.05}),
    ("SGD", {"lr": 0.1, "momentum": 0.8, "nesterov": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.02, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.05}),
    ("AdamW", {"lr": 0.02}),
]


def cnn(library=nn, dropout=0.3, **dtype):
    """A small model with every kind of state."""
    return library.Sequential(
        library.Conv2d(1, 3, 2, bias=False, **dtype),
        library.BatchNorm2d(3, **dtype),
        library.ReLU(),
        library.MaxPool2d(2),
        library.Flatten(),
        library.Dropout(dropout),
        library.Linear(12, 3, **dtype),
    )


def images(count, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(count, 1, 5, 5)), rng.integers(3, size=count)


def training_step(model, opt):
    def step(X, y):
        opt.zero_grad()
        loss = nn.cross_entropy(model(X), y)
        loss.backward()
        opt.step()
        return loss

    return step


def assert_same_state(actual, expected, tolerance=0):
    assert list(actual) == list(expected)
    assert actual.streams == expected.streams
    for name, value in expected.items():
        np.testing.assert_allclose(actual[name], value, tolerance, tolerance, False, name, strict=True)
