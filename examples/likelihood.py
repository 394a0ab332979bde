"""Maximum likelihood with standard errors from the Hessian: a gamma regression of diabetes progression."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import gammaln
from sklearn.datasets import load_diabetes

import autograd_mini as ag

FEATURES = ["age", "sex", "bmi", "bp", "s3", "s5"]


def load():
    """442 patients: a column of ones and standardised features, and the progression after one year."""
    data = load_diabetes()
    X = data.data[:, [data.feature_names.index(name) for name in FEATURES]]
    return np.column_stack([np.ones(len(X)), X / X.std(axis=0)]), data.target


def negative_log_likelihood(params, X, y):
    """y is gamma distributed with mean exp(X β). The parameters are β and the log of the shape."""
    shape = np.exp(params[-1])
    rate = shape / np.exp(X @ params[:-1])
    return -np.sum(shape * np.log(rate) + (shape - 1) * np.log(y) - rate * y - gammaln(shape))


def main():
    X, y = load()
    start = np.zeros(X.shape[1] + 1)
    start[0] = np.log(y.mean())
    both, hessian = ag.value_and_grad(negative_log_likelihood), ag.hessian(negative_log_likelihood)
    fit = minimize(both, start, args=(X, y), jac=True, hess=hessian, method="trust-exact")
    if not fit.success:
        raise RuntimeError(fit.message)
    errors = np.sqrt(np.diag(np.linalg.inv(hessian(fit.x, X, y))))
    for name, estimate, error in zip(["intercept", *FEATURES, "log shape"], fit.x, errors):
        print(f"{name:10} {estimate:7.3f} +/- {error:.3f}")
    return fit.x, errors


if __name__ == "__main__":
    main()
