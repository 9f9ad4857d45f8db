"""Each baseline against answers known independently, and the rules that bind every planner."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from plain_envs import Opaque, Strict
from stepswarm.agents import (
    CEMAgent,
    MCTSAgent,
    MPPIAgent,
    NotApplicableError,
    PolicyAgent,
    QLearningAgent,
    RandomAgent,
    RandomShootingAgent,
    StepSwarmAgent,
    ValueIterationAgent,
    run_episode,
)
from stepswarm.agents.baselines.planners.gaussian import coloured_noise
from support import action_values

PLANNERS = [RandomShootingAgent, CEMAgent, MPPIAgent, MCTSAgent]


def mean_return(env, agent, seeds):
    return np.mean([run_episode(env, agent, seed=seed, max_steps=500).total_reward for seed in seeds])


@pytest.mark.parametrize("kind", PLANNERS)
@pytest.mark.parametrize("drift", [False, True])
@pytest.mark.parametrize("budget", [1, 7, 300])
def test_planners_obey_masks_limits_and_budget(kind, drift, budget):
    env = gym.wrappers.TimeLimit(Strict(drift=drift), 12)
    agent = kind(env, seed=0, budget=budget, simulator="copy")  # Only a copy runs the env's own counter.
    (observation, info), over = env.reset(seed=1), False
    while not over:
        state = env.unwrapped.np_random.bit_generator.state
        action = agent.act(observation, info)
        decision = agent.last_decision
        assert Strict.simulated(agent) == decision.simulated_steps <= budget
        assert env.unwrapped.np_random.bit_generator.state == state
        assert action == next(iter(decision.votes))
        observation, _, terminated, truncated, info = env.step(action)
        over = terminated or truncated


class Target(gym.Env):
    """Pays for one action of a composed space, once."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Dict(
        dial=spaces.Box(2, 6, (1,)), key=spaces.Discrete(3, start=-1), bits=spaces.MultiBinary(2)
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        assert action in self.action_space
        reward = -abs(action["dial"][0] - 3) - abs(action["key"] + 1) - abs(action["bits"] - [1, 0]).sum()
        return 0, float(reward), True, False, {}


@pytest.mark.parametrize(("kind", "floor"), list(zip(PLANNERS, [-0.1, -0.05, -0.3, -2], strict=True)))
def test_planners_take_composed_actions(kind, floor):
    env = Target()
    assert mean_return(env, kind(env, budget=1500, horizon=1), range(3)) > floor


@pytest.mark.parametrize("kind", PLANNERS)
def test_planners_balance_the_pole_and_repeat_themselves(kind):
    env = gym.make("CartPole-v1", max_episode_steps=100)
    first, second = (run_episode(env, kind(env, budget=4096), seed=3) for _ in range(2))
    assert (first.total_reward, first.actions) == (100, second.actions)


@pytest.mark.parametrize("kind", PLANNERS)
def test_planners_take_a_model_and_a_value(kind):
    env = gym.make("Pendulum-v1")
    options = {
        "model": lambda seen, actions: (seen + actions, 0 * seen[:, 0]),
        "value": lambda seen: seen[:, 0],
    }
    assert kind(env, seed=0, horizon=1, budget=512, **options).act(env.reset(seed=0)[0]) > 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", [CEMAgent, MPPIAgent])
@pytest.mark.parametrize(
    ("name", "episodes", "floor"),
    [("MountainCar-v0", 10, -115), ("MountainCarContinuous-v0", 1, 94), ("Pendulum-v1", 3, -145)],
)
def test_the_default_horizon_suits_near_and_distant_rewards(kind, name, episodes, floor):
    env = gym.make(name)
    assert mean_return(env, kind(env), range(episodes)) > floor


@pytest.mark.parametrize("kind", [CEMAgent, MPPIAgent])
def test_a_rare_windfall_is_not_chased(kind):
    transitions, rewards = np.zeros((2, 3, 2, 3))
    transitions[0], rewards[0] = [[0, 1, 0], [0, 0.95, 0.05]], [[0, 1, 0], [0, -1, 10]]
    env = gym.make("stepswarm/Tabular-v0", transitions=transitions, rewards=rewards, terminal_states=[1, 2])
    assert sum(kind(env, seed=seed, budget=1000).act(*env.reset(seed=seed)) for seed in range(100)) <= 5


def test_one_huge_penalty_does_not_flatten_the_weights_of_mppi():
    def final_distance(penalty, seed):
        def model(positions, actions):
            moved = positions + 0.25 * actions
            return moved, np.where(abs(moved[:, 0]) > 1, penalty, -abs(moved[:, 0] - 0.75))

        env, position, distances = gym.make("MountainCarContinuous-v0"), np.zeros((1, 2)), []
        env.reset(seed=0)
        agent = MPPIAgent(env, seed=seed, budget=4096, model=model)
        for _ in range(20):
            position = model(position, agent.act(position[0])[None])[0]
            distances.append(abs(position[0, 0] - 0.75))
        return np.mean(distances)

    huge, mild = (np.mean([final_distance(penalty, seed) for seed in range(5)]) for penalty in (-1e6, -10))
    assert huge < 1.25 * mild


def test_mppi_takes_its_sizes_as_given():
    env = gym.make("Pendulum-v1")
    agent = MPPIAgent(env, n_samples=256, horizon=20)
    assert mean_return(env, agent, range(10)) >= -144.6
    agent.act(env.reset(seed=0)[0])
    assert agent.last_decision.simulated_steps == 256 * 20


def test_cem_swings_the_pendulum_up():
    env = gym.make("Pendulum-v1")
    assert mean_return(env, CEMAgent(env, budget=4096, horizon=20), range(10)) >= -144.6


@pytest.mark.parametrize("colour", [0, 1, 2])
def test_coloured_noise_has_the_stated_spectrum(colour):
    noise = coloured_noise((64, 4000), colour, np.random.default_rng(0))
    power = (abs(np.fft.rfft(noise, axis=0)) ** 2).mean(axis=1)
    assert noise.var() == pytest.approx(1, abs=0.03)
    assert np.polyfit(np.log(np.arange(1, 32)), np.log(power[1:32]), 1)[0] == pytest.approx(-colour, abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_mcts_converges_to_the_exact_action_values(seed):
    env = gym.make(
        "stepswarm/RandomMDP-v0", n_states=5, n_actions=3, sparsity=0.4, seed=seed, max_episode_steps=3
    )
    exact, errors = action_values(env, 3)[3, 0], []
    for budget in (1000, 1_000_000):
        agent = MCTSAgent(env, seed=0, budget=budget, exploration=8)
        action = agent.act(*env.reset(seed=0))
        errors.append(max(abs(agent.action_values[each] - exact[each]) for each in range(3)))
    assert (action, errors[1] < errors[0]) == (exact.argmax(), True)
    assert errors[1] < 0.02


@pytest.mark.parametrize("name", ["CartPole-v1", "stepswarm/Chain-v0"])
def test_mcts_reuses_the_subtree_until_a_reset(name):
    env = gym.make(name)
    agent, visits = MCTSAgent(env, seed=0, budget=4096, horizon=8), []
    for resets in (True, False, True):
        observation = env.reset(seed=0)[0] if resets else env.step(agent.last_decision.action)[0]
        agent.act(observation)
        visits.append(sum(agent.last_decision.votes.values()))
    assert visits[1] > 1.1 * max(visits[0], visits[2])


@pytest.mark.parametrize("name", ["FrozenLake-v1", "stepswarm/RiverSwim-v0", "Taxi-v4"])
def test_value_iteration_is_optimal_for_the_time_left(name):
    env = gym.make(name, max_episode_steps=25)
    exact, agent = action_values(env, 25), ValueIterationAgent(env)
    for seed in range(10):
        state, _ = env.reset(seed=seed)
        for left in range(25, 0, -1):
            action = agent.act(state)
            assert exact[left, state, action] == pytest.approx(exact[left, state].max(), abs=1e-6)
            state, _, terminated, _, _ = env.step(action)
            if terminated:
                break


class OwnTable(gym.Env):
    observation_space = action_space = spaces.Discrete(2)

    def __init__(self):
        self.P = {
            0: {0: [(1, 0, 1, True)], 1: [(1, 1, 0, False)]},
            1: {0: [(1, 0, 5, True)], 1: [(1, 1, 0, False)]},
        }

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return 0, {}

    def step(self, action):
        _, self.state, reward, terminated = self.P[self.state][action][0]
        return self.state, reward, terminated, False, {}


def test_value_iteration_reads_a_users_table_and_sees_it_change():
    env = OwnTable()
    agent = ValueIterationAgent(env)
    assert run_episode(env, agent).actions == (1, 0)
    env.P[0][0] = [(1, 0, 9, True)]
    assert run_episode(env, agent).actions == (0,)
    cliff = gym.make("CliffWalking-v1")
    assert run_episode(cliff, ValueIterationAgent(cliff)).total_reward == -13


@pytest.mark.parametrize(
    ("kind", "make", "reason"),
    [
        (ValueIterationAgent, lambda: gym.make("CartPole-v1"), "no transition table"),
        (ValueIterationAgent, lambda: Opaque(gym.make("FrozenLake-v1")), "Opaque wrapper"),
        (ValueIterationAgent, lambda: gym.make("Taxi-v4", fickle_passenger=True), "more than its table"),
        (QLearningAgent, lambda: gym.make("CartPole-v1"), "discrete observations"),
        (QLearningAgent, lambda: gym.make("Pendulum-v1"), "discrete actions"),
    ],
)
def test_what_is_not_applicable_says_why(kind, make, reason):
    with pytest.raises(NotApplicableError, match=reason):
        kind(make())


def test_q_learning_trains_once_on_a_copy():
    env = gym.wrappers.RecordEpisodeStatistics(gym.make("CliffWalking-v1", render_mode="rgb_array"))
    env.reset(seed=0)
    env.render()
    agent = QLearningAgent(env, seed=0, training_steps=20_000)
    assert (mean_return(env, agent, range(2)), env.episode_count) == (-13, 2)


def test_q_learning_takes_its_stated_steps_and_obeys_masks():
    class Counting(QLearningAgent):
        def _train(self, env):
            before = Strict.calls()
            super()._train(env)
            self.n_calls = Strict.calls() - before

    env = gym.wrappers.TimeLimit(Strict(), 12)
    episode = run_episode(env, agent := Counting(env, seed=0, training_steps=1001), seed=0)
    assert (agent.n_calls, episode.training_steps) == (1001, 1001)


def test_q_learning_on_tuples():
    env = gym.make("Blackjack-v1")
    agent = QLearningAgent(env, seed=0, training_steps=20_000)
    assert (agent.act((20, 10, 0)), agent.act((9, 10, 0))) == (0, 1)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (CEMAgent, {"horizon": 0}, "horizon"),
        (CEMAgent, {"n_samples": 100, "horizon": 10, "budget": 999}, "needs 1,000 steps"),
        (MPPIAgent, {"temperature": 0}, "temperature"),
        (MCTSAgent, {"horizn": 3}, "horizn"),
        (PolicyAgent, {"policy": 3}, "policy must be a function"),
    ],
)
def test_mistakes_are_named(kind, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kind(gym.make("CartPole-v1"), **options)


@pytest.mark.parametrize("kind", PLANNERS)
def test_a_nan_reward_is_refused(kind):
    env = gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: np.nan)
    with pytest.raises(ValueError, match="NaN"):
        kind(env, budget=64).act(*env.reset(seed=0))


def test_predict_takes_one_observation_or_a_batch_of_one():
    env = gym.make("Blackjack-v1")
    agent = RandomAgent(env)
    assert agent.predict((10, 3, 0))[0] in (0, 1)
    assert agent.predict(tuple(np.array([[10], [3], [0]])))[0].shape == (1,)
    with pytest.raises(ValueError, match="given 2 observations"):
        agent.predict(tuple(np.ones((3, 2), int)))


@pytest.mark.parametrize(
    ("name", "kind", "floor"),
    [
        ("CartPole-v1", StepSwarmAgent, 30),
        ("Pendulum-v1", MPPIAgent, -350),
        ("CliffWalking-v1", ValueIterationAgent, -13),
    ],
)
def test_our_agents_work_in_stable_baselines(name, kind, floor):
    evaluation = pytest.importorskip("stable_baselines3.common.evaluation")
    env = pytest.importorskip("stable_baselines3.common.monitor").Monitor(
        gym.make(name, max_episode_steps=30)
    )
    env.reset(seed=0)
    returns, _ = evaluation.evaluate_policy(
        kind(env, seed=0), env, n_eval_episodes=2, return_episode_rewards=True
    )
    assert len(returns) == 2
    assert min(returns) >= floor


@pytest.mark.parametrize("name", ["FrozenLake-v1", "Pendulum-v1"])
def test_a_stable_baselines_model_plays_as_it_does_there(name):
    library = pytest.importorskip("stable_baselines3")
    model = library.PPO("MlpPolicy", gym.make(name), n_steps=64, seed=0, device="cpu").learn(64)
    env = gym.make(name)
    episode = run_episode(env, PolicyAgent(env, policy=model), seed=7)
    model.env.seed(7)
    evaluation = pytest.importorskip("stable_baselines3.common.evaluation")
    (total,), (length,) = evaluation.evaluate_policy(model, model.env, 1, return_episode_rewards=True)
    assert (episode.total_reward, episode.steps, episode.training_steps) == (pytest.approx(total), length, 64)
    with pytest.raises(NotApplicableError, match="action_space"):
        PolicyAgent(gym.make("CartPole-v1"), policy=model)
