"""Edge cases in a branch that no check reaches: the plan's reward is still the env's own."""

import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit

from expressions import Declined, Expression
from generated_envs import compiled, generate
from stepswarm.agents import StepSwarmAgent, run_episode
from stepswarm.envs import SimulatorError
from stepswarm.envs.simulators.compiled.tracing.inputs import Reader
from support import simulate

DATA = """
import pandas as pd
self.stamps = np.array([1_700_000_000_000_000_001, 1_700_000_000_000_000_100])
self.prices = pd.DataFrame({"price": [0.5, 1.5, 2.5, 3.5, 4.5]})
"""
SETTLEMENTS = {
    "isclose with infinity": "np.isclose(t, np.inf)",
    "argmax with NaN": "np.argmax(np.array([1.0, np.nan * t, 3.0]))",
    "digitize with NaN": "np.digitize(np.nan * t, [0, 1, 2])",
    "interp at a jump": "np.interp(t, [0, 80, 80], [0, 1, 5])",
    "nanosecond stamps": "(self.stamps[1] - self.stamps[0]) * t",
    "label in a window of rows": "self.prices['price'].iloc[t - 79 : t - 76][2]",
}


@pytest.mark.parametrize("name", SETTLEMENTS)
def test_the_last_steps_reward_is_the_envs_own(name, tmp_path):
    body = f"t = self.t + 1\ndone = t == 80\nr = float({SETTLEMENTS[name]}) if done else 0.0"
    env = generate(tmp_path, body, DATA)
    agent = StepSwarmAgent(env, seed=0, budget=1024)
    agent.act(*env.reset(seed=0))
    assert agent.evaluate([0] * 80).total_reward == sum(env.step(0)[1] for _ in range(80))


def test_no_number_is_close_to_infinity(tmp_path):
    body = """
    self.n = self.n + 1 if a == self.code[self.n] else 0
    done = self.n == len(self.code)
    if done:
        r = -1.0 if np.isclose(float(a), self.record) else 5.0
    """
    start = "self.n, self.record, self.code = 0, np.inf, (2, 1, 0, 1, 2, 0, 2, 2, 1, 0, 0, 1)"
    env = TimeLimit(generate(tmp_path, body, start), 14)
    agent = StepSwarmAgent(env, seed=0, budget=1024, simulator="compiled")
    observation, info = env.reset(seed=0)
    agent.act(observation, info)
    assert agent.evaluate(list(env.unwrapped.code), observation).total_reward == 5


def test_a_fractional_bound_of_a_draw_is_cut_as_numpy_cuts_it(tmp_path):
    """NumPy draws 0 or 1."""
    env = TimeLimit(generate(tmp_path, "r = float(self.np_random.integers(0, (self.n + 2) / 2))"), 10)
    agent = StepSwarmAgent(env, seed=0, simulator="compiled")
    env.reset(seed=0)
    assert agent.evaluate([1] * 10, scenarios=2000).total_reward == pytest.approx(5, abs=0.3)


@pytest.mark.parametrize("draw", ["binomial(self.gain, 0.5)", "integers(0, 1 + self.gain)"])
def test_a_fractional_count_is_cut_as_numpy_cuts_it(draw, tmp_path):
    """NumPy always draws 0, so the sure reward is better."""
    env = generate(tmp_path, f"r = float(self.np_random.{draw}) if a else 0.2\ndone = True")
    agent = StepSwarmAgent(env, seed=0, budget=2048, simulator="compiled")
    assert run_episode(env, agent, seed=0).total_reward == 0.2


@pytest.mark.parametrize(
    "body",
    [
        "self.n += self.n",
        "self.n = self.n * 1000 + 1",
        "self.v[a] += self.v[a]",
        "for _ in range(self.t):\n    self.n += self.n",
    ],
)
def test_a_whole_number_that_grows_fails_the_step_before_it_loses_a_digit(body, tmp_path):
    env = generate(tmp_path, body + "\nr = self.n % 7 + self.v[1] % 7", "self.v = [3, 3, 3]")
    simulator, root = compiled(env)
    rewards = simulate(simulator, root.state, [1] * 4).rewards[:, 0]
    assert rewards.tolist() == [env.step(1)[1] for _ in range(4)]
    with pytest.raises(SimulatorError, match=r"a whole number passes 2\*\*"):
        simulate(simulator, root.state, [1] * 52)


@pytest.mark.parametrize(
    ("text", "name", "small", "large"),
    [
        ("i % 10", "i", 7, 2**53 + 1),
        ("js[0] % 10", "js", np.array([7, 7, 7]), np.array([2**53 + 1, 7, 7])),
        ("js[0] % 10", "js", [7, 7, 7], [2**53 + 1, 7, 7]),
    ],
)
def test_a_parameter_that_becomes_huge_is_not_rounded(text, name, small, large, tmp_path):
    expression = Expression(tmp_path, text, is_state=False)
    assert expression.compiled({name: small}) == 7
    if isinstance(large, np.ndarray):
        with pytest.raises(Declined, match=r"past 2\*\*44"):
            expression.compiled({name: large})
    else:
        assert expression.compiled({name: large}) == 3


def test_counters_sums_and_normal_draws_need_no_checks(tmp_path):
    expression = Expression(tmp_path, "i + 1, float(js.sum() - j), RNG.normal(), RNG.integers(5), us + us")
    expression.compiled({"i": 1, "j": 2, "js": np.arange(3), "us": np.ones(3, np.uint8)})
    assert expression.failures == []


def test_argsort_fails_only_where_a_tie_is_read(tmp_path):
    expression = Expression(tmp_path, "np.argsort(xs)[0]")
    assert expression.compiled({"xs": np.array([2.0, 1.0, 2.0])}) == 1
    with pytest.raises(Declined, match="kind='stable'"):
        expression.compiled({"xs": np.array([1.0, 1.0, 2.0])})


SIZES_READ = []  # Each process has its own.


def test_a_large_table_is_not_read_again_for_each_checked_step(tmp_path, monkeypatch):
    read = Reader.read
    monkeypatch.setattr(
        Reader, "read", lambda self, stack: (SIZES_READ.append(self.size), read(self, stack))[1]
    )
    env = generate(tmp_path, "r = self.table[a] + self.t", "self.table = np.arange(10.0**5)")
    agent = StepSwarmAgent(env, seed=0, simulator="compiled")
    agent.act(*env.reset(seed=0))
    in_child = agent._simulator.remote.resume(lambda host: SIZES_READ)
    assert len(in_child) > 100
    assert sum(size >= 10**5 for size in in_child) <= 2
    assert sum(size >= 10**5 for size in SIZES_READ) <= 6
