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
