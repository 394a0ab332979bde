"""Train a three-layer tanh/softmax network on handwritten digits, and check the engine against manual backprop.

pip install ".[examples]"
python examples/digits.py
"""

import argparse
import timeit

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import autograd_mini as ag
from autograd_mini import manual, nn

WIDTHS = [64, 64, 10]  # the input, hidden and output layers
BATCH = 32
RATE = 0.01


def logits(weights, biases, X):
    h = np.tanh(X @ weights[0].T + biases[0])
    return h @ weights[1].T + biases[1]


def cost(weights, biases, X, d):
    """C = −Σ d log p, summed over the examples."""
    return nn.cross_entropy(logits(weights, biases, X), d, reduction="sum")


gradients = ag.jit(ag.grad(cost, argnums=(0, 1)))


def manual_gradients(weights, biases, X, d):
    result = manual.backprop(weights, X, d, biases=biases)
    return result.grads, result.bias_grads


def descent_step(gradients):
    def step(weights, biases, X, d):
        weight_grads, bias_grads = gradients(weights, biases, X, d)
        return (
            [W - RATE * g for W, g in zip(weights, weight_grads)],
            [b - RATE * g for b, g in zip(biases, bias_grads)],
        )

    return step


step = ag.jit(descent_step(gradients))
manual_step = descent_step(manual_gradients)


def score(weights, biases, X, d):
    """The mean cost and the accuracy."""
    x = logits(weights, biases, X)
    return nn.cross_entropy(x, d), np.mean(x.argmax(axis=1) == d.argmax(axis=1))


def microseconds(function, *args):
    return 1e6 * min(timeit.repeat(lambda: function(*args), number=100, repeat=5)) / 100


def plot(history, path):
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    costs, accuracies = figure.subplots(1, 2)
    for name, scores in history.items():
        epochs, (mean_cost, accuracy) = np.arange(1, len(scores) + 1), np.transpose(scores)
        costs.semilogy(epochs, mean_cost, label=name)
        accuracies.plot(epochs, 100 * accuracy, label=name)
    costs.set(xlabel="epoch", ylabel="cross-entropy per digit")
    accuracies.set(xlabel="epoch", ylabel="accuracy (%)")
    accuracies.legend()
    figure.suptitle(f"Handwritten digits, {'-'.join(map(str, WIDTHS))} tanh/softmax network")
    figure.savefig(path, dpi=120)


def main(epochs, plot_path):
    images, labels = load_digits(return_X_y=True)
    X, X_test, d, d_test = train_test_split(images / 16, np.eye(10)[labels], stratify=labels, random_state=0)
    rng = np.random.default_rng(0)
    weights = [rng.normal(0, n**-0.5, (m, n)) for n, m in zip(WIDTHS, WIDTHS[1:])]
    biases = [np.zeros(m) for m in WIDTHS[1:]]

    nn.seed(0)
    batches = nn.Minibatches(X, d, batch_size=BATCH, drop_last=True)
    history = {"training": [], "held-out": []}
    for _ in (progress := trange(epochs, desc="training", unit="epoch")):
        for batch in batches:
            weights, biases = step(weights, biases, *batch)
        history["training"].append(score(weights, biases, X, d))
        history["held-out"].append(score(weights, biases, X_test, d_test))
        progress.set_postfix_str(f"cost {history['training'][-1][0]:.4f}", refresh=False)

    args = weights, biases, X[:BATCH], d[:BATCH]
    print("Largest difference from manual backprop:")
    for k, (dW, db, manual_dW, manual_db) in enumerate(zip(*gradients(*args), *manual_gradients(*args)), 1):
        print(
            f"  layer {k}: weights {np.abs(dW - manual_dW).max():.1e}, biases {np.abs(db - manual_db).max():.1e}"
        )
    compiled, by_hand = microseconds(step, *args), microseconds(manual_step, *args)
    print(f"One step on {BATCH} digits: {compiled:.1f} us with jit, {by_hand:.1f} us in manual NumPy")
    plot(history, plot_path)
    print(f"Learning curve: {plot_path}")
    print(f"Held-out accuracy: {score(weights, biases, X_test, d_test)[1]:.1%} of {len(X_test)} digits")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=60)
    parser.add_argument("--plot", default="digits.png", help="where to save the learning curve")
    options = parser.parse_args()
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")
    main(options.epochs, options.plot)
