import pytest

from stepswarm.envs.simulators import choice


@pytest.fixture(params=["copy", pytest.param("compiled", marks=pytest.mark.slow)])
def either_way(request, monkeypatch):
    """Run a test on copies alone, and again with steps compiled if they can be. Gives the possible names."""
    if request.param == "copy":
        monkeypatch.setattr(choice, "CompilingSimulator", choice.GeneralSimulator)
    return "copy", request.param
