"""Losses of other kinds and odd sizes, such as users bring, chosen with no regard to what suits the compiler."""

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


WORKLOADS = named(
    gaussian_process, factorisation, n_body, heat_equation, poisson, hmm, curve_fit, lstm, autoencoder, contrastive
)  # fmt: skip
