"""A user's files survive mistakes and accidents, and a damaged one gets one line."""

import io
import os
import subprocess
import sys
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from stepswarm.envs import MDP
from stepswarm.envs.files import write_file
from stepswarm.scripts.main import main

NESTED = b"[" * 100_000 + b"]" * 100_000
PRICED = """
import gymnasium as gym, numpy as np
from contestants import Clock

class Priced(Clock):
    def __init__(self):
        self.prices = np.loadtxt("table.csv", delimiter=",", skiprows=1)

gym.register("Priced-v0", Priced)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("mdp.csv").write_text("state,action,next_state,probability,reward\na,go,b,1,1\nb,go,a,1,0\n")
    Path("table.csv").write_text("x,y\n" + "".join(f"{x},{2 * x + 1}\n" for x in range(12)))
    MDP.load("mdp.csv").save("mdp.npz")


@pytest.mark.parametrize(
    "line",
    [
        "run mdp.csv --agent random --report mdp.csv",
        "compare CartPole-v1 ./mdp.csv --report link.csv",
        "run stepswarm/Tabular-v0(mdp=mdp.csv) --report mdp.csv",
        "run stepswarm/Tabular-v0 --env-arg mdp=mdp.csv --report mdp.csv",
        "run priced:Priced-v0 --agent random --report table.csv",
        "solve mdp.npz --discount 0.9 --env-arg initial_state=b --save mdp.npz",
        "synthesize table.csv --target y --save table.csv",
    ],
)
def test_no_command_overwrites_an_input(line, capsys):
    Path("link.csv").symlink_to("mdp.csv")
    Path("priced.py").write_text(PRICED)
    before = (path := Path(line.split()[-1])).read_bytes()
    assert (main(line.split()), path.read_bytes()) == (2, before)
    assert "would overwrite" in capsys.readouterr().err


@pytest.mark.parametrize(
    "line",
    [
        "synthesize table.csv --target y --max-rounds 1 --save kept.json",
        "synthesize table.csv --target y --max-rounds 1 --export kept.py",
        "synthesize table.csv --target y --max-rounds 1 --plot kept.svg",
        "solve mdp.csv --discount 0.9 --save kept.npz",
        "run mdp.csv --agent random --report kept.csv",
    ],
)
def test_a_full_disk_keeps_the_earlier_file(line, monkeypatch, capsys):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    (path := Path(line.split()[-1])).write_text("earlier")
    names = set(os.listdir())
    with monkeypatch.context() as patches:
        patches.setattr(os, "fsync", fail)
        assert main(line.split()) > 0
    assert (path.read_text(), set(os.listdir()), path.name in capsys.readouterr().err) == (
        "earlier",
        names,
        True,
    )
    assert (main(line.split()), path.read_bytes() != b"earlier") == (0, True)


def test_a_replaced_file_keeps_its_mode_and_its_links():
    Path("link.csv").symlink_to("mdp.csv")
    Path("mdp.csv").chmod(0o600)
    write_file("link.csv", "é")
    assert (Path("mdp.csv").read_bytes(), Path("mdp.csv").stat().st_mode & 0o777) == ("é".encode(), 0o600)


def test_no_damage_to_an_archive_gets_past_one_error():
    content, nested = Path("mdp.npz").read_bytes(), io.BytesIO()
    np.save(nested, np.frombuffer(NESTED, np.uint8))
    for place in range(0, len(content), 7):
        Path("bad.npz").write_bytes(content[:place] + bytes([content[place] ^ 99]) + content[place + 1 :])
        with suppress(ValueError):
            assert MDP.load("bad.npz").solve(0.5).values[0] == pytest.approx(4 / 3)
    for header in (b"not an array", nested.getvalue()):
        with zipfile.ZipFile("bad.npz", "w") as members:
            members.writestr("header.npy", header)
        with pytest.raises(ValueError, match="cannot load the MDP"):
            MDP.load("bad.npz")


@pytest.mark.parametrize("content", [NESTED, NESTED + b"\n", b"\xff\xfe\x00\x01\n"], ids=range(3))
@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("episodes.jsonl", "run mdp.csv --agent random --out ."),
        ("law.json", "synthesize table.csv --apply law.json"),
        ("actions.json", "search --replay actions.json"),
        ("maze.txt", "solve stepswarm/Maze-v0 --env-arg map=maze.txt --discount 0.9"),
        ("bad.csv", "solve bad.csv --discount 0.9"),
    ],
)
def test_a_damaged_file_gets_one_line(name, line, content, capsys):
    Path(name).write_bytes(content)
    assert (main(line.split()), len(capsys.readouterr().err.splitlines())) == (2, 1)


def test_too_many_columns_are_refused_before_any_row_is_read(monkeypatch, capsys):
    Path("wide.csv").write_text(
        "".join(f"x{number}," for number in range(10_001)) + "y\n" + "1," * 10_001 + "1\n"
    )
    monkeypatch.setattr("pandas.read_csv", None)
    assert main(["synthesize", "wide.csv", "--target", "y"]) == 2
    assert "at most 10,000 columns" in capsys.readouterr().err


SLOW = """
import os, pathlib, time
import gymnasium as gym

class Slow(gym.Env):
    action_space = observation_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.delay = 0.05 * (seed < 2)
        return 0, {}

    def step(self, action):
        pathlib.Path(f"playing-{os.getpid()}").touch()
        time.sleep(self.delay)
        return 0, 0.0, False, False, {}

gym.register("Slow-v0", Slow, max_episode_steps=1200)
"""


@pytest.mark.slow
def test_a_killed_comparison_leaves_no_workers():
    def wait_until(condition):
        deadline = time.monotonic() + 60
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.1)
        return condition()

    def is_gone(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    Path("slow.py").write_text(SLOW)
    line = "-m stepswarm.scripts compare slow:Slow-v0 --agents random --episodes 2 --jobs 2"
    with subprocess.Popen([sys.executable, *line.split()], stderr=subprocess.DEVNULL) as parent:
        is_playing = wait_until(lambda: len(list(Path().glob("playing-*"))) == 3)
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert is_playing
    assert wait_until(lambda: all(map(is_gone, children)))
