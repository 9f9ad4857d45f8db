"""Which source wins, what each takes, and that none of them does harm."""

import gymnasium as gym
import pytest

from stepswarm.agents import StepSwarmAgent
from stepswarm.scripts.benchmarks.problems import PROBLEMS
from stepswarm.scripts.benchmarks.rules import lqr
from stepswarm.scripts.benchmarks.yardstick.command import play
from stepswarm.scripts.benchmarks.yardstick.results import paired_gain


def decide(env, **settings):
    agent = StepSwarmAgent(env, seed=0, **settings)
    agent.act(*env.reset(seed=0))
    return agent.last_decision


@pytest.mark.parametrize(
    ("make", "source", "takers"),
    [
        (lambda: gym.make("Pendulum-v1"), "plan", {"plan", "sequence"}),
        (lambda: gym.make("FrozenLake-v1"), "table", {"table"}),
        (PROBLEMS["regulator"], "network", {"plan", "network", "race", "sequence"}),
    ],
)
def test_a_decision_names_its_source_and_accounts_for_every_step(make, source, takers):
    decision = decide(make())
    assert decision.source == source
    assert decision.steps_by_source.keys() - {"checks"} == takers
    assert sum(decision.steps_by_source.values()) == decision.simulated_steps
    assert min(decision.steps_by_source.values()) > 0


def test_an_optimal_policy_of_the_users_is_the_source():
    env = PROBLEMS["regulator"]()
    assert decide(env, policy=lqr(env), budget=4096).source == "policy"


@pytest.mark.parametrize(
    "sizes", [{"n_walkers": 100}, {"step_epochs": 5}, {"n_walkers": 50, "step_epochs": 8}], ids=str
)
def test_the_swarms_sizes_leave_learning_on(sizes):
    decision = decide(PROBLEMS["regulator"](), **sizes)
    assert decision.source == "network"
    if "n_walkers" in sizes:
        assert sum(decision.votes.values()) == sizes["n_walkers"]


@pytest.mark.slow
def test_the_swarms_sizes_shape_a_bodys_search():
    pytest.importorskip("mujoco")
    env = gym.make("HalfCheetah-v5")
    agent = StepSwarmAgent(env, seed=0, workers=1, n_walkers=24, step_epochs=3, budget=2048)
    observation, _ = env.reset(seed=0)
    agent.prepare(steps=125_000, progress=False)
    agent.act(observation)
    decision = agent.last_decision
    assert (decision.source, decision.depth, sum(decision.votes.values())) == ("network", 3, 24)


def gain(task, better, worse):
    returns = [[play(settings, (task, seed))[0] for seed in range(6)] for settings in (better, worse)]
    return paired_gain(*returns)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "without"),
    [
        ("Acrobot", "keeping"),
        ("Pendulum", "polishing"),
        ("RandomMDP", "pooling"),
        ("regulator", "actor"),
        ("regulator", "critic"),
        ("lost_sales", ("actor", "critic")),
    ],
    ids=str,
)
def test_the_default_is_no_worse_than_with_a_source_turned_off(task, without):
    assert not gain(task, {"budget": 8192}, {"budget": 8192, "without": without}).is_loss()


@pytest.mark.slow
@pytest.mark.parametrize("task", ["MountainCar", "Pendulum", "Taxi", "job_shop", "regulator", "battery"])
def test_ten_times_the_budget_is_no_worse(task):
    assert not gain(task, {"budget": 25_000}, {"budget": 2500}).is_loss()
