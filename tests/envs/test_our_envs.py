import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

from stepswarm.envs.tabular.solvers.solve import expected_returns
from support import action_values, dense_model

SWAP = np.array([[[0, 1.0]] * 3, [[1.0, 0]] * 3])  # Two states, three actions.


def tabular(transitions=SWAP, rewards=(0, 0), **options):
    return gym.make("stepswarm/Tabular-v0", transitions=transitions, rewards=rewards, **options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Tabular", {"transitions": SWAP, "rewards": [0, 1]}),
        ("Tabular", {"transitions": SWAP, "rewards": [0, 1], "one_hot": True, "initial_state": [0.5, 0.5]}),
        *((name, {}) for name in ("RandomMDP", "RiverSwim", "Chain", "Program")),
    ],
)
def test_gymnasiums_checker_passes_and_ansi_renders(name, options):
    env = gym.make(f"stepswarm/{name}-v0", render_mode="ansi", **options)
    check_env(env.unwrapped)
    env.reset(seed=0)
    assert env.render().strip()


@pytest.mark.parametrize(
    ("rewards", "paid"), [([5, 7], 7), (np.arange(6).reshape(2, 3), 2), (np.arange(12).reshape(2, 3, 2), 5)]
)
def test_each_shape_of_rewards(rewards, paid):
    env = tabular(rewards=rewards)
    env.reset()
    assert env.step(2)[:3] == (1, paid, False)


@pytest.mark.parametrize(
    "options",
    [{"terminal_states": [2]}, {"terminal_states": [False, False, True]}, {"terminate_on_reward": True}],
)
def test_endings(options):
    env = tabular(np.roll(np.eye(3), 1, axis=1)[:, None], [0, 0, -1], **options)
    env.reset()
    assert [env.step(0)[1:3] for _ in range(2)] == [(0, False), (-1, True)]


def test_steps_and_starts_follow_their_probabilities():
    row = np.float32([0.1, 0, 0.6, 0.3])
    env = tabular(np.tile(row, (4, 1, 1)), np.zeros(4), initial_state=row[::-1], one_hot=True).unwrapped
    env.reset(seed=0)
    np.testing.assert_allclose(np.mean([env.step(0)[0] for _ in range(4000)], axis=0), row, atol=0.02)
    np.testing.assert_allclose(np.mean([env.reset()[0] for _ in range(4000)], axis=0), row[::-1], atol=0.02)


def test_the_users_arrays_are_left_alone_and_a_terminal_row_may_be_empty():
    transitions = SWAP * [[[1]], [[0]]]
    tabular(transitions, terminal_states=[1])
    assert transitions[1].sum() == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transitions": SWAP * [[[1], [1], [1]], [[1], [1], [0.9]]]}, "state 1, action 2 sum to 0.9"),
        ({"transitions": SWAP * 3 - 1}, "state 0, action 0 has a negative"),
        ({"transitions": SWAP.swapaxes(0, 1)}, r"shape \(states, actions, states\)"),
        ({"transitions": [[[1], [1, 0]]]}, "transitions must be a rectangular"),
        ({"rewards": [0, np.nan]}, r"rewards\[1\] is NaN"),
        ({"rewards": [0, 1, 2]}, "rewards must have shape"),
        ({"initial_state": 2}, "initial_state must be at most 1"),
        ({"initial_state": [0.5, 0.4]}, "initial_state must be a state, or 2 probabilities"),
        ({"terminal_states": [2]}, "terminal_states"),
    ],
)
def test_a_bad_mdp_is_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        tabular(**options)


def test_a_random_mdp_depends_on_its_own_seed_and_sparsity():
    def model(**options):
        return dense_model(gym.make("stepswarm/RandomMDP-v0", **options))

    assert model(seed=1) == model(seed=1) != model(seed=2)
    assert [len(model(sparsity=sparsity)[3][1]) for sparsity in (0, 0.5, 1)] == [20, 10, 1]


def test_exact_returns_match_plain_dynamic_programming_and_a_closed_form():
    env = gym.make("stepswarm/RandomMDP-v0", terminal_states=[4])
    found = expected_returns(env.unwrapped.table, None, 15, optimal=True)
    np.testing.assert_allclose(found, action_values(env, 15)[15].max(axis=1))
    dry_chain = gym.make("stepswarm/Chain-v0", slip=0).unwrapped.table
    assert expected_returns(dry_chain, None, 100, optimal=True)[0] == 96 * 10
    assert expected_returns(dry_chain, None, 3, optimal=False)[0] == 3


NUMPY = [np.add, np.subtract, np.multiply, np.divide, np.square, np.sqrt, np.sin, np.cos, np.exp, np.log]


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 5), st.integers(0, 5)), min_size=4, max_size=4))
def test_a_programs_loss_is_that_of_least_squares_on_its_registers(program):
    rng = np.random.default_rng(0)
    data, target = rng.uniform(0.5, 1.2, (40, 2)), rng.normal(size=40)
    env, registers = gym.make("stepswarm/Program-v0", X=data, y=target, max_len=4), list(data.T)
    loss = env.reset()[1]["loss"]
    for count, (operation, *operands) in enumerate(program, start=1):
        function = NUMPY[operation]
        with np.errstate(all="ignore"):
            registers.append(
                function(*[registers[index % len(registers)] for index in operands][: function.nin])
            )
        _, reward, ended, _, info = env.step(np.array([operation, *operands]))
        if not (abs(registers[-1]) < 1e150).all():
            assert (reward, ended) == (0, True)
            break
        design = np.column_stack([np.ones(40), *registers])
        design /= np.maximum(abs(design).max(axis=0), 1e-300)
        residual = target - design @ np.linalg.lstsq(design, target, rcond=1e-10)[0]
        assert info["loss"] == pytest.approx(np.mean(residual**2) / target.var(), abs=1e-6)
        assert reward == pytest.approx(loss - info["loss"], abs=1e-12)
        assert ended == (count == 4)
        assert info["action_mask"][1].sum() == len(registers)
        loss = info["loss"]


def test_an_exact_fit_ends_a_program():
    env = gym.make("stepswarm/Program-v0", render_mode="ansi")
    env.reset()
    assert [env.step(action)[2] for action in ([2, 0, 1], [2, 0, 2], [6, 4, 0])] == [False, False, True]
    assert env.render().startswith("r3 = x0 * x1\nr4 = x0 * x2\nr5 = sin(r4)\n")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"X": [[1], [2]]}, "both X and y"),
        ({"X": [[1], [np.nan]], "y": [1, 2]}, r"X\[1, 0\] is NaN"),
        ({"X": [[1], ["a"]], "y": [1, 2]}, "X must be a rectangular array of numbers"),
        ({"X": [[1], [2]], "y": [1, 2, 3]}, "y must have one number for each"),
        ({"max_len": 0}, "max_len"),
        ({"operations": ["sine"]}, "operations"),
    ],
)
def test_a_bad_program_task_is_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        gym.make("stepswarm/Program-v0", **options)
