"""Mistakes that lose a path from the cost to a value: a share that is never computed, or is overwritten."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, combinations

import numpy as np

from ...extend import Kind
from ..differences import Array
from ..recording import Rule, Shares, Step
from .common import FEW, PATH, Mistake, grouped, groups
from .places import called, named

Edge = tuple[Step, Step]
"""A step and one of its parents."""


def lost_paths(steps: Sequence[Step], wrong: Sequence[Step], recurrent: bool) -> Iterator[Mistake]:
    """The most telling descriptions come first."""
    names = ", ".join(parameter.name for parameter in wrong)
    penalties = [(user, parameter) for parameter in wrong for user in parameter.users if is_penalty(user)]
    if penalties:
        yield _dropped(f"The gradient of the penalty on {names} is left out.", penalties)
    yield from _statistics(steps)
    if recurrent:
        yield from _carries(steps)
        yield from _short_loops(steps)
    yield from _overwritten(f"The gradient of {names}", wrong)
    for adds in groups([step for step in steps if _skip(step)]):
        edges = [(step, skipped) for step in adds if (skipped := _skip(step))]
        yield _dropped(
            f"The gradient along the residual (skip) connection of {called(adds)} is dropped.", edges
        )
    for position in range(3):
        forks = [
            step for step in steps if position < len(step.inputs) and _is_fork(step, step.inputs[position])
        ]
        for group in groups(forks):
            parent = group[0].inputs[position]
            text = f"The path from {called(group)} back to {named(parent)} is dropped, or its share is overwritten."
            yield _dropped(text, [(step, step.inputs[position]) for step in group])
    uses = Counter(parent for step in steps for parent in step.parents if parent.op)
    for group in groups([value for value, count in uses.items() if count > 1]):
        yield from _overwritten(f"The gradient of {named(group[0])}", group)
    for group in groups([step for step in steps if step.name == "index" and _repeats(step)]):
        text = f"An index that repeats in {called(group)} counts once. `d[i] += g` does not add up; np.add.at does."
        yield Mistake(text, group, _last_of_repeats, [step.inputs[0] for step in group], PATH)


def several_lost_paths(steps: Sequence[Step]) -> Iterator[Mistake]:
    """A value has many uses, as a recurrent cell's state has, and more than one is missing from its gradient."""
    edges = [(step, parent) for step in steps for parent in step.parents if parent.op]
    for to_one in grouped(edges, lambda edge: edge[1].site):
        uses = grouped(to_one, lambda edge: edge[0].site)
        for count in range(2, len(uses) if len(uses) <= FEW else 0):
            for lost in combinations(uses, count):
                users = " and ".join(called([use[0][0]]) for use in lost)
                yield _dropped(
                    f"The paths from {users} back to {named(to_one[0][1])} are dropped.", chain(*lost)
                )


def _dropped(text: str, edges: Iterable[Edge]) -> Mistake:
    lost = dict.fromkeys(edges)

    def change(step: Step, g: Array, rule: Rule) -> Shares:
        return [(parent, share) for parent, share in rule(g) if (step, parent) not in lost]

    return Mistake(
        text, list(dict.fromkeys(step for step, _ in lost)), change, [parent for _, parent in lost], PATH
    )


def _is_fork(step: Step, parent: Step) -> bool:
    """Whether there is another way on from either end. Otherwise an edge nearby stands for the same path."""
    return bool(parent.sources) and (
        len(parent.users) > 1 or (len(step.parents) > 1 and parent.op is not None)
    )


def is_square(step: Step) -> bool:
    return step.name in ("square", "power") or (step.name == "multiply" and step.inputs[0] is step.inputs[1])


def is_penalty(step: Step) -> bool:
    """Whether this use of a parameter, or of a part of it, only adds its size to the cost."""
    if step.name in ("index", "reshape"):
        return all(map(is_penalty, step.users))
    if step.name == "norm":
        return not step.value.ndim
    return (is_square(step) or step.name == "absolute") and all(not user.value.ndim for user in step.users)


def _statistics(steps: Sequence[Step]) -> Iterator[Mistake]:
    """Sums that are broadcast back over what they summed, as a normalisation's mean and variance are."""

    def is_broadcast(step: Step) -> bool:
        user = step
        while user.users and user.value.size == step.value.size:
            user = user.users[-1]
        return user.value.size == step.inputs[0].value.size != step.value.size

    def edges(group: Iterable[Step]) -> list[Edge]:
        return [(step, step.inputs[0]) for step in group]

    sums = [
        step for step in steps if step.name in ("sum", "mean", "var", "std", "norm") and is_broadcast(step)
    ]
    variances = [step for step in sums if step.name in ("var", "std") or is_square(step.inputs[0])]
    means = [step for step in sums if step not in variances and step.name != "norm"]
    for name, chosen in ("variance (or mean square)", variances), ("mean (or sum)", means):
        for group in groups(chosen):
            yield _dropped(f"The path through the {name} is dropped, as if it were a constant.", edges(group))
    for group in groups(variances):
        nearby = [mean for mean in means if any(0 < step.index - mean.index < 8 for step in group)]
        text = "The paths through the mean and the variance are dropped, as if they were constants."
        yield _dropped(text, edges([*nearby, *group]))


def _is_carried(step: Step, parent: Step) -> bool:
    """Whether `step` reads a value from an earlier round of a loop: it ran later, but stands earlier in the code."""
    for (code, offset), (parents_code, parents_offset) in zip(step.stack, parent.stack):
        if code is not parents_code or offset != parents_offset:
            return code is parents_code and offset < parents_offset
    return False


def _carries(steps: Sequence[Step]) -> Iterator[Mistake]:
    edges = [(step, parent) for step in steps for parent in step.parents if _is_carried(step, parent)]
    edges = [edge for edge in edges if edge[1].value.ndim]  # not a running total of the cost
    for group in grouped(edges, lambda edge: edge[1].site):
        state = named(group[0][1])
        yield _dropped(
            f"The carry through time is dropped: {state} gets no gradient from the next step.", group
        )
    if edges:
        yield _dropped("The carry through time is dropped: no gradient comes back from the next step.", edges)


def _short_loops(steps: Sequence[Step]) -> Iterator[Mistake]:
    """The backward loop's range is off, or is truncated."""
    sites = grouped([step for step in steps if step.value.ndim], lambda step: step.site)
    rounds = max(map(len, sites), default=0)
    counts = range(1, min(rounds, FEW))
    for which, part in (
        [*((f"first {n}", slice(n)) for n in counts), ("last 1", slice(-1, None))] if counts else ()
    ):
        skipped = [step for site in sites if len(site) == rounds for step in site[part]]
        text = f"The backward loop leaves out the {which.removesuffix(' 1')} of the {rounds} steps."
        edges = [(step, parent) for step in skipped for parent in step.parents]
        yield _dropped(text, edges)._replace(
            family=text, shown=sorted(skipped, key=lambda step: step.index)[:1]
        )


def _skip(step: Step) -> Step | None:
    """In x + f(x), the x."""
    if step.name != "add" or len(step.parents) != 2:
        return None
    early, late = sorted(step.parents, key=lambda parent: parent.index)
    if not early.op and early.value.shape != step.value.shape:
        return None
    reached, waiting = {late}, [late]
    while waiting and early not in reached and len(reached) < 100:
        fresh = {parent for parent in waiting.pop().parents if parent.index >= early.index} - reached
        reached |= fresh
        waiting += fresh
    return early if early in reached and early.value.ndim else None


def _overwritten(subject: str, values: Collection[Step]) -> Iterator[Mistake]:
    """`=` for `+=` keeps the first use if the backward loop runs in reverse, and the last if it runs forwards."""
    uses = {value: [user for user in value.users if not is_penalty(user)] for value in values}
    uses = {value: users for value, users in uses.items() if len(users) > 1}
    for which, order in (("first", -1), ("last", 1)) if uses else ():
        winners: dict[Step, Array] = {}  # for each entry, the index of the use that wrote to it last
        text = f"{subject} is overwritten instead of accumulated (= for +=)"
        text += f", or its other uses are left out: only the {which} use counts."
        users = sorted({user for users in uses.values() for user in users}, key=lambda user: user.index)
        yield Mistake(text, users, partial(_keep_winner, uses, order, winners), list(uses), PATH)


def _keep_winner(
    uses: dict[Step, list[Step]], order: int, winners: dict[Step, Array], step: Step, g: Array, rule: Rule
) -> Shares:
    shares = rule(g)
    for value in (parent for parent, _ in shares if parent in uses and parent not in winners):
        winners[value], places = np.zeros(value.value.shape, int), _places(value)
        for user in uses[value][::order]:
            winners[value].flat[user.of(places) if user.name == "index" else places] = user.index
    return [
        (parent, share * (winners[parent] == step.index) if step in uses.get(parent, ()) else share)
        for parent, share in shares
    ]


def _places(step: Step) -> Array:
    return np.arange(step.value.size).reshape(step.value.shape)


def _repeats(step: Step) -> bool:
    return (
        step.is_a(Kind.REARRANGEMENT) and len(np.unique(step.of(_places(step.inputs[0])))) < step.value.size
    )


def _last_of_repeats(step: Step, g: Array, _rule: Rule) -> Shares:
    share = np.zeros_like(step.inputs[0].value)
    share.flat[step.of(_places(step.inputs[0])).ravel()] = g.ravel()
    return [(step.inputs[0], share)]
