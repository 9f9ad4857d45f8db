"""What is compiled is the code that runs, whatever has happened to its file or to its functions."""

import importlib
import os
import subprocess
import sys

import gymnasium as gym
import pytest

from generated_envs import compiled, generate
from stepswarm.agents import StepSwarmAgent, run_episode
from stepswarm.envs import SimulatorError
from support import simulate

SAVER = """import gymnasium as gym
class Saver(gym.Env):
    action_space, observation_space = gym.spaces.Discrete(2), gym.spaces.Discrete(81)
    def reset(self, *, seed=None, options=None):
        self.t = self.saved = 0
        return 0, {}
    @property
    def payout(self):
        saved, target = self.saved, 40
        return saved - target
    def step(self, puts_by):
        self.t, self.saved = self.t + 1, self.saved + puts_by
        return self.t, self.payout if self.t == 80 else 0, self.t == 80, False, {}
"""
# Each function that a step may reach here computes `a - b`.
WAYS = """import collections, dataclasses, functools
import gymnasium as gym

def passing(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)
    return wrapper

@dataclasses.dataclass
class Box:
    made: int = dataclasses.field(default_factory=lambda a=2, b=1: a - b)

class Pair(collections.namedtuple("Pair", "a b")):
    @property
    def gap(self):
        a, b = self
        return a - b

class Thing:
    def __neg__(self, a=2, b=1):
        return a - b

class Ways(gym.Env):
    action_space = observation_space = gym.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None):
        self.thing, self.kept = Thing(), 0
        return 0, {}
    @property
    def getter(self, a=2, b=1):
        return a - b
    @getter.setter
    def setter(self, a, b=1):
        self.kept = a - b
    @staticmethod
    def static(a, b):
        return a - b
    @classmethod
    def shared(cls, a, b):
        return a - b
    @passing
    def wrapped(self, a, b):
        return a - b
    def step(self, action):
        {body}
        return 0, r, False, False, {}
"""
FUNCTIONS = {
    "r = self.getter": lambda names: names["Ways"].getter.fget,
    "self.setter = 2; r = self.kept": lambda names: names["Ways"].setter.fset,
    "r = self.static(2, 1)": lambda names: names["Ways"].static,
    "r = Ways.shared(2, 1)": lambda names: names["Ways"].shared.__func__,
    "r = self.wrapped(2, 1)": lambda names: names["Ways"].wrapped.__wrapped__,
    "r = -self.thing": lambda names: names["Thing"].__neg__,
    "r = Box().made": lambda names: names["Box"].__dataclass_fields__["made"].default_factory,
    "r = Pair(2, 1).gap": lambda names: names["Pair"].gap.fget,
}


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """A function from a text to its module."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(text):
        (tmp_path / "edited_env.py").write_text(text)
        importlib.invalidate_caches()
        return importlib.import_module("edited_env")

    yield load
    sys.modules.pop("edited_env", None)


def rewrite(module, text):
    """Edit the file, and return the names that it now defines."""
    with open(module.__file__, "w") as file:
        file.write(text)
    names = {"__name__": module.__name__}
    exec(compile(text, module.__file__, "exec"), names)
    return names


def play(env):
    return run_episode(env, StepSwarmAgent(env, seed=0, budget=4096), seed=0)


def reward_of(env):
    simulator, root = compiled(env)
    return simulate(simulator, root.state, [1]).rewards.item()


def test_a_file_edited_after_import_is_not_what_is_planned_on(imported):
    module = imported(SAVER)
    rewrite(module, SAVER.replace("saved - target", "target - saved"))
    assert play(module.Saver()).total_reward > 30


def test_a_reloaded_property_is_compiled_again(imported):
    module = imported(SAVER)
    assert play(module.Saver()).total_reward > 30
    names = rewrite(module, SAVER.replace("saved - target", "-1 * saved + target"))
    module.Saver.payout.fget.__code__ = names["Saver"].payout.fget.__code__
    episode = play(module.Saver())
    assert (episode.simulator, episode.total_reward > 30) == ("compiled", True)


@pytest.mark.parametrize("body", FUNCTIONS)
def test_new_code_is_noticed_however_its_function_is_reached(body, imported):
    module = imported(text := WAYS.replace("{body}", body))
    (env := module.Ways()).reset()
    assert reward_of(env) == 1
    names = rewrite(module, text.replace("a - b", "-a + b"))
    FUNCTIONS[body](vars(module)).__code__ = FUNCTIONS[body](names).__code__
    assert reward_of(env) == env.step(1)[1] == -1


def test_new_defaults_are_noticed(imported):
    module = imported(WAYS.replace("{body}", "r = self.getter"))
    (env := module.Ways()).reset()
    assert reward_of(env) == 1
    module.Ways.getter.fget.__defaults__ = (7, 1)
    assert reward_of(env) == 6


@pytest.mark.parametrize(
    ("body", "name", "method"),
    [
        ("r = 1 if self.tank else 5", "__bool__", lambda self: False),
        ("r = self.tank.level", "level", property(lambda self: 5)),
        ("r = 1 + 4 * (self.tank != self.tank)", "__eq__", lambda self, other: False),
    ],
    ids=["truth", "property", "generated"],
)
def test_a_method_that_a_class_gains_is_noticed(body, name, method, tmp_path):
    env = generate(tmp_path, body, "self.tank = Tank()")
    assert reward_of(env) == 1
    setattr(type(env.tank), name, method)
    assert reward_of(env) == env.step(1)[1] == 5


def test_an_edit_that_changes_no_code_is_compiled(imported):
    module = imported(text := WAYS.replace("{body}", "r = self.getter"))
    rewrite(module, "# A comment.\n\n" + text)
    (env := module.Ways()).reset()
    assert reward_of(env) == 1


def test_a_file_in_the_middle_of_an_edit_is_explained(imported):
    module = imported(SAVER)
    with open(module.__file__, "a") as file:
        file.write("def unfinished(")
    (env := module.Saver()).reset()
    with pytest.raises(SimulatorError, match="has changed since it was imported"):
        compiled(env)


class Asserting(gym.Env):
    action_space = observation_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        assert action in (0, 1), "pytest rewrites this"
        return 0, 3 * action, False, False, {}


def test_a_step_with_rewritten_asserts_is_compiled():
    (env := Asserting()).reset()
    assert reward_of(env) == 3


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["2", "2 --full"])
def test_autoreload_is_followed(mode, tmp_path):
    pytest.importorskip("IPython")
    (tmp_path / "saver.py").write_text(SAVER)
    edited = SAVER.replace("saved - target", "-1 * saved + target")
    play_cell = (
        "env = saver.Saver(); episode = run_episode(env, StepSwarmAgent(env, seed=0, budget=4096), seed=0)\n"
        "print('result', episode.simulator, episode.total_reward > 30, env.saved > 40)"
    )
    cells = [
        f"%load_ext autoreload\n%autoreload {mode}",
        "import os, saver; from stepswarm.agents import StepSwarmAgent, run_episode",
        play_cell,
        f"open('saver.py', 'w').write({edited!r}); os.utime('saver.py', (2**32, 2**32))",
        play_cell,
    ]
    script = (
        "from IPython.core.interactiveshell import InteractiveShell\n"
        f"for cell in {cells!r}: InteractiveShell.instance().run_cell(cell, store_history=True)"
    )
    variables = os.environ | {"IPYTHONDIR": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=variables, text=True)
    results = [line.split()[1:] for line in output.splitlines() if line.startswith("result")]
    assert results == [["compiled", "True", "True"], ["compiled", "True", "False"]]
