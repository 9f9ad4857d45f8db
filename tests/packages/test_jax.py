"""JAX envs, against their own steps and against answers known by other means."""

import gymnasium as gym
import numpy as np
import pytest

from stepswarm.agents import StepSwarmAgent, run_episode
from stepswarm.agents.evaluation.entries.envs import EnvEntry
from stepswarm.envs import JaxEnv, make_simulator
from stepswarm.scripts.benchmarks import minatar, peers
from stepswarm.scripts.main import main

pytestmark = [pytest.mark.slow, pytest.mark.packages]


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


def make(name):
    pytest.importorskip("gymnax" if name.startswith("gymnax:") else "flax")
    return EnvEntry(name, {}).make()


def advance(simulator, states, actions, noise=None):
    actions = np.array(actions, float).reshape(len(actions), len(states), -1)
    noise = np.random.default_rng(0).random(actions.shape[:2]) if noise is None else noise
    return simulator.advance(states, actions, np.full(len(states), len(actions)), noise)


@pytest.mark.parametrize(
    "name", ["phys2d/CartPole-v1", "phys2d/Pendulum-v0", "tabular/CliffWalking-v0", "gymnax:Breakout-MinAtar"]
)
def test_one_call_equals_the_envs_own_steps_and_stops_at_the_end(name):
    env = make(name)
    env.reset(seed=0)
    simulator, space = make_simulator(env), env.action_space
    space.seed(0)
    root, actions, rewards = simulator.capture(), [space.sample() for _ in range(45)], []
    outcome = advance(simulator, root.state, actions)
    for action in actions:
        observation, reward, terminated, _, info = env.step(action)
        rewards.append(reward)
        if terminated:
            break
    assert (simulator.name, simulator.random) == ("jax", False)
    assert (outcome.steps.item(), outcome.ended.item()) == (len(rewards), terminated)
    np.testing.assert_allclose(outcome.rewards[:, 0], np.pad(rewards, (0, 45 - len(rewards))), 1e-3, 1e-3)
    np.testing.assert_allclose(
        simulator.observe(outcome.states)[0], info.get("final_observation", observation), 1e-3, 1e-3
    )


def test_the_cliff_is_walked_optimally_and_nothing_compiles_again(jax):
    env, compiled = make("tabular/CliffWalking-v0"), []
    agent = StepSwarmAgent(env, budget=4096)
    assert run_episode(env, agent, seed=0).total_reward == -13
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: compiled.append(event))
    assert run_episode(env, agent, seed=1).total_reward == -13
    assert not [event for event in compiled if "backend_compile" in event]


def test_the_hole_card_is_not_known():
    """Standing on 20 against a ten wins 55.4% of deals and loses 11.4%, by enumerating the dealer's draws."""
    env, means = make("tabular/Blackjack-v0"), []
    for hole in (1, 6):
        env.reset(seed=0)
        base = env.unwrapped
        hands = (np.pad(np.float32(cards), (0, 19)) for cards in ([10, hole], [10, 10]))
        base.state = base.state._replace(dealer_hand=next(hands), player_hand=next(hands))
        simulator = make_simulator(env)
        states = simulator.capture().state.repeat(4000)
        means.append(advance(simulator, states, np.zeros((1, 4000))).rewards.mean())
    assert list(simulator.hidden) == ["state.dealer_hand", "state.player_hand"]  # Only its sum is shown.
    assert means[0] == means[1] == pytest.approx(0.44, abs=0.08)


def coin(jax, new_key):
    def step(state, action, key):
        kept, used = jax.random.split(state["seed"])
        return {"seed": kept, "t": state["t"] + 1}, action == jax.random.bernoulli(used), state["t"] >= 39

    return JaxEnv(
        lambda key: {"seed": new_key(key), "t": 0}, step, gym.spaces.Discrete(2), lambda state: state["t"]
    )


@pytest.mark.parametrize("is_typed", [True, False])
def test_a_key_in_the_state_tells_the_planner_nothing(jax, is_typed):
    env = coin(jax, (lambda key: key) if is_typed else jax.random.key_data)
    assert run_episode(env, StepSwarmAgent(env, budget=64), seed=0).total_reward < 33


def test_a_hidden_parameter_is_drawn_anew_until_a_step_shows_it(jax):
    def step(state, action, key):
        place = state[0] + state[1] * action[0]
        return (place, state[1]), place, False

    env = JaxEnv(
        lambda key: (0.0, jax.random.uniform(key)), step, gym.spaces.Box(-1, 1, (1,)), lambda state: state[0]
    )
    env = gym.wrappers.TimeLimit(env, 9)
    env.reset(seed=0)
    simulator = make_simulator(env)
    before = advance(simulator, simulator.capture().state.repeat(60), np.ones((1, 60))).rewards
    simulator.advised(action := np.ones(1, np.float32))
    gain = env.step(action)[1]
    after = advance(simulator, simulator.capture().state.repeat(60), np.ones((1, 60))).rewards
    assert before.std() > 0.2
    np.testing.assert_allclose(after, 2 * gain, 1e-6)


def test_masks_costs_and_a_users_policy_are_heeded(jax):
    def step(place, action, key):
        return place + 1, 1.0 * action, place >= 5, {"cost": 1.0 * (action == 2)}

    def observe(place):
        return {"place": place, "action_mask": jax.numpy.array([True, True, True, place % 2 == 0])}

    env = JaxEnv(lambda key: 0, step, gym.spaces.Discrete(4), observe)
    assert (
        run_episode(env, StepSwarmAgent(env, budget=512, policy=lambda obs: 0), seed=0).actions == (3, 2) * 3
    )
    env.reset(seed=0)
    simulator = make_simulator(env)
    assert advance(simulator, simulator.capture().state.repeat(2), [[1, 2]]).costs.tolist() == [[0], [1]]


def test_a_state_that_is_held_outlives_many_others(jax):
    env = JaxEnv(
        lambda key: 0.0, lambda place, action, key: (place + action, 0.0, False), gym.spaces.Discrete(9)
    )
    env.reset(seed=0)
    simulator = make_simulator(env)
    roots, held = simulator.capture().state.repeat(5000), []
    for number in range(90):
        held.append(
            advance(simulator, roots, np.full((1, 5000), number % 9))
            .states[: 5000 if number < 30 else 1]
            .copy()
        )
    assert [simulator.observe(each[-1:])[0].item() for each in held] == [number % 9 for number in range(90)]
    assert len(simulator._device.pool.words) == 2**18


def test_new_parameters_are_followed():
    env = make("gymnax:CartPole-v1")
    env.reset(seed=0)
    simulator = make_simulator(env)
    simulator.capture()
    env.env_params = env.env_params.replace(force_mag=30.0, max_steps_in_episode=7)
    outcome = advance(simulator, (root := simulator.capture()).state, [1])
    np.testing.assert_allclose(outcome.features[0], env.step(1)[0], 1e-5)
    assert root.steps_left == 7


def test_the_adapter_names_a_wrong_step(jax):
    with pytest.raises(TypeError, match=r"step must return \(state, reward, terminated\)"):
        JaxEnv(lambda key: 0.0, lambda state, action, key: state, gym.spaces.Discrete(2))


def test_the_command_takes_a_gymnax_id(capsys):
    pytest.importorskip("gymnax")
    words = (
        "compare gymnax:Breakout-MinAtar --agents stepswarm random --episodes 2 --max-steps 40 --budget 1024"
    )
    assert main(words.split()) == 0
    assert "failed" not in capsys.readouterr().out


def test_mctx_really_plays():
    """Random play scores about a half."""
    pytest.importorskip("mctx")
    env = make("gymnax:Breakout-MinAtar")
    assert peers.time_episode(env, minatar.gumbel(env, 32, 4, 10), 0, 60).total_reward >= 4


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_recorded_series_is_continued_and_a_tariff_is_read(jax, is_recorded):
    entries = np.random.default_rng(0).normal(size=120)
    prices = jax.numpy.array(entries if is_recorded else np.tile(entries[:24], 5))

    def step(day, action, key):
        return day + 1, action * prices[day + 1], day >= 110

    env = JaxEnv(lambda key: 0, step, gym.spaces.Discrete(2), lambda day: prices[day])
    plan = StepSwarmAgent(env, budget=512).evaluate([1], env.reset(seed=0)[0])
    assert plan.total_reward == pytest.approx(entries[0 if is_recorded else 1])


def test_wear_that_steps_hide_is_a_belief(jax):
    def step(state, action, key):
        return (state[0] + 1, state[1] + jax.random.bernoulli(key, 0.3)), -1.0 * state[1], False

    env = gym.wrappers.TimeLimit(
        JaxEnv(lambda key: (0, 0), step, gym.spaces.Discrete(2), lambda state: state[0]), 20
    )
    agent = StepSwarmAgent(env, seed=0, budget=256)
    # Each reward is the wear before its step, and JAX's draws cannot be replayed, so it stays binomial.
    assert run_episode(env, agent, seed=0, max_steps=11).sees == "observations"
    assert agent.last_decision.belief["state[1]"] == pytest.approx((3, np.sqrt(2.1)), abs=0.4)
