"""The learnt memory, against Bayes' rule and Kalman's filter; and a policy that carries it."""

import pickle

import gymnasium as gym
import numpy as np
import pytest

from belief_simulators import Drift, Lever, ShownTiger, Tiger
from stepswarm.agents import StepSwarmAgent
from stepswarm.planner import Settings, StepSwarm
from stepswarm.planner.learning.filtering import FilterTrainer
from stepswarm.planner.learning.memory import KIND, LEVEL, MEAN
from stepswarm.planner.learning.observer import HistoryObserver
from stepswarm.planner.learning.ridge import MOST_INPUTS, fit_ridge
from stepswarm.planner.limits.wrappers import Priced
from stepswarm.planner.rollouts.rollout import StateBatch
from stepswarm.planner.rollouts.siblings import rollout_siblings
from stepswarm.planner.support.checks import NotApplicableError
from stepswarm.planner.toolkit import Context


def fitted(simulator):
    context, root = Context(simulator, Settings(), 0), simulator.root()
    context.set_budget(2**16)
    observer = HistoryObserver(context, root)
    observer.enter(root)
    FilterTrainer(observer).refresh()
    return observer


def trained(kind, steps=600_000):
    swarm = StepSwarm(simulator := kind(), seed=0)
    swarm.train(simulator.root(), steps, np.inf)
    return swarm


def agent_for(kind, **settings):
    """On an env that only lends its spaces."""
    env = gym.Env()
    env.action_space, env.observation_space = kind.action_space, kind.observation_space
    return StepSwarmAgent(env, model=lambda seen, actions: (seen, np.zeros(len(seen))), **settings)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    found = {}
    for kind in (Tiger, Drift, Lever):
        agent, found[kind] = agent_for(kind), tmp_path_factory.mktemp("memory") / "learnt.npz"
        agent._swarm = trained(kind)
        agent.save(found[kind])
    return found


@pytest.mark.parametrize(("kind", "bound"), [(Tiger, 0.06), (Drift, 0.06), (Lever, 0.1)])
def test_the_memory_of_a_rollout_is_the_exact_posterior_mean(kind, bound):
    observer, rng = fitted(simulator := kind()), np.random.default_rng(0)
    assert observer.context.spent == simulator.steps <= 2**15
    assert observer.filter.reads_rewards == (kind is Lever)

    def policy(context, batch, draws):
        return observer.context.sampler(len(draws), 1, rng)[0]

    rollouts = rollout_siblings(
        observer.context,
        StateBatch.at(observer.root, 50, observer),
        1,
        policy,
        20,
        None,
        observer,
        tracks=True,
    )
    moment, errors = observer.filter.moments[0], []
    for walker in range(50):
        belief = simulator.prior
        for step, (actions, rewards) in enumerate(zip(rollouts.actions, rollouts.rewards, strict=True)):
            reached = rollouts.track.take(step)
            belief = simulator.update(belief, actions[walker, 0], reached.states[walker, -1], rewards[walker])
            errors.append(
                reached.inputs[walker, 1] + moment[LEVEL] * (moment[KIND] == MEAN) - np.ravel(belief)[0]
            )
    assert np.sqrt(np.mean(np.square(errors))) < bound


def test_what_the_observation_shows_gets_no_memory():
    assert fitted(ShownTiger()).filter.size == 0


def test_the_memory_at_a_root_is_exact_and_goes_on_while_there_are_no_latents():
    observer = fitted(simulator := Tiger())
    observer.enter(simulator.root(0.85, 1.0, 1))
    assert observer.root_inputs[0, 1] == pytest.approx(0.85, abs=1 / 256)
    simulator.hides, observer.played = False, np.array([2.0])
    observer.enter(simulator.root(0.5, 1.0, 2))
    assert observer.root_inputs[0, 1] == pytest.approx(0.97, abs=0.04)


def test_the_planner_listens_twice_and_then_opens_the_other_door():
    swarm = StepSwarm(simulator := Tiger(), Settings(without="whole_episodes"), seed=0)
    beliefs = [(0.5, 2.0), (0.85, 1.0), (0.97, 1.0), (0.5, 2.0), (0.15, 0.0), (0.005, 0.0)]
    decisions = [swarm.decide(simulator.root(*each, time)) for time, each in enumerate(beliefs)]
    actions = [each.action for each in decisions]
    # After two agreeing sounds, opening and listening are worth nearly the same.
    assert actions in ([2, 2, 0, 2, 2, 1], [2, 2, 2, 2, 2, 1])
    assert sum(each.simulated_steps for each in decisions) == simulator.steps
    questions = simulator.questions
    assert decisions[-1].plan.total_reward > 10
    assert simulator.questions == questions <= 2 * len(beliefs)


@pytest.mark.parametrize("hides", [[False, True, True, False, True], [True, False, False, True, True]])
def test_latents_may_come_and_go_within_a_small_budget(hides):
    swarm = StepSwarm(simulator := Tiger(), Settings(budget=8192), seed=0)
    for time, simulator.hides in enumerate(hides):
        assert swarm.decide(simulator.root(time=time)).simulated_steps <= 8192
    assert swarm._episode.portfolio.observer.filter.size == 1


def test_a_filter_is_kept_for_the_next_episode():
    swarm = trained(Tiger, 100_000)
    before = swarm.stored()
    swarm.reset()
    swarm._context.simulator.hides = False
    swarm.decide(swarm._context.simulator.root())
    assert swarm._episode.portfolio.observer.root_inputs[0, 1] == pytest.approx(0.5)
    assert np.array_equal(swarm.stored()["memory.change.weights"], before["memory.change.weights"])


def test_a_wrapper_passes_latents_on_and_bad_ones_are_refused():
    priced = Priced(simulator := Tiger(), 1.0, 1)
    states = priced.enter(simulator.root()).state.repeat(2)
    assert priced.latents(states, np.array([0.1, 0.9])).tolist() == [[1], [0]]
    simulator.latents = lambda states, noise: np.full((len(states), 1), np.nan)
    with pytest.raises(ValueError, match="latents must be finite"):
        fitted(simulator)


@pytest.mark.parametrize(
    ("kind", "reference", "naive"),
    [
        (Tiger, lambda belief: 2 if 0.1 < belief < 0.9 else int(belief < 0.5), lambda belief: 2),
        (Drift, lambda belief: np.clip(-belief[0], -1, 1), lambda belief: 0),
        (Lever, lambda belief: int(belief > 0.5), lambda belief: 0),
    ],
)
def test_a_loaded_policy_alone_nears_the_rule_that_knows_the_posterior(kind, reference, naive, files):
    policy, simulator = pickle.loads(pickle.dumps(agent_for(kind, load=files[kind]).to_policy())), kind()
    assert policy.needs_rewards == (kind is Lever)

    def act(belief, seen, reward, time):
        if time == 0:
            policy.reset()
        return policy(np.array([seen]), reward=reward)

    rules = [act, lambda belief, *_: reference(belief), lambda belief, *_: naive(belief)]
    found, best, worst = (np.mean([simulator.play(rule, seed) for seed in range(100)]) for rule in rules)
    assert found - worst > 0.8 * (best - worst)


def test_predict_carries_the_memory_in_its_state(files):
    policy = agent_for(Drift, load=files[Drift]).to_policy()
    readings = np.random.default_rng(0).normal(size=(6, 3, 1))
    starts = np.arange(6)[:, None] == [0, 2, 4]
    state, batched = None, []
    for seen, start in zip(readings, starts, strict=True):
        actions, state = policy.predict(seen, state, start)
        batched.append(actions)
    for env in range(3):
        policy.reset()
        single = None
        for time in range(6):
            if starts[time, env]:
                policy.reset()
            action, single = policy.predict(readings[time, env], single, starts[time, [env]])
            assert action == batched[time][env] == policy(readings[time, env])
    assert policy.predict(readings[-1, 0])[0] != batched[-1][0]
    with pytest.raises(ValueError, match="state must be"):
        policy.predict(readings[0, :2], state)


@pytest.mark.parametrize("kind", [Tiger, Drift, Lever])
def test_a_module_carries_the_same_memory(kind, files):
    torch = pytest.importorskip("torch")
    policy, simulator = agent_for(kind, load=files[kind]).to_policy(), kind()
    module, states, n_actions = policy.to_torch(), [None], set()

    def act(belief, seen, reward, time):
        if time == 0:
            policy.reset()
        rewards = None if reward is None else torch.tensor(reward)
        actions, states[0] = module(torch.tensor([float(seen)]), states[0] if time else None, rewards)
        action = policy(np.array([seen]), reward=reward)
        assert actions.item() == pytest.approx(np.asarray(action).item(), abs=1e-3)
        n_actions.add(actions.item())
        return action

    for seed in range(5):
        simulator.play(act, seed)
    assert len(n_actions) > 1


def test_what_a_policy_with_memory_cannot_do_is_refused(files, tmp_path):
    policy = agent_for(Lever, load=files[Lever]).to_policy()
    _, state = policy.predict(np.zeros(2, int))
    assert policy.predict(np.zeros(2, int), state, reward=[0, 1])[0].tolist() in ([0, 1], [1, 0])
    with pytest.raises(ValueError, match="reward="):
        policy.predict(np.zeros(2, int), state)
    with pytest.raises(NotApplicableError, match="has a memory"):
        agent_for(Lever, policy=policy)
    for name in ("change.units", "moments", "strides", "n_latents"):
        sample = dict(np.load(files[Lever]))
        sample[f"memory.{name}"] = np.zeros(2)
        np.savez(tmp_path / "damaged.npz", **sample)
        with pytest.raises(ValueError, match="damaged \\("):
            agent_for(Lever, load=tmp_path / "damaged.npz")


def test_a_regression_on_many_inputs_reads_the_few_that_matter():
    inputs = np.random.default_rng(0).normal(size=(1000, 800)).astype(np.float32)
    targets = 2 * inputs[[900]] - inputs[[7]]
    groups, is_held = np.zeros(800, np.int64), np.arange(800) % 4 == 0
    ridge = fit_ridge(inputs, targets, groups, 1, is_held)
    assert np.count_nonzero(ridge.scaling[1]) == MOST_INPUTS
    np.testing.assert_allclose(ridge(inputs, groups), targets, atol=0.01)
