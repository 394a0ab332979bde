"""Fit the rates of a predator-prey model to simulated counts, through SciPy's `solve_ivp`."""

import numpy as np
from scipy.optimize import least_squares

import autograd_mini as ag
from autograd_mini.scipy.integrate import solve_ivp

NAMES = ["prey births", "predation", "predator births", "predator deaths"]
TRUTH = np.array([1.1, 0.4, 0.1, 0.4])
START = np.array([6.0, 2.0])
TIMES = np.linspace(0.25, 10, 40)


def slope(_time, state, rates):
    prey, predators = state
    return [prey * (rates[0] - rates[1] * predators), predators * (rates[2] * prey - rates[3])]


def simulate(rates):
    return solve_ivp(slope, (0, TIMES[-1]), START, t_eval=TIMES, args=(rates,), rtol=1e-8, atol=1e-8).y.T


def observe():
    """The true populations, measured with errors of about 5%."""
    return simulate(TRUTH) * np.random.default_rng(0).lognormal(0, 0.05, (len(TIMES), 2))


def residuals(rates, observed):
    return np.log(simulate(rates) / observed).ravel()


def main():
    fit = least_squares(residuals, [1.0, 0.5, 0.15, 0.5], ag.jacobian(residuals), args=(observe(),))
    if not fit.success:
        raise RuntimeError(fit.message)
    variance = np.sum(fit.fun**2) / (fit.fun.size - fit.x.size)
    errors = np.sqrt(variance * np.diag(np.linalg.inv(fit.jac.T @ fit.jac)))
    for name, estimate, error, truth in zip(NAMES, fit.x, errors, TRUTH):
        print(f"{name:16} {estimate:.4f} +/- {error:.4f}  (truly {truth})")
    return fit.x, errors


if __name__ == "__main__":
    main()
