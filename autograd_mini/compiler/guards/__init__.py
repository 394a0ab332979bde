"""Deciding whether a trace stands for its function, and noticing when it no longer does.

The function is watched while it is traced. `origins` says which calls are known to repeat. Any other Python code
is scanned as it is entered: `names` says what it mentions, `scan` and `attributes` follow that to objects, and
`checks` has a condition for each. These must hold straight after the trace, or else there was a side effect.
"""

import gc
import io
import random
import traceback
from collections.abc import Callable
from types import BuiltinFunctionType, FrameType, ModuleType
from typing import Any, TypeVar

from ...array.refusals import was_refused
from ...transforms.closures import _rebuilt_function
from ...transforms.draws import (
    GlobalGenerator,
    generator_behind,
    is_discarded_seed,
    is_unseeded,
    profiled,
    state_of,
)
from ...transforms.identities import misled_line
from .. import origins
from ..examples import Examples
from ..origins import Obstacle, Origin, users_line
from ..trace import Trace, Unwatched, evaluate
from .checks import Checks, Mention, TooMuch
from .names import Names, names_in
from .scan import Scan

T = TypeVar("T")

_UNWATCHED = Unwatched.result.__code__
_RUNS_OPS = {id(evaluate.__code__), id(Examples.catch_up.__code__)}
_DRAW = "draws random numbers", "Draw them outside and pass them as an argument, or use nn.Generator."
_OUTSIDE = "Do that outside the function: pass in what it reads, and return what it shows or stores."


class Guards:
    checks: Checks
    """That all that the function can read is as it was before tracing."""
    obstacle: Obstacle | None = None
    """Something that the function did, and that a program would not do again."""
    change: Obstacle | None = None
    """A variable that it changed. That may have been once only, as when a cache is filled."""
    type_test: Obstacle | None = None
    """A question to which a traced value may have given the wrong answer, so that even this trace is of no use."""
    failure: Obstacle | None = None
    """An error that plain values might not have caused, as from `df.iloc[i]` or `np.random.default_rng(seed)`."""
    catches = False
    """Whether it may catch an exception."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._scan = Scan()
        self.checks = self._scan.checks
        self._origins: dict[int, tuple[Origin, Any]] = {}  # each with its scope, so that the id stays taken
        self._entered: dict[tuple[int, int], Any] = {}
        self._may_test_types: set[int] = set()  # ids of code
        self._skipping: FrameType | None = None
        self._is_full = False

    def watch(self, f: Callable[..., T], static: list[Any], /, *args: Any, **kwargs: Any) -> T:
        """Call `f`. `static` has the objects among its arguments that are not traced."""
        self._scanning(self._scan.reach, [f, *static])
        generator, was_collecting = GlobalGenerator(), gc.isenabled()
        try:
            gc.disable()  # the finalisers that a collection runs are none of the function's doing
            return profiled(self._notice, lambda: f(*args, **kwargs))
        except (TypeError, ValueError, AttributeError, AssertionError) as error:
            # Cython's frames lead nowhere. What the engine itself raises, it means.
            *_, raiser = (frame for frame, _ in traceback.walk_tb(error.__traceback__) if frame.f_back)
            if self.type_test or not (was_refused() or origins.of_frame(raiser) is Origin.ENGINE):
                self.failure = _turned_down(error, raiser)
            raise
        finally:
            if was_collecting:
                gc.enable()
            self._settle(generator)

    def _notice(self, frame: FrameType, event: str, function: Any) -> None:
        if self._skipping is not None:
            if frame is self._skipping and event == "return":
                self._skipping = None
        elif event == "return":
            if id(frame.f_code) in self._may_test_types:
                self._check_type_tests(frame)
        elif event == "call" or event == "c_call":
            scope = frame.f_globals
            if id(scope) not in self._origins:
                self._origins[id(scope)] = origins.of_new_scope(frame), scope
            origin = self._origins[id(scope)][0]
            if origin is Origin.ENGINE:
                if id(frame.f_code) in _RUNS_OPS:  # an op runs again on every call
                    self._skipping = frame
                elif frame.f_code is _UNWATCHED and event == "call":
                    frame.f_locals["self"].run()
                elif frame.f_code is _rebuilt_function.__code__ and event == "call":
                    copied = frame.f_locals["f"]  # a solver may call its copy inside an op, unwatched
                    self._scanning(self._scan.enter, copied.__code__, copied.__globals__, Origin.USER)
            elif event == "call":
                self._enter(frame, origin)
            elif origin is not Origin.LAYERS:
                self._call(frame, origins.of_frame(frame) if origin is Origin.STANDARD else origin, function)

    def _enter(self, frame: FrameType, origin: Origin) -> None:
        code, scope = frame.f_code, frame.f_globals
        # A module is imported only once, and an inner compiled function only finds that it is being traced.
        if code.co_filename.startswith(("<frozen importlib", "<jit>")) or is_discarded_seed(frame):
            self._skipping = frame
        elif is_unseeded(frame):
            self._refuse(frame, *_DRAW)
        elif origin is Origin.PURE:
            if generator := generator_behind(frame):
                self._scan.generators.append(
                    (generator, state_of(generator), Mention("", *users_line(frame)))
                )
        elif (id(code), id(scope)) not in self._entered:
            if origin is Origin.STANDARD and origins.of_frame(frame) is not Origin.USER:
                return
            if origins.is_engine_making_a_named_tuple(frame):
                return
            self._entered[id(code), id(scope)] = code
            self._scanning(self._scan.enter, code, scope, origin)
            if origin is not Origin.LAYERS:
                self._read(names_in(code), frame)
            if origin is Origin.USER and "type" in code.co_names:
                self._may_test_types.add(id(code))
        if id(code) in self._may_test_types:
            self._check_type_tests(frame)

    def _check_type_tests(self, frame: FrameType) -> None:
        if not self.type_test and (line := misled_line(frame)):
            cause = "compares type(), which a traced value cannot answer"
            self.type_test = Obstacle(cause, "Use isinstance.", frame.f_code.co_filename, line)

    def _read(self, names: Names, frame: FrameType) -> None:
        file = frame.f_code.co_filename
        self.catches |= names.catches
        if names.clock:
            self.obstacle = self.obstacle or Obstacle("reads the clock", _OUTSIDE, file, names.clock)
        if names.seeding:
            remedy = "Make a generator of its own, with np.random.default_rng(seed)."
            self.obstacle = self.obstacle or Obstacle("seeds a global generator", remedy, file, names.seeding)
        for line, words in names.handed_to_c.items():  # Python does not report the calls that C makes
            for function in _builtins_named(words, frame):
                if problem := _problem_with(function, Origin.USER):
                    self.obstacle = self.obstacle or Obstacle(*problem, file, line)

    def _call(self, frame: FrameType, origin: Origin, function: Any) -> None:
        if problem := _problem_with(function, origin):
            self._refuse(frame, *problem)

    def _refuse(self, frame: FrameType | None, cause: str, remedy: str) -> None:
        self.obstacle = self.obstacle or Obstacle(cause, remedy, *users_line(frame))
        self._trace.examples.stop_waiting()  # the call that is about to be made could write to an input

    def _scanning(self, step: Callable[..., None], *args: Any) -> None:
        try:
            if not self._is_full:
                step(*args)
        except TooMuch as error:
            self._is_full = True
            cause = f"captures more than {error}, which it would have to compare on every call"
            remedy = "Pass large data as an array argument, or wrap it once in a Tensor."
            self.obstacle = self.obstacle or Obstacle(cause, remedy, *self.checks.mention[1:])
        if self._is_full or self._scan.hidden:  # there is no telling what the function can write to
            self._trace.examples.stop_waiting()
        while self.checks.memories:
            self._trace.expose(self.checks.memories.pop())

    def _settle(self, generator: GlobalGenerator) -> None:
        scan = self._scan
        found = [Obstacle(*_DRAW, *at[1:]) for rng, state, at in scan.generators if state_of(rng) != state]
        if generator.has_advanced():
            mentions = map(scan.attributes.mentions.get, ("random", "sample", "resample"))
            found.append(Obstacle(*_DRAW, *next(filter(None, mentions), Mention("", "", 0))[1:]))
        for value, at in scan.hidden:
            cause = f"uses `{at.name}`, and cannot tell when the {type(value).__name__} there changes"
            found.append(Obstacle(cause, _OUTSIDE, *at[1:]))
        self.obstacle = self.obstacle or next(iter(found), None)
        if self.obstacle:
            return
        changed = [at for names, size, at in scan.attributes.namespaces.values() if size != len(names)]
        if not self.checks.hold():
            changed.insert(0, self.checks.first_broken() or self.checks.mention)
        if changed:
            remedy = "Return the new value, or keep it in a Tensor and write t[...] = value."
            self.change = Obstacle(f"changes `{changed[0].name}`", remedy, *changed[0][1:])

    def places(self) -> list[object]:
        """All the containers, cells and namespaces in which the function could have stored something."""
        scan = self._scan
        return [
            *scan.seen.values(),
            *scan.scopes.values(),
            *(names for names, _, _ in scan.attributes.namespaces.values()),
        ]


def _turned_down(error: Exception, raiser: FrameType) -> Obstacle:
    cause = f"gives a traced value to code that cannot take one ({type(error).__name__}: {error})"
    remedy = "List that argument in static_argnums, or convert it with int() or np.array()."
    return Obstacle(cause, remedy, *users_line(raiser))


def _problem_with(function: Any, caller: Origin) -> tuple[str, str] | None:
    """Why a call of this function in C cannot be compiled, and the remedy."""
    if function.__self__ is random.random.__self__:  # type: ignore[attr-defined]
        return _DRAW
    if caller is not Origin.ENGINE and not origins.repeats(function, caller):
        return f"calls {function.__qualname__}(), which is not known to repeat", _OUTSIDE
    return None


def _builtins_named(words: set[str], frame: FrameType) -> list[Any]:
    """The functions in C that a line with these words may mean, such as `print` or `time.time`."""
    spaces = frame.f_locals, frame.f_globals, frame.f_builtins
    named = [next((space[word] for space in spaces if word in space), None) for word in sorted(words)]
    named += [vars(x).get(word) for x in named if type(x) is ModuleType for word in sorted(words)]
    methods = [getattr(x, word, None) for x in named if isinstance(x, io.IOBase) for word in sorted(words)]
    return [x for x in named + methods if type(x) is BuiltinFunctionType]
