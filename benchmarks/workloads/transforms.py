"""Jacobians, Hessians, their products and per-example gradients, small and large; and the cost of a call."""

from functools import partial

from . import Draw, Workload, core, programs


def trivial(_scale):
    draw = Draw()
    return Workload(lambda xp, a, b, c: a * b + c, [draw(3), draw(3), draw(3)], [], "call")


def fit_jacobian(points, scale):
    return Workload(programs.spectrum_residuals, *programs.spectrum(points * scale), "tall_jacobian")


def network_jacobian(inputs, hidden, outputs, scale):
    def probabilities(xp, x, W1, W2):
        return xp.softmax(xp.tanh(x @ W1) @ W2, 0)

    draw, hidden = Draw(), hidden * scale
    data = [draw.weights(inputs, hidden), draw.weights(hidden, outputs)]
    return Workload(probabilities, [draw(inputs)], data, "wide_jacobian")


def rosenbrock_hessian(scale):
    return Workload(core.rosenbrock_loss, [Draw()(round(500 * scale**0.5))], [], "hessian")


def applied(task, name, scale):
    workload = core.WORKLOADS[name](scale)
    vector = Draw()(*workload.params[0].shape, mean=1) if task == "hvp" else None
    return workload._replace(task=task, vector=vector, by_hand=None)


def per_example(name, scale):
    whole = applied("per_example", name, scale)

    def loss(xp, W1, b1, W2, b2, x, y):
        return whole.f(xp, W1, b1, W2, b2, x[None], y[None])

    return whole._replace(f=loss)


WORKLOADS = {
    "call": trivial,
    "jacobian-fit-small": partial(fit_jacobian, 50),
    "jacobian-fit-large": partial(fit_jacobian, 5000),
    "jacobian-net-small": partial(network_jacobian, 64, 32, 10),
    "jacobian-net-large": partial(network_jacobian, 784, 256, 100),
    "hessian-logistic": partial(applied, "hessian", "logistic"),
    "hessian-rosenbrock": rosenbrock_hessian,
    "hvp-logistic": partial(applied, "hvp", "logistic"),
    "hvp-rosenbrock": partial(applied, "hvp", "rosenbrock"),
    "per-example-digits": partial(per_example, "mlp-digits"),
    "per-example-mnist": partial(per_example, "mlp-mnist"),
}
