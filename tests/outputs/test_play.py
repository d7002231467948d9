import ctypes.util
import json
import sys
from pathlib import Path

import imageio
import numpy as np
import pytest
from helpers import TOYS, command, train
from toys import Guess

import canter
from canter import CanterError


@pytest.mark.parametrize(("env", "name"), [("CartPole-v1", "pole.gif"), ("Hopper-v5", "-hop.mp4")])
def test_a_video_without_a_display_has_one_moving_episode(env, name, monkeypatch):
    pytest.importorskip("imageio_ffmpeg")
    if env == "Hopper-v5" and not any(map(ctypes.util.find_library, ("OSMesa", "EGL"))):
        pytest.skip("needs OSMesa or EGL")
    monkeypatch.delenv("DISPLAY", raising=False)
    train(env)
    played = command("play", "run", f"--video={name}", "--json", "--max-steps", 30)
    assert played.returncode == 0, played.stderr
    frames = np.stack(list(imageio.imiter(Path(name).absolute())))
    assert len(frames) == json.loads(played.stdout)["mean_length"] // (3 if env == "Hopper-v5" else 1) + 1
    assert frames[0].std() > 10
    assert (frames[0] != frames[-1]).any()


def test_a_window(monkeypatch):
    pytest.importorskip("pygame")
    train("CartPole-v1")
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("sys.platform", "linux")
    with pytest.raises(CanterError, match=r"no display .* --video"):
        canter.play("run")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    assert canter.play("run", max_steps=5, episodes=2)["mean_return"] == 5


def test_what_is_missing_is_named_and_no_file_is_left(monkeypatch):
    pytest.importorskip("imageio_ffmpeg")
    train(Guess)
    with pytest.raises(CanterError, match="gives no pictures"):
        canter.play("run", env=f"{TOYS}:Guess", video="videos/a.mp4")
    train("Hopper-v5", out="hopper")
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    monkeypatch.setitem(sys.modules, "mujoco.osmesa", None)
    with pytest.raises(CanterError, match="libosmesa6"):
        canter.play("hopper", video="videos/a.mp4")
    assert not list(Path("videos").iterdir())


def test_a_users_file_runs_once():
    pytest.importorskip("imageio_ffmpeg")
    Path("pole.py").write_text(
        "import gymnasium\n"
        "print('imported', file=open('imports', 'a'), flush=True)\n"
        "def make(render_mode=None): return gymnasium.make('CartPole-v1', render_mode=render_mode)\n"
    )
    train("CartPole-v1")
    canter.play("run", env="pole.py:make", video="pole.gif", max_steps=3)
    assert Path("imports").read_text() == "imported\n"
