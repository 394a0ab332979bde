"""`np.einsum`, as diagonals, sums and matrix products of two operands at a time."""

import itertools
import math
import operator
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..array.functions import implements
from ..core.op import Value
from .axes import arranged, scalar_if_0d, unshared
from .declare import array
from .elementwise import cast

LETTERS = string.ascii_uppercase + string.ascii_lowercase
Labels = list[int]  # a letter's place in LETTERS; the axes of an ellipsis count back from -1


class Term(NamedTuple):
    value: Value
    labels: Labels

    def grouped(self, *groups: Labels) -> Value:
        """The value with one axis for each group of labels. A label that it lacks has length 1."""
        sizes = dict(zip(self.labels, self.value.shape))
        order = [self.labels.index(label) for group in groups for label in group if label in sizes]
        shape = tuple(math.prod(sizes.get(label, 1) for label in group) for group in groups)
        return arranged(self.value, order, shape)


def _letters(text: str) -> list[Any]:
    if set(text.replace("...", "", 1)) - set(LETTERS):
        raise ValueError(f"einsum subscripts are letters and at most one '...', not {text!r}.")
    return [... if letter == "." else LETTERS.index(letter) for letter in text.replace("...", ".")]


def _numbers(sublist: Sequence[Any]) -> list[Any]:
    labels = [label if label is ... else operator.index(label) for label in sublist]
    if labels.count(...) > 1 or any(label is not ... and not 0 <= label < len(LETTERS) for label in labels):
        raise ValueError(f"einsum subscripts are in 0..51, with at most one Ellipsis, not {sublist!r}.")
    return labels


def _expanded(labels: list[Any], count: int) -> Labels:
    return [new for label in labels for new in (range(-count, 0) if label is ... else [label])]


def _parse(operands: Sequence[Any]) -> tuple[list[Term], Labels]:
    if isinstance(operands[0], str):
        left, arrow, right = operands[0].replace(" ", "").partition("->")
        values, inputs = operands[1:], [_letters(text) for text in left.split(",")]
        output = _letters(right) if arrow else None
    else:
        values, inputs = operands[:-1:2], [_numbers(sublist) for sublist in operands[1::2]]
        output = _numbers(operands[-1]) if len(operands) % 2 else None
    if len(values) != len(inputs):
        raise ValueError(f"einsum has subscripts for {len(inputs)} operands, but got {len(values)}.")
    terms = [
        Term(x, _expanded(labels, x.ndim - len(labels) + 1)) for x, labels in zip(map(array, values), inputs)
    ]
    for place, (x, labels) in enumerate(terms):
        if x.ndim != len(labels):
            raise ValueError(f"einsum has {len(labels)} subscripts for operand {place}, of shape {x.shape}.")
    uses = Counter(label for term in terms for label in term.labels)
    broadcast = sum(label < 0 for label in uses)
    if output is None:
        output = [..., *sorted(label for label, count in uses.items() if label >= 0 and count == 1)]
    if broadcast and ... not in output:
        raise ValueError("The output of einsum needs '...' for the axes that the operands' '...' stand for.")
    result = _expanded(output, broadcast)
    if len(set(result)) != len(result) or not set(result) <= uses.keys():
        raise ValueError("Each subscript in the output of einsum must appear once, and also in an operand.")
    return terms, result


def _diagonals(term: Term) -> Term:
    x, labels = term
    for label, count in Counter(labels).items():
        for _ in range(count - 1):
            i, j = [axis for axis, other in enumerate(labels) if other == label][:2]
            if x.shape[i] != x.shape[j]:
                raise ValueError(f"A repeated einsum subscript has lengths {x.shape[i]} and {x.shape[j]}.")
            x, labels = x.diagonal(0, i, j), [*labels[:i], *labels[i + 1 : j], *labels[j + 1 :], label]
    return Term(x, labels)


def _sizes(terms: list[Term]) -> dict[int, int]:
    sizes: dict[int, int] = {}
    for x, labels in terms:
        for label, n in zip(labels, x.shape):
            if sizes.get(label, 1) == 1:
                sizes[label] = n
            elif n not in (1, sizes[label]):
                raise ValueError(
                    f"The shapes {[t.value.shape for t in terms]} do not fit einsum's subscripts."
                )
    return sizes


def _unbroadcast(term: Term, sizes: dict[int, int]) -> Term:
    """Without the axes of length 1 that other operands stretch."""
    labels = [label for label, n in zip(term.labels, term.value.shape) if n == sizes[label]]
    return term if labels == term.labels else Term(term.value.reshape([sizes[i] for i in labels]), labels)


def _summed(term: Term, needed: set[int]) -> Term:
    x, labels = term
    axes = tuple(axis for axis, label in enumerate(labels) if label not in needed)
    return Term(x.sum(axes, x.dtype), [label for label in labels if label in needed]) if axes else term


def _product(a: Term, b: Term, needed: set[int], sizes: dict[int, int]) -> Term:
    a, b = _summed(a, needed | set(b.labels)), _summed(b, needed | set(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    rows, columns = [i for i in a.labels if i not in b.labels], [i for i in b.labels if i not in a.labels]
    if not inner or (batch and not rows and not columns):  # no matrix would have more than one entry
        labels = a.labels + columns
        axes = [[label] for label in labels]
        return _summed(Term(a.grouped(*axes) * b.grouped(*axes), labels), needed)
    stack = [[label] for label in batch]
    product = a.grouped(*stack, rows, inner) @ b.grouped(*stack, inner, columns)
    labels = batch + rows + columns
    return Term(arranged(product, range(product.ndim), tuple(sizes[label] for label in labels)), labels)


def _contracted(terms: list[Term], output: Labels, sizes: dict[int, int]) -> Term:
    def needed(pair: tuple[int, int]) -> set[int]:
        return set(output).union(*(term.labels for place, term in enumerate(terms) if place not in pair))

    def size(pair: tuple[int, int]) -> int:
        return math.prod(sizes[i] for i in needed(pair) & {*terms[pair[0]].labels, *terms[pair[1]].labels})

    while len(terms) > 1:  # greedily, the pair with the smallest product
        i, j = pair = min(itertools.combinations(range(len(terms)), 2), key=size)
        product = _product(terms[i], terms[j], needed(pair), sizes)
        terms = [*terms[:i], product, *terms[i + 1 : j], *terms[j + 1 :]]
    return _summed(terms[0], set(output))


@implements(np.einsum, view=True)
def einsum(
    *operands: Any, optimize: Any = False, dtype: Any = None, order: str = "K", casting: Any = "safe"
) -> Value:
    """`optimize` and `order` choose how NumPy works and lays out memory, which no result here depends on."""
    terms, output = _parse(operands)
    is_view = len(terms) == 1 and set(terms[0].labels) == set(output)
    given = np.result_type(*(x.dtype for x, _ in terms))
    if is_view and dtype is not None:  # whether a view heeds `dtype` depends on NumPy's version
        dtype = np.einsum("i", np.empty(0, given), dtype=dtype, casting=casting).dtype
        is_view = dtype == given
    dtype = given if dtype is None else dtype
    if not all(np.can_cast(x.dtype, dtype, casting) for x, _ in terms):
        raise TypeError(f"einsum cannot cast its operands to {dtype} by the rule {casting!r}.")
    terms = [_diagonals(Term(cast(x, dtype), labels)) for x, labels in terms]
    sizes = _sizes(terms)
    last = _contracted([_unbroadcast(term, sizes) for term in terms], output, sizes)
    result = scalar_if_0d(last.grouped(*([label] for label in output)))
    return result if is_view else unshared(result)
