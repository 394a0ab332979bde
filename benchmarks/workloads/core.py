"""Eleven losses, from a few microseconds to milliseconds. Each call gives the loss and all its gradients."""

from functools import partial

import numpy as np

from . import Draw, Workload, named

ALPHA = 0.7


def adaline(rows, columns, scale):
    def loss(xp, w, X, y):
        e = y - ALPHA * (X @ w)
        return 0.5 * (e @ e)

    def by_hand(w, X, y):
        e = y - ALPHA * (X @ w)
        return 0.5 * (e @ e), [-ALPHA * (e @ X)]

    draw, rows = Draw(), rows * scale
    return Workload(loss, [draw(columns)], [draw(rows, columns), draw(rows)], by_hand=by_hand)


def mlp(batch, inputs, hidden, classes, dtype, scale):
    def loss(xp, W1, b1, W2, b2, X, y):
        return xp.cross_entropy(xp.linear(xp.tanh(xp.linear(X, W1, b1)), W2, b2), y)

    def by_hand(W1, b1, W2, b2, X, y):
        h = np.tanh(X @ W1 + b1)
        z = h @ W2 + b2
        z -= z.max(1, keepdims=True)
        delta = np.exp(z)
        total = delta.sum(1, keepdims=True)
        value = (np.log(total).sum() - z[rows, y].sum()) / batch
        delta /= total
        delta[rows, y] -= 1
        delta /= batch
        inner = delta @ W2.T
        inner *= 1 - h * h
        return value, [X.T @ inner, inner.sum(0), h.T @ delta, delta.sum(0)]

    def layers(nn):
        return nn.Sequential(
            nn.Linear(inputs, hidden, dtype=dtype), nn.Tanh(), nn.Linear(hidden, classes, dtype=dtype)
        )

    draw, batch = Draw(dtype), batch * scale
    rows = np.arange(batch)
    params = draw.layer(inputs, hidden) + draw.layer(hidden, classes)
    data = [draw(batch, inputs), draw.indices(classes, batch)]
    return Workload(loss, params, data, by_hand=by_hand, layers=layers)


def logistic(scale):
    def loss(xp, w, X, y):
        return xp.logistic_loss(X @ w, y) + 0.5 * (w @ w)

    draw = Draw()
    return Workload(loss, [draw(25, std=0.2)], [draw(1000 * scale, 25), draw.flags(1000 * scale)])


def rosenbrock_loss(xp, x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def rosenbrock(scale):
    return Workload(rosenbrock_loss, [Draw()(10**6 * scale)], [])


def pendulum(scale):
    def loss(xp, k, q, v):
        def step(q, v):
            v = v - 0.01 * k * xp.sin(q)
            return q + 0.01 * v, v

        q, v = xp.iterate(step, (q, v), 200 * scale)
        return q**2 + v**2

    return Workload(loss, [np.array(9.8), np.array(1.0), np.array(0.1)], [])


def rnn(scale):
    def loss(xp, W, b, U, xs, h):
        (h,) = xp.scan(lambda x, h: (xp.tanh(xp.linear(x, W, b) + h @ U),), (h,), xs)
        return (h**2).sum()

    draw, batch = Draw(np.float32), 16 * scale
    data = [draw(50, batch, 32), np.zeros((batch, 64), np.float32)]
    return Workload(loss, [*draw.layer(32, 64), draw.weights(64, 64)], data)


def gmm(scale):
    def loss(xp, logits, means, log_std, X):
        z = (X[:, None, :] - means) * xp.exp(-log_std)
        log_density = -0.5 * (z**2).sum(2) - log_std.sum(1)
        return -xp.logsumexp(log_density + xp.log_softmax(logits, 0), 1).sum()

    draw = Draw()
    return Workload(loss, [draw(25), draw(25, 10), draw(25, 10, std=0.1)], [draw(1000 * scale, 10)])


def transformer(scale):
    batch, length, width, heads, hidden = 8 * scale, 64, 64, 4, 256

    def split(x):
        return x.reshape((batch, length, heads, width // heads)).swapaxes(1, 2)

    def loss(xp, gain1, bias1, gain2, bias2, Wq, Wk, Wv, Wo, W1, b1, W2, b2, x):
        h = xp.layer_norm(x, gain1, bias1)
        mixed = xp.attention(split(h @ Wq), split(h @ Wk), split(h @ Wv), (width // heads) ** -0.5)
        x = x + mixed.swapaxes(1, 2).reshape((batch, length, width)) @ Wo
        h = xp.silu(xp.linear(xp.layer_norm(x, gain2, bias2), W1, b1))
        return ((x + xp.linear(h, W2, b2)) ** 2).sum()

    draw = Draw(np.float32)
    params = [draw(width, std=0.1, mean=mean) for mean in (1, 0, 1, 0)]
    params += [draw.weights(width, width) for _ in range(4)]
    params += draw.layer(width, hidden) + draw.layer(hidden, width)
    return Workload(loss, params, [draw(batch, length, width)])


WORKLOADS = {
    "adaline-small": partial(adaline, 100, 3),
    "adaline-large": partial(adaline, 100_000, 100),
    "mlp-iris": partial(mlp, 150, 4, 16, 3, np.float64),
    "mlp-digits": partial(mlp, 32, 64, 32, 10, np.float64),
    "mlp-mnist": partial(mlp, 128, 784, 256, 10, np.float32),
    **named(logistic, rosenbrock, pendulum, rnn, gmm, transformer),
}
