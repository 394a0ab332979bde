"""Whole training steps: the loss, its gradients and Adam's update."""

from functools import partial

import numpy as np

from . import Draw, Workload, core


def trained(name, scale):
    return core.WORKLOADS[name](scale)._replace(task="train", by_hand=None)


def cnn(scale):
    def loss(xp, K1, b1, K2, b2, W, b, X, y):
        h = xp.conv_relu_pool(xp.conv_relu_pool(X, K1, b1), K2, b2)
        return xp.cross_entropy(xp.linear(h.reshape((batch, -1)), W, b), y)

    def layers(nn):
        def block(inputs, outputs):
            return nn.Conv2d(inputs, outputs, 3, padding=1, dtype=np.float32), nn.ReLU(), nn.MaxPool2d(2)

        head = nn.Linear(32 * 7 * 7, 10, dtype=np.float32)
        return nn.Sequential(*block(1, 16), *block(16, 32), nn.Flatten(), head)

    draw, batch = Draw(np.float32), 64 * scale
    params = [draw(16, 1, 3, 3, std=1 / 3), draw(16, std=0.1), draw(32, 16, 3, 3, std=1 / 12)]
    params += [draw(32, std=0.1), *draw.layer(32 * 7 * 7, 10)]
    return Workload(loss, params, [draw(batch, 1, 28, 28), draw.indices(10, batch)], "train", layers=layers)


WORKLOADS = {name: partial(trained, name) for name in ("mlp-iris", "mlp-digits", "mlp-mnist", "transformer")}
WORKLOADS["cnn"] = cnn
