"""Long and data-dependent loops. `xp.lax` has `scan`, `while_loop` and `cond`."""

import numpy as np

from . import Draw, Workload, named


def garch(scale):
    def f(xp, p, returns):
        def step(variance, r):
            return p[0] + p[1] * r**2 + p[2] * variance, xp.log(variance) + r**2 / variance

        return xp.lax.scan(step, 1.0, returns)[1].sum() / 2

    return Workload(f, [np.array([0.1, 0.1, 0.8])], [Draw()(50_000 * scale)])


def hmm(scale, states=8):
    """The scaled forward algorithm, with Gaussian emissions."""

    def f(xp, logits, means, observations):
        transitions = xp.softmax(logits, -1)

        def step(belief, y):
            joint = (belief @ transitions) * xp.exp(-((y - means) ** 2) / 2)
            return joint / joint.sum(), xp.log(joint.sum())

        return -xp.lax.scan(step, np.full(states, 1 / states), observations)[1].sum()

    draw = Draw()
    return Workload(f, [draw(states, states), draw(states)], [draw(10_000 * scale)])


def kalman(scale):
    """Four states, of which two mixtures are observed."""

    def f(xp, A, H, log_q, log_r, observations):
        Q, R = xp.diag(xp.exp(log_q)), xp.diag(xp.exp(log_r))

        def step(state, y):
            mean, P = A @ state[0], A @ state[1] @ A.T + Q
            error, S = y - H @ mean, H @ P @ H.T + R
            gain = xp.solve(S, H @ P).T
            cost = error @ xp.solve(S, error) + xp.slogdet(S)[1]
            return (mean + gain @ error, P - gain @ S @ gain.T), cost

        return xp.lax.scan(step, (np.zeros(4), np.eye(4)), observations)[1].sum() / 2

    draw = Draw()
    return Workload(f, [draw(4, 4, std=0.3), draw(2, 4), draw(4), draw(2)], [draw(5000 * scale, 2)])


def rk4(scale, dt=1e-3):
    """A damped pendulum."""

    def f(xp, p, start):
        def slope(y):
            return xp.stack([y[1], -p[0] * xp.sin(y[0]) - p[1] * y[1]])

        def step(y, _):
            k1 = slope(y)
            k2 = slope(y + dt / 2 * k1)
            k3 = slope(y + dt / 2 * k2)
            k4 = slope(y + dt * k3)
            return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4), y[0]

        return (xp.lax.scan(step, start, length=100_000 * scale)[1] ** 2).mean()

    return Workload(f, [np.array([9.8, 0.05]), np.array([1.0, 0.0])], [])


def lstm(scale, batch=8, inputs=16, hidden=64):
    def f(xp, W, U, b, xs):
        def step(state, x):
            z = x @ W + state[0] @ U + b
            i, forget, o, g = (z[:, k * hidden : (k + 1) * hidden] for k in range(4))
            c = xp.sigmoid(forget) * state[1] + xp.sigmoid(i) * xp.tanh(g)
            h = xp.sigmoid(o) * xp.tanh(c)
            return (h, c), (h**2).mean()

        zeros = np.zeros((batch, hidden), np.float32)
        return xp.lax.scan(step, (zeros, zeros), xs)[1].mean()

    draw = Draw(np.float32)
    params = [draw.weights(inputs, 4 * hidden), *draw.layer(hidden, 4 * hidden)]
    return Workload(f, params, [draw(4096 * scale, batch, inputs)])


def shooting(scale, dt=0.005):
    """Descent on the speed of a throw, which is followed against drag until it lands."""

    def f(xp, start, target):
        def miss(velocity):
            def fly(state):
                x, y, u, v = state
                drag = 0.02 * xp.sqrt(u * u + v * v)
                return x + dt * u, y + dt * v, u - dt * drag * u, v - dt * (9.8 + drag * v)

            x, y, u, v = xp.lax.while_loop(lambda s: s[1] > 0, fly, (0.0, 1.0, velocity[0], velocity[1]))
            return (x - y * u / v - target) ** 2

        def descend(velocity, _):
            return velocity - 0.01 * xp.grad_through_while(miss)(velocity), None

        return xp.lax.scan(descend, start, length=200 * scale)[0]

    return Workload(f, [np.array([10.0, 10.0])], [np.array(25.0)], "call")


WORKLOADS = named(garch, hmm, kalman, rk4, lstm, shooting)
