"""A dict observation is read by its keys, whatever order the env, its space or a vector env lists them in."""

import pickle

import numpy as np
import pytest
from dict_envs import Chase, FickleChase, NestedChase, UnsortedChase
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

from stepswarm.agents import StepSwarmAgent
from stepswarm.envs import make_simulator
from stepswarm.envs.simulators.copy.features import stack_features
from stepswarm.planner.learning.network import Network
from stepswarm.planner.support.arrays import part
from support import DATA, simulate

POSITIONS = (-2, 1.8, 2.3)
# What the policies in the stored samples did at those, in the release that stored them.
SAMPLES = {"dict": (0.0, [0.98555, 0.40162, -0.55526]), "noisy_dict": (0.1, [1, 0.05072, -0.05169])}


def shown(position):
    return {"position": np.array([position]), "goal": np.array([2.0, -5.0])}


def reverse(observation):
    return dict(reversed(observation.items()))


def prepared(kind, steps, **settings):
    env = TimeLimit(kind(), 20)
    agent = StepSwarmAgent(env, seed=0, **settings)
    agent.prepare(*env.reset(seed=0), steps=steps, progress=False)
    return agent


@pytest.mark.parametrize("method", ["compiled", "copy"])
@pytest.mark.parametrize("kind", [Chase, FickleChase, NestedChase])
def test_features_are_sorted_by_key_at_every_step(kind, method):
    env = kind()
    simulator = make_simulator(env, simulator=method)
    states = simulator.capture(*env.reset(seed=0)).state
    for _ in range(4):
        outcome = simulate(simulator, states, [np.ones(1, np.float32)])
        states = outcome.states
        observation = env.step(np.ones(1, np.float32))[0]
        assert outcome.features[0, -3:].tolist() == [2, -5, env.position]
        assert np.array_equal(outcome.features, stack_features([observation]))


@pytest.mark.parametrize("method", ["compiled", "copy"])
def test_a_users_function_gets_the_keys_as_the_env_lists_them(method):
    env = Chase()
    agent = StepSwarmAgent(env, seed=0, simulator=method)
    (seen,) = agent.evaluate([np.ones(1, np.float32)], *env.reset(seed=0)).observations
    assert [(key, each.tolist()) for key, each in seen.items()] == [("position", [-1.5]), ("goal", [2, -5])]


def test_policy_reads_a_dict_by_its_keys():
    policy = pickle.loads(pickle.dumps(prepared(Chase, 10_000).to_policy()))
    for observation in map(shown, POSITIONS):
        batch = {name: each[None] for name, each in observation.items()}
        assert policy.predict(batch)[0][0] == policy(observation) == policy(reverse(observation))


@pytest.mark.parametrize("kind", [Chase, UnsortedChase, NestedChase])
def test_a_module_takes_the_parts_in_the_order_of_the_space(kind):
    torch = pytest.importorskip("torch")
    agent = prepared(kind, 10_000)
    policy = agent.to_policy()
    observation = agent.env.step(np.ones(1, np.float32))[0]
    flat = torch.tensor(spaces.flatten(kind.observation_space, observation))
    assert policy.to_torch()(flat).item() == pytest.approx(policy(observation).item(), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Chase, FickleChase])
def test_an_exported_policy_scores_as_well_in_a_vector_env(kind):
    evaluation = pytest.importorskip("stable_baselines3.common.evaluation")
    policy = prepared(kind, 100_000).to_policy()
    assert evaluation.evaluate_policy(policy, TimeLimit(kind(), 20), 1, warn=False)[0] > -16


def test_a_measurement_may_list_its_keys_in_another_order_than_the_twin():
    def sync(twin, observation):
        twin.unwrapped.position = float(observation["position"][0])

    plant = Chase()
    agent = StepSwarmAgent(TimeLimit(Chase(), 20), seed=0, budget=256, sync=sync)
    action = agent.act(reverse(plant.reset(seed=0)[0]))
    agent.act(reverse(plant.step(action)[0]))
    assert agent.last_decision.prediction_error == pytest.approx(0)


@pytest.mark.parametrize("name", SAMPLES)
def test_knowledge_of_version_1_acts_as_it_did(name, tmp_path):
    noise, actions = SAMPLES[name]
    env = TimeLimit(Chase(noise), 20)
    agent = StepSwarmAgent(env, load=DATA / f"knowledge_v1_{name}.npz")
    agent.save(tmp_path / "again.npz")
    for policy in (agent.to_policy(), StepSwarmAgent(env, load=tmp_path / "again.npz").to_policy()):
        found = [policy(reverse(shown(position))).item() for position in POSITIONS]
        assert found == pytest.approx(actions, abs=1e-4)


@pytest.mark.parametrize("name", SAMPLES)
def test_the_networks_of_version_1_answer_as_they_did(name, tmp_path):

    path = DATA / f"knowledge_v1_{name}.npz"
    StepSwarmAgent(Chase(), load=path).save(tmp_path / "new.npz")
    old, new = dict(np.load(path)), dict(np.load(tmp_path / "new.npz"))
    for owner in [key.removesuffix(".numbers") for key in old if key.endswith(".numbers")]:
        size, n_units, n_outputs = old[f"{owner}.facts"][:3].astype(int)
        before, after = (Network(size - 1, n_units, n_outputs, np.random.default_rng(0)) for _ in range(2))
        before.restore(part(owner, old))
        after.restore(part(owner, new))
        inputs = np.random.default_rng(0).normal(size=(size - 1, 8)).astype(np.float32)
        assert np.allclose(after(inputs[[1, 2, 0, *range(3, size - 1)]]), before(inputs), atol=1e-4)


def test_a_policy_pickled_with_version_1_acts_as_it_did():
    policy = pickle.loads((DATA / "policy-0.1.0.pickle").read_bytes())
    actions = SAMPLES["noisy_dict"][1]
    assert [policy(shown(position)).item() for position in POSITIONS] == pytest.approx(actions, abs=1e-4)
    with pytest.warns(UserWarning, match="Export it again"):
        found = policy.predict({name: each[None] for name, each in shown(2.3).items()})[0]
    assert found.item() == pytest.approx(actions[2], abs=1e-4)
