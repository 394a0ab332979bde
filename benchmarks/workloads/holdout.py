"""More losses like the fresh ones, of yet other kinds, which show whether tuning on those carries over."""

import numpy as np

from . import Draw, Workload, named


def survival(scale):
    """Cox's partial likelihood, with patients in order of decreasing time."""

    def loss(xp, beta, X, died):
        risk = X @ beta
        return -(died * (risk - xp.log(xp.cumsum(xp.exp(risk), 0)))).sum() + 0.1 * xp.abs(beta).sum()

    draw, n = Draw(), 3571 * scale
    return Workload(loss, [draw(13, std=0.2)], [draw(n, 13), draw.flags(n)])


def graph_network(scale):
    """Two rounds of averaging over six neighbours, then a class for each node."""

    def loss(xp, W1, b1, W2, b2, X, neighbours, y):
        def gathered(h):
            return xp.concatenate([h, h[neighbours].mean(1)], 1)

        return xp.cross_entropy(xp.linear(gathered(xp.relu(xp.linear(gathered(X), W1, b1))), W2, b2), y)

    draw, n = Draw(np.float32), 1354 * scale
    data = [draw(n, 33), draw.indices(n, n, 6), draw.indices(7, n)]
    return Workload(loss, draw.layer(66, 24) + draw.layer(48, 7), data)


def sinkhorn(scale):
    """The cost of entropic transport between two clouds of points, after 15 iterations."""

    def loss(xp, X, Y, a, b):
        cost = (X**2).sum(1)[:, None] + (Y**2).sum(1)[None, :] - 2 * (X @ Y.T)
        K = xp.exp(-cost / 0.7)

        def step(u, v):
            u = a / (K @ v)
            return u, b / (K.T @ u)

        u, v = xp.iterate(step, (a, b), 15)
        return (u[:, None] * K * v[None, :] * cost).sum()

    draw, n, m = Draw(), 137 * scale, 211
    return Workload(loss, [draw(n, 2)], [draw(m, 2), np.full(n, 1 / n), np.full(m, 1 / m)])


def denoising(scale):
    """Inpainting a colour image under a smoothed total-variation penalty."""

    def loss(xp, image, noisy, seen):
        down, right = image[1:, :-1] - image[:-1, :-1], image[:-1, 1:] - image[:-1, :-1]
        variation = xp.sqrt((down**2 + right**2).sum(2) + 1e-4).sum()
        return (seen * (image - noisy) ** 2).sum() + 0.2 * variation

    draw, rows = Draw(np.float32), 181 * scale
    return Workload(loss, [draw(rows, 217, 3)], [draw(rows, 217, 3), draw.flags(rows, 217, 1)])


def option_price(scale):
    """An Asian call with a knock-out barrier by Monte Carlo, whose gradient is the Greeks."""

    def loss(xp, spot, rate, volatility, shocks):
        returns = (rate - 0.5 * volatility**2) / 52 + volatility * 52**-0.5 * shocks
        prices = spot * xp.exp(xp.cumsum(returns, 1))
        payoff = xp.where(xp.max(prices, 1) < 150, xp.relu(prices.mean(1) - 100), 0.0)
        return xp.exp(-rate) * payoff.mean()

    return Workload(loss, [np.array(101.0), np.array(0.03), np.array(0.25)], [Draw()(2500 * scale, 52)])


def kalman(scale):
    """The negative log likelihood of a linear state-space model with 5 states and 3 sensors."""

    def loss(xp, A, H, log_q, log_r, series, x, P, total):
        Q, R = xp.diag(xp.exp(log_q)), xp.diag(xp.exp(log_r))

        def step(y, x, P, total):
            x, P = A @ x, A @ P @ A.T + Q
            error, S = y - H @ x, H @ P @ H.T + R
            precision = xp.inv(S)
            gain = P @ H.T @ precision
            total = total + 0.5 * (error @ precision @ error + xp.slogdet(S)[1])
            return x + gain @ error, P - gain @ H @ P, total

        return xp.scan(step, (x, P, total), series)[2]

    draw = Draw()
    params = [draw(5, 5, std=0.3), draw(3, 5), draw(5, std=0.2), draw(3, std=0.2)]
    return Workload(loss, params, [draw(41 * scale, 3), np.zeros(5), np.eye(5), np.array(0.0)])


WORKLOADS = named(survival, graph_network, sinkhorn, denoising, option_price, kalman)
