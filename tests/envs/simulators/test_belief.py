"""The belief, against exact posteriors; and the rule that equal histories give equal actions."""

import copy
import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from generated_envs import generate
from secret_envs import DAYS, HIDDEN, RECORD, Toy, shuffled, toy
from stepswarm.agents import StepSwarmAgent, run_episode
from stepswarm.envs import make_simulator
from stepswarm.envs.simulators.hidden.conditioning import Ensemble, condition
from stepswarm.scripts.benchmarks import beliefs
from stepswarm.scripts.benchmarks.partial_problems import Bandit, Maintenance, NoisySensor, SensorJudge, Tiger
from support import simulate

AMPLE = 4096  # Steps to spare at a decision, for as many particles as there can be.


def follow(env, actions, seed=0, advised=None):
    """The observation, the reward and the one hidden attribute's marginal: first, and after each action."""
    observation, info = env.reset(seed=seed)
    simulator, reward = make_simulator(env, simulator="copy"), None
    for action in [*actions, None]:
        simulator.verify(AMPLE, observation, info)
        (marginal,) = simulator.marginals.values()
        yield observation, reward, marginal
        if action is not None:
            simulator.advised(action if advised is None else advised)
            observation, reward, _, _, info = env.step(action)


def assert_near(marginal, mean, spread):
    assert (abs(marginal.mean - mean) <= 0.35 * spread + 1e-6).all()
    np.testing.assert_allclose(marginal.spread, spread, 0.25, 1e-6)


@pytest.mark.parametrize("advised", [Tiger.LISTEN, 0])
def test_growls_move_the_belief_by_bayes_rule_whatever_was_advised(advised):
    lead = 0
    for heard, _, marginal in follow(Tiger(), [2, 2, 2, 1, 2, 2], advised=advised):
        lead = 0 if heard == Tiger.SILENCE else lead + 2 * heard - 1
        assert marginal.mean == pytest.approx(1 / (1 + (0.15 / 0.85) ** lead), abs=0.06)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda agent: pickle.loads(pickle.dumps(agent))])
def test_a_duplicate_goes_on_with_the_same_belief(duplicate):
    env = gym.wrappers.TimeLimit(Tiger(), 6)
    agent = StepSwarmAgent(env, seed=0, budget=256, simulator="copy")
    observation, _ = env.reset(seed=0)
    for _ in range(3):
        agent.act(observation, played=Tiger.LISTEN)
        observation = env.step(Tiger.LISTEN)[0]
    beliefs = []
    for each in (duplicate(agent), agent):
        each.act(observation, played=Tiger.LISTEN)
        beliefs += each.last_decision.belief.values()
    assert beliefs[0] == beliefs[1]
    assert abs(beliefs[0].mean - 0.5) > 0.3


def test_a_noisy_sensor_is_filtered_as_by_kalman():
    judge, pushes = SensorJudge(), np.random.default_rng(0).normal(size=(13, 1)).astype(np.float32)
    for (observation, _, marginal), push in zip(follow(NoisySensor(), pushes[:-1]), pushes, strict=True):
        judge.measure(observation)
        assert_near(marginal, judge.mean, np.sqrt(judge.covariance.diagonal()))
        judge.push(push)


def test_a_bandits_chances_follow_their_beta_posteriors():
    *_, (observation, _, marginal) = follow(Bandit(), [0, 0, 1, 0, 3] * 4)
    posterior = stats.beta(*1 + observation.reshape(2, -1))
    assert_near(marginal, posterior.mean(), posterior.std())


def test_rewards_are_evidence_though_act_is_not_told_them():
    env = toy(
        lambda env: {"means": env.np_random.normal(size=2)},
        lambda env, action: env.means[action] + env.np_random.normal(),
    )()
    (*_, (_, _, marginal)) = steps = list(follow(env, [0] * 8))
    assert_near(marginal, [sum(reward for _, reward, _ in steps[1:]) / 9, 0], np.array([1 / 3, 1]))


def test_info_is_evidence():
    class Telling(gym.Wrapper):
        def step(self, action):
            *outcome, _ = self.env.step(action)
            return *outcome, {"wear": self.unwrapped.wear} if self.unwrapped.age == 6 else {}

    env = Telling(Maintenance())
    spreads = [marginal.spread for _, _, marginal in follow(env, [0] * 6, seed=1)]
    assert spreads[0] == spreads[6] == 0 < spreads[5]


def deal(env, action):
    if not env.deck:
        env.deck = shuffled(env, list(range(13)) * 2)
    env.card = env.deck.pop()
    return env.card


@pytest.mark.parametrize("is_shuffled_by_reset", [True, False])
def test_cards_are_counted(is_shuffled_by_reset):
    def start(env):
        return {"deck": shuffled(env, list(range(13)) * 2 * is_shuffled_by_reset), "card": -1}

    env = toy(start, deal, lambda env: env.card)()
    for _, _, marginal in list(follow(env, [0] * 20))[-1:]:
        # Each world holds just the cards that are left.
        assert marginal.mean.sum() == pytest.approx(sum(env.deck))
        assert_near(marginal, np.mean(env.deck), np.std(env.deck))


def test_particles_are_renewed_when_none_is_left():
    """One code in 200,000 is right, and each step shows a digit of it."""
    env = toy(
        lambda env: {"digits": env.np_random.integers(58, size=3).cumsum() % 58},
        lambda env, action: 0,
        lambda env: env.digits[env.t % 3] if env.t else -1,
    )()
    *_, (_, _, marginal) = follow(env, [0] * 3)
    assert_near(marginal, env.digits, np.zeros(3))


RING, N_GHOSTS, IN_VIEW = 16, 5, 10


def place_ghosts(env):
    places = env.np_random.choice(RING, N_GHOSTS, replace=False)
    return {"places": places.tolist(), "cells": np.bincount(places, minlength=RING)}


def move_ghosts(env, action):
    for ghost, place in enumerate(env.places):
        target = (place + env.np_random.integers(-2, 3)) % RING
        if not env.cells[target]:
            env.cells[place] -= 1
            env.cells[target] += 1
            env.places[ghost] = int(target)
    return 0


@pytest.mark.parametrize("has_noise", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_things_that_wander_are_where_they_are_seen_and_each_particle_is_a_state_that_can_occur(has_noise):
    def show(env):
        return [*env.cells[:IN_VIEW], env.np_random.random() if has_noise else 0]

    env = toy(place_ghosts, move_ghosts, show)()
    observation, info = env.reset(seed=0)
    simulator = make_simulator(env, simulator="copy")
    for _ in range(6):
        simulator.verify(512, observation, info)
        cells = simulator.marginals["Toy.cells"].mean
        assert cells[:IN_VIEW].tolist() == observation[:IN_VIEW].tolist()
        assert cells.sum() == pytest.approx(N_GHOSTS)
        assert cells @ np.arange(RING) == pytest.approx(simulator.marginals["Toy.places"].mean.sum())
        simulator.advised(0)
        observation, _, _, _, info = env.step(0)


def test_a_surprise_that_no_particle_explains_raises_nothing():
    env = Bandit()
    agent, (observation, info) = StepSwarmAgent(env, seed=0, budget=256), env.reset(seed=0)
    for _ in range(4):
        observation, _, _, _, info = env.step(agent.act(observation, info))
        env.tally += 3
        observation = env.tally.astype(np.float32)
    assert np.isfinite(agent.last_decision.belief["Bandit.chances"].mean).all()


def test_an_episode_that_is_joined_under_way_starts_from_no_knowledge():
    env = gym.wrappers.TimeLimit(Maintenance(), 100)
    env.reset(seed=0)
    for _ in range(5):
        observation, *_ = env.step(0)
    agent = StepSwarmAgent(env, seed=0, budget=256)
    agent.act(observation)
    assert agent.last_decision.belief["Maintenance.wear"].spread > 0.2


@pytest.mark.parametrize("has_limit", [True, False])
def test_a_new_episode_is_noticed_with_no_word_from_the_user(has_limit):
    env = gym.wrappers.TimeLimit(Bandit(), 100) if has_limit else Bandit()
    agent, spreads = StepSwarmAgent(env, seed=0, budget=256), []
    for seed in range(2):
        observation, _ = env.reset(seed=seed)
        for _ in range(8):
            observation = env.step(agent.act(observation))[0]
            spreads.append(agent.last_decision.belief["Bandit.chances"].spread.min())
    assert spreads[7] < 0.24 < spreads[8]


def test_a_twin_filters_the_measurements_of_a_plant():
    plant, judge = NoisySensor(), SensorJudge()
    agent = StepSwarmAgent(
        gym.wrappers.TimeLimit(NoisySensor(), 60), seed=0, budget=2048, sync=lambda *_: None
    )
    observation, _ = plant.reset(seed=3)
    for _ in range(8):
        action = agent.act(observation)
        judge.measure(observation)
        assert_near(
            agent.last_decision.belief["NoisySensor.state"], judge.mean, np.sqrt(judge.covariance.diagonal())
        )
        judge.push(action)
        observation = plant.step(action)[0]


class Job:
    def __init__(self, size, worth, shop=0):
        self.size, self.worth, self.shop = size, worth, shop


def test_many_records_keep_their_shown_numbers_and_hide_the_others():
    env = toy(
        lambda env: {"jobs": [Job(*env.np_random.random(2).tolist()) for _ in range(12)]},
        lambda env, action: env.jobs[0].size if action else env.jobs[0].worth,
        lambda env: env.jobs[0].size,
    )()
    simulator = make_simulator(env, simulator="copy")
    root = simulator.capture(*env.reset(seed=0))
    assert simulate(simulator, root.state, [1]).rewards.item() == pytest.approx(env.jobs[0].size)
    assert simulate(simulator, root.state, [0]).rewards.item() != pytest.approx(env.jobs[0].worth)


def test_an_attribute_that_is_one_of_a_hidden_lists_objects_still_is_in_a_world():
    def start(env):
        jobs = [Job(size, 0) for size in range(12)]
        return {"wanted": jobs[0], "jobs": shuffled(env, jobs)}

    env = toy(start, lambda env, action: sum(job is env.wanted for job in env.jobs))()
    simulator = make_simulator(env, simulator="copy")
    root = simulator.capture(*env.reset(seed=0))
    assert list(simulator.hidden) == ["Toy.jobs"]
    assert simulate(simulator, root.state, [0]).rewards.item() == 1


def test_a_moving_scene_of_linked_objects_is_read_and_the_agent_says_so():
    def start(env):
        shop = Job(0, 0)
        return {"jobs": [Job(*env.np_random.random(2).tolist(), shop) for _ in range(12)]}

    def work(env, action):
        env.jobs[0].size -= 0.01
        return env.jobs[0].worth

    env = toy(start, work)()
    agent = StepSwarmAgent(env, seed=0, budget=64)
    agent.act(*env.reset(seed=0))
    assert agent.sees == "present state"


class FromOptions(Toy):
    def reset(self, *, seed=None, options=None):
        self.gains = options["gains"] if options else np.zeros(DAYS + 1)
        return super().reset(seed=seed)

    def pay(self, action):
        return action * self.gains[self.t]


class FromFile(Toy):
    def pay(self, action):
        return action * np.load("gains.npy")[self.t]


@pytest.mark.parametrize("kind", [FromOptions, FromFile])
@pytest.mark.usefixtures("either_way")
def test_a_series_from_options_or_a_file_is_not_foreseen_in_a_later_episode(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = gym.wrappers.TimeLimit(kind(), DAYS)
    simulator = make_simulator(env)
    for gains in (np.zeros(DAYS + 1), RECORD[: DAYS + 1]):
        np.save("gains.npy", gains)
        root = simulator.capture(*env.reset(seed=0, options={"gains": gains}))
        if not gains.any():
            simulator.capture(env.step(0)[0])
    assert simulate(simulator, root.state, [1]).rewards.item() != RECORD[0]
    assert list(simulator.hidden) in (["FromOptions.gains"], ["gains.npy"])


def read_lines(env):
    with open("gains.txt") as file:
        return file.readlines()[env.t]


@pytest.mark.slow
@pytest.mark.parametrize(
    "read",
    [read_lines, lambda env: Path("gains.txt").read_text().split()[env.t], lambda env: env.file.readline()],
)
def test_a_series_in_a_text_file_is_not_foreseen(read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("gains.txt", RECORD[:100])
    with open("gains.txt") as file:
        env = toy(lambda env: env.file.seek(0) and None, lambda env, action: action * float(read(env)))()
        env.file = file
        episode = run_episode(env, StepSwarmAgent(env, budget=256), seed=0)
    assert episode.sees == "observations"
    assert episode.total_reward < 0.7 * RECORD[:DAYS].clip(0).sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name in HIDDEN if name.startswith("recorded") and "class" not in name]
)
@pytest.mark.usefixtures("either_way")
def test_the_future_of_a_series_has_no_effect_on_what_is_expected(name):
    env = HIDDEN[name][0]()
    observation, info = env.reset(seed=0)
    agent = StepSwarmAgent(env, seed=0, budget=64)
    for _ in range(3):
        observation, _, _, _, info = env.step(agent.act(observation, info))
    expected = agent.evaluate([1] * 21, observation, info, scenarios=1).rewards
    real = [env.step(1)[1] for _ in range(21)]
    assert not np.isclose(expected, real)[np.nonzero(real)].any()


# Ways to draw `h`, to move it, to show something of it, and to pay for it.
STARTS = {
    "self.h = int(self.np_random.integers(4))": lambda h: (h + 1) % 4,
    "self.h = self.np_random.normal()": lambda h: h + 0.25,
    "self.h = random.randrange(4)": lambda h: (h + 1) % 4,
}
MOVES = [
    "pass",
    "self.h += self.np_random.random() < 0.1",
    "self.h = self.h if a else self.np_random.integers(4)",
]
READINGS = ["0.0", "float(self.h > 2) * (a == 2)", "float((self.h > 2) != (self.np_random.random() < 0.3))"]
PAYMENTS = ["r = (a - 1) * (self.h > 1.5) * (self.t == 4)", "r = float(self.h > 2 and a == 1) - 0.2 * a"]


@pytest.mark.slow
@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("seed", range(2))
def test_two_runs_with_the_same_history_act_alike_whatever_is_hidden(seed, tmp_path):
    lengths = []

    @settings(max_examples=5, deadline=None, derandomize=True, database=None)
    @given(*map(st.sampled_from, (list(STARTS), MOVES, READINGS, PAYMENTS)))
    def check(start, move, reading, payment):
        first = generate(tmp_path, f"{payment}\n{move}\nself.x = {reading}\ndone = self.t == 4", start)
        observation, _ = first.reset(seed=seed)
        second = copy.deepcopy(first)
        second.h = STARTS[start](first.h)
        agents = [StepSwarmAgent(env, seed=seed, budget=256) for env in (first, second)]
        for time in range(5):
            actions = [agent.act(observation) for agent in agents]
            ours, theirs = (agent.last_decision for agent in agents)
            assert (actions[0], ours.votes, ours.expected_return) == (
                actions[1],
                theirs.votes,
                theirs.expected_return,
            )
            lengths.append(time)
            (observation, reward, *_), (other, other_reward, *_) = (
                first.step(actions[0]),
                second.step(actions[0]),
            )
            if reward != other_reward or not np.array_equal(observation, other):
                break

    check()
    assert max(lengths) >= 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "most"), [("tiger", 8), ("maintenance", 4), ("noisy_sensor", 0.8), ("bandit", 3)]
)
def test_play_is_near_the_bayes_optimum(name, most):
    """The naive rules' regrets are about 100, 17, 4 and 30."""
    assert beliefs.play(name, {}, 0)[1] < most


@pytest.mark.slow
def test_an_exported_policy_remembers_the_growls():
    env = gym.wrappers.TimeLimit(Tiger(), Tiger.steps)
    agent = StepSwarmAgent(env, seed=0)
    run_episode(env, agent, seed=0, max_steps=10)
    policy, state, actions = agent.to_policy(), None, []
    for heard in (Tiger.SILENCE, 1, 0, 1, 1):
        action, state = policy.predict(heard, state)
        actions.append(action)
    assert actions[:4] == [Tiger.LISTEN] * 4
    # Two more growls on one side are just enough, and three are plenty.
    assert actions[4] == 0 or policy.predict(1, state)[0] == 0


class Member:
    def __init__(self, number, place):
        self.number, self.place = number, place


class Club(Toy):
    """Members wander unseen. An action enrols one, and each pays the dues that are filed under it."""

    def start(self):
        self.members = {number: Member(number, self.np_random.normal()) for number in range(2)}
        self.dues = {member: 1 + number for number, member in self.members.items()}
        self.enrolled = set()

    def pay(self, action):
        self.enrolled.add(self.members[action])
        for member in self.members.values():
            member.place += self.np_random.normal()
        return sum(self.dues[member] + 1e-3 * member.place for member in self.enrolled)


def test_fields_that_share_objects_still_do_in_a_particle():
    env = Club()
    observation, info = env.reset(seed=0)
    simulator = make_simulator(env, simulator="copy")
    for _ in range(2):
        simulator.verify(64, observation, info)
        outcome = simulate(simulator, simulator.capture(observation, info).state, [0, 1])
        np.testing.assert_allclose(outcome.rewards.ravel(), [1, 3], atol=0.05)
        simulator.advised(0)
        observation, *_, info = env.step(0)
    assert "Club.members" in simulator.hidden


def test_hidden_probabilities_still_add_up_to_one_after_conditioning():
    rng = np.random.default_rng(0)
    rows = rng.dirichlet(np.ones(30), 256)
    bounds = np.array([rows.min(axis=0), rows.max(axis=0)])
    ensemble = Ensemble(rows, [np.arange(30)[:, None]], np.zeros(30, bool), np.ones(30, bool), bounds)
    found, _ = condition(ensemble, rows[:, :1] + rng.normal(0, 0.005, (256, 1)), np.array([0.1]), rng)
    np.testing.assert_allclose(found.sum(axis=1), 1)
    assert found[:, 0].mean() == pytest.approx(0.1, abs=0.02)
