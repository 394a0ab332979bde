"""Losses of other kinds and odd sizes, such as users bring. The engine has been tuned on them."""

import numpy as np

from . import Draw, Workload, named


def gaussian_process(scale):
    """The negative log marginal likelihood, with one length scale for each input."""

    def loss(xp, log_lengths, log_signal, log_noise, X, y, identity):
        Z = X / xp.exp(log_lengths)
        distances = ((Z[:, None, :] - Z[None, :, :]) ** 2).sum(2)
        L = xp.cholesky(xp.exp(log_signal - 0.5 * distances) + xp.exp(log_noise) * identity)
        return 0.5 * (xp.solve_lower(L, y) ** 2).sum() + xp.log(xp.diag(L)).sum()

    draw, n = Draw(), round(173 * scale**0.5)
    params = [draw(5, std=0.2), np.array(0.3), np.array(-2.0)]
    return Workload(loss, params, [draw(n, 5), draw(n, 1), np.eye(n)])


def factorisation(scale):
    """Ratings predicted from user and item vectors, picked by index arrays."""

    def loss(xp, U, V, user_bias, item_bias, users, items, ratings):
        predicted = (U[users] * V[items]).sum(1) + user_bias[users] + item_bias[items]
        return ((predicted - ratings) ** 2).mean() + 1e-4 * ((U**2).sum() + (V**2).sum())

    draw, n = Draw(), 20_011 * scale
    params = [draw(943, 12, std=0.3), draw(1682, 12, std=0.3), draw(943), draw(1682)]
    return Workload(loss, params, [draw.indices(943, n), draw.indices(1682, n), draw(n, mean=3)])


def n_body(scale):
    """The softened gravitational energy, whose gradient is the forces."""

    def loss(xp, positions, masses, off_diagonal):
        gaps = positions[:, None, :] - positions[None, :, :]
        distances = xp.sqrt((gaps**2).sum(2) + 0.01)
        return -0.5 * (off_diagonal * masses[:, None] * masses[None, :] / distances).sum()

    draw, n = Draw(), round(311 * scale**0.5)
    return Workload(loss, [draw(n, 3)], [np.exp(draw(n)), 1 - np.eye(n)])


def heat_equation(scale):
    """A periodic plate's diffusivity and starting field, from its field 25 steps later."""

    def loss(xp, log_diffusivity, u, observed):
        rate = 0.1 * xp.exp(log_diffusivity)

        def step(u):
            around = xp.roll(u, 1, 0) + xp.roll(u, -1, 0) + xp.roll(u, 1, 1) + xp.roll(u, -1, 1)
            return (u + rate * (around - 4 * u),)

        (u,) = xp.iterate(step, (u,), 25)
        return ((u - observed) ** 2).mean()

    draw, shape = Draw(), (67 * scale, 93)
    return Workload(loss, [draw(*shape, std=0.1), draw(*shape)], [draw(*shape)])


def poisson(scale):
    """The negative log posterior of counts whose groups have gamma-distributed rates."""

    def loss(xp, beta, effects, log_shape, X, groups, exposure, counts):
        log_rate = X @ beta + effects[groups] + xp.log(exposure)
        a = xp.exp(log_shape)
        prior = (a * log_shape - xp.gammaln(a) + a * effects - a * xp.exp(effects)).sum()
        return 0.5 * (beta**2).sum() - prior - (counts * log_rate - xp.exp(log_rate)).sum()

    draw, n = Draw(), 4999 * scale
    data = [draw(n, 7), draw.indices(85, n), np.exp(draw(n, std=0.3)), draw.rng.poisson(3, n).astype(float)]
    return Workload(loss, [draw(7, std=0.2), draw(85, std=0.3), np.array(0.5)], data)


def hmm(scale):
    """The forward algorithm in log space, with Gaussian emissions."""

    def loss(xp, start, transitions, means, log_std, series):
        log_A = xp.log_softmax(transitions, 1)
        emissions = -0.5 * ((series[:, None] - means) / xp.exp(log_std)) ** 2 - log_std

        def step(emission, alpha):
            return (xp.logsumexp(alpha[:, None] + log_A, 0) + emission,)

        (alpha,) = xp.scan(step, (xp.log_softmax(start, 0),), emissions)
        return -xp.logsumexp(alpha, 0)

    draw = Draw()
    return Workload(loss, [draw(7), draw(7, 7), draw(7), draw(7, std=0.2)], [draw(120 * scale)])


def spectrum_residuals(xp, p, x, y):
    peaks = p[2] * xp.exp(-(((x - p[3]) / p[4]) ** 2)) + p[5] / (1 + ((x - p[6]) / p[7]) ** 2)
    return p[0] * xp.exp(-p[1] * x) + peaks + p[8] * xp.sin(p[9] * x + p[10]) - y


def spectrum(points):
    p = np.array([5.0, 0.3, 2.0, 3.1, 0.4, 1.5, 6.7, 0.6, 0.2, 4.0, 0.5])
    return [p], [np.linspace(0, 10, points), Draw()(points, mean=2)]


def curve_fit(scale):
    """Least squares for two peaks on a decaying, rippled background."""
    return Workload(lambda xp, p, x, y: (spectrum_residuals(xp, p, x, y) ** 2).sum(), *spectrum(1201 * scale))


def lstm(scale):
    """Classifies a sequence of 23 steps from its last state."""

    def loss(xp, W, b, W_out, b_out, xs, zeros, y):
        def step(x, h, c):
            z = xp.linear(xp.concatenate([x, h], 1), W, b)
            c = xp.sigmoid(z[:, :n]) * c + xp.sigmoid(z[:, n : 2 * n]) * xp.tanh(z[:, 2 * n : 3 * n])
            return xp.sigmoid(z[:, 3 * n :]) * xp.tanh(c), c

        h, _ = xp.scan(step, (zeros, zeros), xs)
        return xp.cross_entropy(xp.linear(h, W_out, b_out), y)

    draw, batch, n = Draw(np.float32), 11 * scale, 47
    data = [draw(23, batch, 19), np.zeros((batch, n), np.float32), draw.indices(5, batch)]
    return Workload(loss, draw.layer(19 + n, 4 * n) + draw.layer(n, 5), data)


def autoencoder(scale):
    """A variational autoencoder's bound on binary data."""

    def loss(xp, W1, b1, W2, b2, W3, b3, W4, b4, X, noise):
        code = xp.linear(xp.relu(xp.linear(X, W1, b1)), W2, b2)
        mean, log_var = code[:, :15], code[:, 15:]
        z = mean + xp.exp(0.5 * log_var) * noise
        logits = xp.linear(xp.relu(xp.linear(z, W3, b3)), W4, b4)
        return (xp.logistic_loss(logits, X) + 0.5 * (mean**2 + xp.exp(log_var) - 1 - log_var).sum()) / batch

    draw, batch = Draw(np.float32), 100 * scale
    params = draw.layer(300, 120) + draw.layer(120, 30) + draw.layer(15, 120) + draw.layer(120, 300)
    return Workload(loss, params, [draw.flags(batch, 300), draw(batch, 15)])


def contrastive(scale):
    """Matches pairs by the cosine of their projections, in both directions."""

    def loss(xp, Wa, Wb, log_gain, A, B, pairs):
        def unit(z):
            return z / xp.sqrt((z**2).sum(axis=1, keepdims=True))

        logits = xp.exp(log_gain) * (unit(A @ Wa) @ unit(B @ Wb).T)
        return 0.5 * (xp.cross_entropy(logits, pairs) + xp.cross_entropy(logits.T, pairs))

    draw, n = Draw(np.float32), round(193 * scale**0.5)
    params = [draw.weights(96, 45), draw.weights(70, 45), np.array(2.0, np.float32)]
    return Workload(loss, params, [draw(n, 96), draw(n, 70), np.arange(n)])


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


def embeddings(scale):
    """Word vectors by negative sampling: nearly all the work is picking rows and adding into them."""

    def loss(xp, words, contexts, centre, near, far):
        v = words[centre]
        found, noise = (v * contexts[near]).sum(1), (v[:, None, :] * contexts[far]).sum(2)
        return xp.softplus(-found).mean() + xp.softplus(noise).mean()

    draw, n, vocabulary = Draw(), 10_000 * scale, 5000
    data = [draw.indices(vocabulary, n), draw.indices(vocabulary, n), draw.indices(vocabulary, n, 3)]
    return Workload(loss, [draw(vocabulary, 32, std=0.3), draw(vocabulary, 32, std=0.3)], data)


def deep_network(scale):
    """Twenty tanh layers of width 50."""

    def loss(xp, *args):
        *params, h, y = args
        for W, b in zip(params[::2], params[1::2]):
            h = xp.tanh(xp.linear(h, W, b))
        return ((h - y) ** 2).mean()

    draw, batch = Draw(), 256 * scale
    return Workload(
        loss, [x for _ in range(20) for x in draw.layer(50, 50)], [draw(batch, 50), draw(batch, 50)]
    )


WORKLOADS = named(
    gaussian_process, factorisation, n_body, heat_equation, poisson, hmm, curve_fit, lstm, autoencoder, contrastive,
    survival, graph_network, sinkhorn, denoising, option_price, kalman, embeddings, deep_network,
)  # fmt: skip
