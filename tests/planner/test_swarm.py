import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepswarm.planner import Root, Settings, StepSwarm, Swarm
from support import Line

ALGORITHMS = st.sampled_from(["stepswarm", "fmc"])


@given(ALGORITHMS, st.integers(0, 100), st.integers(1, 40), st.sampled_from([1.0, 0.9]))
def test_the_best_path_replays_to_its_rewards(algorithm, seed, steps_left, discount):
    line = Line(np.sin, lambda position: position < 0)
    settings = Settings(budget=600, algorithm=algorithm, discount=discount)
    swarm = Swarm(line, line.root(3.0, steps_left=steps_left), settings, seed=seed)
    path = swarm.run()
    positions = 3 + path.actions[:, 0].cumsum()
    np.testing.assert_array_equal(path.rewards, np.sin(positions))
    assert len(positions) <= steps_left
    assert (positions[:-1] >= 0).all()
    assert path.ended == (positions[-1] < 0)
    assert path.rewards @ discount ** np.arange(len(positions)) >= swarm.walkers.scores.max() - 1e-12
    assert swarm.simulated_steps == line.steps <= 600


@pytest.mark.parametrize("algorithm", ["stepswarm", "fmc"])
def test_a_swarm_runs_one_epoch_at_a_time_at_the_given_size(algorithm):
    line = Line()
    swarm = Swarm(line, line.root(), Settings(n_walkers=7, step_epochs=5, algorithm=algorithm), seed=0)
    with pytest.raises(RuntimeError, match="no path yet"):
        swarm.best_path()
    for epoch in range(1, 6):
        assert swarm.step()
        assert (swarm.epoch, len(swarm.walkers.scores)) == (epoch, 7)
        assert swarm.walkers.times.min() >= epoch
    assert not swarm.step()


@given(
    ALGORITHMS,
    st.integers(1, 3000),
    st.none() | st.integers(1, 40),
    st.none() | st.integers(1, 12),
    st.booleans(),
    st.none() | st.integers(0, 70),
)
def test_every_decision_is_legal_counted_and_within_budget(
    algorithm, budget, n_walkers, epochs, random, left
):
    line, budget = Line(np.cos, lambda position: position > 6), max(budget, (n_walkers or 1) * (epochs or 1))
    line.random = random
    planner = StepSwarm(
        line, Settings(budget=budget, n_walkers=n_walkers, step_epochs=epochs, algorithm=algorithm), seed=0
    )
    for _ in range(3):
        line.steps = 0
        decision = planner.decide(line.root(steps_left=left))
        assert decision.simulated_steps == line.steps <= budget
        assert decision.action in (-1, 0, 1)
        assert decision.action == max(decision.votes, key=decision.votes.get)
        if n_walkers and left != 0:
            assert sum(decision.votes.values()) == n_walkers


def decide(line, steps_left=8, **settings):
    return StepSwarm(line, Settings(**settings), seed=0).decide(line.root(steps_left=steps_left)).action


def test_minimize_turns_the_planner_round():
    assert (decide(Line()), decide(Line(), minimize=True)) == (1, -1)


def test_discount_prefers_the_nearer_reward():
    line = Line(lambda position: (position == -1) + 3.0 * (position == 5), lambda p: (p == -1) | (p == 5))
    assert (decide(line), decide(line, discount=0.5)) == (1, -1)


def test_without_accumulation_only_the_last_reward_counts():
    line = Line(lambda position: np.select([position == 4, position > 0], [2.0, -5.0], 1.0))
    assert decide(line, 4) != 1
    assert decide(line, 4, accumulate_rewards=False) == 1


def test_the_exponents_set_what_cloning_favours():
    def walkers(**exponents):
        line = Line(lambda position: -abs(position))
        swarm = Swarm(line, line.root(), Settings(n_walkers=200, step_epochs=12, **exponents), seed=0)
        swarm.run()
        return swarm.walkers.states.std()

    assert (
        walkers(distance_exponent=0)
        < walkers(score_exponent=0, distance_exponent=0)
        < walkers(score_exponent=0)
    )


def test_a_goal_that_ends_the_episode_is_sought_and_a_fatal_ending_avoided():
    def at_three(position):
        return position == 3

    assert decide(Line(lambda position: -np.ones_like(position), at_three)) == 1
    assert decide(Line(np.ones_like, lambda position: position != 0)) == 0


@pytest.mark.parametrize("algorithm", ["stepswarm", "fmc"])
@pytest.mark.parametrize("n_walkers", [1, 2, None])
@pytest.mark.parametrize("ends", [False, True])
def test_equal_scores_and_universal_endings_still_give_an_action(algorithm, n_walkers, ends):
    line = Line(np.zeros_like, lambda position: np.full(len(position), ends))
    assert decide(line, None, algorithm=algorithm, n_walkers=n_walkers, budget=500) in (-1, 0, 1)


def test_a_users_root_model_picks_the_walker():
    seen = []

    def leftmost(ballot, rng):
        seen.append(ballot)
        return int(ballot.first_actions[:, 0].argmin())

    assert decide(Line(np.zeros_like), root_model=leftmost, n_walkers=50) == -1
    assert seen[0].values.shape == (50,)
    with pytest.raises(ValueError, match="root_model must return a walker's index"):
        decide(Line(), root_model=lambda ballot, rng: 10**6)


@pytest.mark.parametrize("reward", [np.nan, np.inf])
def test_a_reward_that_is_not_finite_is_named(reward):
    with pytest.raises(ValueError, match=r"reward of (NaN|inf)"):
        decide(Line(lambda position: np.where(position == 2, reward, 0)))


def test_a_simulator_that_breaks_the_contract_is_refused():
    class Short(Line):
        def advance(self, *arguments):
            outcome = super().advance(*arguments)
            return outcome._replace(rewards=outcome.rewards[:, :1])

    with pytest.raises(ValueError, match="shapes"):
        decide(Short())
    with pytest.raises(ValueError, match="batch of one"):
        Root(np.zeros(4))


@pytest.mark.parametrize(
    "settings",
    [
        {"budget": 0},
        {"budget": 10**12},
        {"budget": 1.5},
        {"n_walkers": True},
        {"step_epochs": -1},
        {"n_walkers": 100, "step_epochs": 10, "budget": 999},
        {"discount": 1.1},
        {"discount": float("nan")},
        {"score_exponent": -1},
        {"minimize": "false"},
        {"root_model": "majorty"},
        {"sampler": 3},
        {"algorithm": "paper"},
        {"without": "luck"},
    ],
    ids=str,
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises((TypeError, ValueError), match=next(iter(settings))):
        Settings(**settings)


def test_a_path_that_ended_in_an_earlier_epoch_says_so():
    line = Line(lambda position: 0 * position - 1, lambda position: position >= 2)
    settings = Settings(budget=2000, without=("cloning",))
    path = Swarm(line, line.root(steps_left=30), settings, seed=0).run()
    assert (len(path.actions), path.ended) == (2, True)
