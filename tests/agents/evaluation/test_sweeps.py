import json
import re
from xml.etree import ElementTree

import pytest

from stepswarm.agents import compare
from stepswarm.scripts.main import main

QUICK = {"budgets": 64, "episodes": 2, "max_steps": 8, "progress": False}


def test_each_point_of_a_grid_plays_as_it_would_alone(tmp_path):
    agents = ["cem", "shooting(horizon=2)", "random"]
    options = {"env_sweep": {"g": [2.0, 10.0]}, "sweep": {"horizon": [2, 4]}, "out": tmp_path, **QUICK}
    found = compare("Pendulum-v1", agents, **options)
    rows = {(row["env.g"], row["base_agent"], row["agent.horizon"]): row["returns"] for row in found.rows()}
    assert len(rows) == len(found.rows()) == 2 * (2 + 1 + 1)
    assert (
        rows[2.0, "cem", 4] == compare("Pendulum-v1(g=2.0)", "cem(horizon=4)", **QUICK).rows()[0]["returns"]
    )
    assert rows[2.0, "cem", 4] not in (rows[10.0, "cem", 4], rows[2.0, "cem", 2])
    assert set(found.to_pandas(episodes=True)["env.g"]) == {2, 10}
    assert compare("Pendulum-v1", agents, **options).rows() == found.rows()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sweep": {"horizon": 3}}, "must be a list of values"),
        ({"sweep": {"horizon": []}}, "at least one value"),
        ({"sweep": {"horizn": [1, 2]}}, "did you mean 'horizon'"),
        ({"sweep": {"horizon": [1, 2]}, "settings": {"horizon": 3}}, "both fixed and in sweep"),
        ({"sweep": {"horizon": [1, 2]}, "settings": {"cem.horizon": 3}}, "a value of their own"),
        ({"env_sweep": {"g": range(10**9)}}, "at most 10,000"),
    ],
)
def test_a_bad_sweep_names_its_cause(options, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        compare("Pendulum-v1", "cem", **options, **QUICK)


@pytest.mark.slow
def test_a_learning_curve_rises_and_is_written_in_every_format(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    line = "compare FrozenLake-v1(is_slippery=false) --agents q-learning random --sweep training_steps=5,1e4"
    reports = [f"--report=r.{kind}" for kind in ("pdf", "svg", "html", "tex", "md", "csv")]
    assert main([*line.split(), "--episodes=2", "--training-runs=2", "--json", *reports]) == 0
    rows = json.loads(capsys.readouterr().out)["results"]
    assert [(row["agent.training_steps"], row["mean_return"]) for row in rows[:2]] == [(5, 0), (10_000, 1)]
    assert (tmp_path / "r.pdf").read_bytes().startswith(b"%PDF")
    assert ElementTree.parse(tmp_path / "r.svg").getroot().tag.endswith("svg")
    assert "Return against each parameter" in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert r"$\mathbf{1" in (tmp_path / "r.tex").read_text(encoding="utf-8")


def test_labels_stay_text_in_a_papers_table():
    found = compare({"[a]\n50% | <b>": "CartPole-v1"}, {r"\input{x}_&": "random"}, **QUICK)
    latex, markdown = found.to_latex(), found.to_markdown()
    assert r"{[a] 50\% \textbar{} \textless{}b\textgreater{}}" in latex
    assert r"{\textbackslash input\{x\}\_\&}" in latex
    assert r"\[a\] 50% \| \<b\>" in markdown
    assert len(markdown.splitlines()) == 3
