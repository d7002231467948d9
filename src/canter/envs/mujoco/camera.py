"""Pictures of a simulation."""

import os
from typing import Any

import mujoco

from canter.core.errors import CanterError

_WIDTH, _HEIGHT = 640, 480
_LIBRARIES = {
    "egl": "the system library EGL (libegl1 and libgl1-mesa-dri on Debian), or else OSMesa (libosmesa6)",
    "osmesa": "the system library OSMesa (libosmesa6 on Debian)",
}


class Camera:
    """Looks through the model's camera `track` if it has one, and otherwise follows its first body."""

    def __init__(self, model: mujoco.MjModel) -> None:
        from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

        self.data = mujoco.MjData(model)
        view = {"distance": 2.5 * model.stat.extent, "elevation": -20.0, "azimuth": 120.0}
        self._renderer: Any = MujocoRenderer(model, self.data, view, _WIDTH, _HEIGHT)

    def picture(self) -> Any:
        """Of whatever `data` holds."""
        renderer = self._renderer
        mujoco.mj_forward(renderer.model, self.data)
        try:
            viewer = renderer._get_viewer("rgb_array")
        except Exception as error:  # each OpenGL binding fails in a way of its own
            needed = _LIBRARIES.get(os.environ.get("MUJOCO_GL", ""), "a display and OpenGL (libgl1 on Debian)")
            raise CanterError(f"MuJoCo cannot draw here. It needs {needed}. The cause: {error}") from error
        viewer.cam.lookat[:] = self.data.subtree_com[min(1, renderer.model.nbody - 1)]
        return renderer.render("rgb_array")

    def close(self) -> None:
        self._renderer.close()
