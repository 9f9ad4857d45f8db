"""Each family's simulator against its real library. A family whose extra is not installed is skipped."""

import contextlib

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers

from plain_envs import Opaque
from stepswarm.agents import StepSwarmAgent, run_episode
from stepswarm.envs import check_simulator, make_simulator
from stepswarm.envs.simulators import hosted
from stepswarm.envs.simulators.base import StaleRoot
from stepswarm.envs.simulators.copy.features import stack_features
from stepswarm.envs.simulators.families.atari import LIFE_PENALTY
from support import first_decision, mean_return, simulate

ROLLOUT = (
    "HalfCheetah",
    "Hopper",
    "Walker2d",
    "Swimmer",
    "Ant",
    "Humanoid",
    "InvertedPendulum",
    "InvertedDoublePendulum",
)
OTHER_MUJOCO = ("HumanoidStandup", "Pusher", "Reacher")


@pytest.fixture(autouse=True)
def _away_from_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log file.


def make(package, name, **keywords):
    pytest.importorskip(package)
    return gym.make(name, **keywords)


def start(env, n_steps, seed=0):
    env.reset(seed=seed)
    env.action_space.seed(seed)
    for _ in range(n_steps):
        env.step(env.action_space.sample())
    return env


def paired_steps(env, n_steps, choose=None, **options):
    """(outcome, real result) for each step. The simulator is disturbed in between, and never corrected."""
    simulator = make_simulator(env, **options)
    root = simulator.capture()
    states = root.state
    for _ in range(n_steps):
        action = choose() if choose else env.action_space.sample()
        try:
            simulate(simulator, root.state, [env.action_space.sample()])
            outcome = simulate(simulator, states, [action])
        except StaleRoot:  # It has learnt of more that a step changes, and a search would start again.
            root = simulator.capture()
            outcome = simulate(simulator, root.state, [action])
        states, result = outcome.states, env.step(action)
        yield outcome, result
        if result[2] or result[3] or outcome.ended[0]:
            return


@pytest.mark.parametrize("name", ROLLOUT + OTHER_MUJOCO)
def test_mujoco_is_exact(name):
    env = start(Opaque(make("mujoco", f"{name}-v5")), 2)
    assert make_simulator(env).name == "mujoco"
    for outcome, (observation, reward, terminated, _, _) in paired_steps(env, 25):
        assert (outcome.rewards.item(), outcome.ended[0]) == (reward, terminated)
        np.testing.assert_array_equal(outcome.features, stack_features([observation]))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ROLLOUT),
        ("Hopper", {"healthy_reward": 3.0, "ctrl_cost_weight": 0.5, "terminate_when_unhealthy": False}),
        ("HalfCheetah", {"forward_reward_weight": -2.0, "frame_skip": 1}),
        ("Ant", {"include_cfrc_ext_in_observation": False, "contact_cost_weight": 0.1, "main_body": 2}),
        ("Ant", {"exclude_current_positions_from_observation": False, "healthy_z_range": (0.6, 0.7)}),
        ("Humanoid", {"include_cvel_in_observation": False, "contact_cost_range": (0.01, 0.02)}),
    ],
)
def test_rollout_agrees_with_the_env(name, options):
    env = start(make("mujoco", f"{name}-v5", **options), 2)
    env.unwrapped.model.opt.gravity[2] = -7
    simulator = make_simulator(env)
    assert simulator.name == "mujoco-rollout"
    for outcome, (observation, reward, terminated, _, _) in paired_steps(env, 30):
        assert (outcome.rewards.item(), outcome.ended[0]) == (pytest.approx(reward, abs=1e-5), terminated)
        np.testing.assert_allclose(outcome.features[0], observation, atol=1e-5)
        np.testing.assert_allclose(simulator.observe(outcome.states)[0], observation, atol=1e-5)


@pytest.mark.parametrize("name", ["Hopper-v5", "Ant-v5"])
def test_threads_change_no_result(name):
    env = make("mujoco", name)
    votes = [first_decision(env, budget=512, workers=workers).votes for workers in (1, 3)]
    assert votes[0] == votes[1]


def test_mujoco_pendulum_is_balanced():
    assert mean_return(make("mujoco", "InvertedPendulum-v5", max_episode_steps=60), [0], budget=512) == 60


@pytest.mark.parametrize("preprocessed", [False, True])
def test_atari_is_exact_without_sticky_actions(preprocessed):
    env = make("ale_py", "ALE/Boxing-v5", repeat_action_probability=0, frameskip=1 if preprocessed else 4)
    if preprocessed:
        env = wrappers.FrameStackObservation(wrappers.AtariPreprocessing(env), 4)
    for outcome, (_, reward, _, _, _) in paired_steps(start(env, 30), 40):
        assert outcome.rewards.item() == reward
        np.testing.assert_array_equal(outcome.features[0], env.unwrapped.ale.getRAM())


def test_sticky_actions_follow_our_noise_and_leave_the_emulator_alone():
    env = start(make("ale_py", "ALE/Boxing-v5"), 20)
    before, simulator = env.unwrapped.ale.cloneState(include_rng=True), make_simulator(env)
    states = simulator.capture().state.repeat(8)
    noise = np.random.default_rng(0).random((6, 4)).repeat(2, axis=1)
    memories = simulate(simulator, states, [2, 5, 3, 4, 2, 3], noise).features
    np.testing.assert_array_equal(memories[::2], memories[1::2])
    assert len(np.unique(memories, axis=0)) > 1
    assert env.unwrapped.ale.cloneState(include_rng=True).serialize() == before.serialize()


def test_a_lost_life_is_a_setback():
    env = start(make("ale_py", "ALE/Breakout-v5", repeat_action_probability=0), 0)
    outcome, (_, _, terminated, _, info) = list(paired_steps(env, 200, lambda: 1))[-1]
    assert (outcome.rewards.item(), info["lives"], terminated) == (-LIFE_PENALTY, 4, False)


def test_atari_workers_change_no_result():
    env, runs = make("ale_py", "ALE/Boxing-v5"), []
    for workers in (1, 2):
        with contextlib.closing(StepSwarmAgent(env, budget=128, workers=workers)) as agent:
            runs.append((run_episode(env, agent, seed=0, max_steps=8).actions, agent.last_decision.votes))
    assert runs[0] == runs[1]


@pytest.mark.parametrize("continuous", [False, True])
def test_lander_drift_in_flight(continuous):
    env = start(make("Box2D", "LunarLander-v3", continuous=continuous), 5)
    assert not make_simulator(env).exact
    # Engines are noisy, so the lander coasts.
    pairs = list(paired_steps(env, 30, lambda: np.zeros(2, np.float32) if continuous else 0))
    assert len(pairs) == 30
    for outcome, (observation, reward, _, _, _) in pairs:
        np.testing.assert_allclose(outcome.features[0], observation, atol=1e-3)
        assert outcome.rewards.item() == pytest.approx(reward, abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_the_landing_bonus_is_paid_but_never_early(seed):
    env = make("Box2D", "LunarLander-v3")
    from gymnasium.envs.box2d.lunar_lander import heuristic

    (observation, _), simulator = env.reset(seed=seed + 1), make_simulator(env)
    terminated, promises, states = False, [], []
    while not terminated:
        action = heuristic(env, observation)
        if observation[6] or observation[7]:
            # Many restores, which would run Box2D's own sleep timer up.
            outcome = simulate(simulator, simulator.capture().state.repeat(40), [action])
            promises.append(outcome.rewards.max() == 100)
        observation, reward, terminated, truncated, _ = env.step(action)
        assert not truncated
        if not terminated and observation[6] and observation[7]:
            states.append(simulator.capture().state)
    assert reward == 100
    assert not any(promises[:-3])
    assert simulate(simulator, states[-1], [0] * 40).rewards.max() == 100
    # A search restores each walker every few steps, which must not shake it awake.
    outcome = simulate(simulator, states[-20], [0] * 4)
    for _ in range(7):
        outcome = outcome if outcome.ended[0] else simulate(simulator, outcome.states, [0] * 4)
    assert outcome.rewards.max() == 100


def test_a_lander_that_falls_crashes_a_little_sooner_than_in_the_env():
    leads = []
    for seed in range(6):
        env = start(make("Box2D", "LunarLander-v3", gravity=-2.0), seed)
        simulator = make_simulator(env, sees="state")
        outcome = simulate(simulator, simulator.capture().state, [0] * 400)
        rewards = []
        is_over = False
        while not is_over:
            _, reward, is_over, _, _ = env.step(0)
            rewards.append(reward)
        assert outcome.rewards.min() == rewards[-1] == -100
        leads.append(len(rewards) - outcome.steps[0])
    assert min(leads) >= 0
    assert 1 <= max(leads) <= 10


def test_walker_drift():
    errors = []
    for seed in range(8):
        env = start(make("Box2D", "BipedalWalker-v3"), 15, seed)
        outcome, result = list(paired_steps(env, 5))[-1]
        errors.append(abs(outcome.features[0, :4] - result[0][:4]).max())
    assert np.median(errors) < 0.02


@pytest.mark.parametrize(
    "name", ["MiniGrid-DoorKey-5x5-v0", "MiniGrid-KeyCorridorS3R1-v0", "BabyAI-PickupLoc-v0"]
)
def test_minigrid_is_exact(name):
    env = start(make("minigrid", name), 3)
    base = env.unwrapped
    for outcome, (_, reward, terminated, _, _) in paired_steps(env, 150, sees="state"):
        assert outcome.rewards.item() == reward
        assert outcome.ended[0] == terminated
        ahead = base.grid.get(*base.front_pos)
        flags = ahead is not None and not ahead.can_overlap(), base.carrying is not None
        assert list(outcome.features[0, :6]) == [*base.agent_pos, *base.dir_vec, *flags]


def test_minigrid_is_solved():
    env = make("minigrid", "MiniGrid-DoorKey-6x6-v0")
    assert mean_return(env, [0], max_steps=30, budget=2048, sees="state") > 0.9


@pytest.mark.slow
def test_minigrids_partial_view_is_a_belief_and_a_full_view_or_a_fixed_map_is_not():
    env = make("minigrid", "MiniGrid-DoorKey-8x8-v0")
    assert "DoorKeyEnv.agent_pos" in first_decision(env, budget=64).belief
    from minigrid.wrappers import FullyObsWrapper

    for env in (FullyObsWrapper(gym.make("MiniGrid-DoorKey-8x8-v0")), gym.make("MiniGrid-Empty-8x8-v0")):
        decision = first_decision(env, budget=64)
        assert (decision.simulator, decision.belief) == ("minigrid", None)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_door_is_unlocked_from_a_partial_view(seed):
    assert mean_return(make("minigrid", "MiniGrid-DoorKey-6x6-v0"), [seed], max_steps=60) > 0.8


@pytest.mark.parametrize("sees", ["shown", "state"])
def test_the_landers_wind_is_known_only_if_granted(sees):
    env, outcomes = start(make("Box2D", "LunarLander-v3", enable_wind=True), 3), []
    for phase in (0, 40):
        env.unwrapped.wind_idx = phase
        simulator = make_simulator(env, sees=sees)
        outcomes.append(
            simulate(simulator, simulator.capture().state.repeat(2), [0] * 5, [0.2, 0.7]).features
        )
    assert np.array_equal(*outcomes) == ("LunarLander.wind_idx" in simulator.hidden) == (sees == "shown")
    assert np.array_equal(*outcomes[0]) == (sees == "state")


@pytest.mark.parametrize("name", ["LunarLander-v3", "BipedalWalker-v3"])
@pytest.mark.parametrize("sees", ["shown", "state"])
def test_ground_that_has_not_been_sensed_is_known_only_if_granted(name, sees):
    def ground(world):
        fixed = (body for body in world.bodies if body.mass == 0)
        return sorted(sorted(fixture.shape.vertices) for body in fixed for fixture in body.fixtures)

    def ground_of_copy(host, number):
        return ground(hosted.states_in(host, [number])[0].env_copy.base.world)

    env, copies = start(make("Box2D", name), 1), []
    world, shown = env.unwrapped.world, (8, 12) if "Lander" in name else (0, 9)
    for height in (4.0, 5.0):
        hill = world.CreateStaticBody()
        hill.CreateEdgeFixture(vertices=[(17, height), (18, height)])
        root = (simulator := make_simulator(env, sees=sees)).capture().state[0]
        copies.append(simulator.remote.resume(ground_of_copy, root.number))
        world.DestroyBody(hill)
    assert (copies[0] == copies[1]) == (sees == "shown")
    near = [edge for edge in ground(world) if shown[0] <= edge[0][0] and edge[1][0] <= shown[1]]
    assert near
    assert all(edge in copies[0] for edge in near)


def test_blackjack_does_not_see_the_face_down_card():
    env, decisions = gym.make("Blackjack-v1"), []
    for hidden in (6, 10):
        env.reset(seed=0)
        env.unwrapped.player, env.unwrapped.dealer = [10, 7], [10, hidden]
        agent = StepSwarmAgent(env, seed=0, budget=2048)
        agent.act((17, 10, 0))
        decisions.append(agent.last_decision.votes)
        assert env.unwrapped.dealer == [10, hidden]
    assert decisions[0] == decisions[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hand", "shown", "basic_strategy"), [([10, 10], 6, 0), ([10, 4], 5, 0), ([10, 3], 8, 1), ([5, 4], 10, 1)]
)
def test_blackjack_follows_basic_strategy(hand, shown, basic_strategy):
    env = gym.make("Blackjack-v1")
    env.reset(seed=0)
    env.unwrapped.player, env.unwrapped.dealer = hand, [shown, 10]
    assert StepSwarmAgent(env, seed=0).act((sum(hand), shown, 0)) == basic_strategy


@pytest.mark.parametrize("really_fickle", [False, True])
def test_the_fickle_passenger_is_drawn_anew(really_fickle):
    env = gym.make("Taxi-v4", fickle_passenger=True)
    env.reset(seed=0)
    base = env.unwrapped
    base.s, base.fickle_step = base.encode(0, 0, 4, 1), really_fickle
    simulator = make_simulator(env)
    noise = np.random.default_rng(0).random((1, 600))
    reached = simulate(simulator, simulator.capture().state.repeat(600), [0], noise).features[:, 0]
    assert np.mean(reached % 4 != 1) == pytest.approx(0.3, abs=0.06)


def test_car_racing_needs_forks_and_a_grant():
    env = start(make("Box2D", "CarRacing-v3"), 0)
    with pytest.raises(RuntimeError, match=r"CarRacing\.world.*get_state"):
        check_simulator(env, simulator="copy")
    with pytest.raises(RuntimeError, match=r'forks.*sees="state"'):
        check_simulator(env)


@pytest.mark.parametrize(
    ("package", "name"),
    [("Box2D", "LunarLander-v3"), ("minigrid", "MiniGrid-Empty-5x5-v0"), ("ale_py", "ALE/Pong-v5")],
)
def test_planning_while_recording_changes_nothing(package, name, tmp_path):
    pytest.importorskip("moviepy")
    env = make(package, name, render_mode="rgb_array")
    env = wrappers.RecordEpisodeStatistics(wrappers.RecordVideo(env, str(tmp_path / "videos")))
    twin, agent = gym.make(name), StepSwarmAgent(env, seed=0, budget=64)
    (observation, _), _ = env.reset(seed=0), twin.reset(seed=0)
    for _ in range(4):
        action = agent.act(observation)
        observation = env.step(action)[0]
        np.testing.assert_equal(observation, twin.step(action)[0])
    assert (len(env.env.recorded_frames), env.episode_lengths) == (5, 4)
    env.close()
