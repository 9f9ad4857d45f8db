import pytest

from stepswarm.envs.simulators import choice
from stepswarm.envs.simulators.isolation import child


@pytest.fixture(params=["copy", pytest.param("compiled", marks=pytest.mark.slow)])
def either_way(request, monkeypatch):
    """Run a test on copies alone, and again with steps compiled if they can be. Gives the possible names."""
    if request.param == "copy":
        monkeypatch.setattr(choice, "CompilingSimulator", choice.GeneralSimulator)
    return "copy", request.param


@pytest.fixture(params=["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def either_child(request, monkeypatch):
    """Run a test with a forked child process, and again with a spawned one."""
    if request.param == "spawn":
        monkeypatch.setattr(child, "can_fork", lambda packages: False)
    return request.param
