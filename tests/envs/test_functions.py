"""`Function-v0`, `minimize` and the CMA-ES sampler, against minima known in closed form."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import Bounds, OptimizeResult, rosen

from stepswarm.agents import NotApplicableError, StepSwarmAgent, run_episode
from stepswarm.envs import check_simulator, minimize
from stepswarm.envs.functions.catalogue import CATALOGUE
from stepswarm.planner import CMASampler
from stepswarm.scripts.benchmarks import functions as benchmark
from support import first_decision, mean_return

SAMPLERS = (None, "cma", "cma_virtual_reward")


def bowl(point):
    return float(((point - 0.3) ** 2).sum())


def test_the_named_functions_have_their_textbook_values():
    point = np.array([[0.5, -1.5, 2.0]])
    assert CATALOGUE["rosenbrock"][0](point)[0] == pytest.approx(rosen(point[0]))
    assert CATALOGUE["rastrigin"][0](point)[0] == pytest.approx(20.25 + 22.25 + 4)
    assert CATALOGUE["ackley"][0](np.ones((1, 2)))[0] == pytest.approx(20 - 20 * np.exp(-0.2))
    for name, place in benchmark.MINIMA.items():
        assert CATALOGUE[name][0](np.full((1, 4), float(place)))[0] == pytest.approx(0, abs=1e-12)


def test_the_env_and_its_simulator_pass_their_checks_and_the_agent_descends():
    env = gym.make("stepswarm/Function-v0", function="sphere", dimensions=3, shift=1.5)
    check_env(env.unwrapped)
    assert check_simulator(env, play=True).simulator == "function"
    errors = []
    for seed in range(5):  # One episode in ten ends further off.
        run_episode(env, StepSwarmAgent(env, budget=1024), seed=seed, max_steps=25)
        errors.append(abs(env.unwrapped.state[:-1] - 1.5).max())
    assert np.median(errors) <= 0.1


def test_leaving_the_box_or_meeting_nan_ends_an_episode_where_it_was():
    for start, action in ((0.95, 1.0), (0.05, -1.0)):
        env = gym.make(
            "stepswarm/Function-v0",
            function=lambda x: x[0] if x[0] >= 0 else np.nan,
            bounds=(-1, 1),
            x0=start,
        )
        env.reset()
        observation, reward, terminated, _, info = env.step(np.array([action]))
        assert (observation[0], terminated, info["value"]) == (start, True, np.inf)
        assert -1000 < reward < -999


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_minimize_finds_the_minimum_and_touches_nothing_else(sampler, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    result = minimize(rosen, Bounds([-2, -2], [2, 2]), seed=0, target=1e-10, sampler=sampler)
    assert isinstance(result, OptimizeResult)
    assert result.success
    assert result.fun == rosen(result.x)
    np.testing.assert_allclose(result.x, 1, atol=1e-4)
    np.testing.assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002
    assert (capsys.readouterr(), list(tmp_path.iterdir())) == (("", ""), [])


@pytest.mark.parametrize("sampler", SAMPLERS[:2])
def test_a_minimum_beside_nans_or_on_a_bound_is_found(sampler):
    def holed(point):
        return np.nan if point[0] < 0.3 else bowl(point)

    assert minimize(holed, [(-1, 1)] * 2, seed=1, max_evaluations=4000, sampler=sampler).fun < 1e-6
    cornered = minimize(bowl, [(1, 2), (-3, -1), (5, 5)], seed=1, max_evaluations=3000, sampler=sampler)
    np.testing.assert_allclose(cornered.x, [1, -1, 5], atol=1e-5)
    nowhere = minimize(lambda _: np.nan, [(0, 1)], seed=1, max_evaluations=200, sampler=sampler)
    assert (nowhere.success, np.isnan(nowhere.fun)) == (False, True)


@given(st.integers(0, 99), st.integers(1, 300), st.integers(1, 4), st.sampled_from(SAMPLERS))
def test_every_evaluation_is_counted_inside_the_box_and_vectorising_changes_none(seed, limit, size, sampler):
    seen, options = [], {"seed": seed, "max_evaluations": limit, "sampler": sampler}
    result = minimize(lambda x: seen.append(x.copy()) or bowl(x), [(-1, 0.5)] * size, **options)
    assert result.nfev == len(seen) <= limit
    assert -1 <= np.min(seen) <= np.max(seen) <= 0.5
    assert result.fun == min(map(bowl, seen))
    batched = minimize(lambda xs: list(map(bowl, xs)), [(-1, 0.5)] * size, vectorized=True, **options)
    np.testing.assert_array_equal(batched.x, result.x)


def test_a_guess_arguments_and_a_callback_work_as_in_scipy():
    result = minimize(
        lambda x, centre: bowl(x - centre), [(-9, 9)], args=(2,), x0=[2.3], callback=lambda now: now.nit == 2
    )
    assert (result.nit, result.success) == (2, False)
    assert result.x[0] == pytest.approx(2.3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"f": bowl}, "bounds are needed"),
        ({"f": bowl, "bounds": [(0, 1), (3, 2)]}, r"bounds\[1\]"),
        ({"f": bowl, "bounds": [(0, np.inf)]}, "bounds"),
        ({"f": bowl, "bounds": [(0, 1)] * 1001}, "at most 1,000"),
        ({"f": bowl, "bounds": [(0, 1)], "x0": [2]}, r"x0\[0\] is 2"),
        ({"f": bowl, "bounds": [(0, 1)], "vectorized": True}, "one point in each row"),
        ({"f": lambda x: x, "bounds": [(0, 1)] * 2}, "one number for a point"),
        ({"f": lambda x: None, "bounds": [(0, 1)]}, "real numbers"),
        ({"f": "spere"}, "one of sphere"),
        ({"f": "sphere", "sampler": "cmaes"}, "sampler must be 'cma'"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        minimize(**arguments)


@pytest.mark.parametrize("name", ["sphere", "rosenbrock"])
def test_the_cma_sampler_keeps_up_with_plain_cma_es(name):
    ours, plain = (
        np.median([benchmark.measure(benchmark.Run(method, name, 2, seed, 20_000))[0] for seed in range(3)])
        for method in ("Swarm, CMA-ES by score", "Plain CMA-ES")
    )
    assert ours <= 3 * plain < np.inf


@pytest.mark.parametrize("rank_by", ["score", "virtual_reward"])
def test_a_learner_follows_the_ranking_that_was_chosen(rank_by):
    codec = StepSwarmAgent(gym.make("Pendulum-v1"))._simulator.codec
    learner, rng = CMASampler(rank_by=rank_by).start(codec, codec.centre), np.random.default_rng(0)
    for _ in range(25):
        rows = learner(16, 1, rng)[0][:, 0]
        learner.learn(-abs(rows - 1), -abs(rows + 1))
    assert rows.mean() == pytest.approx(1 if rank_by == "score" else -1, abs=0.05)


def test_the_cma_sampler_serves_for_control_and_says_where_it_cannot():
    env = gym.make("Pendulum-v1")
    assert mean_return(env, [0], 70, sampler="cma", budget=1024) > -150
    assert first_decision(env, sampler="cma", budget=512).votes != first_decision(env, budget=512).votes
    with pytest.raises(NotApplicableError, match="needs a Box"):
        StepSwarmAgent(gym.make("CartPole-v1"), sampler="cma")


@pytest.mark.parametrize("bounds", [Bounds(-1, 1), (-1, 1)])
def test_one_pair_of_bounds_takes_its_size_from_the_start(bounds):
    centre = np.array([0.3, -0.2, 0.7])
    found = minimize(lambda x: ((x - centre) ** 2).sum(), bounds, x0=[0, 0, 0], seed=0, target=1e-8)
    assert found.x == pytest.approx(centre, abs=1e-3)
