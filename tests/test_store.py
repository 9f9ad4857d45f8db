"""`--out`: episodes are stored as they end, and the same command resumes."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest
from filelock import FileLock

from stepswarm.agents import compare
from stepswarm.agents.evaluation import tasks
from stepswarm.scripts.main import main

HERE = Path(__file__).parent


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
    monkeypatch.setattr(tasks, "play", lambda *task, play=tasks.play: played.append(task) or play(*task))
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
    shutil.copy(HERE / "data/episodes-v1.jsonl", tmp_path / "episodes.jsonl")
    stored = [record["total_reward"] for record in records(tmp_path)]
    assert returns(run(tmp_path)) == [stored[:3], stored[3:]]
    assert len(records(tmp_path)) == 6


def test_other_package_versions_get_a_warning(tmp_path):
    run(tmp_path)
    first = records(tmp_path)[0]
    first["packages"]["numpy"] = "1.0"
    (tmp_path / "episodes.jsonl").write_text(json.dumps(first))
    with pytest.warns(UserWarning, match="numpy was 1.0"):
        run(tmp_path)
    assert len(records(tmp_path)) == 6


@pytest.mark.parametrize(("sent", "exit_code"), [("SIGKILL", -9), ("SIGINT", 130)])
def test_the_command_resumes_after_a_signal(tmp_path, capsys, sent, exit_code):
    line = ["compare", "contestants:Accident-v0", "--agents", "random", "--out", str(tmp_path), "--json"]
    line += ["--env-arg", f"sent={sent}", "--env-arg", f"marker={tmp_path / 'struck'}"]
    ended = subprocess.run(
        [sys.executable, "-m", "stepswarm.scripts", *line],
        cwd=HERE,
        capture_output=True,
        # A shell starts its background jobs with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (ended.returncode, len(records(tmp_path))) == (exit_code, 2)
    assert main(line) == 0
    (row,) = json.loads(capsys.readouterr().out)["results"]
    assert [row["returns"]] == returns(compare("CartPole-v1", "random", progress=False))
    assert (len(records(tmp_path)), (tmp_path / "report.html").exists()) == (5, True)
