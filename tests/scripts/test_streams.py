"""Closed pipes, terminals with few characters, and numbers as other countries write them."""

import io
import json
import os
import subprocess
import sys

import pytest

from stepswarm.scripts.main import main

TOWNS = "state,action,next_state,probability,reward\nŁódź,stay,Łódź,1,-1\n"
CHATTY = """
import gymnasium as gym

class Chatty(gym.Env):
    action_space = observation_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        print("Łódź", flush=True)
        return 0, 1.0, True, False, {}

gym.register("Chatty-v0", Chatty)
"""


def solve(text, path, *flags):
    pytest.importorskip("pandas")
    path.write_text(text, encoding="utf-8")
    return main(["solve", str(path), "--discount", "0.5", *flags])


def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    return open(writing, "w", buffering=1, encoding="utf-8")


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
@pytest.mark.parametrize(
    ("name", "text", "code"), [("stdout", TOWNS, 0), ("stderr", TOWNS + "a,b,c,Ł,1\n", 2)]
)
def test_name_that_the_terminal_cannot_show_is_no_crash(name, text, code, encoding, tmp_path, monkeypatch):
    terminal = io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.setattr(sys, name, terminal)
    assert solve(text, tmp_path / "towns.csv") == code
    assert rb"\u0141" in terminal.buffer.getvalue()


@pytest.mark.parametrize(
    ("line", "code"), [("list", 0), ("list --json", 0), ("run CartPole-v1 --agent random", 0), ("solve", 2)]
)
def test_a_closed_pipe_changes_no_exit_code(line, code, monkeypatch):
    with closed_pipe() as output, closed_pipe() as errors:
        monkeypatch.setattr(sys, "stdout", output)
        monkeypatch.setattr(sys, "stderr", errors)
        assert main(line.split()) == code


@pytest.mark.slow
@pytest.mark.parametrize("closed", ["stdout", "stderr"])
@pytest.mark.parametrize("line", ["--help", "compare chatty:Chatty-v0 --agents random --episodes 2 --jobs 2"])
def test_a_process_and_its_workers_end_quietly_on_a_closed_pipe(line, closed, tmp_path):
    (tmp_path / "chatty.py").write_text(CHATTY, encoding="utf-8")
    with closed_pipe() as pipe:
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, closed: pipe}
        command = [sys.executable, "-m", "stepswarm.scripts", *line.split()]
        done = subprocess.run(command, cwd=tmp_path, check=False, **streams)
    assert done.returncode == 0
    assert b"Error" not in (done.stdout or b"") + (done.stderr or b"")


@pytest.mark.parametrize(
    ("separator", "cell", "reward"),
    [
        (";", "1\xa0200,5", 1200.5),
        (";", "1\u202f200,500", 1200.5),
        (";", "\u22121 234 567", -1234567),
        (";", "1'200.5", 1200.5),
        (",", "1\u2009200.500", 1200.5),
        (";", "1\xa020,5", None),
    ],
)
def test_no_break_space_separates_thousands(separator, cell, reward, tmp_path, capsys):
    rows = [["state", "action", "next_state", "probability", "reward"], ["a", "stay", "a", "1", cell]]
    code = solve("\n".join(map(separator.join, rows)), tmp_path / "table.csv", "--json")
    assert code == (2 if reward is None else 0)
    if reward is not None:
        assert json.loads(capsys.readouterr().out)["values"]["a"] == pytest.approx(2 * reward)
