"""The class of an error, and nothing else, tells a user's mistake from a bug."""

import pytest

from stepswarm.planner.support import checks
from stepswarm.planner.support.errors import UserValueError
from stepswarm.scripts.main import main


def raising(kind):
    """A function that raises `kind` from a frame of one of our own modules."""
    names = vars(checks) | {"kind": kind}
    exec("def fail(*arguments, **options):\n    raise kind('no')", names)
    return names["fail"]


@pytest.mark.parametrize(("kind", "code"), [(UserValueError, 2), (ValueError, 1), (NotImplementedError, 1)])
def test_only_a_user_error_gets_one_line(kind, code, monkeypatch, capsys):
    monkeypatch.setattr("stepswarm.envs.MDP.solve", raising(kind))
    assert main(["solve", "FrozenLake-v1", "--discount", "0.9"]) == code
    shown = capsys.readouterr().err
    assert shown == "stepswarm: error: no\n" if code == 2 else "Traceback" in shown


@pytest.mark.parametrize("kind", [UserValueError, ValueError])
def test_only_a_bug_in_an_episode_gets_its_traceback(kind, monkeypatch, capsys):
    monkeypatch.setattr("stepswarm.agents.RandomAgent.act", raising(kind))
    assert main(["run", "FrozenLake-v1", "--agent", "random"]) == (1 if kind is ValueError else 2)
    shown = capsys.readouterr().err
    assert ("Traceback" in shown, "UserValueError" in shown) == (kind is ValueError, False)
