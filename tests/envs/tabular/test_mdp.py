"""Building, saving and reading MDPs, and playing them."""

import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy import sparse

from stepswarm.agents import StepSwarmAgent, ValueIterationAgent, compare, regrets, run_episode
from stepswarm.envs import MDP
from stepswarm.envs.tabular.formats import from_csv
from stepswarm.scripts.main import main
from support import DATA

RNG = np.random.default_rng(0)
P, R = RNG.dirichlet(np.ones(3), (3, 3)), RNG.normal(size=(3, 3, 3))
COMMUTE = """state,action,next_state,probability,reward,terminal
home,drive,work,0.5,-1,true
home,drive,jam,0.25,-2,
home,drive,jam,0.25,-4,false
home,walk,work,1,-6,true
jam,wait,work,0.5,-1,true
jam,wait,jam,0.5,-1,false
"""


@pytest.fixture
def write(tmp_path):
    def write(text=COMMUTE, name="commute.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return str(tmp_path / name)

    return write


def by_action(array):
    return [sparse.csr_array(matrix) for matrix in array.swapaxes(0, 1)]


@pytest.mark.parametrize(
    ("convert", "layout"),
    [
        (lambda array: array, None),
        (lambda array: array.swapaxes(0, 1), "ASS"),
        (lambda array: array.swapaxes(0, 1).astype(np.float32), "(a, s, s)"),
        (by_action, None),
        (lambda array: list(map(sparse.csr_matrix, array)), "SAS"),
        (lambda array: sparse.csc_matrix(array.reshape(9, 3)), None),
        (lambda array: sparse.vstack(by_action(array)), "ASS"),
        (sparse.coo_array, None),
    ],
)
def test_every_form_gives_the_same_mdp_even_when_states_and_actions_are_as_many(convert, layout):
    mdp = MDP(convert(P), convert(R), layout=layout)
    np.testing.assert_allclose([[mdp.transition(s, a) for a in range(3)] for s in range(3)], P, atol=1e-7)
    np.testing.assert_allclose(mdp.solve(horizon=1).action_values, (P * R).sum(axis=2), atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((P[:2], R), {}, "give layout='ASS'"),
        ((P, R), {"layout": "guess"}, "layout must be"),
        ((P, [1, 2, 3]), {"layout": "ASS"}, "ambiguous"),
        ((sparse.eye(7, 3), R), {}, r"states \* actions"),
        ((by_action(P * 0.9), R), {"states": list("abc")}, "state 'a', action 0 sum to 0.9"),
        ((P * [[[1]], [[0]], [[1]]], R), {}, "state 1 has no action, and is not terminal, but state 0"),
        ((P * [[[0]], [[1]], [[1]]], R), {}, "state 0 is a start"),
        ((P, R), {"actions": list("aba")}, "'a' twice"),
        ((sparse.coo_matrix((10**9, 10**5)), R), {}, "at most"),
    ],
)
def test_a_bad_mdp_is_refused(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        MDP(*arguments, **options)


def test_a_state_with_no_action_passes_if_nothing_reaches_it():
    assert MDP([[[1, 0, 0]], [[0, 0, 1]], [[0, 0, 0]]], [1, 0, 0]).solve(0.5).values == pytest.approx(
        [2, 0, 0]
    )


def test_a_csv_has_names_masks_and_repeated_successors(write):
    mdp = MDP.load(write())
    assert (mdp.states, mdp.actions) == (("home", "jam", "work"), ("drive", "walk", "wait"))
    assert mdp.transition("home", "drive").tolist() == [0, 0.5, 0.5]
    assert mdp.action_mask[:2].tolist() == [[True, True, False], [False, False, True]]
    assert mdp.P[0][0] == [(0.5, 2, -1, True), (0.25, 1, -2, False), (0.25, 1, -4, False)]
    assert mdp.solve(horizon=100).values == pytest.approx([-3, -2, 0])
    with pytest.raises(ValueError, match="'jam' has no action 'walk'"):
        mdp.transition("jam", "walk")


@pytest.mark.parametrize(
    "text",
    [
        "My commute\n\n" + COMMUTE.replace(",", ";").replace(".", ",") + ";;;;;\n",
        "\ufeff" + COMMUTE.replace("next_state", "Next State").replace("true", "YES").replace(",", "\t"),
        COMMUTE.replace("0.25", "25%").replace("0.5", "1/2"),
        COMMUTE.replace("home,walk,work", " home ,walk,work"),
        "# " + COMMUTE,
        '# state, action, next_state, probability, reward: see "notes\n' + COMMUTE + "  # the end\n",
        COMMUTE.replace("\njam", "\n#jam,fly,work,1,9,true\njam", 1) + "#" + "," * 40,
        COMMUTE.replace("state,action,next_state", "idstatefrom,idaction,idstateto"),
        COMMUTE + "home,wait,home,1,-inf,false\n",
    ],
)
def test_a_csv_as_people_save_it(write, text, monkeypatch):
    clean = MDP.load(write())
    monkeypatch.setattr(from_csv, "CHUNK_ROWS", 3)
    mdp = MDP.load(write(text))
    assert (mdp.states, mdp.P) == (clean.states, clean.P)


def test_names_that_differ_in_case_stay_apart_if_each_is_complete(write):
    rows = (
        "AA,keep,AA,1,1\nAA,cross,Aa,1,0\nAa,self,AA,1/4,0\nAa,self,Aa,1/2,0\nAa,self,aa,1/4,0\naa,C#,aa,1,10"
    )
    mdp = MDP.load(write("state,action,next_state,probability,reward\n" + rows))
    assert (mdp.states, mdp.actions[-1]) == (("AA", "Aa", "aa"), "C#")
    assert mdp.solve(0.9).values[0] == pytest.approx(0.9 * 22.5 / (0.55 - 0.225 * 0.9))


@pytest.mark.parametrize(
    ("old", "new"), [("home,walk", "Home,walk"), ("wait,jam", "wait,JAM"), ("wait,jam", "Wait,jam")]
)
def test_a_name_that_may_be_a_slip_of_case_is_refused(write, old, new):
    with pytest.raises(ValueError, match="differ only in case"):
        MDP.load(write(COMMUTE.replace(old, new)))


def test_a_table_from_savetxt(tmp_path):
    rows = [[1, 0, 0, 1, 3, 1], [0, 0, 1, 1, 2, 0], [0, 1, 10, 1, 4, 1]]
    np.savetxt(tmp_path / "mdp.txt", rows, header="state action next_state probability reward terminal")
    mdp = MDP.load(tmp_path / "mdp.txt")
    assert (mdp.states, mdp.solve(1).values.tolist()) == (("0", "1", "10"), [5, 3, 0])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("work,1,", "work,0.9,", "state 'home', action 'walk' sum to 0.9"),
        ("0.25,-2", "-0.25,-2", "state 'home', action 'drive' has a negative"),
        ("wait,jam", "wait,jamm", "'jamm' has no action"),
        ("-6", "six", "row 5, column 'reward' is 'six'"),
        ("-6,true", "-6,maybe", "row 5, column 'terminal' is 'maybe'"),
        ("probability", "chance", "no column 'probability'"),
        ("terminal", "done", "call it 'terminal'"),
    ],
)
def test_a_bad_csv_gets_one_line(write, capsys, old, new, message):
    assert main(["solve", write(COMMUTE.replace(old, new)), "--discount", "0.9"]) == 2
    assert message in capsys.readouterr().err


def test_saving_loses_nothing(write, tmp_path):
    for mdp in (MDP.load(write()), MDP(P, R, [0.2, 0.8, 0]), MDP.from_env(gym.make("FrozenLake-v1"))):
        mdp.save(tmp_path / "saved.npz")
        loaded = MDP.load(tmp_path / "saved.npz")
        for name in ("P", "states", "actions", "action_mask", "terminal", "initial_distribution"):
            np.testing.assert_equal(getattr(loaded, name), getattr(mdp, name))


def test_format_version_1_opens(write):
    assert MDP.load(DATA / "mdp-v1.npz").P == MDP.load(write()).P


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"header": np.frombuffer(b'{"format": "stepswarm-mdp", "version": 2}', np.uint8)}, "version 2"),
        ({"header": np.array([{}])}, "allow_pickle"),
        ({"next_states": np.full(6, 99)}, "out of range"),
        ({"pairs": np.full(6, -1)}, "out of range"),
        ({"rewards": np.zeros(2)}, "do not agree"),
    ],
)
def test_a_damaged_file_is_refused(write, tmp_path, change, message):
    MDP.load(write()).save(tmp_path / "saved.npz")
    np.savez(tmp_path / "damaged.npz", **{**np.load(tmp_path / "saved.npz"), **change})
    with pytest.raises(ValueError, match=message):
        MDP.load(tmp_path / "damaged.npz")


@pytest.mark.parametrize("wrapped", [False, True])
def test_planners_obey_the_masks_and_ignoring_them_never_pays(write, wrapped):
    env = gym.make("stepswarm/Tabular-v0", mdp=write(), initial_state="jam")
    check_env(env.unwrapped)
    assert env.reset(seed=0)[1]["action_mask"].tolist() == [0, 0, 1]
    assert env.step(0)[:3] == (1, -6, False)
    env = gym.wrappers.TransformReward(env, lambda reward: reward) if wrapped else env
    assert set(run_episode(env, StepSwarmAgent(env, budget=512), seed=3).actions) == {2}


def test_the_vector_env_follows_the_table_and_resets_on_the_next_step(write):
    envs = gym.make_vec("stepswarm/Tabular-v0", 20_000, mdp=write(), max_episode_steps=2)
    assert not isinstance(envs, gym.vector.SyncVectorEnv)
    envs.reset(seed=0)
    states, rewards, ended, truncated, info = envs.step(np.zeros(20_000, dtype=int))
    assert [np.mean(rewards == paid) for paid in (-1, -2, -4)] == pytest.approx([0.5, 0.25, 0.25], abs=0.015)
    assert (ended == (states == 2)).all()
    assert (info["action_mask"][~ended] == [0, 0, 1]).all()
    states, rewards, _, truncated, _ = envs.step(np.full(20_000, 2))
    assert (truncated == ~ended).all()
    assert not states[ended].any()
    assert not rewards[ended].any()
    with pytest.raises(ValueError, match="actions must be"):
        envs.step(np.full(20_000, 3))


def test_solve_prints_by_name(write, capsys):
    assert main(["solve", write(name="my commute (1).csv"), "--horizon", "100", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["policy"] == {"home": "drive", "jam": "wait", "work": None}
    assert found["values"] == pytest.approx({"home": -3, "jam": -2, "work": 0})
    assert main(["solve", "FrozenLake-v1", "--horizon", "100"]) == 0
    assert "0.74419" in capsys.readouterr().out
    for line in (
        "CartPole-v1 --discount 0.9",
        "FrozenLake-v1",
        "stepswarm/Chain-v0 --discount 1",
        "no.csv --horizon 1",
    ):
        assert main(["solve", *line.split()]) == 2


def test_a_comparison_takes_a_file_and_reports_regret(write, tmp_path):
    def run():
        agents = {"best": "value-iteration", "walker": lambda state: 1}
        return compare(str(tmp_path / "commute.csv"), agents, out=tmp_path / "out", progress=False).rows()

    write()
    for rows in (run(), run()):
        assert [row["regret_per_decision"] for row in rows] == pytest.approx([0, 3])
    write(COMMUTE.replace("-6", "-7"))
    with pytest.raises(ValueError, match="other settings"):
        run()


def test_regrets_add_up_to_the_shortfall_where_nothing_is_random():
    env = gym.make("Taxi-v4")
    best = run_episode(env, ValueIterationAgent(env), seed=4)
    (row,) = compare("Taxi-v4", "random", episodes=1, seed=4, progress=False).rows()
    assert row["regret_per_decision"] * row["lengths"][0] == pytest.approx(
        best.total_reward - row["returns"][0]
    )
    assert not regrets(env, [best])[0].any()
