"""What a mistake is, and the sets of steps in which one piece of wrong code can make it."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple, TypeVar

from ..recording import Change, Step

T = TypeVar("T")
FEW = 6
"""A line that runs more often than this is in a loop in the backward pass too, so its runs are not tried singly."""

PATH = "path"
"""The family of lost paths. Two that give the same numbers lose the same paths, so the first wording serves."""
FACTOR = "The factor"
"""How the text of a mistake in a constant factor begins."""
VAGUE = "vague"
"""The family of mistakes that only say again, less exactly, what any other that fits says."""


class Mistake(NamedTuple):
    text: str
    steps: Sequence[Step]  # where the backward pass changes
    change: Change
    spoils: Sequence[Step]  # the steps that get a wrong share
    family: str  # mistakes of one family that give the same numbers are one mistake in other words
    shown: Sequence[Step] = ()  # the steps whose lines are quoted, if not all of them


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    found: dict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return list(found.values())


def groups(steps: Sequence[Step], by_site_only: bool = False) -> Iterator[Sequence[Step]]:
    """A mistake is in a loop's body, in a helper, or in someone's idea of an op. A loop may leave out an end."""
    sites = grouped(steps, lambda step: step.site)
    if by_site_only:
        return iter(sites)
    helpers = grouped(steps, lambda step: (step.name, step.stack[-1:]))
    whole = [*sites, *helpers, *grouped(steps, lambda step: step.name), list(steps)]
    trimmed = [part for group in whole for part in (group[:-1], group[1:])]
    singles = [[step] for site in sites for step in (site if len(site) <= FEW else (site[0], site[-1]))]
    return iter(dict.fromkeys(tuple(group) for group in whole + trimmed + singles if group))


def nearest(step: Step, sequence: Sequence[Step], later: bool, unless: Step | None = None) -> Step | None:
    """The first of `sequence`, which is in order, that comes after `step`, or the last that comes before it."""
    if later:
        place = bisect_right(sequence, step.index, key=_index)
        return sequence[place] if place < len(sequence) else None
    place = bisect_left(sequence, step.index, key=_index)
    return next(
        (other for other in reversed(sequence[max(place - 2, 0) : place]) if other is not unless), None
    )


_index = attrgetter("index")
