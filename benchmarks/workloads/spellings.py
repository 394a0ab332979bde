"""The same maths twice: as users write it, and respelled by hand to suit a compiler."""

from functools import partial

import numpy as np

from . import Draw, Workload


def k_means(is_respelled, task, is_expanded, scale):
    def distances(centres, X):
        if is_expanded:
            return (X**2).sum(1)[:, None] + (centres**2).sum(1) - 2 * X @ centres.T
        return ((X[:, None, :] - centres) ** 2).sum(2)

    def natural(xp, centres, X):
        return xp.min(distances(centres, X), 1).sum()

    def respelled(xp, centres, X):
        return ((X - centres[xp.argmin(distances(centres, X), 1)]) ** 2).sum()

    draw, (n, k, d) = Draw(), (10_000, 200, 64) if is_expanded else (10_000, 50, 20)
    vector = draw(k, d) if task == "hvp" else None
    return Workload(respelled if is_respelled else natural, [draw(k, d)], [draw(n * scale, d)], task, vector)


def projections(is_respelled, scale):
    """The Jacobian of a camera's projection at each of many points. A point is a turn, a shift, a lens and a place."""

    def natural(xp, p):
        turn, shift, focus, distortion, x = p[:3], p[3:6], p[6], p[7:9], p[9:]
        angle = xp.sqrt((turn**2).sum())
        axis = turn / angle
        cross = xp.stack([axis[i] * x[j] - axis[j] * x[i] for i, j in ((1, 2), (2, 0), (0, 1))])
        x = x * xp.cos(angle) + cross * xp.sin(angle) + axis * (axis @ x) * (1 - xp.cos(angle)) + shift
        image = x[:2] / x[2]
        r = (image**2).sum()
        return focus * (1 + distortion[0] * r + distortion[1] * r**2) * image

    def respelled(xp, p):
        turn, shift, focus, distortion, x = (
            [p[0], p[1], p[2]],
            [p[3], p[4], p[5]],
            p[6],
            [p[7], p[8]],
            [p[9], p[10], p[11]],
        )
        angle = xp.sqrt(turn[0] ** 2 + turn[1] ** 2 + turn[2] ** 2)
        axis, cos, sin = [t / angle for t in turn], xp.cos(angle), xp.sin(angle)
        cross = [axis[i] * x[j] - axis[j] * x[i] for i, j in ((1, 2), (2, 0), (0, 1))]
        along = (axis[0] * x[0] + axis[1] * x[1] + axis[2] * x[2]) * (1 - cos)
        x = [x[i] * cos + cross[i] * sin + axis[i] * along + shift[i] for i in range(3)]
        u, v = x[0] / x[2], x[1] / x[2]
        r = u**2 + v**2
        gain = focus * (1 + distortion[0] * r + distortion[1] * r**2)
        return xp.stack([gain * u, gain * v])

    points = Draw()(200_000 * scale, 12, std=0.3) + 5 * np.eye(12)[5]
    return Workload(respelled if is_respelled else natural, [points], [], "jacobians")


def full_mixture(is_respelled, scale, components=10, d=8):
    """A Gaussian mixture with a triangular factor of each component's precision."""
    rows, columns = np.tril_indices(d, -1)
    diagonal = np.arange(d)

    def total(xp, logits, log_diagonal, squares):
        return -xp.logsumexp(logits + log_diagonal.sum(1) - 0.5 * squares, 1).sum()

    def natural(xp, logits, means, log_diagonal, lower, X, zeros, _places):
        L = xp.assigned(zeros, (slice(None), rows, columns), lower)
        L = xp.assigned(L, (slice(None), diagonal, diagonal), xp.exp(log_diagonal))
        z = xp.einsum("kij,nkj->nki", L, X[:, None, :] - means)
        return total(xp, logits, log_diagonal, (z**2).sum(2))

    def respelled(xp, logits, means, log_diagonal, lower, X, _zeros, places):
        L = xp.concatenate([lower, xp.exp(log_diagonal)], 1) @ places
        L = L.reshape((components, d, d))
        z = X @ L.reshape((components * d, d)).T - (L * means[:, None, :]).sum(2).reshape((-1,))
        return total(xp, logits, log_diagonal, (z.reshape((-1, components, d)) ** 2).sum(2))

    draw = Draw()
    places = np.eye(d * d)[np.concatenate([rows * d + columns, diagonal * (d + 1)])]
    params = [
        draw(components),
        draw(components, d),
        draw(components, d, std=0.1),
        draw(components, len(rows), std=0.2),
    ]
    data = [draw(10_000 * scale, d), np.zeros((components, d, d)), places]
    return Workload(respelled if is_respelled else natural, params, data)


def long_logsumexp(is_respelled, scale):
    def respelled(xp, x):
        top = xp.stop_gradient(xp.max(x, 0))
        return top + xp.log(xp.exp(x - top).sum())

    return Workload(
        respelled if is_respelled else lambda xp, x: xp.logsumexp(x, 0), [Draw()(10**6 * scale)], []
    )


def runge_kutta(is_respelled, scale, dt=0.01):
    """A hundred steps for a long chain, in which each value feeds the next."""

    def loss(xp, rate, y, target):
        def slope(y):
            return xp.concatenate([rate[:1], rate[1:] * y[:-1]], 0)

        def step(y):
            k1 = slope(y)
            k2 = slope(y + dt / 2 * k1)
            k3 = slope(y + dt / 2 * k2)
            k4 = slope(y + dt * k3)
            return (y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4),)

        if is_respelled and hasattr(xp, "lax"):
            y = xp.lax.scan(lambda y, _: (step(y)[0], None), y, length=100)[0]
        else:
            (y,) = xp.iterate(step, (y,), 100)
        return ((y - target) ** 2).mean()

    draw, n = Draw(), 10_000 * scale
    return Workload(loss, [draw(n, std=0.1, mean=1), draw(n, std=0.1, mean=0.5)], [draw(n)])


WORKLOADS = {
    name + "-respelled" * is_respelled: partial(builder, is_respelled, *settings)
    for name, (builder, *settings) in {
        "k-means": (k_means, "value_and_grad", False),
        "k-means-hvp": (k_means, "hvp", False),
        "k-means-expanded-hvp": (k_means, "hvp", True),
        "projections": (projections,),
        "full-mixture": (full_mixture,),
        "logsumexp": (long_logsumexp,),
        "runge-kutta": (runge_kutta,),
    }.items()
    for is_respelled in (False, True)
}
