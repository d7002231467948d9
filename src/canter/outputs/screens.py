"""Where frames go: a window, or a video file."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from canter.core.errors import CanterError
from canter.core.extras import require
from canter.experiment import files

Screen = Callable[[Any], None]
FORMATS = (".mp4", ".gif")

_ENCODINGS: dict[str, dict[str, Any]] = {
    ".mp4": {"output_params": ["-f", "mp4", "-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2"]},
    ".gif": {
        "codec": "gif",
        "pix_fmt_out": "pal8",
        "quality": None,
        "output_params": ["-f", "gif", "-vf", "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1"],
    },
}


def has_display() -> bool:
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER")))


@contextlib.contextmanager
def video(path: Path, rate: float) -> Iterator[Screen]:
    """Frames stream to the encoder, so a long video takes no more memory than a short one."""
    require("imageio_ffmpeg", "video", "--video")
    import imageio_ffmpeg

    os.environ.setdefault("IMAGEIO_FFMPEG_NO_PREVENT_SIGINT", "1")  # else it forks, which is unsafe beside JAX

    with files.writing(path) as draft, contextlib.ExitStack() as stack:
        encoder = None

        def add(frame: Any) -> None:
            nonlocal encoder
            if encoder is None:
                settings = {"fps": rate, "macro_block_size": 1, "ffmpeg_log_level": "error"}
                encoder = imageio_ffmpeg.write_frames(
                    str(draft.absolute()), frame.shape[1::-1], **settings, **_ENCODINGS[path.suffix.lower()]
                )
                stack.enter_context(contextlib.closing(encoder)).send(None)
            encoder.send(np.ascontiguousarray(frame))

        yield add


@contextlib.contextmanager
def window(rate: float) -> Iterator[Screen]:
    """Closing it is a Ctrl-C."""
    if not has_display():
        raise CanterError("There is no display to open a window on. Record instead, with --video FILE.mp4.")
    require("pygame", "video", "A window")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    import pygame

    clock = pygame.time.Clock()

    def show(frame: Any) -> None:
        surface = pygame.display.get_surface() or pygame.display.set_mode(frame.shape[1::-1])
        surface.blit(pygame.surfarray.make_surface(frame.swapaxes(0, 1)), (0, 0))
        pygame.display.flip()
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            raise KeyboardInterrupt
        clock.tick(rate)

    pygame.display.init()
    pygame.display.set_caption("Canter")
    try:
        yield show
    finally:
        pygame.display.quit()
