"""`--out`: episodes are stored as they end, and the same command resumes."""

import json
import os
import shutil
import signal
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from filelock import FileLock

from stepswarm.agents import compare
from stepswarm.agents.evaluation import runners
from stepswarm.scripts.main import main
from support import DATA, TESTS


def run(out, **changes):
    options = {
        "envs": "Pendulum-v1",
        "agents": ["cem", "random"],
        "budgets": 64,
        "episodes": 3,
        "max_steps": 5,
    }
    return compare(**options | changes, out=out, progress=False)


def returns(comparison):
    return [row["returns"] for row in comparison.rows()]


def records(folder):
    return [json.loads(line) for line in (folder / "episodes.jsonl").read_text().splitlines() if line]


def test_stored_actions_replay_to_the_stored_return(tmp_path):
    run(tmp_path)
    assert len(records(tmp_path)) == 6
    for record in records(tmp_path):
        env = gym.make(record["env"])
        env.reset(seed=record["seed"])
        total = sum(env.step(env.action_space.dtype.type(action))[1] for action in record["actions"])
        assert total == pytest.approx(record["total_reward"])
        assert (record["format_version"], record["packages"]["gymnasium"]) == (1, gym.__version__)


@pytest.mark.parametrize(("lost", "replayed"), [(0, 0), (1, 0), (2, 1), (200, 1), (-5, 6)])
def test_a_half_written_line_is_played_again(tmp_path, monkeypatch, lost, replayed):
    expected, path, played = returns(run(tmp_path)), tmp_path / "episodes.jsonl", []
    path.write_bytes(path.read_bytes()[: -lost or None])
    monkeypatch.setattr(runners, "play", lambda *task, play=runners.play: played.append(task) or play(*task))
    assert (returns(run(tmp_path)), len(played), len(records(tmp_path))) == (expected, replayed, 6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 1}, "seed was 0, and is now 1"),
        ({"budgets": 65}, "budgets"),
        ({"settings": {"horizon": 2}}, "agents.cem.settings.horizon was absent, and is now 2"),
        ({"env_args": {"g": 3}}, "keywords.g"),
    ],
)
def test_other_settings_are_refused_and_nothing_is_touched(tmp_path, changes, message):
    run(tmp_path)
    path = tmp_path / "episodes.jsonl"
    before = path.read_bytes()[:-30]
    path.write_bytes(before)
    with pytest.raises(ValueError, match=message):
        run(tmp_path, **changes)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("my notes", "line 1 of"),
        ('\n{"a": 1}\n', "line 2 of"),
        ('{"format_version": 2}\n', "newer StepSwarm"),
    ],
)
def test_a_file_that_is_not_ours_is_left_alone(tmp_path, content, message):
    (tmp_path / "episodes.jsonl").write_text(content)
    with pytest.raises(ValueError, match=message):
        run(tmp_path)
    assert (tmp_path / "episodes.jsonl").read_text() == content


def test_two_comparisons_cannot_share_a_folder(tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(ValueError, match="another comparison"):
        run(tmp_path)


def test_format_1_still_opens(tmp_path):
    shutil.copy(DATA / "episodes-v1.jsonl", tmp_path / "episodes.jsonl")
    stored = [record["total_reward"] for record in records(tmp_path)]
    found = run(tmp_path)
    assert (returns(found), len(records(tmp_path))) == ([stored[:3], stored[3:]], 6)
    assert "played by StepSwarm 0.1.0" in str(found)


def test_an_unfinished_folder_of_an_earlier_release_is_played_again_whole(tmp_path):
    lines = (DATA / "episodes-v1.jsonl").read_text().splitlines(keepends=True)[:4]
    (tmp_path / "episodes.jsonl").write_text("".join(lines))
    for _ in range(2):
        assert (returns(run(tmp_path)), len(records(tmp_path))) == (returns(run(None)), 10)
    assert (tmp_path / "episodes.jsonl").read_text().startswith("".join(lines))


def test_no_difference_is_taken_across_versions(tmp_path):
    stored = [json.loads(line) for line in (DATA / "episodes-v1.jsonl").read_text().splitlines()]
    for record in stored[:3]:
        record["packages"]["gymnasium"] = "0.29.1"
    (tmp_path / "episodes.jsonl").write_text("".join(json.dumps(record) + "\n" for record in stored))
    assert [(row["episodes"], row["difference"]) for row in run(tmp_path).rows()] == [(3, None)] * 2


@pytest.mark.parametrize("package", ["numpy", "revision"])
def test_episodes_of_other_packages_are_played_again(tmp_path, package):
    expected, first = returns(run(tmp_path)), records(tmp_path)[0]
    first["packages"][package], first["total_reward"] = "1.0", 99
    (tmp_path / "episodes.jsonl").write_text(json.dumps(first))
    assert (returns(run(tmp_path)), len(records(tmp_path))) == (expected, 7)


MINE = """
import time
import gymnasium as gym, numpy as np
from contestants import Clock, Constant

BONUS = 0

def tax():
    return 0

class Shop(Clock):
    def __init__(self, fee=0):
        self.fee, self.opened, self.price = fee, time.time(), float(np.loadtxt("price.txt"))

    def pay(self, action):
        return action * self.price - self.fee + (self.time > 30) * (BONUS - tax())

class Clerk(Constant):
    def __init__(self, env):
        self.action = int(np.loadtxt("weights.txt"))

gym.register("Shop-v0", Shop)
"""


@pytest.mark.slow
def test_episodes_are_played_again_after_a_change_and_only_then(tmp_path):
    def mean_return():
        line = "-B -m stepswarm.scripts run mine:Shop-v0 --agent mine:Clerk --out . --json"
        variables = os.environ | {"PYTHONPATH": str(TESTS)}
        printed = subprocess.check_output([sys.executable, *line.split()], cwd=tmp_path, env=variables)
        return json.loads(printed)["results"][0]["mean_return"], len(records(tmp_path))

    for name, text in (("mine.py", MINE), ("price.txt", "1"), ("weights.txt", "1")):
        (tmp_path / name).write_text(text)
    assert mean_return() == (40, 1)
    for name, old, new, expected in (
        ("mine.py", "import time", "# A comment.\nimport time", (40, 1)),
        ("mine.py", "BONUS = 0", "BONUS = 2", (60, 2)),
        ("mine.py", "return 0", "return 1", (50, 3)),
        ("mine.py", "fee=0", "fee=1", (10, 4)),
        ("price.txt", "1", "2", (50, 5)),
        ("weights.txt", "1", "0", (-30, 6)),
    ):
        (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new))
        assert mean_return() == expected


def test_other_weights_or_another_map_are_played_again(tmp_path):
    class Linear:
        def __init__(self, sign):
            self.weights = sign * np.array([0, 0, 1, 1])

        def predict(self, observation, **options):
            return int(observation @ self.weights > 0), None

    for sign, n_records in ((-1, 3), (1, 6), (-1, 6)):
        found = run(tmp_path, envs="CartPole-v1", agents=Linear(sign), max_steps=50)
        assert (returns(found) == [[50] * 3], len(records(tmp_path))) == (sign == 1, n_records)
    for row in ("S.G", "S...G"):
        (tmp_path / "maze.txt").write_text(row)
        found = run(
            tmp_path / "maze",
            envs=f"stepswarm/Maze-v0(map={tmp_path / 'maze.txt'})",
            agents="value-iteration",
        )
        assert found.rows()[0]["lengths"] == [len(row) - 1] * 3


@pytest.mark.slow
@pytest.mark.parametrize(("sent", "exit_code"), [("SIGKILL", -9), ("SIGINT", 130)])
def test_the_command_resumes_after_a_signal(tmp_path, capsys, sent, exit_code):
    line = ["compare", "contestants:Accident-v0", "--agents", "random", "--out", str(tmp_path), "--json"]
    line += ["--env-arg", f"sent={sent}", "--env-arg", f"marker={tmp_path / 'struck'}"]
    ended = subprocess.run(
        [sys.executable, "-m", "stepswarm.scripts", *line],
        cwd=TESTS,
        capture_output=True,
        # A shell starts its background jobs with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (ended.returncode, len(records(tmp_path))) == (exit_code, 2)
    assert main(line) == 0
    (row,) = json.loads(capsys.readouterr().out)["results"]
    assert [row["returns"]] == returns(compare("CartPole-v1", "random", progress=False))
    assert (len(records(tmp_path)), (tmp_path / "report.html").exists()) == (5, True)
