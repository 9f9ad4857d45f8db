"""`stepswarm run` with --render, --video and --explain."""

import json
import sys

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pygame
import pytest
from PIL import Image, ImageSequence

from stepswarm.scripts.main import main

LAMP = "test_recording:Lamp-v0"
PLAY = f"run {LAMP} --agent random"
MAZE = "run stepswarm/FourRooms-v0 --budget 512 --max-steps 2"


class Lamp(gym.Env):
    """Brightens at each step, in a frame of odd size. Drawing uses up random numbers, as some envs do."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    action_space, observation_space = gym.spaces.Discrete(2), gym.spaces.Discrete(100)

    def __init__(self, render_mode=None, breaks_at=None, noisy=False, grows=False):
        self.render_mode, self.breaks_at, self.noisy, self.grows = render_mode, breaks_at, noisy, grows

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        return self.steps, action + self.noisy * self.np_random.random(), False, False, {}

    def render(self):
        if self.steps == self.breaks_at:
            raise RuntimeError("the bulb blew")
        self.np_random.random()
        return np.full((21 + self.grows * self.steps, 33, 3), 8 * self.steps, dtype=np.uint8)


class Blind(Lamp):
    metadata = {"render_modes": []}  # noqa: RUF012


gym.register("Lamp-v0", Lamp, max_episode_steps=30)
gym.register("Blind-v0", Blind, max_episode_steps=30)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def shown(monkeypatch):
    """What the window holds at each flip."""
    frames = []
    monkeypatch.setattr(
        pygame.display, "flip", lambda: frames.append(pygame.surfarray.array3d(pygame.display.get_surface()))
    )
    return frames


def result(capsys, line, exit_code=0):
    """The rows without their timings, and standard error."""
    assert main([*line.split(), "--json"]) == exit_code
    printed = capsys.readouterr()
    rows = json.loads(printed.out)["results"]
    return [row | {"milliseconds_per_decision": None} for row in rows], printed.err


def read_gif(path):
    with Image.open(path) as image:
        pairs = [
            (np.array(each.convert("RGB")), each.info["duration"]) for each in ImageSequence.Iterator(image)
        ]
    return np.array([frame for frame, _ in pairs]), [duration for _, duration in pairs]


def test_a_gif_holds_every_state_at_the_envs_rate(capsys, tmp_path):
    result(capsys, f"{PLAY} --max-steps 4 --video out.gif")
    frames, durations = read_gif("out.gif")
    assert frames.shape == (5, 21, 33, 3)
    assert frames[:, 0, 0, 0].tolist() == [0, 8, 16, 24, 32]
    assert durations == [100, 100, 100, 100, 1000]
    assert [path.name for path in tmp_path.iterdir()] == ["out.gif"]


@pytest.mark.parametrize("fps", [30, 125])
def test_a_gif_keeps_real_time_in_delays_that_browsers_obey(capsys, fps):
    result(capsys, f"{PLAY} --fps {fps} --video out.gif")
    frames, durations = read_gif("out.gif")
    assert min(durations) >= 20
    assert sum(durations[:-1]) == pytest.approx(30_000 / fps, abs=40)
    assert frames[-1, 0, 0, 0] == 240


def test_an_mp4_takes_frames_of_odd_and_changing_size(capsys):
    result(capsys, f"{PLAY} --max-steps 4 --env-arg grows=true --video out.MP4")
    about, *frames = imageio_ffmpeg.read_frames("out.MP4")
    assert (about["size"], about["fps"]) == ((34, 22), 10)
    assert [frame[0] for frame in frames] == pytest.approx([0, 8, 16, 24, 32], abs=3)


def test_drawing_cannot_change_the_result_and_says_if_it_changed_the_pictures(capsys):
    line = f"{PLAY} --max-steps 3 --env-arg noisy=true"
    rows, errors = result(capsys, f"{line} --video out.gif")
    assert rows == result(capsys, line)[0]
    assert "does not repeat itself" in errors


def test_every_episode_and_budget_is_recorded_even_from_a_store(capsys):
    line = f"run {LAMP} --agent shooting --budget 16 32 --episodes 2 --max-steps 2 --out kept"
    rows = result(capsys, f"{line} --video kept/first.gif")[0]
    assert rows == result(capsys, f"{line} --video again.gif")[0]
    frames = read_gif("again.gif")[0]
    assert frames[:, 0, 0, 0].tolist() == [0, 8, 16] * 4
    assert np.array_equal(frames, read_gif("kept/first.gif")[0])


@pytest.mark.slow
def test_episodes_played_in_other_processes_are_recorded(capsys):
    line = "run CartPole-v1 --agent random --episodes 3"
    result(capsys, f"{line} --video serial.gif")
    result(capsys, f"{line} --jobs 2 --video parallel.gif")
    assert np.array_equal(read_gif("serial.gif")[0], read_gif("parallel.gif")[0])


def test_a_failure_keeps_the_old_video_and_the_result(capsys, tmp_path):
    (tmp_path / "out.mp4").write_text("precious")
    rows, errors = result(capsys, f"{PLAY} --env-arg breaks_at=3 --video out.mp4", exit_code=1)
    assert rows[0]["lengths"] == [30]
    assert "cannot write out.mp4: the bulb blew" in errors
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_render_shows_every_state_in_a_window(capsys, shown):
    result(capsys, f"{PLAY} --max-steps 3 --render --fps 1000")
    assert [frame[0, 0, 0] for frame in shown] == [0, 8, 16, 24]


def test_closing_the_window_stops_the_showing_but_not_the_video(capsys, shown, monkeypatch):
    monkeypatch.setattr(pygame.event, "get", lambda: [pygame.event.Event(pygame.QUIT)])
    result(capsys, f"{PLAY} --max-steps 3 --render --video out.gif")
    assert (len(shown), len(read_gif("out.gif")[0])) == (1, 4)


def test_an_env_that_draws_only_text_is_shown_as_text(capsys):
    errors = result(capsys, "run stepswarm/Chain-v0 --agent random --max-steps 2 --render --fps 1000")[1]
    assert "seed 0, step 0, return 0\n[0] 1 2" in errors
    assert "step 2" in errors


def test_explain_draws_each_decision_beside_the_episode_and_changes_no_result(capsys):
    rows, errors = result(capsys, f"{MAZE} --explain --video explained.gif")
    assert rows == result(capsys, f"{MAZE} --video plain.gif")[0]
    assert "warning" not in errors
    explained, plain = read_gif("explained.gif")[0], read_gif("plain.gif")[0]
    assert len(explained) == len(plain) == 3
    assert explained.shape[2] / explained.shape[1] > 1.5 * plain.shape[2] / plain.shape[1]
    assert not np.array_equal(explained[0, :300, -300:], explained[1, :300, -300:])


def test_explain_alone_opens_a_window_even_for_an_env_that_draws_nothing(capsys, shown):
    result(capsys, "run stepswarm/Chain-v0 --budget 256 --max-steps 1 --explain --fps 1000")
    assert len(shown) == 2
    assert shown[0].std() > 0


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{PLAY} --video out.avi", "--video must end in .gif or .mp4"),
        (f"{PLAY} --video missing/out.gif", "no folder 'missing'"),
        (f"{PLAY} --fps 5", "--fps needs"),
        (f"{PLAY} --env-arg breaks_at=0 --video out.gif", "cannot be drawn: the bulb blew"),
        (f"{PLAY} --explain --video out.gif", "use --agent stepswarm"),
        (f"{PLAY} --render", "no display"),
        (f"run {LAMP} --agent random,cem --video out.gif", "one agent"),
        (f"run {LAMP} --explain", "use --video"),
        (f"run {LAMP} --explain --set time_limit=1 --video out.gif", "time_limit"),
        ("run test_recording:Blind-v0 --render", "draws no pictures"),
        ("run stepswarm/Chain-v0 --video out.gif", "--render shows it as text"),
    ],
)
def test_a_mistake_is_refused_before_playing(capsys, monkeypatch, tmp_path, line, cause):
    monkeypatch.setattr("stepswarm.scripts.cli.shared.screens.is_headless", lambda: True)
    monkeypatch.delenv("SDL_VIDEODRIVER")
    assert main([*line.split(), "--out", "played"]) == 2
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n"), list(tmp_path.iterdir())) == ("", 1, [])
    assert cause in printed.err


def test_a_missing_package_names_its_extra(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio", None)
    assert main(f"{PLAY} --video out.gif".split()) == 2
    assert 'pip install -e ".[pictures]"' in capsys.readouterr().err
