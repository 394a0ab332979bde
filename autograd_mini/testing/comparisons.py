"""A hand-written gradient beside the true one, at one point."""

import traceback
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from .. import Tensor, grad, no_grad, value_and_grad
from .diagnoses import Parameter
from .differences import Array
from .estimates import COARSE, Differences, NotFiniteError
from .points import packed, plain, precision, widened
from .recording import Recording
from .subjects import Subject
from .surroundings import is_users

KINK = "on a kink, where both values are valid"
DISPUTED = "finite differences side with you: gradcheck f"


class Comparison:
    """The reference is the engine's gradient or, with an `obstacle` to Tensors in `f`, finite differences."""

    def __init__(self, subject: Subject, values: list[Array], coarse: bool = False, where: str = "") -> None:
        self.subject, self.values, self.coarse, self.where = subject, values, coarse, where
        self.wide = [widened(value) for value in values]
        self.on_tensors = False
        try:
            self.value = self.cost(self.wide)
        except (AttributeError, TypeError) as error:
            self.on_tensors = True  # f may call methods that only a Tensor has
            try:
                self.value = self.cost(self.wide)
            except Exception:
                raise error from None
        if not np.isfinite(self.value):
            raise NotFiniteError("f is NaN or inf here. ag.detect_anomaly() finds the cause.")
        if not np.isclose(self.cost(self.wide), self.value, rtol=1e-12, atol=0):
            raise ValueError("f gave two different values at one point. Seed it on each call.")

        rights, self.obstacle = self.engine_gradient()
        yours, self.left_behind = subject.gradient(values, self.value, after_f=not self.on_tensors)
        if self.obstacle:
            self.parameters = [
                self.differences(i).compare(name, value, gradient)
                for i, (name, value, gradient) in enumerate(zip(subject.names, values, yours))
            ]
        else:
            tolerances = self.tolerances(rights, yours)
            if coarse:
                tolerances = [t + COARSE * abs(right).max(initial=0) for t, right in zip(tolerances, rights)]
            self.parameters = list(map(Parameter, subject.names, values, yours, rights, tolerances))
        self.passes = not self.wrong() or self.is_right_in_another_sense()

    def wrong(self) -> list[Parameter]:
        return [p for p in self.parameters if not p.accepts(p.yours)]

    @no_grad()  # other Tensors that f reads are constants
    def cost(self, values: list[Array]) -> float:
        return float(plain(self.subject.cost(list(map(Tensor, values)) if self.on_tensors else values)))

    def is_right_in_another_sense(self) -> bool:
        # If f changes its object, as by carrying a hidden state on, manual_grad may be meant to run without it.
        with suppress(Exception):
            alone, _ = self.subject.gradient(self.values, self.value, after_f=False)
            if all(p.accepts(gradient) for p, gradient in zip(self.parameters, alone)):
                return True
        # Nobody differentiates the 1e-8 in log(p + 1e-8).
        if self.recording is None or (unguarded := self.recording.unguarded_gradient) is None:
            return False
        return all(p.matches(gradient) for p, gradient in zip(self.parameters, unguarded))

    @cached_property
    @no_grad()
    def recording(self) -> Recording | None:
        """With the data as Tensors too, `X.dot(w)` is no obstacle, and there is a graph to look for mistakes in."""
        cost = partial(self.subject.cost, data_as_tensors=bool(self.obstacle))
        with suppress(Exception):
            return Recording(cost, self.wide, self.subject.names, self.value, bool(self.obstacle))
        return None

    @no_grad()
    def engine_gradient(self) -> tuple[list[Array], str]:
        try:
            value, rights = value_and_grad(self.subject.cost)(self.wide)
        except Exception as error:  # f runs on arrays, so the fault is not the user's
            return [], f"Tensors cannot get through f ({_cause(error)})"
        if not np.isclose(plain(value), self.value, rtol=1e-6):
            return (
                [],
                "Tensors cannot get through f (they change its value, as when it reads a view of a parameter)",
            )
        if not np.isfinite(packed(rights)).all():
            return [], "The engine's gradient of f is NaN or inf here"
        return [plain(right) for right in rights], ""

    @no_grad()
    def tolerances(self, rights: list[Array], yours: list[Array | None]) -> list[Array]:
        """A little more than the engine's own gradient moves when the parameters move by a rounding error."""
        eps, value = precision([*self.values, *yours]), abs(self.value)
        largest = max(abs(right).max(initial=0) for right in rights)
        rng, gradient = np.random.default_rng(0), grad(self.subject.cost)
        trials = [
            gradient([(v * (1 + 2 * eps * rng.normal(size=v.shape))).astype(v.dtype) for v in self.values])
            for _ in range(3)
        ]
        tolerances = []
        for right, *nearby in zip(rights, *trials):
            moves = np.array([abs(plain(other) - right) for other in nearby])
            noise = moves[moves < eps**0.5 * max(largest, 1)].max(initial=0)  # a larger move crossed a kink
            size = abs(right).max(initial=0)
            size = size if size > 1e-12 * largest else largest  # a zero may be what is left of large terms
            # A cost near 0 may be what is left of terms near 1, as in 1 − p, and its gradient is then as coarse.
            cancelled = 16 * eps / max(value, 16 * eps / 1e-4)
            floor = 8 * noise + (16 * eps + cancelled) * size + 1e-15 * min(value, 1)
            tolerances.append(np.asarray(min(max(1e-6, 1e3 * eps), 1e-2) * abs(right) + floor))
        return tolerances

    def second_opinion(self, p: Parameter) -> str:
        """Ask finite differences about the worst entry, before blaming the user for it."""
        if p.yours is None or not p.is_comparable():
            return ""
        differences, step = self.differences(self.parameters.index(p)), np.zeros_like(p.right)
        step[p.worst()] = 1
        verdict = differences.judge(step, p.right)
        if verdict.right[0]:
            return ""
        return KINK if verdict.kink[0] != 0 else DISPUTED if differences.confirm(step, p.yours) else ""

    def differences(self, place: int) -> Differences:
        def cost(value: Array) -> float:
            return self.cost([*self.wide[:place], value, *self.wide[place + 1 :]])

        return Differences(cost, self.wide[place], self.value)


def _cause(error: BaseException) -> str:
    """The user's last line before the error."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename)]
    if not frames:
        earlier = error.__cause__ or error.__context__  # the engine rewords what NumPy made of its refusal
        return _cause(earlier) if earlier else type(error).__name__
    return f"line {frames[-1].lineno}" + (f": {frames[-1].line}" if frames[-1].line else "")
