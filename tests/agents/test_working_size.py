"""Play at working size, against optimal or strong rules, and the sources that make it possible."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from stepswarm.agents import StepSwarmAgent
from stepswarm.envs import make_simulator
from stepswarm.planner import Settings
from stepswarm.planner.beliefs.model import Model
from stepswarm.planner.beliefs.plans import ConditionalPlans
from stepswarm.planner.limits.shield import shield_for
from stepswarm.planner.settings.context import Context
from stepswarm.scripts.benchmarks import zipkin
from stepswarm.scripts.benchmarks.partial_problems import Tiger
from stepswarm.scripts.benchmarks.working import command
from stepswarm.scripts.benchmarks.working.information import LightDark
from stepswarm.scripts.benchmarks.working.problems import PROBLEMS, Problem


class Shelves(gym.Env):
    """Put each box on a new shelf, or on one filled to the level named. An impossible move is fatal."""

    action_space, observation_space = Discrete(10), Box(0, np.inf, (11,), np.float64)

    def __init__(self, slip=0.0):
        self.slip = slip

    def deal(self):
        self.box = 2 + int(self.np_random.random() < 0.2)
        return np.append(self.shelves[:10], self.box)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shelves, self.time = np.zeros(11), 0
        return self.deal(), {}

    def step(self, level):
        self.time += 1
        is_wrong = level + self.box > 10 or (level > 0 and self.shelves[level] == 0)
        if is_wrong or self.np_random.random() < self.slip:
            return self.deal(), -100.0, True, False, {}
        self.shelves[level] -= level > 0
        self.shelves[level + self.box] += 1
        reward = self.box - 10.0 * (level == 0)
        return self.deal(), reward, self.time == 30, False, {}


def fullest_shelf(env):
    return lambda seen: max([0] + [level for level in range(1, 11 - int(seen[-1])) if seen[level]])


def captured(env):
    simulator = make_simulator(env)
    return simulator, simulator.capture(*env.reset(seed=0))


def test_fatal_moves_are_masked_unless_chance_decides_them():
    shield, n_steps = shield_for(*(found := captured(Shelves())), 1.0)
    root = shield.enter(found[1])
    assert np.flatnonzero(root.mask).tolist() == [0]
    outcome = shield.advance(root.state, np.zeros((1, 1, 1)), np.ones(1, np.int64), np.full((1, 1), 0.5))
    assert np.flatnonzero(outcome.masks[0]).tolist() == [0, root.observation[-1]]
    assert (n_steps > 0, outcome.n_trials) == (True, 10)
    assert shield_for(*captured(Shelves(slip=0.3)), 1.0)[0] is None
    assert shield_for(*captured(LightDark()), 1.0)[0] is None


def test_conditional_plans_reach_the_tigers_known_value():
    simulator, root = captured(Tiger())
    context = Context(simulator, Settings(), 0)
    context.set_budget(10**6)
    model = Model(context, context.codec.all_rows(3))
    assert model.build(root, 10)
    plans, table = ConditionalPlans(model, 0.95, context.rng), model.from_root(root)
    values = [plans.trial(table) for _ in range(40)]
    # The optimum is 19.37. The table's probabilities are sampled.
    assert values[-1] == pytest.approx(19.37, abs=3)
    assert plans.actions[plans.plan_at(table)] == Tiger.LISTEN


def test_a_belief_keeps_the_truth_where_the_noise_depends_on_the_state():
    agent = StepSwarmAgent(env := LightDark(), seed=0, budget=4096, without=("actor", "critic"))
    observation, _ = env.reset(seed=1)
    agent.act(observation)
    while env.place != 10:
        action = 3 if env.place <= 0 else 2 if env.place < 10 else 1
        agent.act(env.step(action)[0], played=action)
    (belief,) = agent.last_decision.belief.values()
    assert belief.mean == pytest.approx(10, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "n_seeds", "tolerance"),
    [
        ("pension", 1, 0.03),
        ("reservoir", 1, 0.02),
        ("supply_chain", 2, 0.08),
        ("joint_replenishment", 3, 0.03),
        ("tour", 1, 0.005),
        ("job_shop", 1, 0.01),
        ("light_dark", 3, 0.25),
    ],
)
def test_play_is_near_the_reference(name, n_seeds, tolerance):
    problem = PROBLEMS[name]
    reference = command.returns(problem, problem.reference, range(n_seeds)).mean()
    own = np.mean([command.plan(name, None, {}, seed)[0] for seed in range(n_seeds)])
    assert own >= reference - tolerance * abs(reference)


@pytest.mark.slow
def test_it_does_not_give_up_where_most_moves_are_fatal():
    problem = Problem(Shelves, fullest_shelf, fullest_shelf)
    total, n_steps = command.play(problem, lambda env: StepSwarmAgent(env, seed=0).act, 0)
    assert n_steps == 30
    assert total >= command.play(problem, fullest_shelf, 0)[0] - 10


@pytest.mark.slow
def test_a_gated_policy_is_saved_and_exported(tmp_path):
    torch = pytest.importorskip("torch")
    problem = PROBLEMS["joint_replenishment"]
    agent = StepSwarmAgent(env := problem.make(), seed=0)
    agent.prepare(*env.reset(seed=0), steps=3_000_000, progress=False)
    agent.save(tmp_path / "learnt.npz")
    policy = StepSwarmAgent(env, load=tmp_path / "learnt.npz").to_policy()
    reference = command.returns(problem, problem.reference, range(10)).mean()
    assert command.returns(problem, lambda _: policy, range(10)).mean() > 1.05 * reference
    stocks = np.outer(np.arange(6), env.unwrapped.rates).astype(np.float32)
    actions = policy.predict(stocks)[0]
    assert actions[0].all()
    assert not actions[-1].any()
    np.testing.assert_array_equal(policy.to_torch()(torch.tensor(stocks)).detach(), actions)


@pytest.mark.slow
def test_an_exported_policy_is_near_zipkins_optimum(monkeypatch):
    monkeypatch.setattr(zipkin, "PERIODS", 200_000)
    assert abs(zipkin.gap(4_000_000, 0, zipkin.Case("Poisson", 9, 2))) < 1.5


@pytest.mark.slow
def test_the_benchmark_trains_its_rival(capsys, monkeypatch):
    pytest.importorskip("sb3_contrib")
    monkeypatch.setattr(command, "PPO_FACTOR", 1)
    command.main(["--problems", "job_shop", "--episodes", "1", "--ppo", "--set", "budget=256"])
    *_, row = capsys.readouterr().out.splitlines()
    assert -3000 < float(row.split("|")[-2]) <= -597


@pytest.mark.slow
def test_prepare_evolves_a_policy_for_a_long_horizon_and_play_starts_from_it(tmp_path):
    problem = PROBLEMS["pension"]
    agent = StepSwarmAgent(env := problem.make(), seed=0)
    agent.prepare(*env.reset(seed=0), steps=30_000_000, progress=False)
    assert agent.training_steps <= 30_000_000
    agent.save(tmp_path / "learnt.npz")
    loaded = StepSwarmAgent(env, seed=0, load=tmp_path / "learnt.npz")
    policy = loaded.to_policy()

    def begin(env):
        policy.reset()
        return policy

    own, reference, naive = (
        command.returns(problem, rule, range(20)).mean() for rule in (begin, *problem[1:3])
    )
    assert own - naive > 0.9 * (reference - naive)
    observation, _ = env.reset(seed=0)
    np.testing.assert_allclose(loaded.act(observation), agent.act(observation), atol=0.02)
    assert loaded.last_decision.simulated_steps < 2_000_000
