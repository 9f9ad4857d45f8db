"""Where frames go: a video file, or a window. A frame is a (height, width, 3) array of bytes."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepswarm.envs.files import replacing
from stepswarm.planner.support.extras import import_extra
from stepswarm.scripts.cli.shared.arguments import UsageError

Frame = NDArray[np.uint8]
VIDEO_SUFFIXES = (".gif", ".mp4")
# A GIF counts in hundredths of a second, and browsers stretch a frame of under two of them to ten.
FASTEST_GIF = 50
LAST_FRAME_HUNDREDTHS = 100
CAPTION_HEIGHT = 28
NO_DISPLAY = "there is no display to open a window on: use --video FILE.gif or FILE.mp4 instead of --render"


def compose(parts: list[Any], caption: str | None) -> Frame:
    """Pictures side by side, at the height of the last, above a line of text."""
    image = import_extra("PIL.Image", "pictures")
    pictures = [image.fromarray(np.asarray(part, dtype=np.uint8)).convert("RGB") for part in parts]
    height = pictures[-1].height
    sizes = [(max(1, round(each.width * height / each.height)), height) for each in pictures]
    frame = np.hstack(
        [each.resize(size, image.Resampling.BOX) for each, size in zip(pictures, sizes, strict=True)]
    )
    if caption is None:
        return frame
    strip = image.new("RGB", (frame.shape[1], CAPTION_HEIGHT), "white")
    pen = import_extra("PIL.ImageDraw", "pictures").Draw(strip)
    size = min(16, max(6, int(16 * (strip.width - 16) / pen.textlength(caption, font_size=16))))
    pen.text((8, CAPTION_HEIGHT // 2), caption, fill="black", anchor="lm", font_size=size)
    return np.vstack([frame, strip])


@contextmanager
def open_video(path: Path, fps: float) -> Iterator[Callable[[Frame], None]]:
    """A function that adds a frame. Frames stream to disk, and `path` changes only once all is written."""
    imageio, ffmpeg = import_extra("imageio.v2", "pictures"), import_extra("imageio_ffmpeg", "pictures")
    is_gif, count, size = path.suffix.lower() == ".gif", 0, (0, 0)

    def add(frame: Frame) -> None:
        nonlocal count, size
        size = size if count else (frame.shape[1], frame.shape[0])
        if frame.shape[1::-1] != size:
            frame = np.asarray(import_extra("PIL.Image", "pictures").fromarray(frame).resize(size))
        if not is_gif:
            # H.264 stores colour for squares of two by two pixels.
            frame = np.pad(frame, ((0, size[1] % 2), (0, size[0] % 2), (0, 0)), mode="edge")
        writer.append_data(frame)
        count += 1

    with replacing(path) as draft:
        # A GIF's palette needs every frame, which Pillow would hold in memory. They wait in a lossless file.
        stream = draft.with_name("frames.mov") if is_gif else draft
        options = {"codec": "qtrle", "pixelformat": "rgb24", "quality": None} if is_gif else {"quality": 7}
        with imageio.get_writer(stream, format="FFMPEG", fps=fps, macro_block_size=1, **options) as writer:
            yield add
        # imageio does not look at how the encoder exited.
        if ffmpeg.count_frames_and_secs(stream)[0] != count:
            raise OSError("the encoder lost frames; the disk may be full")
        if is_gif:
            _convert_to_gif(ffmpeg.get_ffmpeg_exe(), stream, draft, fps)


def _convert_to_gif(program: str, source: Path, target: Path, fps: float) -> None:
    palette = target.with_name("palette.png")
    # The padding keeps the last frame from being one of those dropped.
    thinning = f"tpad=stop_mode=clone:stop_duration=0.04,fps={FASTEST_GIF}" if fps > FASTEST_GIF else "null"
    painting = f"[0]{thinning}[frames];[frames][1]paletteuse=dither=none:diff_mode=rectangle"
    for options in (
        ["-vf", "palettegen", "-update", "1", str(palette)],
        ["-i", str(palette), "-lavfi", painting, "-final_delay", str(LAST_FRAME_HUNDREDTHS), str(target)],
    ):
        command = [program, "-nostdin", "-v", "error", "-i", str(source), *options]
        if (done := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
            raise OSError(f"ffmpeg failed: {done.stderr.strip()}")


def require_display() -> None:
    """SDL falls back on a screen that nobody can see. That is accepted only if the user chose it."""
    pygame, chosen = import_extra("pygame", "pictures"), os.environ.get("SDL_VIDEODRIVER")
    if is_headless() and not chosen:
        raise UsageError(NO_DISPLAY)
    with ExitStack() as stack:
        stack.callback(pygame.display.quit)
        try:
            pygame.display.init()
        except pygame.error:
            raise UsageError(NO_DISPLAY) from None
        if pygame.display.get_driver() in ("dummy", "offscreen") and not chosen:
            raise UsageError(NO_DISPLAY)


def is_headless() -> bool:
    return sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


class Window:
    """Shows frames at a steady rate, until the user closes it or presses Escape."""

    def __init__(self, title: str, fps: float) -> None:
        self._pygame = import_extra("pygame", "pictures")
        self._title, self._fps, self._clock = title, fps, self._pygame.time.Clock()
        self.is_open = True

    def show(self, frame: Frame) -> None:
        if not self.is_open:
            return
        pygame, size = self._pygame, frame.shape[1::-1]
        # Closing an env can shut pygame's display down.
        surface = pygame.display.get_surface() if pygame.display.get_init() else None
        if surface is None or surface.get_size() != size:
            pygame.display.init()
            pygame.display.set_caption(self._title)
            surface = pygame.display.set_mode(size)
        surface.blit(pygame.surfarray.make_surface(frame.swapaxes(0, 1)), (0, 0))
        pygame.display.flip()
        self._clock.tick(self._fps)
        for event in pygame.event.get():
            if event.type == pygame.QUIT or (event.type == pygame.KEYDOWN and event.key == pygame.K_ESCAPE):
                self.is_open = False
                # The env may still draw for a video, so the display has to stay up.
                pygame.display.set_mode(size, pygame.HIDDEN)

    def close(self) -> None:
        self._pygame.display.quit()
