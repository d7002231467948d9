"""The base class of a MuJoCo task."""

import abc
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

if TYPE_CHECKING:
    import mujoco.batch

Floats = npt.NDArray[np.float64]
Flags = npt.NDArray[np.bool_]
Ids = npt.NDArray[np.intp]


class MujocoTask(abc.ABC):
    """An MJCF model with an observation, a reward and an ending, each written for the whole batch in NumPy.

    The constructor is yours: it receives `env_kwargs`. Canter then supplies `sim`, `model`, `rng` and `dt`, and
    calls `setup`. Each step calls `act`, the physics, `reset` for the episodes that start, `reward`, `terminated`,
    `metrics` and `observe`, in that order. Attributes that are arrays or numbers are saved in checkpoints along
    with the simulation.
    """

    model_file: str | os.PathLike[str]
    """The MJCF file. A relative path starts beside the source file of the class."""
    frame_skip: int = 1
    """The physics steps for each action."""
    max_episode_steps: int | None = 1000
    max_divergence_rate: float = 0.001
    """Training fails once more than this share of the steps, and more than 10 of them, have diverged."""
    uses_contact_forces: bool = False
    """Fill `contact_forces` after each step. `sim.cfrc_ext` holds only zeros, since `mj_step` does not compute it."""

    sim: "mujoco.batch.Batch"
    """The simulations: `sim.qpos` is `[envs, nq]`, `sim.body("torso").xpos` is `[envs, 3]`, and so on."""
    model: "mujoco.MjModel"
    """The nominal model."""
    rng: np.random.Generator
    """The source of all randomness, so that runs repeat and resume exactly."""
    dt: float
    """The seconds that one action lasts."""
    contact_forces: Floats
    """MuJoCo's `cfrc_ext`, as `[envs, bodies, 6]`."""
    progress: float = 0.0
    """How far training has come, from 0 to 1, for curricula."""

    def setup(self) -> None:  # noqa: B027
        """Allocate whatever depends on `sim`."""

    def action_bounds(self) -> tuple[Floats, Floats]:
        """The lowest and highest action; by default the actuators' control ranges."""
        limited = self.model.actuator_ctrllimited.astype(bool)[:, None]
        low, high = np.where(limited, self.model.actuator_ctrlrange, [-np.inf, np.inf]).T
        return low, high

    def reset(self, ids: Ids) -> None:  # noqa: B027
        """Write the start of an episode into the simulations `ids`, which hold the model's default state."""

    def act(self, action: npt.NDArray[np.float32]) -> None:
        """Apply the actions, just before the physics steps."""
        self.sim.ctrl[:] = action

    @abc.abstractmethod
    def observe(self) -> npt.NDArray[Any] | Mapping[str, npt.NDArray[Any]]:
        """The observations `[envs, ...]`, or named groups of them."""

    @abc.abstractmethod
    def reward(self, action: npt.NDArray[np.float32]) -> Floats | Mapping[str, Floats]:
        """The rewards `[envs]`, or named terms, which are added up and each logged."""

    def terminated(self) -> Flags:
        """Which episodes have ended for good. The time limit is handled for you."""
        return np.zeros(self.sim.nsim, bool)

    def metrics(self) -> Mapping[str, Floats]:
        """Further values `[envs]` to sum over each episode and log."""
        return {}
