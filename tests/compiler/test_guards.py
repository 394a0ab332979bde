"""What makes a compiled function retrace, what does not, and what makes it run uncompiled."""

import argparse
import array
import collections
import cProfile
import dataclasses
import functools
import gc
import itertools
import math
import os
import random
import subprocess
import sys
import textwrap
import threading
import time
import types
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autograd_mini as ag
from autograd_mini import nn, optim
from autograd_mini.compiler.guards import Guards, checks
from autograd_mini.compiler.trace import Trace

pytestmark = pytest.mark.filterwarnings("error:jit runs")

X = np.array([1.0, 2.0, 3.0])
LIBRARIES = (
    argparse,
    array,
    collections,
    dataclasses,
    functools,
    itertools,
    math,
    os,
    random,
    threading,
    time,
    types,
    weakref,
)


def program(source, **names):
    """Run `source` as a user's script would be run, and return its globals."""
    scope = {"__name__": "script", "np": np, "ag": ag, "nn": nn, "optim": optim, **names}
    scope.update({library.__name__: library for library in LIBRARIES})
    exec(textwrap.dedent(source), scope)
    return scope


def watched(f, *args):
    guards = Guards(Trace())
    guards.watch(f, [], *args)
    return guards


def settled(f):
    guards = watched(f, X.copy())
    return not (guards.obstacle or guards.change), guards


def runs(f, x=X):
    """Whether a call of `f` enters the Python code of a script."""
    scripts = []
    sys.setprofile(lambda frame, event, arg: scripts.append(frame.f_globals.get("__name__")))
    try:
        f(x)
    finally:
        sys.setprofile(None)
    return "script" in scripts


CLASS = "class A:\n k = 2.0\n def m(self, x): return x * self.k\n"
CONFIG = "config = types.ModuleType('config'); config.k = 2.0\n"
# A script that defines f(x), and a statement that changes what f returns.
CHANGES = {
    "global": ("k = 2.0\nf = lambda x: x * k", "k = 3.0"),
    "global function": ("act = np.tanh\nf = lambda x: act(x)", "act = np.sin"),
    "helper's global": ("k = 2.0\ndef g(x): return x * k\nf = lambda x: g(x)", "k = 3.0"),
    "mutual recursion": (
        "k = 2\ng = lambda x, n: f(x, n - 1) * k\nf = lambda x, n=2: g(x, n) if n else x",
        "k = 3",
    ),
    "nested code": ("k = 2.0\nf = lambda x: sum([(lambda: x * k)() for _ in range(2)])", "k = 3.0"),
    "class body": ("k = 2.0\ndef f(x):\n class A: j = k\n return x * A.j", "k = 3.0"),
    "global made later": ("def f(x):\n try: return x * k\n except NameError: return x", "k = 3.0"),
    "cell": ("f = (lambda k: lambda x: x * k)(2.0)", "f.__closure__[0].cell_contents = 3.0"),
    "default": ("def f(x, k=2.0): return x * k", "f.__defaults__ = (3.0,)"),
    "default array": ("a = np.ones(3)\ndef f(x, j=1, a=a): return x * a", "a[0] = 3"),
    "keyword default": ("def f(x, *, k=2.0): return x * k", "f.__kwdefaults__['k'] = 3.0"),
    "reloaded code": ("f = lambda x: x * 2", "f.__code__ = (lambda x: x * 3).__code__"),
    "function attribute": ("f = lambda x: x * f.k\nf.k = 2.0", "f.k = 3.0"),
    "int to float": ("k = 1\nf = lambda x: x.astype(int) * k", "k = 1.0"),
    "int to bool": ("k = 1\nf = lambda x: (x > 1) * k", "k = True"),
    "sign of zero": ("k = 0.0\nf = lambda x: x * k", "k = -0.0"),
    "instance": (CLASS + "a = A(); a.k = 4.0\nf = a.m", "a.k = 3.0"),
    "class attribute": (CLASS + "f = A().m", "A.k = 3.0"),
    "weak reference": (CLASS + "a = A(); r = weakref.ref(a)\nf = lambda x: r().m(x)", "a.k = 3.0"),
    "weak proxy": (CLASS + "a = A(); r = weakref.proxy(a)\nf = lambda x: r.m(x)", "a.k = 3.0"),
    "weak dict": (
        CLASS + "a = A(); r = weakref.WeakValueDictionary(a=a)\nf = lambda x: r['a'].m(x)",
        "a.k = 3.0",
    ),
    "attrgetter made outside": (
        CLASS + "import operator\na = A(); get = operator.attrgetter('k')\nf = lambda x: x * get(a)",
        "a.k = 3.0",
    ),
    "singledispatch": (
        "k = 2\ng = functools.singledispatch(lambda n: 0); g.register(int, lambda n: k)\nf = lambda x: x * g(1)",
        "k = 3",
    ),
    "shadowed attribute": (CLASS + "a = A()\nf = a.m", "a.k = 3.0"),
    "unshadowed attribute": (CLASS + "a = A(); a.k = 4.0\nf = a.m", "del a.k"),
    "shadowed method": (CLASS + "a = A()\nf = lambda x: a.m(x)", "a.m = np.sin"),
    "replaced method": (CLASS + "a = A()\nf = lambda x: a.m(x)", "A.m = lambda self, x: -x"),
    "later override": (CLASS + "class B(A): pass\nf = B().m", "B.k = 3.0"),
    "changed class": (CLASS + "class B(A): k = 3.0\na = A()\nf = a.m", "a.__class__ = B"),
    "replaced __dict__": (CLASS + "a = A()\nf = a.m", "a.__dict__ = {'k': 3.0}"),
    "super": (
        CLASS + "class B(A):\n def m(self, x): return -super().m(x)\nf = B().m",
        "A.m = lambda s, x: x",
    ),
    "constructor": ("k = 2\nclass A:\n def __init__(self): self.j = k\nf = lambda x: x * A().j", "k = 3"),
    "callable": ("class A:\n def __call__(self, x): return x * self.k\nf = A(); f.k = 2.0", "f.k = 3.0"),
    "operator": (
        "class A:\n def __mul__(self, x): return x * k\nk = 2; a = A()\nf = lambda x: a * x",
        "k = 3",
    ),
    "property": ("class A: k = property(lambda s: s.j)\na = A(); a.j = 2\nf = lambda x: x * a.k", "a.j = 3"),
    "classmethod": ("class A:\n k = 2\n m = classmethod(lambda c: c.k)\nf = lambda x: x * A.m()", "A.k = 3"),
    "staticmethod": ("k = 2\nclass A: m = staticmethod(lambda: k)\nf = lambda x: x * A.m()", "k = 3"),
    "slots": ("class A: __slots__ = ('k',)\na = A(); a.k = 2\nf = lambda x: x * a.k", "a.k = 3"),
    "empty slot": ("class A: __slots__ = ('k',)\na = A()\nf = lambda x: x * getattr(a, 'k', 2)", "a.k = 3"),
    "private name": ("class A:\n __k = 2\n def m(self, x): return x * self.__k\nf = A().m", "A._A__k = 3"),
    "dataclass": ("a = dataclasses.make_dataclass('A', ['k'])(2)\nf = lambda x: x * a.k", "a.k = 3"),
    "dataclass equality": (
        "@dataclasses.dataclass\nclass A: k: int\na, b = A(1), A(1)\nf = lambda x: x * (a == b)",
        "a.k = 3",
    ),
    "namespace": ("a = types.SimpleNamespace(k=2)\nf = lambda x: x * a.k", "a.k = 3"),
    "thread local": ("a = threading.local(); a.k = 2\nf = lambda x: x * a.k", "a.k = 3"),
    "name learnt later": (
        CLASS + "a = A(); a.k = 4; a.g = lambda b: b.k\nf = lambda x: x * a.g(a)",
        "a.k = 3",
    ),
    "literal getattr": ("a = argparse.Namespace()\nf = lambda x: x * getattr(a, 'k', 2)", "a.k = 3"),
    "computed getattr": (
        "a = argparse.Namespace(k1=2)\nf = lambda x: x * getattr(a, 'k' + str(1))",
        "a.k1 = 3",
    ),
    "computed class attribute": (CLASS + "a, n = A(), 'k'\nf = lambda x: x * getattr(a, n)", "a.k = 3"),
    "computed module attribute": (
        CONFIG + "n = 'j'\nf = lambda x: x * getattr(config, n, 2)",
        "config.j = 3",
    ),
    "hasattr": (CLASS + "a = A()\nf = lambda x: x * hasattr(a, 'j')", "a.j = 3"),
    "vars": (CLASS + "a = A(); a.i = 1\nf = lambda x: x * sum(vars(a).values())", "a.j = 3"),
    "__getattr__": (
        "class A(dict): __getattr__ = dict.__getitem__\na = A(k=2)\nf = lambda x: x * a.k",
        "a['k'] = 3",
    ),
    "module": (CONFIG + "f = lambda x: x * config.k", "config.k = 3.0"),
    "list item": ("a = [2, 4]\nf = lambda x: x * a[0]", "a[0] = 3"),
    "list length": ("a = [2, 4]\nf = lambda x: x * a[-1]", "a.append(3)"),
    "long list": ("a = list(range(100))\nf = lambda x: x * sum(a)", "a[70] = 3"),
    "grown list": ("a = list(range(100))\nf = lambda x: x * sum(a)", "a.append(3)"),
    "dict value": ("a = {'k': {0: [2]}}\nf = lambda x: x * a['k'][0][0]", "a['k'][0][0] = 3"),
    "dict order": ("a = {'j': 1, 'k': 2}\nf = lambda x: x * [*a.values()][0]", "a['j'] = a.pop('j')"),
    "dict method": ("a = {}; get = a.get\nf = lambda x: x * get('k', 2)", "a['k'] = 3"),
    "dict view": ("a = {'k': 2}; v = a.items()\nf = lambda x: x * dict(v)['k']", "a['k'] = 3"),
    "ChainMap": ("a = {'k': 2}; b = collections.ChainMap({}, a)\nf = lambda x: x * b['k']", "a['k'] = 3"),
    "set": ("a = {1, 2}\nf = lambda x: x * sum(a)", "a ^= {2, 3}"),
    "deque": ("a = collections.deque([1, 2])\nf = lambda x: x * a[0]", "a.rotate()"),
    "namedtuple": ("a = collections.namedtuple('A', 'k')([2])\nf = lambda x: x * a.k[0]", "a.k[0] = 3"),
    "array": ("a = np.ones(3)\nf = lambda x: x * a", "a[1] = 3"),
    "array's sign of zero": ("a = np.zeros(3)\nf = lambda x: x * a", "a[1] = -0.0"),
    "array's shape": ("a = np.ones(3)\nf = lambda x: x * a", "a.resize((3, 1), refcheck=False)"),
    "large array": ("a = np.ones((999, 3))\nf = lambda x: a @ x", "a[-1, -1] = 3"),
    "Fortran array": ("a = np.ones((999, 3), order='F')\nf = lambda x: a @ x", "a[-1, -1] = 3"),
    "strided array": ("b = np.ones((999, 6)); a = b[::-1, ::2]\nf = lambda x: a @ x", "b[0, 4] = 3"),
    "read-only view": ("b = np.ones(3); a = np.broadcast_to(b, (999, 3))\nf = lambda x: a @ x", "b[0] = 3"),
    "array's method": ("a = np.ones(3); total = a.sum\nf = lambda x: x * total()", "a[0] = 3"),
    "object array": ("a = np.array([{'k': 2}])\nf = lambda x: x * a[0]['k']", "a[0]['k'] = 3"),
    "record": ("b = np.ones(2, 'f8,f8'); a = b[0]\nf = lambda x: x * a['f0']", "b['f0'] = 3"),
    "mask": ("a = np.ma.array([1.0, 2.0])\nf = lambda x: x * a.sum()", "a[0] = np.ma.masked"),
    "array.array": ("a = array.array('d', [2])\nf = lambda x: x * a[0]", "a[0] = 3"),
    "replaced Tensor": ("t = ag.Tensor(2.0)\nf = lambda x: x * t", "t = ag.Tensor(3.0)"),
    "partial": ("a = np.ones(3)\nf = functools.partial(np.multiply, a)", "a[0] = 3"),
    "partial's keyword": ("f = functools.partial(lambda x, k: x * k, k=2)", "f.keywords['k'] = 3"),
    "decorator": ("k = 2\n@functools.singledispatch\ndef f(x): return x * k", "k = 3"),
    "grad": ("k = 2\nf = ag.grad(lambda x: np.sum(x * x * k))", "k = 3"),
    "hvp": ("k = 2\nh = ag.hvp(lambda x: np.sum(x * x * k))\nf = lambda x: h(x, x)", "k = 3"),
    "vmap of checkpoint": ("k = 2\nf = ag.vmap(ag.checkpoint(lambda x: x * k))", "k = 3"),
    "defop's rule": (
        "k = 2\nop = ag.defop(np.sin, lambda g, y, x: g * k)\nf = ag.elementwise_grad(op)",
        "k = 3",
    ),
    "eval": ("m = nn.Sequential(nn.Dropout(1.0))\nf = lambda x: m(x)", "m.eval()"),
    "replaced layer": ("m = nn.Sequential(nn.Tanh())\nf = lambda x: m(x)", "m[0] = nn.ReLU()"),
    "added layer": ("m = nn.Sequential(nn.Tanh())\nf = lambda x: m(x)", "m.append(nn.Tanh())"),
    "Parameter's attribute": ("p = nn.Parameter([1.0]); p.k = 2\nf = lambda x: x * p.k", "p.k = 3"),
    "UserDict": ("a = collections.UserDict(k=2)\nf = lambda x: x * a['k']", "a['k'] = 3"),
    "OrderedDict": (
        "a = collections.OrderedDict(j=1, k=2)\nf = lambda x: x * [*a.values()][0]",
        "a.move_to_end('j')",
    ),
    "metaclass": ("class M(type): k = 2\nclass A(metaclass=M): pass\nf = lambda x: x * A.k", "M.k = 3"),
    "replaced parameter": (
        "m = nn.Linear(3, 2)\nf = lambda x: ag.stop_gradient(m(x))",
        "m.bias = nn.Parameter(np.ones(2))",
    ),
    "own equality": (
        "class A:\n k = 1\n def __eq__(self, n): return self.k == n\na = A()\nf = lambda x: x * (a == 1)",
        "a.k = 3",
    ),
    "replaced operator": (
        "class A:\n def __mul__(self, x): return x\na = A()\nf = lambda x: a * x",
        "A.__mul__ = lambda self, x: -x",
    ),
    "shadowed builtin": ("f = lambda x: x * len('ab')", "len = lambda text: 3"),
    "eval of text": ("k = 2\nf = lambda x: x * eval('k')", "k = 3"),
    "format string": (CLASS + "a = A()\nf = lambda x: x * len('{0.k}'.format(a))", "a.k = 3"),
    "match": (CLASS + "a = A()\ndef f(x):\n match a:\n  case A(k=k): return x * k", "a.k = 3"),
    "cached object": (
        "get = functools.cache(lambda: [2]); get()\nf = lambda x: x * get()[0]",
        "get()[0] = 3",
    ),
    "closure in a ufunc": (
        "g = (lambda k: lambda n: k)(2); u = np.frompyfunc(g, 1, 1)\nf = lambda x: x * u(1)",
        "g.__closure__[0].cell_contents = 3",
    ),
    "cell of an inner closure": (
        "f = (lambda a: lambda x: x * a[0] * (lambda: a[1])())(a := [1, 2])",
        "a[1] = 3",
    ),
    "added parameter": (
        "m = nn.Linear(3, 2)\nf = lambda x: x * len(list(m.parameters()))",
        "m.extra = nn.Parameter(np.ones(2))",
    ),
}


def bits(result):
    result = np.asarray(result)
    return result.shape, result.dtype, result.tobytes()


@pytest.mark.parametrize("case", CHANGES)
def test_a_change_is_noticed(case):
    source, change = CHANGES[case]
    scope = program(source)
    f = scope["f"]
    reusable, guards = settled(f)
    assert reusable
    assert guards.checks.hold() is True
    compiled = ag.jit(f, backend="numpy")
    before = bits(compiled(X))
    exec(change, scope)
    assert guards.checks.hold() is False
    after, expected = compiled(X), f(X)
    assert bits(after) != before
    np.testing.assert_allclose(np.asarray(after), np.asarray(expected), rtol=1e-14, strict=True)


HARMLESS = {
    "equal float": ("k = 2.5\nf = lambda x: x * k", "k = float('2.5')"),
    "equal NaN": ("k = float('nan')\nf = lambda x: x * k", "k = float('nan')"),
    "equal NumPy scalar": ("k = np.float32(2)\nf = lambda x: x * k", "k = np.float32(2)"),
    "equal string": ("k = 'a b'\nf = lambda x: x * len(k)", "k = ' '.join('ab')"),
    "equal tuple": ("k = (3, 1)\nf = lambda x: x.reshape(k)", "k = tuple([3, 1])"),
    "NaN in an array": ("a = np.full(3, np.nan)\nf = lambda x: x * a", "a[:] = np.nan"),
    "unnamed global": ("k = j = 2\nf = lambda x: x * k", "j = 3"),
    "unnamed attribute": (CLASS + "a = A(); a.j = 1\nf = a.m", "a.j = a.i = 3"),
    "unnamed key": ("a = {'k': 2, 'step': 0}\nf = lambda x: x * a['k']", "a['step'] = a['new'] = 1"),
    "Module's notes": (
        "m = nn.Tanh(); m.epoch, m.costs = 0, [1.0]\nf = lambda x: m.zero_grad()",
        "m.epoch += 1; m.costs.append(0.5)",
    ),
    "learning rate": ("opt = optim.Adam([nn.Parameter([1.0])])\nf = lambda x: opt.step()", "opt.lr = 0.5"),
    "Tensor's values": ("t = ag.Tensor(np.ones(3))\nf = lambda x: x * t", "t[0] = 3"),
}


@pytest.mark.parametrize("case", HARMLESS)
def test_a_harmless_change_is_not(case):
    source, change = HARMLESS[case]
    scope = program(source)
    reusable, guards = settled(scope["f"])
    exec(change, scope)
    assert reusable and guards.checks.hold()


# Set-up, a statement that counts calls, and an expression that reads the count.
COUNTERS = [
    ("n = []", "n.append(1)", "len(n)"),
    ("n = []; note = n.append", "note(1)", "len(n)"),
    ("n = set()", "n.add(object())", "len(n)"),
    ("n = 0", "global n; n += 1", "n"),
    ("n = 0", "global n; n = n + 1", "n"),
    ("n = 0", "global n; n += len(x.shape) * 1", "n"),
    ("n = [0]", "n[0] += 1", "n[0]"),
    ("n = {'calls': 0}", "n['calls'] += 1", "sum(n.values())"),
    ("n = {'calls': []}", "n['calls'].append(1)", "len(n['calls'])"),
    ("n = collections.Counter()", "n['calls'] += 1", "n['calls']"),
    ("n = collections.Counter(); key = 'calls'", "n[key] += 1", "n.total()"),
    ("a = types.SimpleNamespace(n=0)", "a.n += 1", "a.n"),
    ("a = types.SimpleNamespace(n=0)", "a.n = a.n + 1", "getattr(a, 'n')"),
    ("a = types.SimpleNamespace(n=0)", "a.n += 1", "sum(vars(a).values())"),
    ("a = types.SimpleNamespace(n=[]); b = a.n", "a.n.append(1)", "len(b)"),
    ("class A: n = 0", "A.n += 1", "A.n"),
    ("", "f.n = getattr(f, 'n', 0) + 1", "f.n"),
    ("class A: n = 0\na = A()", "a.n += 1", "a.n"),
    ("n = 0\ndef read(): return n", "global n; n += 1", "read()"),
]


def warns_once(compiled, cause, calls=4):
    """The results of several calls, of which one must warn."""
    with pytest.warns(UserWarning, match=f"uncompiled: at line .*{cause}") as caught:
        results = [compiled(X) for _ in range(calls)]
    assert len(caught) == 1
    return results


@pytest.mark.parametrize(("setup", "count", "read"), COUNTERS)
def test_every_call_is_counted(setup, count, read):
    scope = program(f"{setup}\ndef f(x):\n {count}\n return 2 * x")
    warns_once(ag.jit(scope["f"], backend="numpy"), "changes `")
    assert eval(read, scope) == 4


@pytest.mark.parametrize(("setup", "count", "read"), COUNTERS)
def test_a_count_that_is_read_is_never_stale(setup, count, read):
    compiled = ag.jit(program(f"{setup}\ndef f(x):\n {count}\n return x * {read}")["f"], backend="numpy")
    assert [y[0] for y in warns_once(compiled, "changes `")] == [1, 2, 3, 4]


def test_counting_in_closures_defaults_and_modules():
    count, calls = 0, []

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.w, self.n = nn.Parameter(np.ones(3)), 0

        def forward(self, x):
            self.n += 1
            return np.sum(self.w * x)

    model = Model()

    def step(x, log=calls):
        nonlocal count
        count += 1
        log.append(1)
        model(x).backward()

    warns_once(ag.jit(step, backend="numpy"), "changes `")
    assert (count, len(calls), model.n, model.w.grad.tolist()) == (4, 4, 4, [4, 8, 12])


@pytest.mark.parametrize(
    ("setup", "store", "read"),
    [
        ("a = []", "a.append(y)", "a[-1]"),
        ("a = []", "a.append({'y': (1, y)})", "a[-1]['y'][1]"),
        ("a = {}", "a['y'] = y", "a['y']"),
        ("a = collections.deque(maxlen=1)", "a.append(y)", "a[0]"),
        ("a = types.SimpleNamespace()", "a.y = y", "a.y"),
        ("a = nn.Tanh()", "a.y = y", "a.y"),
        ("", "global a; a = y", "a"),
    ],
)
def test_what_is_stored_is_a_plain_and_current_array(setup, store, read):
    scope = program(f"{setup}\ndef f(x):\n y = 2 * x\n {store}")
    compiled = ag.jit(scope["f"], backend="numpy")
    with pytest.warns(UserWarning, match="changes `"):
        for k in range(4):
            compiled(k * X)
            stored = eval(read, scope)
            assert type(stored) is np.ndarray and stored.tolist() == [2 * k, 4 * k, 6 * k]


def test_an_incremented_tensor_is_state_and_so_is_guarded():
    scope = program("t = ag.Tensor(np.zeros(3))\ndef f(x):\n global t; t += x")
    compiled = ag.jit(scope["f"], backend="numpy")
    compiled(X)
    scope["t"] = fresh = ag.Tensor(np.zeros(3))
    compiled(X)
    np.testing.assert_array_equal(fresh.numpy(), X)


@pytest.mark.parametrize(
    "source",
    [
        "a = np.zeros(1)\ndef f(x):\n a[0] += 1\n return x * a",
        "a = [4, 3, 2, 1]\nf = lambda x: x * a.pop()",
        "a = itertools.count(1)\nf = lambda x: x * next(a)",
        "a = itertools.count(1).__next__\nf = lambda x: x * a()",
        "a = (i for i in range(1, 9))\nf = lambda x: x * next(a)",
        "a = (i for i in range(1, 9))\ndef f(x):\n for i in a: return x * i",
        "a = iter(range(1, 9))\nf = lambda x: x * sum(itertools.islice(a, 1))",
        "a = functools.partial(next, itertools.count(1))\nf = lambda x: x * a()",
        "import queue\na = queue.Queue()\nfor i in range(1, 9): a.put(i)\nf = lambda x: x * a.get()",
        "import queue\na = queue.SimpleQueue()\nfor i in range(1, 9): a.put(i)\nf = lambda x: x * a.get()",
        "import io\na = io.StringIO('1\\n2\\n3\\n4')\ndef f(x):\n for line in a: return x * int(line)",
        "import heapq\na = [1, 2, 3, 4]\nf = lambda x: x * heapq.heappop(a)",
        "a = collections.defaultdict(int)\nf = lambda x: x * (a[len(a)] + len(a))",
    ],
)
def test_state_that_f_consumes_is_never_stale(source):
    compiled = ag.jit(program(source)["f"], backend="numpy")
    assert [y[0] for y in warns_once(compiled, "")] == [1, 2, 3, 4]


def test_an_inner_compiled_function_is_scanned():
    scope = program("k = 2\ng = ag.jit(lambda x: x * k, backend='numpy')\nf = lambda x: g(x) + 1")
    scope["g"](X)
    compiled = ag.jit(scope["f"], backend="numpy")
    assert compiled(X)[0] == 3 and not runs(compiled)
    scope["k"] = 3
    assert compiled(X)[0] == 4


def test_static_arguments_are_scanned():
    config = types.SimpleNamespace(scale=np.ones(3))
    compiled = ag.jit(lambda x, config: x * config.scale, static_argnums=1, backend="numpy")
    compiled(X, config)
    config.scale[:] = 3
    np.testing.assert_array_equal(compiled(X, config), 3 * X)


def test_a_whole_training_step_traces_once_for_each_mode(traces):
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm(4), nn.ReLU(), nn.Dropout(0.5), nn.Linear(4, 2))
    opt = optim.AdamW(model.parameters())

    def step(X, y):
        opt.zero_grad()
        nn.cross_entropy(model(X), y).backward()
        opt.step()

    compiled = ag.jit(step, backend="numpy")
    for i, training in enumerate([True, True, True, False, False, True, False]):
        model.train(training)
        opt.lr = 0.01 / (1 + i)
        compiled(np.eye(3), np.array([0, 1, 0]))
    assert traces() == 2


def test_an_optimiser_setting_is_noticed():
    w = nn.Parameter(np.ones(3))
    opt = optim.SGD([w], lr=0.1, momentum=0.5)
    guards = watched(lambda: opt.step())
    assert guards.checks.hold()
    opt.param_groups[0]["momentum"] = 0.9
    assert not guards.checks.hold()


@pytest.mark.parametrize(
    "change",
    [
        "df.iloc[0, 0] = -0.0",
        "df['b'] = [1.0, 2.0]",
        "df.loc[1, 'c'] = 'z'",
        "df.columns = list('bac')",
        "df.index = [1, 0]",
        "df['d'] = 1",
        "s[1] = 5",
    ],
)
def test_pandas(change):
    pd = pytest.importorskip("pandas")
    df = pd.DataFrame({"a": [0.0, np.nan], "b": [1, 2], "c": ["x", None]})
    scope = program("f = lambda x: (df, s)", df=df, s=pd.Series([1.0, np.nan]))
    reusable, guards = settled(scope["f"])
    assert reusable
    exec(change, scope)
    assert not guards.checks.hold()


def test_arrays_in_a_library_object():
    matrix = pytest.importorskip("scipy.sparse").csr_array(np.eye(3))
    reusable, guards = settled(lambda x: matrix @ x)
    matrix[0, 0] = 2
    assert reusable and not guards.checks.hold()


def test_a_module_imported_inside_f(tmp_path, monkeypatch, request):
    (tmp_path / "guarded_settings.py").write_text("k = 2.0")
    monkeypatch.syspath_prepend(tmp_path)
    request.addfinalizer(lambda: sys.modules.pop("guarded_settings"))
    f = program("def f(x):\n from guarded_settings import k\n return x * k")["f"]
    compiled = ag.jit(f, backend="numpy")
    for k in (3.0, 4.0):
        compiled(X)
        sys.modules["guarded_settings"].k = k
        np.testing.assert_array_equal(compiled(X), k * X)


def test_an_installed_package_is_scanned_like_a_script():
    installed = program("k = 2\ng = lambda x: x * k", __name__="lib.a", __file__="/site-packages/lib/a.py")
    _, guards = settled(program("f = lambda x: g(x)", g=installed["g"])["f"])
    installed["k"] = 3
    assert not guards.checks.hold()


def test_numpy_is_known_wherever_it_is_installed(monkeypatch):
    """As under `pip install --target`."""
    for name, module in list(sys.modules.items()):
        if name.startswith("numpy") and vars(module).get("__file__"):
            monkeypatch.setattr(module, "__file__", f"/target/{name}.py")
    compiled = ag.jit(ag.grad(program("f = lambda x: np.sum(np.tanh(x) * np.linspace(0, 1, 3))")["f"]))
    compiled(X)
    assert not runs(compiled)


def test_a_captured_xarray():
    a = pytest.importorskip("xarray").DataArray([1.0, 2.0, 3.0], coords={"t": [0, 1, 2]})
    compiled = ag.jit(program("f = lambda x: x * a.values + float(a.sel(t=1))", a=a)["f"], backend="numpy")
    assert [compiled(X).tolist() for _ in range(3)] == [[3, 6, 11]] * 3
    assert not runs(compiled)
    a[1] = 0
    assert compiled(X).tolist() == [1, 0, 9]


def test_nothing_to_check():
    assert not watched(ag.grad(np.sum), X).checks.source


@pytest.mark.parametrize(
    "change", ["del k", "del a.j", "del b['k']", "b = None", "c.clear()", "k = np.ones(2)"]
)
def test_hold_never_raises(change):
    scope = program(
        "k = 2; a = types.SimpleNamespace(j=2); b = {'k': 2}; c = [2]\nf = lambda: (k, a.j, b['k'], c[0])"
    )
    guards = watched(scope["f"])
    exec(change, scope)
    assert guards.checks.hold() is False


@pytest.mark.parametrize("name", ["x) or (True", "a'b\"\n", "class", "ﬁ", "{0}"])
def test_names_and_keys_stay_text(name):
    holder, table = types.SimpleNamespace(**{name: 1, "fi": 1}), {name: 1}
    guards = watched(lambda: (vars(holder), table))
    assert guards.checks.hold()
    for target in (vars(holder), table):
        target[name] = 2
        assert not guards.checks.hold()
        target[name] = 1


def test_scanning_runs_none_of_the_users_code():
    scope = program("""
        class A:
            k = property(lambda self: ran.append("property"))
            def __getattr__(self, name): ran.append(name)
            def __eq__(self, other): ran.append("eq")
        a, ran = A(), []
        f = lambda: a is None and (a.k, a.missing, a == a)
    """)
    assert watched(scope["f"]).checks.hold()
    assert scope["ran"] == []


def test_depth_and_cycles_are_free():
    last = first = types.SimpleNamespace(k=1)
    for _ in range(5 * sys.getrecursionlimit()):
        first = types.SimpleNamespace(rest=first)
    last.rest = first
    guards = watched(lambda: first is None and first.rest.k)
    assert guards.checks.hold()
    last.k = 2
    assert not guards.checks.hold()


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda: [0] * (checks.MAX_ENTRIES + 1), "1,000,000 entries"),
        (lambda: [[] for _ in range(checks.MAX_CHECKS + 1)], "50,000 variables"),
        (lambda: np.broadcast_to(0.0, 10**12), "1,024 MiB"),
    ],
)
def test_too_much_to_compare_runs_uncompiled(make, limit):
    captured = make()
    compiled = ag.jit(lambda x: len(captured))
    assert warns_once(compiled, f"{limit}.*as an array argument") == [len(captured)] * 4


def test_only_the_checks_keep_things_alive():
    scope = program("a = np.ones(3)\nf = lambda x: x * a")
    gc.disable()
    try:
        held, old = watched(scope["f"], X).checks, weakref.ref(scope["a"])
        scope["a"] = None
        assert old() is not None
        del held
        assert old() is None
    finally:
        gc.enable()


DRAWS = [
    ("", "np.random.rand()"),
    ("rand = np.random.randn", "rand()"),
    ("", "random.random()"),
    ("from random import gauss", "gauss(0, 1)"),
    ("rng = np.random.default_rng(0)", "rng.normal()"),
    ("rng = np.random.default_rng(0)", "rng.spawn(1)[0].normal()"),
    ("draw = np.random.default_rng(0).normal", "draw()"),
    ("rng = np.random.default_rng(0)\ndef draw(): return rng.normal()", "draw()"),
    ("a = types.SimpleNamespace(rng=[np.random.RandomState(0)])", "a.rng[0].rand()"),
    ("class A:\n rng = random.Random(0)\n def m(self): return self.rng.random()\na = A()", "a.m()"),
    ("bits = np.random.PCG64(0)", "np.random.Generator(bits).normal()"),
    ("seeds = np.random.SeedSequence(0)", "np.random.default_rng(seeds.spawn(1)[0]).normal()"),
    ("rng = random.Random(0)", "rng.gauss(0, 1)"),
    ("draw = random.Random(0).random", "draw()"),
    ("rng = random.SystemRandom()", "rng.random()"),
    ("", "np.random.default_rng().normal()"),
    ("from numpy.random import default_rng; seed = None", "default_rng(seed).normal()"),
    ("", "random.Random().random()"),
    ("from scipy import stats", "stats.norm.rvs()"),
    ("from scipy import stats", "stats.Normal().sample()"),
    ("", "np.random.RandomState().rand()"),
    ("seed = None", "np.random.RandomState(seed).rand()"),
    ("", "next(iter(random.random, 0))"),
    ("", "nn.Linear(1, 1).weight.detach()[0, 0]"),
]


@pytest.mark.parametrize(("setup", "draw"), DRAWS)
def test_each_call_draws_anew(setup, draw):
    compiled = ag.jit(program(f"{setup}\nf = lambda x: x * {draw}")["f"], backend="numpy")
    assert len({float(y[0]) for y in warns_once(compiled, "draws random.*as an argument")}) == 4


@pytest.mark.parametrize(("setup", "draw"), DRAWS[:-1])
@pytest.mark.parametrize("wrap", [lambda f: f, ag.jit])
def test_a_draw_that_examples_would_share_raises(setup, draw, wrap):
    with pytest.raises(RuntimeError, match="all examples would share"):
        wrap(ag.vmap(ag.grad(program(f"{setup}\nf = lambda x: x * {draw}")["f"])))(X)


def test_a_generator_set_on_one_of_scipys_distributions(monkeypatch):
    scope = program("from scipy import stats\nf = lambda x: x * stats.t.rvs(3)")
    monkeypatch.setattr(scope["stats"].t, "random_state", 4)
    assert len({float(y[0]) for y in warns_once(ag.jit(scope["f"], backend="numpy"), "2 it draws")}) == 4
    with pytest.raises(RuntimeError, match="all examples would share"):
        ag.vmap(scope["f"])(X)


def test_a_users_op_draws_for_each_example():
    rng = np.random.default_rng(0)
    noisy = ag.defop(lambda x: x + rng.normal(), None)
    assert len(set(ag.jit(ag.vmap(noisy), backend="numpy")(np.zeros(3)))) == 3


PURE = [
    ("", "np.random.default_rng(0).normal()"),
    ("a = types.SimpleNamespace(seed=0)", "np.random.default_rng(a.seed).normal()"),
    ("", "random.Random(0).random()"),
    ("seed = 3", "np.random.RandomState(0).rand() * np.random.RandomState(seed).rand()"),
    ("from scipy import stats", "stats.norm(0, 1).pdf(0.3) * stats.gamma(2, scale=3).mean()"),
    ("", "sum(map(math.sqrt, map(abs, [1, 2])))"),
    ("rng, noisy = np.random.default_rng(0), False", "(rng.normal() if noisy else 1)"),
    ("import sys; verbose = False", "(print(time.time(), file=sys.stderr) if verbose else 1)"),
    ("import logging; log = logging.getLogger('quiet')", "(log.debug('x') or 1)"),
    ("", "math.sqrt(2 * math.pi) * math.factorial(3)"),
    ("from scipy import special", "special.gammaln(3.0) * special.logsumexp([1, 2]) * special.comb(4, 2)"),
    ("from scipy import stats; d = stats.norm(1, 2)", "d.pdf(0) * stats.t.ppf(0.9, 3)"),
    ("from scipy import integrate, linalg", "integrate.quad(lambda t: t, 0, 1)[0] * linalg.det(np.eye(2))"),
    ("from scipy.interpolate import CubicSpline; s = CubicSpline([0, 1, 2], [0, 1, 4])", "s(0.5)"),
    ("@dataclasses.dataclass\nclass A: k: float = 2\na = A()", "dataclasses.replace(a, k=A(3).k).k"),
    ("@dataclasses.dataclass\nclass A: k: float = 2\na = A()", "dataclasses.asdict(a)['k']"),
    ("nodes = functools.cache(lambda n: np.polynomial.legendre.leggauss(n))", "nodes(3)[1]"),
    ("g = functools.lru_cache(8)(lambda n: n * g(n - 1) if n else 1)", "g(3)"),
    ("class A: k = functools.cached_property(lambda self: 2)\na = A()", "a.k"),
    ("g = functools.cache(lambda n: np.arange(n))", "g(x.argmax() + 1)"),
    ("memo = {}", "memo.setdefault('k', 2)"),
    ("import pandas as pd; df = pd.DataFrame({'a': [1.0, 2, 3], 'b': list('xyx')})", "df['a'].to_numpy()"),
    ("import pandas as pd; df = pd.DataFrame({'a': [1.0, 2, 3]})", "df.a.values / df['a'].std()"),
    ("import enum; E = enum.Enum('E', 'A B'); e = E.B", "(e.value if e is E.B else 0)"),
    ("import fractions, re; r = re.compile('a')", "float(fractions.Fraction(1, 2)) * len(r.findall('aa'))"),
    ("import datetime; d = datetime.date(2000, 1, 2)", "d.day"),
    ("import copy; a = {'k': [2]}", "copy.deepcopy(a)['k'].pop()"),
    ("def g():\n yield from range(3)", "sum(sorted(k * j for k, j in zip(g(), itertools.count())))"),
    ("def g():\n from scipy.special import erf\n return erf(1)", "g()"),
    ("import typing\nclass P(typing.NamedTuple): k: float", "P(2)._replace(k=3).k"),
]


@pytest.mark.parametrize(("setup", "factor"), PURE)
def test_pure_code_compiles(setup, factor):
    f = program(f"{setup}\nf = lambda x: x * {factor}")["f"]
    compiled = ag.jit(f, backend="numpy")
    for _ in range(2):
        np.testing.assert_allclose(compiled(X), f(X), rtol=1e-15)
    assert not runs(compiled)
    if "x." not in factor:
        np.testing.assert_allclose(ag.vmap(f)(X[None])[0], f(X), rtol=1e-15)


@pytest.mark.parametrize(
    ("setup", "read", "change"),
    [
        ("np.save(path, 2)", "np.load(path)", "np.save(path, 3)"),
        ("path.write_text('2')", "np.loadtxt(path)", "path.write_text('3')"),
        ("path.write_text('2')", "int(path.read_text())", "path.write_text('3')"),
        ("path.write_text('2')", "np.fromfile(path, sep=' ')", "path.write_text('3')"),
        ("import pandas; path.write_text('k\\n2')", "pandas.read_csv(path).k[0]", "path.write_text('k\\n3')"),
        ("", "(2 + os.path.exists(path))", "path.touch()"),
        ("os.environ['K'] = '2'", "float(os.environ['K'])", "os.environ['K'] = '3'"),
        ("os.environ['K'] = '2'", "float(os.getenv('K'))", "os.environ['K'] = '3'"),
        ("import contextvars; k = contextvars.ContextVar('k')", "k.get(2)", "k.set(3)"),
        ("k = 2", "globals()['k']", "k = 3"),
        ("import ctypes; k = ctypes.c_int(2)", "k.value", "k.value = 3"),
    ],
)
def test_the_world_outside_is_read_on_each_call(setup, read, change, tmp_path, monkeypatch):
    warnings.filterwarnings("ignore", "jit runs")
    monkeypatch.setenv("K", "")
    scope = program(f"{setup}\nf = lambda x: x * {read}", path=tmp_path / "k.npy")
    compiled = ag.jit(scope["f"], backend="numpy")
    assert [compiled(X)[0] for _ in range(3)] == [2, 2, 2]
    exec(change, scope)
    assert compiled(X)[0] == 3


@pytest.mark.parametrize(
    ("setup", "statement", "cause"),
    [
        ("", "time.perf_counter()", "calls perf_counter"),
        ("from datetime import datetime", "datetime.now()", "calls datetime.now"),
        ("", "np.datetime64('now')", "reads the clock"),
        ("import pandas as pd", "pd.Timestamp.now()", "reads the clock"),
        ("clock = functools.partial(time.time)", "clock()", "uses `clock`"),
        ("", "print(end='')", "calls print"),
        ("", "list(map(print, ['']))", "calls print"),
        ("", "next(iter(time.time, 0))", "calls time"),
        ("import sys", "list(map(sys.stderr.write, ['']))", "calls"),
        ("import logging; log = logging.Logger('loud')", "log.error('')", "calls"),
        ("rng = np.random.default_rng()", "rng.normal()", "draws"),
        ("", "np.random.rand()", "draws"),
        ("np.random.seed(0)", "np.random.seed(0)", "seeds a global generator"),
        ("a = []", "a.append(1)", "changes `a`"),
        ("a = types.SimpleNamespace(n=0)", "a.n += 1", "changes `n`"),
        ("a = iter([])", "list(a)", "uses `a`"),
    ],
)
def test_the_warning_names_the_line(setup, statement, cause):
    f = program(f"{setup}\ndef f(x):\n x = x + 1\n {statement}\n return x")["f"]
    warns_once(ag.jit(f, backend="numpy"), f"4 it {cause}")


def test_an_exact_type_test_gets_pythons_answer_or_raises():
    compiled = ag.jit(lambda x: 2 * x if type(x) is np.ndarray else x)
    assert [y[0] for y in warns_once(compiled, "compares type")] == [2] * 4
    with pytest.raises(TypeError, match="Use isinstance"):
        ag.jit(lambda x: print(type(x) in (int, float)))(1.0)


def test_a_profiler_is_put_back():
    profiler = cProfile.Profile()
    profiler.runcall(lambda: (ag.jit(np.sin, backend="numpy")(X), math.lgamma(2)))
    assert any("lgamma" in str(entry.code) for entry in profiler.getstats())


def test_another_threads_use_of_the_random_module_is_not_blamed_on_f():
    with ThreadPoolExecutor(1) as pool:
        elsewhere = ag.defop(lambda x: x + 0 * pool.submit(random.random).result(), None)
        assert ag.jit(elsewhere, backend="numpy")(X).tolist() == [1, 2, 3]


def test_np_random_is_watched_without_being_imported():
    source = """
        import sys, numpy as np, autograd_mini as ag
        ag.jit(ag.vmap(np.sin), backend="numpy")(np.ones(2))
        print("numpy.random" in sys.modules)
        ag.jit(lambda: np.random.{}, backend="numpy")()
    """
    for draw, warns in [("rand()", True), ("default_rng(0).normal()", False)]:
        command = [sys.executable, "-c", textwrap.dedent(source).format(draw)]
        run = subprocess.run(command, capture_output=True, text=True, check=True)
        assert (run.stdout.strip(), "draws random" in run.stderr) == ("False", warns)
