import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.optimize import minimize
from scipy.special import log_softmax

from stepswarm.agents import StepSwarmAgent, compare
from stepswarm.envs.programs.fitting.heads import RIDGE

RNG = np.random.default_rng(0)
X = RNG.uniform(0.5, 2, (60, 2))
LABELS = np.array(["low", "mid", "high"])[np.digitize(X[:, 0] * X[:, 1] + RNG.normal(0, 0.3, 60), [1, 2])]
READY = ["Blobs", "Parity", "Polynomial", "Gravity", "Distance", "Oscillator"]


def play(actions, y=X[:, 0] ** 3, data=X, **options):
    env = gym.make("stepswarm/Program-v0", X=data, y=y, **options)
    env.reset()
    return env.unwrapped, [env.step(np.array(action)) for action in actions]


@pytest.mark.parametrize("name", READY)
def test_ready_made_tasks_pass_gymnasiums_checker_and_hold_rows_out(name):
    env = gym.make(f"stepswarm/Program{name}-v0", render_mode="ansi")
    check_env(env.unwrapped)
    info = env.reset()[1]
    assert info["held_out_loss"] != info["loss"] > 0
    assert ("held_out_accuracy" in info) == (name in ("Blobs", "Parity"))


def test_the_class_loss_is_the_cross_entropy_of_the_best_heads():
    env, steps = play([[2, 0, 1], [6, 2, 0]], LABELS)
    design = np.column_stack([np.ones(60), X, X.prod(axis=1), np.sin(X.prod(axis=1))])
    truth = LABELS[:, None] == np.unique(LABELS)

    def entropy(weights):
        return -log_softmax(design @ weights.reshape(5, 3), axis=1)[truth].sum()

    def ridge(weights):
        return RIDGE / 2 * np.square(design @ weights.reshape(5, 3)).sum() / 60

    best = minimize(lambda weights: entropy(weights) + ridge(weights), np.zeros(15), tol=1e-9).x
    info = steps[1][4]
    assert info["loss"] == pytest.approx(entropy(best) / 60, abs=1e-5)
    assert steps[1][1] == pytest.approx(steps[0][4]["loss"] - info["loss"])
    assert info["accuracy"] == np.mean(env.program().predict(X) == LABELS) > 0.7


def test_held_out_rows_affect_nothing_but_their_own_figures():
    y, actions = X[:, 0] ** 3, [[4, 0, 0], [9, 1, 0]]
    env, steps = play(actions, y, held_out=0.25)
    held = ~np.isin(X[:, 0], env.rules.data.columns[0])
    errors = (env.program().predict(X[held]) - y[held]) ** 2
    assert held.sum() == 15
    assert steps[1][4]["held_out_loss"] == pytest.approx(errors.mean() / y[~held].var())

    # The logarithm is now undefined in the held-out rows.
    _, spoilt = play(actions, np.where(held, 99, y), np.where(held[:, None], -X, X), held_out=0.25)
    for (observation, *rest, info), (other_observation, *other_rest, other_info) in zip(
        steps, spoilt, strict=True
    ):
        assert (observation.tolist(), rest, info["loss"]) == (
            other_observation.tolist(),
            other_rest,
            other_info["loss"],
        )
    assert spoilt[1][4]["held_out_loss"] == math.inf


def bump(first, second):
    return np.exp(-((first - second) ** 2))


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        ("power", lambda a, b: a**b),
        ("min", np.minimum),
        ("max", np.maximum),
        ("greater", lambda a, b: a > b),
        ("tanh", lambda a, b: np.tanh(a)),
        (bump, bump),
        (math.erf, lambda a, b: np.array([math.erf(value) for value in a])),
        (("clipped", lambda a: a if a < 1 else 1), lambda a, b: a.clip(max=1)),
    ],
)
def test_each_kind_of_operation(operation, expected):
    _, [(_, _, ended, _, info)] = play([[0, 0, 1]], 3 * expected(*X.T) + 1, operations=[operation])
    assert ended
    assert info["loss"] < 1e-20


@pytest.mark.parametrize(
    ("name", "table"), [("and", "0001"), ("or", "0111"), ("xor", "0110"), ("not", "1100")]
)
@pytest.mark.parametrize("false", [0, -1])
def test_truth_tables(name, table, false):
    bits = np.array([[false, false], [false, 1], [1, false], [1, 1]])
    env, _ = play([[0, 0, 1]], np.arange(4), bits, operations=[name])
    assert env.state["values"][0, 0].tolist() == list(map(int, table))


def test_networks_depend_on_their_seed_alone():
    first, again, other = (
        play([[0, 0, 1]], operations=[name])[0].state["values"][0, 0]
        for name in ("networks", "network0", "network9")
    )
    assert first.tolist() == again.tolist() != other.tolist()


@pytest.mark.parametrize(
    "actions", [[[1, 0, 1], [5, 2, 0]], [[1, 0, 0], [3, 0, 2]], [[8, 0, 0], [8, 2, 0], [8, 3, 0]]]
)
def test_an_invalid_result_ends_the_episode_and_is_not_written(actions):
    env, steps = play(actions)
    assert [step[2] for step in steps] == [False] * (len(actions) - 1) + [True]
    assert (steps[-1][1], env.state["counts"][0]) == (0, len(actions) - 1)


def test_duplicates_take_a_step_but_no_register():
    _, steps = play([[2, 0, 1], [2, 1, 0], [3, 0, 0], [6, 0, 0]], drop_duplicates=True, max_len=4)
    assert [step[4]["action_mask"][1].sum() for step in steps] == [3, 3, 3, 4]
    assert steps[-1][2]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "settings"), [("Blobs", {"cull": True}), ("Parity", {})])
def test_the_agent_learns_to_classify(name, settings):
    env = gym.make(f"stepswarm/Program{name}-v0", **({"n_bits": 5} if name == "Parity" else {}))
    agent, (observation, info), over = StepSwarmAgent(env, seed=0, **settings), env.reset(), False
    assert info["held_out_accuracy"] < 0.6
    while not over:
        observation, _, over, _, info = env.step(agent.act(observation, info))
    assert info["held_out_accuracy"] >= 0.9


@pytest.mark.slow
def test_ppo_learns_to_write_better_programs():
    algorithms = pytest.importorskip("stable_baselines3")
    env = gym.make("stepswarm/Program-v0", max_len=3)
    model = algorithms.PPO("MlpPolicy", env, n_steps=256, batch_size=256, learning_rate=3e-3, seed=0)
    before, after = (
        np.mean([episode["r"] for episode in model.learn(steps).ep_info_buffer]) for steps in (256, 3072)
    )
    assert after > before + 0.25


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": ["a", "b", None] * 20, "task": "classification"}, r"y\[2\] is None"),
        ({"y": np.arange(60), "task": "classification"}, "60 classes"),
        ({"task": "clustering"}, "task must be"),
        ({"held_out": 1}, "held_out"),
        ({"operations": [lambda a: a]}, "a name of its own"),
        ({"operations": [("three", lambda a, b, c: a)]}, "one or two"),
        ({"operations": ["Sin"]}, "did you mean 'sin'"),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        play([], **options)


def test_every_planner_lowers_the_loss():
    planners = ["stepswarm", "fmc", "shooting", "cem", "mppi", "mcts"]
    rows = compare("stepswarm/ProgramGravity-v0", planners, budgets=512, episodes=1, progress=False).rows()
    assert [row["failures"] for row in rows] == [[]] * len(planners)
    assert all(row["mean_return"] > 0 for row in rows if row["agent"] != "fmc")
