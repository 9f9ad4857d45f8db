"""The planner knows nothing that a player could not: what a draw hid, or the rest of a recorded series."""

import copy
import json
import os
import re
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

from secret_envs import (
    DAYS,
    FACE_DOWN,
    HIDDEN,
    ORDINARY,
    PRICES,
    RECORD,
    Guess,
    Kiosk,
    Load,
    Season,
    Toy,
    bits,
    draw_season,
    redraw_number,
    shuffled,
    toy,
)
from stepswarm.agents import (
    CEMAgent,
    MCTSAgent,
    MPPIAgent,
    RandomShootingAgent,
    StepSwarmAgent,
    compare,
    run_episode,
)
from stepswarm.envs import check_simulator, make_simulator
from stepswarm.scripts.main import main
from support import first_decision, mean_return, simulate

pytestmark = pytest.mark.usefixtures("either_way")

PLANNERS = [StepSwarmAgent, RandomShootingAgent, CEMAgent, MPPIAgent, MCTSAgent]
WORLDS = (np.arange(64) + 0.5) / 64


def prospects(env, actions, action=1, seed=0, **options):
    """The rewards (worlds,) that the simulator expects of `action`, first and after each of `actions`."""
    observation, info = env.reset(seed=seed)
    simulator = make_simulator(env, **options)
    for played in [*actions, None]:
        simulator.verify(256, observation, info)
        states = simulator.capture(observation, info).state.repeat(len(WORLDS), axis=0)
        yield simulate(simulator, states, [action], WORLDS).rewards[0]
        if played is not None:
            simulator.advised(played)
            observation, _, _, _, info = env.step(played)


@pytest.mark.parametrize("kind", FACE_DOWN)
def test_a_face_down_card_is_red_in_about_half_of_the_worlds(kind):
    for rewards in prospects(FACE_DOWN[kind](), [0, 1, 1]):
        assert 0.25 < rewards.mean() < 0.75


@pytest.mark.parametrize("kind", PLANNERS)
def test_no_planner_calls_the_cards_unless_it_is_granted_them(kind):
    env = gym.wrappers.TimeLimit(FACE_DOWN["array"](), 20)
    assert run_episode(env, kind(env, budget=64), seed=0).total_reward < 17
    sizes = {"step_epochs" if kind is StepSwarmAgent else "horizon": 1}
    assert run_episode(env, kind(env, budget=128, sees="state", **sizes), seed=0).total_reward >= 19


@pytest.mark.parametrize("name", ["array", "shuffled"])
def test_decisions_do_not_depend_on_what_is_hidden(name):
    decisions = []
    for is_reversed in (False, True):
        env = FACE_DOWN[name]()
        start = env.reset(seed=0)
        env.cards = env.cards[::-1] if is_reversed else env.cards
        before, agent = copy.copy(env.cards), StepSwarmAgent(env, seed=0, budget=1024)
        agent.act(*start)
        decisions.append((agent.last_decision.votes, agent.last_decision.expected_return))
        assert np.array_equal(env.cards, before)
    assert decisions[0] == decisions[1]


def test_demand_drawn_in_advance_is_played_as_well_as_honesty_allows():
    env = Kiosk()
    orders = np.array(run_episode(env, StepSwarmAgent(env, budget=1024), seed=0).actions)
    expected_profits = 2 * np.minimum(orders[:, None], np.arange(10)).mean(axis=1) - orders
    assert expected_profits.mean() > 1.7  # The best is 2, and random orders get 1.2.


@pytest.mark.parametrize("name", PRICES)
def test_prices_go_on_from_the_one_that_is_shown(name):
    kind, expect = PRICES[name]
    env = kind()
    for rewards in prospects(env, [0, 1, 0, 0, 1]):
        price = env.prices[env.t]
        assert rewards.mean() == pytest.approx(expect(price) - price, abs=0.45)
        assert rewards.std() == pytest.approx(1, abs=0.35)


@pytest.mark.parametrize("seed", range(2))
def test_hidden_draws_follow_a_rate_that_is_shown(seed):
    env = Season()
    for rewards in prospects(env, [0, 1], seed=seed):
        assert rewards.mean() == pytest.approx(env.rate, abs=4 * np.sqrt(env.rate / len(WORLDS)))
        assert rewards.std() > 0


def test_a_card_that_has_been_shown_is_known_and_is_not_dealt_again():
    env = toy(
        lambda env: {"cards": shuffled(env, list(range(DAYS + 1)))},
        lambda env, action: 100 * env.cards[env.t] + env.cards[env.t + 1],
        lambda env: env.cards[env.t],
    )()
    for rewards in prospects(env, [0] * 20):
        assert set(rewards // 100) == {env.cards[env.t]}
        assert set(rewards % 100) <= set(env.cards[env.t + 1 :])
        assert len(set(rewards)) > 5


def test_a_parameter_is_unknown_until_a_step_has_shown_it_and_again_in_the_next_episode():
    env, found = Load(), []
    agent = StepSwarmAgent(env, seed=0, budget=256)
    for seed in (0, 0, 1):
        observation, _ = env.reset(seed=seed)
        for _ in range(3):
            observation = env.step(agent.act(observation))[0]
            found.append(agent._simulator.random)
    assert found == [True, False, False] * 3


def test_a_step_that_was_not_played_as_advised_shows_nothing():
    def peek(env, action):
        env.seen = env.cards[env.t + 1] if action else -1
        return env.cards[env.t]

    env = toy(lambda env: {"cards": bits(env), "seen": -1}, peek, lambda env: env.seen)()
    for played, is_known in ((1, True), (0, False)):
        observation, _ = env.reset(seed=0)
        simulator = make_simulator(env)
        simulator.capture(observation)
        simulator.advised(1)
        states = simulator.capture(env.step(played)[0]).state.repeat(len(WORLDS), axis=0)
        assert (simulate(simulator, states, [0], WORLDS).rewards.std() == 0) == is_known


@pytest.mark.parametrize("name", HIDDEN)
def test_what_is_hidden_is_named_once_and_played_and_can_be_granted(name, either_way, capsys):
    kind, attribute = HIDDEN[name]
    env = kind()
    agent = StepSwarmAgent(env, seed=0, budget=64)
    episode = run_episode(env, agent, seed=0, max_steps=3)
    assert (episode.steps, episode.sees) == (3, "observations")
    (line,) = [each for each in capsys.readouterr().err.splitlines() if "unknown" in each]
    assert re.search(rf'\.{attribute}\b.*known=.*sees="state"', line)
    granted = first_decision(kind(), budget=32, sees="state")
    assert (granted.simulator in either_way, granted.belief) == (True, None)


def test_a_granted_attribute_is_read_and_tells_of_the_rest():
    env = toy(draw_season, lambda env, action: env.rate * 0 + env.demand[env.t])()
    (rewards,) = prospects(env, [], known=("rate",))
    assert rewards.mean() == pytest.approx(env.rate, abs=4 * np.sqrt(env.rate / len(WORLDS)))
    env = HIDDEN["tariff"][0]()
    simulator = make_simulator(env, known="tariff")
    assert simulate(simulator, simulator.capture(*env.reset(seed=0)).state, [1]).rewards == -RECORD[0]
    assert (simulator.hidden, simulator.sees) == ({}, "secrets too")
    with pytest.raises(ValueError, match="known: the env has no attribute 'tarif'"):
        first_decision(env, known=("tarif",))


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_env_has_no_secrets(name):
    env = ORDINARY[name]()
    simulator = make_simulator(env)
    simulator.capture(*env.reset(seed=0))
    assert (simulator.hidden, simulator.sees) == ({}, "present state")


def test_resample_gives_groups_of_walkers_worlds_of_their_own():
    env = Guess()
    env.reset(seed=0)
    number = env.number
    (rewards,) = prospects(env, [], action=number, resample=redraw_number)
    assert (0 < rewards.mean() < 0.2, env.number) == (True, number)
    # What it leaves as it is stays in our own belief.
    (rewards,) = prospects(env, [], action=number, resample=lambda env, rng: None)
    assert 0 < rewards.mean() < 0.2


@pytest.mark.parametrize("name", ["recorded", "recorded_on_the_class"])
def test_resample_may_rewrite_the_rest_of_a_series(name):
    def bootstrap(env, rng):
        env.gains, now = np.array(env.gains), env.day + env.t + 1
        env.gains[now:] = rng.choice(env.gains[:now], len(env.gains) - now)

    env = HIDDEN[name][0]()
    assert all(rewards.std() > 0.5 for rewards in prospects(env, [0, 1], resample=bootstrap))
    assert np.array_equal(env.gains, RECORD)


@pytest.mark.parametrize("kind", PLANNERS)
def test_every_planner_takes_resample(kind):
    def tell(env, rng):
        env.number = 7

    env = Guess()
    sizes = {"step_epochs" if kind is StepSwarmAgent else "horizon": 1}
    assert kind(env, seed=0, budget=512, resample=tell, **sizes).act(*env.reset(seed=0)) == 7


class RandomGravity(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        start = self.env.reset(seed=seed, options=options)
        self.unwrapped.g = self.np_random.uniform(5, 15)
        return start


def test_a_fast_path_does_not_read_a_parameter_that_a_wrapper_draws():
    env = RandomGravity(gym.make("Pendulum-v1"))
    assert "PendulumEnv.g" in check_simulator(env, play=True).hidden
    assert make_simulator(env, sees="state").name == "classic-control"


def test_a_wrapper_that_hides_a_goal_makes_it_a_secret():
    env = ORDINARY["relative_goal"]()
    assert mean_return(env, [0], max_steps=2, budget=64) < 0
    hiding = gym.wrappers.TransformObservation(env, lambda numbers: numbers[:2], None)
    assert "Toy.goal" in first_decision(hiding, budget=64).belief


def test_a_wrapper_that_hides_speeds_takes_a_stock_env_off_its_fast_path():
    for kept, is_hidden in (([0, 2], True), ([3, 2, 1, 0], False)):
        env = gym.wrappers.TransformObservation(
            gym.make("CartPole-v1"), lambda seen, kept=kept: seen[kept], None
        )
        decision = first_decision(env, budget=256)
        assert (decision.simulator != "classic-control", decision.belief is not None) == (
            is_hidden,
            is_hidden,
        )


@pytest.mark.slow
def test_the_commands_say_what_is_hidden_and_take_each_grant(capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for kind in (Kiosk, Guess):
        monkeypatch.setitem(
            gym.registry, name := f"{kind.__name__}-v0", gym.envs.registration.EnvSpec(name, kind)
        )
    assert main(["check", "Kiosk-v0"]) == 0
    report = capsys.readouterr().out
    assert "sees:      observations\nhidden:    Kiosk.demand: not shown, so held as a belief" in report
    short = ["--budget", "64", "--max-steps", "2"]
    for remedy, sees in (
        ([], "observations"),
        (["--known", "number"], "secrets too"),
        (["--sees", "state"], "secrets too"),
        (["--resample", "secret_envs:redraw_number"], "present state"),
    ):
        assert main(["search", "Guess-v0", *remedy, *short]) == 0
        capsys.readouterr()
        assert main(["check", "Guess-v0", *remedy, "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["sees"] == sees
        agents = ["--agents", "stepswarm", "mcts", "random", "--episodes", "1"]
        assert main(["compare", "Guess-v0", *agents, *remedy, *short, "--json"]) == 0
        assert [row["sees"] for row in json.loads(capsys.readouterr().out)["results"]] == [
            sees,
            sees,
            "observations",
        ]


def test_what_an_agent_saw_is_stored_and_shown(tmp_path):
    for _ in range(2):
        found = compare(
            "CartPole-v1", ["cem(sees=state)"], episodes=1, max_steps=2, out=tmp_path, progress=False
        )
        assert "secrets too" in str(found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sees": "all"}, "sees must be 'shown' or 'state'"),
        ({"resample": 3}, "resample must be a function"),
        ({"known": 3}, "known must hold the names"),
        ({"tolerance": -1}, "tolerance must be"),
        ({"resample": redraw_number, "model": abs}, "with a model"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        StepSwarmAgent(Guess(), **options)


def test_looking_for_secrets_edits_no_function_of_a_library():
    env = gym.wrappers.TransformReward(toy()(), np.negative)
    assert (first_decision(env, budget=64).action, np.negative.__module__) == (0, "numpy")


def test_a_series_is_found_behind_an_info_whose_length_follows_the_action():
    class Trader(gym.Env):
        action_space, observation_space = gym.spaces.Discrete(2), gym.spaces.Box(-9, 9, (1,), float)

        def reset(self, *, seed=None, options=None):
            self.gains, self.day = RECORD, 0
            return self.gains[[0]], {}

        def step(self, action):
            self.day += 1
            info = {"bought": 1} if action else {}
            return self.gains[[self.day]], action * self.gains[self.day], self.day == 99, False, info

    assert list(first_decision(Trader(), budget=64).belief) == ["Trader.gains"]


class Costume(Toy):
    """Its colour is only drawn on the screen."""

    def start(self):
        self.colour = int(self.np_random.integers(2))

    def draw(self):
        return self.colour

    def pay(self, action):
        if self.render_mode == "human":
            self.draw()
        return action


class Peek(Costume):
    def pay(self, action):
        if action or self.render_mode == "human":
            action = 2 * self.draw() - 1
        return action


class Afterwards(Costume):
    def pay(self, action):
        if self.render_mode == "human":
            self.draw()
        return action * (2 * self.draw() - 1)


def test_what_only_the_screen_shows_is_no_secret():
    simulator = make_simulator(env := Costume())
    simulator.capture(*env.reset(seed=0))
    assert simulator.hidden == {}
    for kind in (Peek, Afterwards):
        assert list(first_decision(kind(), budget=64).belief) == [f"{kind.__name__}.colour"]


DEAL = """
from secret_envs import Card, cards, shuffled
from stepswarm.agents import StepSwarmAgent

for kind in (str, lambda rank: (str(rank), None), lambda rank: Card("red", rank)):
    deck = [kind(rank) for rank in range(60)]
    env = cards(lambda env: shuffled(env, list(deck)), lambda env: deck.index(env.cards[env.t]) % 2)()
    agent = StepSwarmAgent(env, seed=0, budget=2048, simulator="copy")
    agent.act(*env.reset(seed=0))
    print(agent.last_decision.simulated_steps, agent.last_decision.expected_return)
"""


@pytest.mark.slow
def test_a_deck_of_words_is_dealt_alike_in_every_process():
    def deal(salt):
        variables = os.environ | {"PYTHONHASHSEED": salt, "PYTHONPATH": os.pathsep.join(sys.path)}
        return subprocess.check_output([sys.executable, "-c", DEAL], env=variables, text=True)

    assert deal("1") == deal("2") != ""
