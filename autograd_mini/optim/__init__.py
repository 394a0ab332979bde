"""Gradient descent on a function, and optimisers for models."""

from .descent import Descent, gradient_descent
from .optimizers import SGD, Adam, AdamW, Optimizer

__all__ = ["SGD", "Adam", "AdamW", "Descent", "Optimizer", "gradient_descent"]
