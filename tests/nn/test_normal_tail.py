"""The stored polynomials behind gelu, derived again in decimal arithmetic, which is the same on every machine."""

import math
from decimal import Decimal, localcontext

import pytest

from autograd_mini.nn.elementwise import TAIL_POLYNOMIALS


def pi():
    """By the Gauss–Legendre iteration, which doubles the digits on each round."""
    a, b, t = Decimal(1), Decimal("0.5").sqrt(), Decimal("0.25")
    for n in range(10):
        a, b, t = (a + b) / 2, (a * b).sqrt(), t - 2**n * ((a - b) / 2) ** 2
    return (a + b) ** 2 / (4 * t)


def scaled_tail(x, root_two_pi):
    """Φ(−x) exp(x² / 2), from the series Φ(x) = ½ + φ(x) (x + x³/3 + x⁵/(3·5) + ...)."""
    total, term, n = Decimal(0), x, 1
    while term > Decimal("1e-60"):
        n += 2
        total, term = total + term, term * x * x / n
    return (x * x / 2).exp() / 2 - total / root_two_pi


def interpolate(nodes, values):
    """The coefficients, highest first, of the polynomial through the points, by divided differences."""
    differences = list(values)
    for order in range(1, len(nodes)):
        for i in reversed(range(order, len(nodes))):
            differences[i] = (differences[i] - differences[i - 1]) / (nodes[i] - nodes[i - order])
    coefficients = []
    for node, difference in zip(nodes[::-1], differences[::-1]):
        coefficients = [a - node * b for a, b in zip([*coefficients, difference], [0, *coefficients])]
    return coefficients


def derive(count):
    with localcontext(prec=420):  # at x = 40, the subtraction in `scaled_tail` cancels 350 digits
        # Chebyshev's nodes for t in [0.1, 1], cut short so that the last bits of cos do not matter.
        ts = [Decimal(f"{0.55 + 0.45 * math.cos(math.pi * (i + 0.5) / count):.4f}") for i in range(count)]
        root_two_pi = (2 * pi()).sqrt()
        values = [scaled_tail(4 / t - 4, root_two_pi) / t for t in ts]
        return tuple(map(float, interpolate([t - Decimal("0.5") for t in ts], values)))


@pytest.mark.parametrize("precision", TAIL_POLYNOMIALS)
def test_each_stored_coefficient_is_the_nearest_float_to_the_exact_one(precision):
    stored = TAIL_POLYNOMIALS[precision]
    assert stored == derive(len(stored))
