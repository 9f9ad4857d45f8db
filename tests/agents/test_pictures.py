"""A picture shows what the search really did, where the task really has it."""

import dataclasses
import sys

import gymnasium as gym
import numpy as np
import pytest

from stepswarm.agents import RandomAgent, compare, plot_decision
from stepswarm.agents.pictures import decision_frame
from stepswarm.planner.decision import Marginal
from support import TESTS, first_decision


def drawn(figure, gid):
    return figure.findobj(lambda artist: artist.get_gid() == gid)


def test_the_plan_on_a_lake_runs_over_safe_tiles_to_the_goal():
    env = gym.make("FrozenLake-v1", is_slippery=False)
    figure = plot_decision(first_decision(env, history="full", budget=2048), env)
    steps = np.array(drawn(figure, "plan")[0].get_segments()).astype(int)
    tiles = env.unwrapped.desc.astype(str)
    assert "".join(tiles[row, column] for column, row in steps[:, 1]) == "FFFFFG"
    endings = np.rint(drawn(figure, "ended")[0].get_offsets()).astype(int)
    assert {tiles[row, column] for column, row in endings} == {"H", "G"}


def test_the_plan_in_a_plane_is_where_the_real_env_goes_and_the_bars_are_the_votes():
    env = gym.make("MountainCar-v0")
    decision = first_decision(env, history="full", budget=2048)
    figure = plot_decision(decision, env)
    real = [env.step(int(action))[0] for action in decision.tree.best_path().actions[:, 0]]
    np.testing.assert_allclose(np.array(drawn(figure, "plan")[0].get_segments())[:, 1], real, atol=1e-6)
    share = decision.votes[decision.action] / sum(decision.votes.values())
    assert drawn(figure, "chosen")[0].get_width() == pytest.approx(share)
    assert len(drawn(figure, "copied")[0].get_offsets()) > 0
    assert f"depth {decision.depth}" in drawn(figure, "evidence")[0].get_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *("CartPole-v1", "Pendulum-v1", "Acrobot-v1", "Taxi-v4", "CliffWalking-v1", "Blackjack-v1"),
        *(f"stepswarm/{name}-v0" for name in ("Maze", "FourRooms", "RiverSwim", "Function")),
    ],
)
def test_every_kind_of_env_gives_a_frame_with_paths(name):
    env = gym.make(name)
    with_paths, without = (
        decision_frame(first_decision(env, history=history, budget=256), env, 90)
        for history in ("full", None)
    )
    assert with_paths.shape == without.shape == (90, 160, 3)
    assert (with_paths[20:70, :110] != without[20:70, :110]).any()


def test_a_picture_is_saved_and_mistakes_are_named(tmp_path, monkeypatch):
    env = gym.make("CartPole-v1")
    decision = first_decision(env, history="full", budget=256)
    figure = plot_decision(decision, env, tmp_path / "decision.png", coordinates=(1, 3))
    assert (tmp_path / "decision.png").read_bytes()[1:4] == figure._repr_png_()[1:4] == b"PNG"
    assert figure.axes[0].get_ylabel() == "observation[3]"
    agent = RandomAgent(env)
    with pytest.raises(TypeError, match=r"call agent.act\(\) first"):
        plot_decision(agent.last_decision, env)
    with pytest.raises(ValueError, match="coordinates must be at most 3"):
        plot_decision(decision, env, coordinates=4)
    with pytest.raises(ValueError, match="path must end in"):
        plot_decision(decision, env, tmp_path / "decision.txt")
    assert 'history="full"' in drawn(plot_decision(first_decision(env, budget=64), env), "hint")[0].get_text()
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"\[pictures\]"):
        plot_decision(decision, env)


def test_a_comparison_is_a_table_in_which_names_stay_text():
    table = compare(["CartPole-v1"], {"<b>": "random"}, episodes=2)._repr_html_()
    assert "<table" in table
    assert "&lt;b&gt;" in table
    assert "<b>" not in table


@pytest.mark.slow
def test_the_notebook_runs_and_shows_widgets_tables_and_pictures(tmp_path):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.read(TESTS.parent / "docs" / "tour.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    kinds = {
        kind for cell in notebook.cells for out in cell.get("outputs", ()) for kind in out.get("data", ())
    }
    assert {"text/html", "image/png", "application/vnd.jupyter.widget-view+json"} <= kinds


@pytest.mark.parametrize("settings", [{"history": "full"}, {"horizon": 8}], ids=["paths", "schedule"])
def test_a_belief_is_drawn_below_the_rest_and_its_names_stay_text(settings, tmp_path):
    env = gym.make("Pendulum-v1")
    decision = first_decision(env, budget=256, **settings)
    belief = {
        r"$\notacommand{$": Marginal(np.array(2.0), np.array(0.5)),
        "prices": Marginal(np.arange(100.0).reshape(4, 25), np.ones((4, 25))),
        "empty": Marginal(np.zeros(0), np.zeros(0)),
        "unbounded": Marginal(np.array([np.inf, 1]), np.array([np.nan, 0])),
    }
    belief |= {f"chances_{n}": Marginal(np.full(5, 0.5), np.full(5, 0.3)) for n in range(3)}
    figure = plot_decision(dataclasses.replace(decision, belief=belief), env, tmp_path / "belief.png")
    panels = drawn(figure, "belief")
    assert [each.get_title("right") for each in panels] == list(belief)[:5]
    assert panels[0].collections[0].get_segments()[0].tolist() == [[0, 1.5], [0, 2.5]]
    assert drawn(figure, "band")[0].get_paths()[0].get_extents().intervaly.tolist() == [-1, 100]
    assert "2 more" in drawn(figure, "belief heading")[0].get_text()
    others = [each for each in figure.axes if each not in panels]
    assert min(each.get_position().y0 for each in others) > panels[0].get_position().y1
    assert not drawn(plot_decision(dataclasses.replace(decision, belief={}), env), "belief")
