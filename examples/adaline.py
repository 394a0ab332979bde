"""Fit ADALINE to two Iris species by gradient descent, and compare it with the least-squares solution.

pip install ".[examples]"
python examples/adaline.py
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_iris

import autograd_mini as ag
from autograd_mini import optim

ALPHA = 1.0
FEATURES = [0, 2]  # the lengths of the sepal and the petal


def plot(costs, lowest, w, X, y, iris, path):
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    curve, plane = figure.subplots(1, 2)
    curve.semilogy(costs, label="gradient descent")
    curve.axhline(lowest, color="black", linestyle=":", label="least squares")
    curve.set(xlabel="step", ylabel="cost J")
    curve.legend()
    for label, name in zip([-1, 1], iris.target_names):
        plane.scatter(*X[y == label, 1:].T, s=16, label=name)
    ends = np.array([X[:, 1].min(), X[:, 1].max()])
    plane.plot(ends, -(w[0] + w[1] * ends) / w[2], color="black", label="boundary")
    names = [iris.feature_names[i].replace("(cm)", "(standardised)") for i in FEATURES]
    plane.set(xlabel=names[0], ylabel=names[1])
    plane.legend()
    figure.suptitle("ADALINE on Iris")
    figure.savefig(path, dpi=120)


def main(plot_path):
    iris = load_iris()
    features, species = iris.data[iris.target < 2][:, FEATURES], iris.target[iris.target < 2]
    X = np.column_stack([np.ones(len(features)), (features - features.mean(axis=0)) / features.std(axis=0)])
    y = np.where(species == 0, -1.0, 1.0)

    def J(w):
        e = y - ALPHA * X @ w
        return 0.5 * e.T @ e

    start = np.zeros(X.shape[1])
    lr = 1 / np.linalg.norm(ag.hessian(J)(start), 2)  # half of the rate at which descent would diverge
    w, costs, reason = optim.gradient_descent(J, start, lr, tol=1e-14, max_steps=1000)
    exact = np.linalg.lstsq(ALPHA * X, y)[0]

    print(f"Gradient descent: w = {w.round(5) + 0}, {reason} after {len(costs) - 1} steps")
    print(f"Least squares:    w = {exact.round(5) + 0}")
    print(f"Largest difference: {np.abs(w - exact).max():.1e}")
    print(f"Training accuracy: {np.mean(np.sign(X @ w) == y):.1%}")
    plot(costs, J(exact), w, X, y, iris, plot_path)
    print(f"Cost and boundary: {plot_path}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--plot", default="adaline.png", help="where to save the plots")
    main(parser.parse_args().plot)
