"""When an env is compiled and when it is copied, and that neither is ever silently wrong."""

import copy
import gc
import os
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers

from generated_envs import compiled, generate
from stepswarm.agents import CEMAgent, MCTSAgent, MPPIAgent, RandomShootingAgent, StepSwarmAgent, run_episode
from stepswarm.envs import SimulatorError, check_simulator, make_simulator
from stepswarm.envs.simulators.compiled.library import numbers
from stepswarm.envs.simulators.compiled.native import loading
from stepswarm.planner import Settings, Swarm
from stepswarm.scripts.benchmarks import compiling
from stepswarm.scripts.benchmarks.problems import PROBLEMS
from stepswarm.scripts.main import main
from support import first_decision, mean_return, simulate

SLOW = ("2048",)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=pytest.mark.slow) if n in SLOW else n for n in PROBLEMS]
)
def test_everyday_problems_compile_and_are_left_unchanged(name):
    env = PROBLEMS[name]()
    observation, info = env.reset(seed=0)
    agent, twin = StepSwarmAgent(env, seed=0, simulator="compiled", budget=32_768), copy.deepcopy(env)
    for _ in range(10):
        action = agent.act(observation, info)
        assert agent.last_decision.simulated_steps <= 32_768
        observation, reward, ended, _, info = env.step(action)
        assert reward == twin.step(action)[1]
        if ended:
            break


@pytest.mark.parametrize("name", compiling.CLASSIC)
def test_a_subclass_of_classic_control_follows_gymnasium(name):
    env = compiling.subclass(name)
    env.reset(seed=0)
    env.action_space.seed(0)
    simulator, root = compiled(env)
    states, ended = root.state, False
    for _ in range(40):
        outcome = simulate(simulator, states, [action := env.action_space.sample()])
        observation, reward, ended, _, _ = env.step(action)
        np.testing.assert_allclose(simulator.observe(states := outcome.states)[0], observation, atol=1e-6)
        assert (outcome.rewards.item(), outcome.ended.item()) == (pytest.approx(reward), ended)
        if ended:
            break


def test_it_plays_as_well_as_the_hand_written_kernel():
    name = "MountainCar-v0"
    assert mean_return(compiling.subclass(name), range(3)) > mean_return(gym.make(name), range(3)) - 8


@pytest.mark.parametrize("kind", [RandomShootingAgent, CEMAgent, MPPIAgent, MCTSAgent])
def test_every_planner_gets_it_and_obeys_masks(kind):
    env = PROBLEMS["job_shop"]()
    episode = run_episode(env, kind(env, budget=1024), seed=0)
    assert (episode.simulator, len(episode.actions)) == ("compiled", 40)


def test_wrappers_of_actions_and_rewards_are_compiled():
    class Taxed(gym.RewardWrapper):
        def reward(self, reward):
            return reward - 1

    env = wrappers.RescaleAction(gym.make("Pendulum-v1"), np.float32(0), np.float32(1))
    env = Taxed(wrappers.TransformReward(wrappers.ClipAction(env), lambda reward: 2 * reward))
    env.reset(seed=0)
    simulator, root = compiled(env)
    actions = np.float32([[0.1], [0.9], [0.5]])
    predicted = simulate(simulator, root.state, actions).rewards[:, 0]
    assert predicted == pytest.approx([env.step(action)[1] for action in actions])


def test_changed_parameters_are_honoured_with_no_compilation(tmp_path, monkeypatch):
    body = "r = -abs(a - self.goal) + TABLE[self.t, a] + GAIN * (a == 1)"
    body += " + (self.noise and self.np_random.random())"
    env = wrappers.TimeLimit(generate(tmp_path, body, "self.goal, self.noise = 0.0, 0.0"), 5)
    module, base = sys.modules[type(env.unwrapped).__module__], env.unwrapped
    module.TABLE[:], module.GAIN = 0, 0.0
    agent, (observation, _) = StepSwarmAgent(env, seed=0, sees="state"), env.reset(seed=0)
    assert agent.act(observation) == 0
    monkeypatch.setattr(loading, "_object_code", None)
    base.goal = 2
    assert agent.act(observation) == 2
    module.GAIN = 5.0
    assert agent.act(observation) == 1
    module.TABLE[0, 0] = 50
    assert (agent.act(observation), agent.last_decision.candidates[0].standard_error) == (0, 0)
    base.noise = 1.0
    assert (agent.act(observation), agent.last_decision.simulator) == (0, "compiled")
    assert agent.last_decision.candidates[0].standard_error > 0


def test_a_replaced_method_or_text_is_noticed(tmp_path):
    env = generate(tmp_path, "r = self.cost(a) * (1 if self.aim == 'up' else -1)", "self.aim = 'up'")
    agent = StepSwarmAgent(env, seed=0, budget=1024, simulator="compiled")
    assert agent.act(np.zeros(2)) == 2
    env.aim = "down"
    assert agent.act(np.zeros(2)) == 0
    env.cost = lambda action: abs(action - 1)
    assert agent.act(np.zeros(2)) == 1


class Corridor(gym.Env):
    """It counts its own steps, and keeps a total that nothing depends on."""

    action_space, observation_space = gym.spaces.Discrete(2), gym.spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.t = self.total = 0
        return 0, {}

    def step(self, action):
        self.place, self.t = min(5, max(0, self.place + 2 * action - 1)), self.t + 1
        self.total += self.place
        return self.place, float(self.place == 5), False, self.t >= 12, {"total": self.total}


def test_states_that_repeat_share_a_key_and_the_own_time_limit_is_read():
    env, roots = Corridor(), []
    env.reset(seed=0)
    simulator = make_simulator(env, simulator="compiled")
    for action in (1, 0, 1):
        env.step(action)
        roots.append(simulator.capture())
    assert [root.steps_left for root in roots] == [11, 10, 9]
    assert roots[0].key == roots[2].key != roots[1].key
    assert first_decision(env).expected_return == pytest.approx(8, abs=0.01)


@pytest.mark.parametrize(
    ("line", "cause", "remedy"),
    [
        ("r = np.fft.fft([a, 1]).real[0]", "it calls fft", "the usual NumPy functions"),
        ("r = len({a, self.t / 2})", "keys that depend on the state", "use an array"),
        ("self.seen.append(a); r = sum(self.seen)", "attribute seen", "a deque with maxlen"),
        ("r = any(self.np_random.random() < a for _ in range(3))", "may stop early", "make it a list"),
        ("r = isinstance(a or 0.5, int)", "an int or a float", "float"),
        ("Base.calls = a", "outside the env", "in the env's attributes"),
    ],
)
def test_what_cannot_be_compiled_is_copied_and_explained(line, cause, remedy, tmp_path):
    env = generate(tmp_path, line, "self.seen = []")
    assert first_decision(env, budget=64).simulator == "copy"
    with pytest.raises(SimulatorError, match=rf"generated_\d+\.py, line \d+: .*{cause}.*{remedy}"):
        first_decision(env, simulator="compiled")


def test_check_names_the_line(tmp_path, monkeypatch, capsys):
    env = generate(tmp_path, "r = np.fft.fft([a, 1]).real[0]")
    path = sys.modules[type(env).__module__].__file__
    with open(path) as file:
        number = next(number for number, line in enumerate(file, 1) if "np.fft" in line)
    monkeypatch.setitem(
        gym.registry, "Odd-v0", gym.envs.registration.EnvSpec("Odd-v0", type(env), None, False, 9)
    )
    assert main(["check", "Odd-v0"]) == 0
    assert f"{path}, line {number}: it calls fft" in capsys.readouterr().out
    assert main(["check", "Odd-v0", "--simulator", "compiled"]) == 2


def test_a_row_that_a_step_puts_in_two_places_is_refused(tmp_path):
    body = "self.rows[0][0] += a\nr = self.rows[1][0]\nself.rows = [self.rows[0]] * 2"
    with pytest.raises(SimulatorError, match="rows changes in place, and is shared"):
        compiled(generate(tmp_path, body, "self.rows = [[0], [0]]"))


def test_an_array_that_is_shared_and_changed_in_place_is_left_to_the_copy(tmp_path):
    env = generate(tmp_path, "self.v += a\nr = self.w[0]", "self.v = self.w = np.zeros(1)")
    decision = first_decision(wrappers.TimeLimit(env, 2), budget=256)
    assert (decision.simulator, decision.action) == ("copy", 2)


@pytest.mark.parametrize("test", ["a == 2", "self.t >= 70"], ids=["at once", "far from the first root"])
def test_a_wrong_kernel_gives_way_to_the_copy(test, tmp_path, monkeypatch):
    monkeypatch.setitem(numbers.FORMULAS, "tanh", lambda x: x)
    body = f"r = self.np_random.random()\nif {test}:\n    r += math.tanh(a + 1)"
    env = wrappers.TimeLimit(generate(tmp_path, body), 200)
    agent, (observation, _), names = StepSwarmAgent(env, seed=0, budget=2048), env.reset(seed=0), []
    while "copy" not in names and len(names) < 100:
        observation, *_ = env.step(agent.act(observation))
        names.append(agent.last_decision.simulator)
    assert (len(names) == 1, names[-1]) == (test == "a == 2", "copy")
    assert "the reward" in agent._simulator.not_compiled


def test_a_wrong_ending_is_found(tmp_path, monkeypatch):
    monkeypatch.setitem(numbers.FORMULAS, "greater", lambda x, y: x >= y)
    env = generate(tmp_path, "self.n += a\ndone = self.n > 30")
    with pytest.raises(SimulatorError, match="whether the episode ends"):
        first_decision(env, simulator="compiled")


def test_an_index_out_of_range_in_a_search_raises_as_the_env_would(tmp_path):
    env = generate(tmp_path, "self.n += a * 10**9\nr = TABLE[self.n, 0]")
    simulator, root = compiled(env)
    with pytest.raises(SimulatorError, match=r"line \d+: an index is out of range"):
        simulate(simulator, root.state, [1])
    with pytest.raises(SimulatorError, match="IndexError"):
        first_decision(env, sees="state")


def test_an_error_that_the_env_catches_is_left_to_the_copy_in_mid_search(tmp_path):
    body = "self.n += a\ntry:\n    r = 1 / (self.n - 45)\nexcept ZeroDivisionError:\n    r = 100"
    env = wrappers.TimeLimit(generate(tmp_path, body), 30)
    episode = run_episode(env, StepSwarmAgent(env, budget=1024), seed=0)
    assert (episode.simulator, episode.total_reward > 300) == ("copy", True)


@pytest.mark.parametrize("test", ["a", "r < a * (r + 1)"])
def test_a_loop_that_never_ends_fails_the_step(test, tmp_path):
    simulator, root = compiled(generate(tmp_path, f"while {test}:\n    r += 1"))
    with pytest.raises(SimulatorError, match=r"a loop (does not end|runs over 100,000 times)"):
        simulate(simulator, root.state, [1])


def test_any_numbers_at_all_are_safe_as_a_state(tmp_path):
    simulator, root = compiled(generate(tmp_path, "r = TABLE[self.n, self.t]\nself.n += a"))
    states = np.random.default_rng(0).choice(
        [np.nan, np.inf, -1e300, 2.0**40, 0.5], (64, root.state.shape[1])
    )
    with pytest.raises(SimulatorError, match="out of range"):
        simulate(simulator, states, [1])


def test_source_that_was_edited_after_import_is_not_compiled(tmp_path):
    env = generate(tmp_path, "r = a + 10")
    path = tmp_path / f"{type(env).__module__}.py"
    path.write_text(path.read_text().replace("a + 10", "a - 10"))
    assert "has changed since it was imported" in check_simulator(env).not_compiled


def test_secrets_are_drawn_anew_for_a_compiled_step(tmp_path):
    start = "self.cards = self.np_random.integers(2, size=40)"
    env = wrappers.TimeLimit(generate(tmp_path, "r = float(a == self.cards[self.t])", start), 30)
    for sees, is_right in (("shown", lambda total: total < 24), ("state", lambda total: total == 30)):
        episode = run_episode(env, StepSwarmAgent(env, budget=512, sees=sees, simulator="compiled"), seed=0)
        assert is_right(episode.total_reward)


def test_an_env_with_no_state_to_speak_of_is_not_taken_for_another(tmp_path):
    env = generate(tmp_path, "self.x, self.t = a, 0")
    agent, observation = StepSwarmAgent(env, seed=0, budget=256, simulator="compiled"), np.zeros(2)
    for time in range(40):
        agent.act(observation)
        observation = env.step(time % 3)[0]
    with pytest.raises(SimulatorError, match="belong to another env"):
        [agent.act(np.full(2, time)) for time in range(40)]


def test_threads_and_history_change_no_result():
    env, sizes = compiling.subclass("Pendulum-v1"), {"n_walkers": 5000, "step_epochs": 3}
    plain, shared, recorded = (
        first_decision(env, **sizes, **more) for more in ({}, {"workers": 2}, {"history": "full"})
    )
    assert plain.votes == shared.votes == recorded.votes
    assert recorded.tree.observations([1])[0].dtype == np.float32


def test_a_whole_path_replays_to_the_last_bit():
    env = compiling.subclass("Pendulum-v1")
    env.reset(seed=0)
    simulator = make_simulator(env)
    path = Swarm(simulator, settings=Settings(budget=2000), seed=0).run()
    assert path.rewards.tolist() == [env.step(each)[1] for each in simulator.codec.decode_all(path.actions)]


def test_a_deep_copy_outlives_its_original():
    env = Corridor()
    env.reset(seed=0)
    step = copy.deepcopy(compiled(env)[0].compiled)
    gc.collect()
    assert simulate(step, np.zeros((1, step.n_rows)), [1] * 6).rewards.sum() == 2


def test_the_choice_can_be_forced():
    assert first_decision(gym.make("CartPole-v1"), budget=64, simulator="copy").simulator == "copy"
    assert first_decision(gym.make("CartPole-v1"), simulator="compiled").simulator == "classic-control"
    with pytest.raises(SimulatorError, match="cannot be compiled"):
        StepSwarmAgent(gym.make("Blackjack-v1"), simulator="compiled")
    with pytest.raises(
        ValueError, match="simulator must be 'auto', 'compiled', 'copy', 'fork' or 'unguarded'"
    ):
        StepSwarmAgent(Corridor(), simulator="fast")


@pytest.mark.slow
def test_a_later_process_loads_the_step_unless_its_code_or_the_file_has_changed(tmp_path):
    module = type(generate(tmp_path, "r = twice(a)")).__module__
    script = f"""
import numpy as np, {module}
from stepswarm.envs import make_simulator
(env := {module}.Generated()).reset()
simulator = make_simulator(env)
simulator.verify(0)
step = np.ones((1, 1, 1)), np.ones(1, int), np.ones((1, 1))
print(simulator.advance(simulator.capture().state, *step).rewards.item())
"""

    def run():
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
        done = subprocess.run(
            [sys.executable, "-c", script], cwd=tmp_path, env=variables, capture_output=True, text=True
        )
        return float(done.stdout), "compiling the step of Generated" in done.stderr

    assert [run(), run()] == [(3, True), (3, False)]
    (stored,) = tmp_path.rglob("*.step")
    os.truncate(stored, 100)
    assert run() == (3, True)
    source = tmp_path / f"{module}.py"
    source.write_text(source.read_text().replace("2 * value", "7 * value"))
    assert run() == (8, True)


@pytest.mark.slow
def test_the_benchmark_runs(capsys):
    compiling.main(["reactor", "MountainCar-v0", "--seconds", "0.01"])
    assert "Subclass of MountainCar-v0" in capsys.readouterr().out
