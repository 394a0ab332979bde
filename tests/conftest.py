import os

import pytest
from hypothesis import HealthCheck, settings

_common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=20, derandomize=True, **_common)
settings.register_profile("long", max_examples=1000, **_common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(params=["numpy", "native"])
def backend(request, monkeypatch):
    """Run a test once with each of jit's back ends as the default."""
    monkeypatch.setenv("AUTOGRAD_MINI_BACKEND", request.param)
    return request.param


@pytest.fixture
def traces(monkeypatch):
    """A function that says how many times jit has traced since it was last asked."""
    from autograd_mini.compiler import jit

    calls, traced_call = [], jit.TracedCall
    monkeypatch.setattr(jit, "TracedCall", lambda *args: calls.append(None) or traced_call(*args))
    return lambda: len([calls.pop() for _ in calls[:]])
