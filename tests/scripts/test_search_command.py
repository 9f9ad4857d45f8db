"""`stepswarm search`, and its file of actions."""

import json
import re
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image

from stepswarm.scripts.main import main
from support import DATA

FIXTURE = DATA / "actions-v1.json"
METHODS = ["step", "step-to-best", "step-to-best --only-improving", "swarm"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def search(capsys, line):
    assert main(["search", *line.split(), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def refusal(capsys, line):
    assert main(["search", *line.split()]) == 2
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    return printed.err


def edit_fixture(**changes):
    Path("edited.json").write_text(json.dumps(json.loads(FIXTURE.read_text()) | changes))


@pytest.mark.parametrize("method", ["step", "step-to-best", "swarm"])
def test_each_method_finds_actions_that_earn_what_it_says(capsys, method):
    found = search(
        capsys,
        f"MountainCarContinuous-v0 --method {method} --seed 3 --budget 512 --max-steps 12 --max-epochs 12",
    )
    env = gym.make("MountainCarContinuous-v0")
    env.reset(seed=3)
    earned = np.cumsum([env.step(np.float32(action))[1] for action in found["actions"]])[-1]
    assert found["return"] == earned == pytest.approx(found["search_return"])
    assert found["remark"] is None


@pytest.mark.parametrize("method", METHODS)
def test_each_method_crosses_a_dry_lake(capsys, method):
    found = search(capsys, f"FrozenLake-v1 --env-arg is_slippery=false --method {method} --budget 8192")
    assert (found["return"], found["search_return"], found["terminated"]) == (1, 1, True)


def test_a_seed_fixes_the_result(capsys):
    first, again, other = (
        search(capsys, f"Pendulum-v1 --budget 256 --max-steps 4 --seed {seed}") for seed in (1, 1, 2)
    )
    assert first == again
    assert first["actions"] != other["actions"]


@pytest.mark.parametrize("method", ["step", "step-to-best", "swarm"])
def test_limits_stop_each_method(capsys, method):
    line = f"CartPole-v1 --method {method} --budget 8192"
    found = search(capsys, f"{line} --max-epochs 2")
    assert (found["epochs"], found["stopped_by"]) == (2, "max_epochs")
    found = search(capsys, f"{line} --reward-limit 10")
    assert 10 <= found["return"] < 100
    assert found["stopped_by"] == "reward_limit"


def test_a_random_env_gets_an_explanation_and_progress_stays_out_of_the_result(capsys):
    assert main(["search", "CliffWalkingSlippery-v1", "--method", "swarm", "--budget", "8192"]) == 0
    printed = capsys.readouterr()
    found, replayed = re.findall(r"(?:search|replayed) return: +(\S+)", printed.out)
    assert ("The returns agree, but" if found == replayed else "The returns differ because") in printed.out
    assert "the env is random" in printed.out
    assert "step/s" in printed.err
    assert "\r" not in printed.out


@pytest.mark.parametrize("env", ["Pendulum-v1(g=5.0)", "FrozenLake-v1 --env-arg map_name=8x8", "chain.npz"])
def test_saved_actions_replay_to_the_same_return(capsys, env):
    gym.make("stepswarm/Chain-v0").unwrapped.mdp.save("chain.npz")
    found = search(capsys, f"{env} --seed 4 --budget 256 --max-steps 6 --save found.json")
    again = search(capsys, "--replay found.json")
    assert (again["return"], again["saved_return"]) == (found["return"],) * 2
    assert (again["actions"], again["remark"]) == (found["actions"], None)


def test_a_file_of_version_1_replays_to_a_video(capsys):
    replayed = search(capsys, f"--replay {FIXTURE} --video lake.gif")
    assert (replayed["return"], replayed["steps"], replayed["terminated"]) == (1, 6, True)
    with Image.open("lake.gif") as video:
        assert video.n_frames == 7


def test_a_replay_in_a_changed_env_says_so(capsys):
    replayed = search(capsys, f"--replay {FIXTURE} --env-arg is_slippery=true")
    assert (replayed["saved_return"], replayed["return"]) == (1, 0)
    assert "returns differ" in replayed["remark"]


def test_a_module_is_imported_only_if_the_command_names_it(capsys):
    Path("lake_of_mine.py").write_text("open('imported', 'w').close()")
    edit_fixture(env="lake_of_mine:FrozenLake-v1")
    assert "give the env as ENV" in refusal(capsys, "--replay edited.json")
    assert not Path("imported").exists()
    assert search(capsys, "lake_of_mine:FrozenLake-v1 --replay edited.json")["return"] == 1
    assert Path("imported").exists()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format": "other"}, "not a file of actions"),
        ({"format_version": 2}, "newer StepSwarm"),
        ({"seed": None}, "seed must be a whole number"),
        ({"env_args": []}, "env_args must be"),
        ({"actions": []}, "actions must be"),
        ({"actions": [1, 4]}, "action 2 of edited.json"),
        ({"actions": [0.5]}, "action 1 of edited.json"),
        ({"actions": ["left"]}, "action 1 of edited.json"),
    ],
)
def test_a_damaged_file_is_refused(capsys, changes, cause):
    edit_fixture(**changes)
    assert cause in refusal(capsys, "--replay edited.json")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "give ENV"),
        ("CartPole-v1 --only-improving", "--method step-to-best"),
        ("CartPole-v1 --set n_walker=3", "did you mean 'n_walkers'"),
        ("CartPole-v1 --save missing/found.json", "no folder"),
        ("CartPole-v1 --save mdp.csv", "--save must end in .json"),
        ("CartPole-v1 --save found.json --env-arg table={1:2}", "cannot store the env argument table"),
        ("CartPole-v1 --video found.png", "--video must end in"),
        ("--replay missing.json", "cannot read 'missing.json'"),
        (f"--replay {FIXTURE} --seed 0", "--seed is for a search"),
    ],
)
def test_a_mistake_gets_one_line_and_exit_code_2(capsys, line, cause):
    assert cause in refusal(capsys, line)
