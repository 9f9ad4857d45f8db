"""The planner without an episode loop, its history tree, and what a decision says about its search."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plain_envs import Opaque
from stepswarm.envs import make_simulator
from stepswarm.planner import Decision, RootWalker, Settings, StepSwarm, StepToBest, Swarm
from support import Line, action_values, first_decision

DETERMINISTIC = [
    "CartPole-v1",
    "Pendulum-v1",
    "Acrobot-v1",
    "MountainCar-v0",
    "MountainCarContinuous-v0",
    "Taxi-v4",
]


def started(env, seed=0):
    env = gym.make(env) if isinstance(env, str) else env
    env.reset(seed=seed)
    return env, make_simulator(env)


def replay(env, simulator, path):
    """The return, last observation and last flags of really playing `path`, which must not pass an ending."""
    total, flags = 0.0, [False, False]
    for action in simulator.codec.decode_all(path.actions):
        assert not any(flags)
        observation, reward, *flags, _ = env.step(action)
        total += reward
    return total, observation, flags


@pytest.mark.parametrize("name", DETERMINISTIC)
def test_one_long_search_replays_exactly_to_the_end_of_the_episode(name):
    env, simulator = started(name)
    path = Swarm(simulator, settings=Settings(n_walkers=128), seed=0).run()
    total, _, flags = replay(env, simulator, path)
    assert (total, flags[0], any(flags)) == (path.total_reward, path.ended, True)
    assert name != "CartPole-v1" or total == 500


@pytest.mark.parametrize("planner", [StepSwarm, StepToBest])
@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "Taxi-v4"])
def test_a_run_replays_exactly(planner, name):
    env, simulator = started(name)
    run = planner(simulator, Settings(budget=2048), seed=0).run()
    total, observation, flags = replay(env, simulator, run.path)
    assert total == run.path.total_reward == run.root_walker.score
    np.testing.assert_allclose(observation, run.root_walker.observation, atol=1e-6)
    assert any(flags)
    assert run.stopped_by == ("ending" if flags[0] else "time_limit")
    assert (run.root_walker.time, run.root_walker.id) == (len(run.path.actions), run.epochs)


def test_mujoco_paths_replay_exactly():
    pytest.importorskip("mujoco")
    env, simulator = started(gym.make("Hopper-v5", max_episode_steps=60))
    planner = StepToBest(simulator, Settings(budget=200), seed=0)
    first = planner.run(max_epochs=1)
    paths = [Swarm(simulator, settings=Settings(n_walkers=4), seed=0).run(), first.path]
    assert planner.run(first.root_walker, max_epochs=1).root_walker.time > first.root_walker.time
    for path in paths:
        env.reset(seed=0)
        assert replay(env, simulator, path)[0] == path.total_reward


def test_a_run_stops_for_each_reason_and_counts_every_step():
    def run(line=None, start=None, settings=None, **limits):
        line = line or Line()
        result = StepSwarm(line, Settings(budget=300, step_epochs=1, **settings or {}), seed=0).run(
            start or line.root(), **limits
        )
        assert result.simulated_steps == line.steps
        return result.stopped_by, result.epochs, result.root_walker.score

    assert run(max_epochs=4) == ("max_epochs", 4, 10)
    assert run(max_epochs=0) == ("max_epochs", 0, 0)
    assert run(reward_limit=5.5) == ("reward_limit", 3, 6)
    assert run(settings={"minimize": True}, reward_limit=-3) == ("reward_limit", 2, -3)
    assert run(settings={"accumulate_rewards": False}, max_epochs=3) == ("max_epochs", 3, 3)
    assert run(start=Line().root(steps_left=2)) == ("time_limit", 2, 3)
    assert run(Line(lambda x: 9.0 * (x == 2), lambda x: x == 2)) == ("ending", 2, 9)
    assert run(callback=lambda walker, decision: walker.time == 5) == ("callback", 5, 15)
    assert run(start=RootWalker(Line().root(7.0), score=100, time=9), max_epochs=1) == ("max_epochs", 1, 108)


def test_a_run_goes_on_from_a_root_walker_and_reports_progress(capsys):
    env, simulator = started(Opaque(gym.make("CartPole-v1")))
    state, seen = env.unwrapped.state.copy(), []
    planner = StepSwarm(simulator, Settings(budget=128), seed=0)
    simulator.capture()
    capsys.readouterr()  # With a cold cache, there is a line about compiling.
    first = planner.run(
        max_epochs=3, callback=lambda walker, decision: seen.append((walker.id, decision.action))
    )
    assert seen == list(enumerate(first.path.actions[:, 0], start=1))
    assert capsys.readouterr().err == ""
    second = planner.run(first.root_walker, max_epochs=4, show_pbar=True, report_interval=2)
    assert "score=7" in capsys.readouterr().err
    np.testing.assert_array_equal(env.unwrapped.state, state)
    replay(env, simulator, first.path)
    np.testing.assert_array_equal(replay(env, simulator, second.path)[1], second.root_walker.observation)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": 3}, "start must be"),
        ({"start": None}, "give a Root"),
        ({"max_epochs": -1}, "max_epochs"),
        ({"reward_limit": float("nan")}, "reward_limit"),
        ({"report_interval": 0}, "report_interval"),
        ({"callback": 1}, "callback"),
    ],
)
def test_a_run_names_a_bad_argument(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        StepSwarm(Line()).run(**{"start": Line().root(), **options})


def test_step_to_best_takes_whole_paths_and_can_refuse_to_get_worse():
    def run(start, **options):
        line, scores = Line(lambda position: -abs(position - 40)), []
        planner = StepToBest(line, Settings(budget=2000, accumulate_rewards=False), seed=0, **options)
        return planner.run(
            line.root(start), max_epochs=8, callback=lambda walker, _: scores.append(walker.score)
        )

    free, choosy = run(0.0), run(0.0, only_improving=True)
    assert free.root_walker.time > 8 * 10
    assert (choosy.root_walker.score, choosy.root_walker.state[0]) == (0, 40)
    assert choosy.root_walker.id < choosy.epochs == free.root_walker.id == 8


@pytest.mark.parametrize("planner", [StepSwarm, StepToBest])
def test_a_run_on_a_random_env_inherits_no_luck(planner):
    _, simulator = started(gym.make("FrozenLake-v1", desc=["HHH", "HSG", "HHH"]))
    scores = [
        planner(simulator, Settings(budget=200), seed=seed).run().root_walker.score for seed in range(90)
    ]
    assert np.mean(scores) == pytest.approx(1 / 3, abs=0.15)


class Ledger(gym.Env):
    """Writes to a large array, but only later than the first check looks."""

    action_space, observation_space = gym.spaces.Box(0, 1), gym.spaces.Box(0, 99)

    def reset(self, *, seed=None, options=None):
        self.book, self.time = np.zeros(1000), 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        if self.time > 45:
            self.book[0] += action[0]
        return np.full(1, self.time, np.float32), float(self.book[0]), self.time == 50, False, {}


@pytest.mark.parametrize("whole", [True, False])
def test_a_search_starts_again_when_the_simulator_corrects_itself(whole):
    env, simulator = started(Ledger())
    if whole:
        path = Swarm(simulator, settings=Settings(n_walkers=8), seed=0).run()
    else:
        path = StepSwarm(simulator, Settings(budget=64, history="pruned"), seed=0).run().path
    assert len(path.actions) == 50
    assert replay(env, simulator, path)[0] == path.total_reward > 0


@given(st.sampled_from(["stepswarm", "fmc"]), st.sampled_from(["pruned", "full"]), st.integers(0, 100))
def test_a_tree_holds_true_steps_and_changes_nothing(algorithm, history, seed):
    def search(history):
        line = Line(np.sin, lambda position: position < 0)
        settings = Settings(budget=600, algorithm=algorithm, history=history)
        swarm = Swarm(line, line.root(3.0, steps_left=30), settings, seed=seed)
        return swarm, swarm.run()

    (plain, expected), (swarm, path) = search(None), search(history)
    tree = swarm.tree
    assert plain.tree is None
    for found in (path, tree.best_path()):
        np.testing.assert_array_equal(found.actions, expected.actions)
        assert (found.total_reward, found.ended) == (expected.total_reward, expected.ended)
    assert history == "pruned" or len(tree) == swarm.simulated_steps + 1
    for leaf in tree.leaves()[::5]:
        branch = tree.branch(leaf)
        assert (3 + branch.actions.sum(), len(branch.actions)) == (tree.states[leaf], tree.times[leaf])
        assert branch.total_reward == pytest.approx(tree.scores[leaf])
    batches = list(tree.batches(64, seed=0))
    assert sorted(np.concatenate([batch.nodes for batch in batches])) == list(range(1, len(tree)))
    for before, actions, rewards, after, ended, _ in batches:
        np.testing.assert_array_equal(after, before + actions[:, 0])
        np.testing.assert_array_equal([rewards, ended], [np.sin(after), np.less(after, 0)])


def test_a_pruned_tree_follows_the_living_branches():
    line = Line(np.sin)
    swarm = Swarm(line, line.root(steps_left=2000), Settings(n_walkers=32, history="pruned"), seed=0)
    swarm.run()
    assert len(swarm.tree.leaves()) <= 2 * 32
    assert 2000 < len(swarm.tree) < swarm.simulated_steps / 5


@pytest.mark.parametrize("history", ["pruned", "full"])
def test_a_runs_tree_has_its_path_and_its_searches(history):
    line = Line()
    run = StepSwarm(line, Settings(budget=300, history=history), seed=0).run(line.root(), max_epochs=6)
    np.testing.assert_array_equal(run.tree.best_path().rewards, run.path.rewards)
    np.testing.assert_array_equal(
        run.tree.states[1:], run.tree.states[run.tree.parents[1:]] + run.tree.actions[1:, 0]
    )
    assert 6 < len(run.tree) < 300 if history == "pruned" else len(run.tree) > 600


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "Taxi-v4"])
@pytest.mark.parametrize("wrapper", [lambda env: env, Opaque])
def test_recording_a_decision_does_not_change_it(name, wrapper):
    plain, recorded = (
        first_decision(wrapper(gym.make(name)), budget=1024, history=h) for h in (None, "full")
    )
    assert (plain.votes, plain.expected_return) == (recorded.votes, recorded.expected_return)
    assert plain.tree is None
    assert len(recorded.tree.chosen) > 1
    assert recorded.depth == recorded.tree.times.max()


def test_a_decision_tells_how_far_it_saw_and_what_it_expects():
    env = gym.make("CliffWalking-v1")
    decision = first_decision(env, history="full")
    assert decision.expected_return == pytest.approx(-13, abs=0.01)
    assert decision.tree.observations(decision.tree.chosen) == [36, *range(24, 36), 47]
    lake = gym.make("FrozenLake-v1")
    assert first_decision(lake).expected_return == pytest.approx(
        action_values(lake, 100)[100, 0].max(), abs=0.1
    )

    swing, pole = (
        first_decision(gym.make("Pendulum-v1")),
        first_decision(gym.make("CartPole-v1"), step_epochs=10),
    )
    assert (swing.ended_share, pole.depth, pole.expected_return) == (0, 40, None)
    assert 0.2 < pole.ended_share < 1


def test_the_expected_return_is_not_the_luckiest():
    class Lottery(Line):
        random = True

        def advance(self, states, actions, lengths, noise):
            outcome = super().advance(states, actions, lengths, noise)
            return outcome._replace(
                rewards=(noise < 0.1) * (np.arange(len(noise))[:, None] < outcome.steps) * 1.0
            )

    decision = StepSwarm(Lottery(), seed=0).decide(Lottery().root(steps_left=20))
    assert decision.expected_return == pytest.approx(2, abs=0.3)


def test_a_decision_displays_as_a_table():
    page = Decision(
        1, {(0.25, action): 20 - action for action in range(20)}, 1234, "<b>", 5, 0.5, 2.0
    )._repr_html_()
    for text in ("1,234", "&lt;b&gt;", "50%", "Votes for [0.25, 0]", "13 other actions"):
        assert text in page
