"""Exports to Minari, read back by Minari's own loader."""

import json
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from stepswarm.agents import RandomAgent, export_minari, run_episode
from stepswarm.scripts.main import main

minari = pytest.importorskip("minari")


class Canvas(gym.Env):
    """Nested spaces, and a picture of noise that is one array, changed in place."""

    action_space = spaces.Dict(
        push=spaces.Box(-1, 1, (2,)), keys=spaces.Tuple([spaces.Discrete(3), spaces.MultiBinary(2)])
    )
    observation_space = spaces.Dict(picture=spaces.Box(0, 255, (32, 32, 3), np.uint8))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.picture = self.np_random.integers(200, size=(32, 32, 3), dtype=np.uint8)
        return {"picture": self.picture}, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.picture += 1
        return {"picture": self.picture}, float(action["push"].sum()), False, False, {}


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1"])
def test_run_exports_what_the_recovered_env_does(capsys, name):
    line = f"run {name} --agent random --episodes 2 --seed 3 --max-steps 40 --minari tests/random-v0 --json"
    assert main(line.split()) == 0
    (row,) = json.loads(capsys.readouterr().out)["results"]
    dataset = minari.load_dataset("tests/random-v0")
    env = dataset.recover_environment()
    assert [episode.rewards.sum() for episode in dataset] == pytest.approx(row["returns"])
    assert [each["seed"] for each in dataset.storage.get_episode_metadata([0, 1])] == [3, 4]
    for seed, episode in zip(row["seeds"], dataset, strict=True):
        assert np.array_equal(env.reset(seed=seed)[0], episode.observations[0])
        stored = episode.observations[1:], episode.rewards, episode.terminations, episode.truncations
        steps = [env.step(action)[:4] for action in episode.actions]
        for found, expected in zip(stored, zip(*steps, strict=True), strict=True):
            assert np.array_equal(found, expected)


def test_search_exports_an_mdp_file(tmp_path):
    gym.make("stepswarm/Chain-v0").unwrapped.mdp.save(tmp_path / "chain.npz")
    assert main(["search", str(tmp_path / "chain.npz"), "--max-steps", "5", "--minari", "chain-v0"]) == 0
    assert minari.load_dataset("chain-v0")[0].truncations.tolist() == [False] * 4 + [True]


def test_nested_spaces_and_pictures_are_stored_exactly():
    env = Canvas()
    played = run_episode(env, RandomAgent(env), seed=1, max_steps=3)
    (episode,) = export_minari(env, [played], "canvas-v0")
    first = env.reset(seed=1)[0]["picture"]
    assert np.array_equal(episode.observations["picture"], [first + step for step in range(4)])
    assert episode.actions["push"].dtype == np.float32
    assert episode.actions["keys"][1].tolist() == [action["keys"][1] for action in played.actions]


def test_seeds_and_actions_stop_at_the_ending_or_are_marked_as_truncated():
    short, long = export_minari(gym.make("CartPole-v1"), [(0, [0, 1]), (0, [0] * 100)], "pairs-v0")
    assert (short.terminations.tolist(), short.truncations.tolist()) == ([False, False], [False, True])
    assert (len(long), long.terminations[-1], long.truncations.any()) == (11, True, False)


def test_minigrids_missions_are_stored_as_text():
    pytest.importorskip("minigrid")
    (episode,) = export_minari(gym.make("MiniGrid-Empty-5x5-v0"), [(0, [2])], "grid-v0")
    assert episode.observations["mission"] == ["get to the green goal square"] * 2


@pytest.mark.parametrize(
    ("dataset_id", "cause"),
    [
        ("taken-v0", "already exists"),
        ("taken-v0/more-v0", "inside"),
        ("plain", "NAME-v0"),
        ("../up-v0", "NAME-v0"),
    ],
)
def test_a_bad_id_is_refused_before_playing_and_nothing_is_touched(capsys, root, dataset_id, cause):
    export_minari(gym.make("CartPole-v1"), [(0, [0])], "taken-v0")
    before = contents(root)
    assert main(["run", "CartPole-v1", "--minari", dataset_id, "--out", str(root / "played")]) == 2
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n"), contents(root)) == ("", 1, before)
    assert cause in printed.err


def test_an_episode_that_does_not_replay_leaves_no_data_set(root):
    env = gym.make("Pendulum-v1")
    played = run_episode(env, RandomAgent(env), seed=0, max_steps=5)
    for episodes, cause in (
        ([(0, [[0.0]]), played], "does not replay"),
        ([(None, [[0.0]])], "no seed"),
        ([(0, [[0.0, 1.0]])], "does not fit"),
        ([(0, [])], "no actions"),
        ([], "empty"),
    ):
        with pytest.raises(ValueError, match=cause):
            export_minari(gym.make("Pendulum-v1", g=1.0), episodes, "broken-v0")
        assert list(root.iterdir()) == []


@pytest.mark.slow
def test_the_export_needs_nothing_beyond_its_extra():
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['jax', 'pyarrow', 'huggingface_hub', 'google']));"
        "from stepswarm.scripts.main import main;"
        "sys.exit(main('run CartPole-v1 --agent random --minari lean-v0'.split()))"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)
    assert minari.load_dataset("lean-v0").total_episodes == 1
