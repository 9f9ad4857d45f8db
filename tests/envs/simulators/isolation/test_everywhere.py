"""The child process with each family of envs, and in each kind of program."""

import copy
import pickle
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest

from plain_envs import Opaque, SlipperyGrid
from secret_envs import FACE_DOWN, PRICES, Guess
from stepswarm.agents import ModelBasedAgent, StepSwarmAgent, compare, run_episode
from stepswarm.envs import make_simulator
from stepswarm.envs.simulators.isolation import child
from stepswarm.scripts.benchmarks.limits import set_pendulum
from stepswarm.scripts.benchmarks.problems import PROBLEMS
from support import simulate

FAMILIES = {
    "Reacher-v5": "mujoco",
    "LunarLander-v3": "Box2D",
    "BipedalWalker-v3": "Box2D",
    "ALE/Pong-v5": "ale_py",
    "MiniGrid-DoorKey-5x5-v0": "minigrid",
    "Blackjack-v1": "gymnasium",
    "Taxi-v4": "gymnasium",
}


def votes(make, **settings):
    env = make()
    with closing(StepSwarmAgent(env, seed=0, **{"budget": 128} | settings)) as agent:
        observation, info = env.reset(seed=0)
        found = []
        for _ in range(2):
            observation, _, terminated, _, info = env.step(agent.act(observation, info))
            found.append(agent.last_decision.votes)
            if terminated:
                break
    return found


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_a_spawned_child_a_fork_and_this_process_decide_alike(name, monkeypatch):
    pytest.importorskip(FAMILIES[name])
    sees = "state" if "MiniGrid" in name else "shown"
    unguarded, forked = (
        votes(lambda: gym.make(name), simulator=way, sees=sees) for way in ("unguarded", "copy")
    )
    monkeypatch.setattr(child, "can_fork", lambda packages: False)
    assert unguarded == forked == votes(lambda: gym.make(name), simulator="copy", sees=sees)


@pytest.mark.slow
@pytest.mark.parametrize("make", [PROBLEMS["lost_sales"], PROBLEMS["job_shop"], FACE_DOWN["in_a_frame"]])
def test_a_spawned_child_checks_a_compiled_step_and_draws_its_secrets_as_a_fork_does(make, monkeypatch):
    forked = votes(make, simulator="compiled", budget=2048)
    monkeypatch.setattr(child, "can_fork", lambda packages: False)
    assert forked == votes(make, simulator="compiled", budget=2048)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make", [*list(FACE_DOWN.values())[:3], *(each[0] for each in list(PRICES.values())[:2])]
)
def test_what_an_episode_has_shown_outlasts_the_child(make):
    def known_at_the_end(ends_child):
        env = make()
        agent = StepSwarmAgent(env, seed=0, budget=128, simulator="copy")
        observation, info = env.reset(seed=0)
        for step in range(6):
            if ends_child and step in (2, 3):
                agent.close()
            observation, _, _, _, info = env.step(agent.act(observation, info))
        assert agent._simulator.remote.generation == 1 + 2 * ends_child
        return [each.mean.tolist() for each in agent.last_decision.belief.values()]

    assert known_at_the_end(True) == known_at_the_end(False)


class Belief:
    number = 3

    def __call__(self, env, rng):
        env.unwrapped.number = self.number


@pytest.mark.usefixtures("either_child")
def test_a_resample_that_the_user_updates_is_followed():
    env, belief = Guess(), Belief()
    env.reset(seed=0)
    simulator = make_simulator(env, resample=belief, simulator="copy")
    for belief.number in (3, 5):
        root = simulator.capture()
        paid = [simulate(simulator, root.state, [guess]).rewards.item() for guess in range(8)]
        assert np.argmax(paid) == belief.number


def no_order(observation):
    return 0


def no_worth(observation):
    return 0.0


AGENTS = {
    "learning": (StepSwarmAgent, PROBLEMS["lost_sales"], {"budget": 8192}),
    "advised": (
        StepSwarmAgent,
        PROBLEMS["lost_sales"],
        {"budget": 2048, "policy": no_order, "value": no_worth},
    ),
    "a body": (StepSwarmAgent, lambda: gym.make("HalfCheetah-v5"), {"budget": 2048}),
    "a twin": (
        StepSwarmAgent,
        lambda: gym.make("Pendulum-v1"),
        {"sync": set_pendulum, "adapt": {"g": (5, 15)}},
    ),
    "model-based": (ModelBasedAgent, lambda: gym.make("FrozenLake-v1"), {"budget": 512}),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", AGENTS)
def test_any_agent_can_be_pickled_and_copied(name):
    pytest.importorskip("mujoco")
    kind, make, settings = AGENTS[name]
    agent = kind(env := make(), seed=0, **settings)
    run_episode(make() if "sync" in settings else env, agent, seed=0, max_steps=2)
    for twin in (pickle.loads(pickle.dumps(agent)), copy.deepcopy(agent)):
        assert twin.act(*twin.env.reset(seed=1)) in env.action_space


@pytest.mark.slow
@pytest.mark.parametrize("make", [SlipperyGrid, lambda: Opaque(gym.make("Pendulum-v1"))])
def test_parallel_jobs_give_the_returns_of_one(make):
    options = {
        "episodes": 4,
        "budgets": 128,
        "max_steps": 5,
        "settings": {"simulator": "copy"},
        "progress": False,
    }
    one, two = (compare({"env": make}, ["stepswarm"], jobs=jobs, **options).rows()[0] for jobs in (1, 2))
    assert (two["returns"], len(one["returns"])) == (one["returns"], 4)


CELLS = [
    """
import dataclasses, enum, functools, json
import gymnasium as gym
from stepswarm.agents import StepSwarmAgent
from stepswarm.envs.simulators.isolation import child
if KIND == "spawn":
    child.can_fork = lambda packages: False

class Side(enum.Enum):
    LEFT, RIGHT = -1, 1

@dataclasses.dataclass
class Config:
    goal: int = 3

CONFIG = Config()

@functools.cache
def side(action):
    return list(Side)[action]

def worth(x):
    return -abs(x - CONFIG.goal)

class Walk(gym.Env):
    action_space = observation_space = gym.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None):
        self.x, self.last = 0, Side.LEFT
        return 0, {}
    def step(self, action):
        self.last = side(action)
        self.x = json.loads(json.dumps(self.x + (1 if self.last is Side.RIGHT else -1)))
        print("step")
        with open("log.txt", "a") as file:
            file.write("step")
        return action, worth(self.x), False, False, {}

env = gym.wrappers.TimeLimit(Walk(), 9)
agent, start = StepSwarmAgent(env, seed=0, budget=256), env.reset(seed=0)
print(agent.act(*start))
""",
    "CONFIG.goal = -3\nprint(agent.act(*start))",
    "def worth(x):\n    return -abs(x + CONFIG.goal)\nprint(agent.act(*start))",
]


@pytest.mark.slow
def test_a_notebooks_env_is_followed_from_cell_to_cell(tmp_path, either_child):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    cells = [nbformat.v4.new_code_cell(text) for text in (f"KIND = {either_child!r}", *CELLS)]
    notebook = nbformat.v4.new_notebook(cells=cells)
    nbclient.NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [each for cell in notebook.cells for each in cell.outputs if each.get("name") == "stdout"]
    assert ([each["text"] for each in outputs], list(tmp_path.iterdir())) == (["1\n", "0\n", "1\n"], [])
