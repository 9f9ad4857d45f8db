"""The speed comparison is fair: the peers' hand-written models are Gymnasium's, and each peer plays."""

import importlib.util
import multiprocessing

import gymnasium as gym
import numpy as np
import pytest

from stepswarm.agents import MPPIAgent, run_episode
from stepswarm.scripts.benchmarks import frontier, peers, rivals, scaling, shooting

pytestmark = pytest.mark.slow
MODULES = {
    "gymcts": "gymcts",
    "jax-shooting": "jax",
    "jax-shooting-double": "jax",
    "pytorch-mppi": "pytorch_mppi",
}


def apart(module, function, *arguments):
    """JAX's threads and gymcts's logging would outlast the test, so they get a process of their own."""
    if importlib.util.find_spec(module) is None:
        pytest.skip(f"{module} is not installed")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def transitions(name):
    env = gym.make(name).unwrapped
    env.action_space.seed(0)
    env.reset(seed=0)
    for _ in range(60):
        state, action = np.array(env.state), env.action_space.sample()
        ended = env.step(action)[2]
        yield state, action, np.array(env.state), ended
        if ended:
            env.reset()


def jax_step(model, states, actions, draws=None):
    return [np.asarray(result) for result in model(states, actions, draws)]


def test_the_jax_model_is_cart_pole():
    states, actions, expected, ended = map(np.array, zip(*transitions("CartPole-v1"), strict=True))
    moved, _, upright = apart("jax", jax_step, shooting.cart_pole, states.T, actions)
    np.testing.assert_allclose(moved.T, expected, atol=1e-5)
    assert ended.any()
    assert (upright != ended).all()


@pytest.mark.parametrize(
    ("name", "model"), [("Pendulum-v1", shooting.pendulum), ("Acrobot-v1", shooting.acrobot)]
)
def test_the_jax_models_swing_as_the_envs_do(name, model):
    states, actions, expected, _ = map(np.array, zip(*transitions(name), strict=True))
    moved = apart("jax", jax_step, model, states.T, actions.ravel())[0]
    np.testing.assert_allclose(np.sin(moved.T), np.sin(expected), atol=1e-4)


def test_the_jax_model_loses_sales_as_the_env_does():
    """Demand has a median of 5, and is 9 at its 95th percentile."""
    states = np.array([[7.0, 1, 2, 3]] * 2).T
    moved, rewards, _ = apart(
        "jax", jax_step, shooting.lost_sales, states, np.array([4, 6]), np.array([0.5, 0.95])
    )
    assert moved.T.tolist() == [[3, 2, 3, 4], [1, 2, 3, 6]]
    assert rewards.tolist() == [-2, -18]


def test_a_peers_time_is_that_of_its_quickest_size_which_is_as_good_as_its_best():
    point = frontier.Point
    points = {
        "StepSwarm": [point(0.001, -120), point(0.002, -100), point(0.008, -90)],
        "CVXPY": [point(0.003, -150), point(0.004, -100.5), point(0.009, -100)],
    }
    assert list(frontier.compare("masses", points)) == [["masses", "CVXPY", "-100", "4", "2", "0.5x", "-90"]]


def test_the_torch_model_is_the_pendulum():
    torch = pytest.importorskip("torch")
    for state, action, expected, _ in transitions("Pendulum-v1"):
        moved = rivals.torch_pendulum(torch.tensor(state[None]), torch.tensor(action[None]))
        np.testing.assert_allclose(moved[0].numpy(), expected, atol=1e-5)


@pytest.mark.parametrize("peer", peers.MATCHES)
def test_each_peer_plays_beside_the_swarm(peer):
    its, own = apart(MODULES[peer], peers.match, peer, range(1))
    assert (its[1], own[1]) == (peer, "StepSwarm")
    assert float(own[2]) > (499 if own[0] == "CartPole-v1" else -400)


def peer_return(peer, seeds, max_steps=None):
    name, make, _ = peers.MATCHES[peer]
    env = gym.make(name)
    player = make(env)
    return np.mean([peers.time_episode(env, player, seed, max_steps).total_reward for seed in seeds])


# Random play lasts 22 steps.
@pytest.mark.parametrize(("peer", "max_steps", "floor"), [("gymcts", 40, 35), ("jax-shooting", None, 150)])
def test_each_peer_really_plays(peer, max_steps, floor):
    assert apart(MODULES[peer], peer_return, peer, range(3), max_steps) > floor


def test_our_mppi_is_as_good_as_pytorch_mppi():
    its = apart("pytorch_mppi", peer_return, "pytorch-mppi", range(10))
    env = gym.make("Pendulum-v1")
    agent = MPPIAgent(env, n_samples=rivals.SAMPLES, horizon=rivals.SAMPLE_LENGTH)
    assert its > -160  # Random play gets about -1,200.
    assert np.mean([run_episode(env, agent, seed=seed).total_reward for seed in range(10)]) > 1.05 * its


def test_scaling_in_miniature(capsys, monkeypatch):
    monkeypatch.setattr(scaling, "ROUNDS", 1)
    monkeypatch.setattr(scaling, "FIRST_ACTION", "pass")
    scaling.main(["CartPole-v1", "--decisions", "10"])
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("10x n_walkers", "the same votes", "MB resident", "s cached"))
