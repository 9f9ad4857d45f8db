import json
import sys

import numba
import pytest

from stepswarm.scripts.benchmarks import ablation, beliefs, budgets, chance, isolation, limits, quality, speed
from stepswarm.scripts.cli.shared.output import announcing_compilation
from stepswarm.scripts.main import COMMANDS, main


def results(capsys, line):
    assert main([*line.split(), "--json"]) == 0
    return json.loads(capsys.readouterr().out)["results"]


def test_list(capsys):
    assert main(["list", "--json"]) == 0
    listing = json.loads(capsys.readouterr().out)
    assert "stepswarm" in listing["agents"]
    assert {"CartPole-v1", "stepswarm/RiverSwim-v0"} <= set(listing["envs"])


def test_compare_gives_every_agent_the_same_seeds(capsys):
    rows = results(
        capsys, "compare CartPole-v1 CliffWalking-v1 --episodes 2 --seed 5 --budget 2048 --max-steps 60"
    )
    assert [(row["agent"], row["seeds"]) for row in rows] == [("stepswarm", [5, 6]), ("random", [5, 6])] * 2
    assert (rows[0]["returns"], rows[2]["returns"], rows[3]["lengths"]) == ([60, 60], [-13, -13], [60, 60])
    assert 0 < rows[0]["simulated_steps_per_decision"] <= 2048


def test_run_takes_env_keywords_and_settings(capsys):
    (row,) = results(
        capsys, "run FrozenLake-v1 --env-arg is_slippery=FALSE --env-arg map_name=8x8 --set n_walkers=64"
    )
    assert (row["returns"], row["lengths"], row["interval_low"]) == ([1], [14], None)


def test_the_table_goes_to_standard_output_and_progress_to_standard_error(capsys):
    assert main(["run", "CliffWalking-v1"]) == 0
    printed = capsys.readouterr()
    assert [cell.strip() for cell in printed.out.splitlines()[2].split("|")[1:5]] == [
        "CliffWalking-v1",
        "stepswarm",
        "1",
        "-13",
    ]
    assert "episode" in printed.err


def test_a_module_in_the_current_folder_can_register_an_env(capsys, tmp_path, monkeypatch):
    (tmp_path / "my_tasks.py").write_text(
        "import gymnasium as gym\nprint('noise')\n"
        "gym.register('Mine-v0', 'gymnasium.envs.classic_control:CartPoleEnv', max_episode_steps=9)"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert results(capsys, "run my_tasks:Mine-v0")[0]["returns"] == [9]


@pytest.mark.slow
def test_kept_processes_follow_a_change_of_folder(capsys, tmp_path, monkeypatch):
    line = "compare CartPole-v1 --jobs 2 --episodes 2 --max-steps 3 --agents"
    results(capsys, f"{line} random")
    (tmp_path / "moved.py").write_text("def push(observation):\n    return 0\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert results(capsys, f"{line} moved:push")[0]["returns"] == [3, 3]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "COMMAND"),
        ("run CartPol-v1", "CartPole"),
        ("run nowhere:Env-v0", "nowhere"),
        ("compare CartPole-v1 Nothing-v0", "Nothing"),
        ("compare CartPole-v1 --agents swarm", "unknown agent 'swarm'"),
        ("run CartPole-v1 --agent value-iteration", "no transition table"),
        ("run CartPole-v1 --report out.doc", ".html, .png, .pdf"),
        ("run CartPole-v1 --episode 3", "--episode"),
        ("run CartPole-v1 --episodes 0", "--episodes"),
        ("run CartPole-v1 --budget many", "--budget"),
        ("run CartPole-v1 --budget 1e-4", "whole number"),
        ("run CartPole-v1 --budget inf", "whole number"),
        ("run CartPole-v1 --n-walkers 64", "--set n_walkers=VALUE"),
        ("compare CartPole-v1 mppi random", "--agents mppi random"),
        ("solve CartPole-v1", "cannot be solved exactly"),
        ("solve FrozenLake-v1", "--discount"),
        ("synthesize missing.csv --target y", "missing.csv"),
        ("search --replay missing.json", "'missing.json': No such file"),
        ("run CartPole-v1 --env-arg gravty=3", "gravty"),
        ("run CartPole-v1 --env-arg gravity", "NAME=VALUE"),
        ("run CartPole-v1 --set discont=0.9", "did you mean 'discount'"),
        ("run stepswarm/Tabular-v0 --env-arg transitions=[[[0.5]]] --env-arg rewards=[0]", "sum to 0.5"),
    ],
)
def test_a_mistake_gets_one_line_and_exit_code_2(capsys, line, cause):
    assert main(line.split()) == 2
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert cause in printed.err


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"usage: stepswarm {command}" in capsys.readouterr().out


def test_a_whole_number_may_have_an_exponent(capsys):
    assert results(capsys, "run CliffWalking-v1 --budget 1e3 --max-steps 2")[0]["budget"] == 1000


def test_compilation_is_announced_once_and_only_when_it_happens(capsys):
    function = numba.njit(lambda number: number + 1)
    for expected in (1, 0):
        with announcing_compilation():
            function(1), function(1.0)
        assert capsys.readouterr().err.count("Compiling") == expected


@pytest.mark.slow
def test_the_benchmarks_run_in_miniature(capsys, monkeypatch):
    monkeypatch.setattr(quality, "CONTROL", {"MountainCar-v0": 1})
    monkeypatch.setattr(quality, "TABULAR", {"CliffWalking-v1": 1})
    monkeypatch.setattr(budgets, "BUDGETS", (512,))
    monkeypatch.setattr(ablation, "TASKS", {"Acrobot": ("Acrobot-v1", 1, {"max_episode_steps": 5})})
    quality.main(["--episodes", "1"])
    cliff = capsys.readouterr().out.splitlines()[3]
    assert cliff.replace("|", " ").split() == ["CliffWalking-v1", "1", "-13", "-13"]
    budgets.main(["--episodes", "1"])
    ablation.main([])
    speed.main(["CartPole-v1", "--seconds", "0.01"])
    monkeypatch.setattr("psutil.Process.cpu_affinity", lambda *_: [0])
    isolation.main(["CartPole-v1", "--seconds", "0.01"])
    chance.main(["--problems", "admission", "--episodes", "2"])
    beliefs.main(["--problems", "tiger", "--episodes", "1", "--set", "budget=64"])
    limits.main(["--rows", "pendulum", "--episodes", "2"])
    printed = capsys.readouterr().out
    assert all(
        text in printed
        for text in (
            "| 512 ",
            "| naive ",
            "Without cloning",
            "In the child",
            "% of the way",
            "classic-control",
        )
    )


def test_check(capsys):
    assert main(["check", "Blackjack-v1", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["simulator"], report["exact"], report["random"]) == ("blackjack", True, True)


def test_a_missing_family_names_its_extra(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    assert main(["check", "ALE/Boxing-v5"]) == 2
    assert 'pip install -e ".[atari]"' in capsys.readouterr().err


def test_budgets_settings_and_reports(capsys, tmp_path):
    line = "compare Pendulum-v1 --agents cem,mppi(horizon=2,n_samples=3) --set cem.horizon=1 --budget 16 32"
    rows = results(capsys, f"{line} --max-steps 3 --report {tmp_path}/table.csv")
    assert [row["budget"] for row in rows] == [16, 32, 16, 32]
    assert rows[3]["simulated_steps_per_decision"] < 10 < rows[1]["simulated_steps_per_decision"]
    assert len((tmp_path / "table.csv").read_text().splitlines()) == 5


def test_a_failed_episode_gives_exit_code_1(capsys):
    assert main(["compare", "contestants:Accident-v0", "--agents", "random"]) == 1
    assert "the cable snapped" in capsys.readouterr().out
