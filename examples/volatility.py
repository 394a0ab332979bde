"""A GARCH(1, 1) model of changes in US inflation, fitted through `scan`, with standard errors from the Hessian.

The data is statsmodels' `macrodata`: quarterly figures for 1959 to 2009, in the public domain, compiled by Skipper
Seabold from the Federal Reserve Bank of St. Louis (FRED) and the US Bureau of Labor Statistics.
"""

import numpy as np
from scipy.optimize import minimize
from statsmodels.datasets import macrodata

import autograd_mini as ag

NAMES = ["phi", "omega", "alpha", "beta"]


def load():
    """The change in annualised inflation from each quarter to the next, in percentage points."""
    return np.diff(macrodata.load_pandas().data["infl"].to_numpy()[1:])  # the first entry is a placeholder


def negative_log_likelihood(params, y):
    """y[t] = φ y[t−1] + e[t], where e[t] is normal with variance v[t] = ω + α e[t−1]² + β v[t−1]."""
    phi, omega, alpha, beta = params

    def quarter(variance, error):
        cost = (np.log(2 * np.pi * variance) + error**2 / variance) / 2
        return omega + alpha * error**2 + beta * variance, cost

    _, costs = ag.scan(quarter, np.var(y), y[1:] - phi * y[:-1])
    return costs.sum()


def main():
    y = load()
    both = ag.jit(ag.value_and_grad(negative_log_likelihood))
    bounds = [(-1, 1), (1e-6, None), (0, 1), (0, 1)]
    fit = minimize(both, [0.0, 1.0, 0.1, 0.5], args=(y,), jac=True, bounds=bounds, tol=1e-12)
    if not fit.success:
        raise RuntimeError(fit.message)
    hessian = ag.jit(ag.hessian(negative_log_likelihood))(fit.x, y)
    errors = np.sqrt(np.diag(np.linalg.inv(hessian)))
    for name, estimate, error in zip(NAMES, fit.x, errors):
        print(f"{name:6} {estimate:6.3f} +/- {error:.3f}")
    return fit.x, errors


if __name__ == "__main__":
    main()
