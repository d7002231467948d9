"""Runs a `MujocoTask` on `mujoco.batch`."""

import copy
import ctypes
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mujoco
import mujoco.batch
import numpy as np

from canter.core.errors import CanterError
from canter.core.spaces import Leaf, Space, Spec
from canter.core.types import Arrays, HostEnv, Step, first_step, under
from canter.envs import TOLERATED_DIVERGENCES
from canter.envs.mujoco import actuator_names
from canter.envs.mujoco.camera import Camera
from canter.envs.mujoco.task import Flags, MujocoTask

_DIVERGENCE_WARNINGS = slice(int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADQACC) + 1)
_NUMERIC = np.ndarray | np.number | np.bool_ | int | float


class Simulations(mujoco.batch.Batch):  # type: ignore[misc]
    """A batch that remembers the fields in use, so that they can be saved and are quick to reach."""

    def __init__(self, model: mujoco.MjModel, count: int, threads: int, persistent: bool) -> None:
        self.fields: Arrays = {}
        self.model_fields: Arrays = {}
        self.derives_constants = False
        super().__init__(model, count, threads, persistent)

    def bind(self, name: str) -> Any:
        if name not in self.fields:
            self.fields[name] = self.__dict__[name] = super().bind(name)
        return self.fields[name]

    def expand(self, name: str) -> Any:
        self.model_fields[name] = super().expand(name)
        return self.model_fields[name]

    def set_const(self, ids: Any = None) -> None:
        self.derives_constants = True
        super().set_const(ids)


def load_model(path: Path) -> mujoco.MjModel:
    """Also keeps MuJoCo from leaving a log file in the working directory, and from printing while it compiles."""
    log = mujoco.MjLogConfig.get()
    to_console, log.logto_console, log.logto_file = log.logto_console, False, False
    log.set()
    try:
        return mujoco.MjModel.from_xml_path(str(path))
    except ValueError as error:
        raise CanterError(f"MuJoCo cannot load {path}: {error}") from error
    finally:
        log.logto_console = to_console
        log.set()


def stop_profiler() -> None:
    """MuJoCo's bindings have each stage of each step read the clock, which takes up to a fifth of its time.

    `set_mjcb_time(None)` puts their clock back, so this clears the library's hook, unless it is the user's.
    """
    if mujoco.get_mjcb_time() is None:
        for library in Path(mujoco.__file__).parent.glob("*mujoco.*"):
            ctypes.c_void_p.in_dll(ctypes.CDLL(library), "mjcb_time").value = None


class MujocoEnv(HostEnv):
    """A slot whose episode has ended spends its next step on the reset."""

    def __init__(self, task: MujocoTask, model_path: Path, num_envs: int, threads: int) -> None:
        self.task, self.num_envs = task, num_envs
        model = task.model = load_model(model_path)
        sleeps = bool(model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_SLEEP)
        if model.ntree == 1 and not sleeps:  # one tree is at most one island, so the search for them changes nothing
            model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ISLAND
        stop_profiler()
        self.sim = task.sim = Simulations(model, num_envs, min(threads, num_envs), task.uses_contact_forces or sleeps)
        task.dt, task.rng = model.opt.timestep * task.frame_skip, np.random.default_rng(0)
        if task.uses_contact_forces:
            task.contact_forces = np.zeros((num_envs, model.nbody, 6))
            self._data = mujoco.MjData(model)
        task.setup()
        self._initial = copy.deepcopy(self._task_state())
        self._motion = self.sim.state[:, 1 : 1 + model.nq + model.nv]  # the time comes first
        self._age = np.zeros(num_envs, np.int64)
        self._ended = np.zeros(num_envs, bool)
        self._active = np.ones(num_envs, bool)
        self._counts = np.zeros(2, np.int64)  # steps and divergences
        self._camera: Camera | None = None
        self.spec = self._rehearse()

    def _rehearse(self) -> Spec:
        """Calls each hook once. That finds the spaces, and binds every field before a step has to fill it."""
        task, count = self.task, self.num_envs
        low, high = (np.asarray(bound, np.float32) for bound in task.action_bounds())
        if not low.size:
            raise CanterError(
                f"The model of {type(task).__name__} has no actuators. Add some, or override `action_bounds` and `act`."
            )
        with np.errstate(all="ignore"):
            self._restart(self._active)
            task.act(action := np.clip(np.zeros((count, *low.shape), np.float32), low, high))
            reward, terminated, metrics, obs = task.reward(action), task.terminated(), task.metrics(), task.observe()
        groups = obs if isinstance(obs, Mapping) else {"": obs}
        results = {
            "terminated": [terminated],
            "metrics": metrics.values(),
            "reward": reward.values() if isinstance(reward, Mapping) else [reward],
            "observe": groups.values(),
        }
        for hook, arrays in results.items():
            for shape in map(np.shape, arrays):
                if shape[:1] != (count,) or (hook != "observe" and len(shape) > 1):
                    wanted = f"({count}, ...)" if hook == "observe" else f"({count},)"
                    raise CanterError(
                        f"{type(task).__name__}.{hook} returned the shape {shape}. "
                        f"For {count} envs it must be {wanted}."
                    )
        leaves = [Leaf((name,) if name else (), x.shape[1:], x.dtype.name) for name, x in sorted(groups.items())]
        actions = Leaf((), low.shape, "float32", False, tuple(low.ravel().tolist()), tuple(high.ravel().tolist()))
        names = actuator_names(task.model) if low.size == task.model.nu else ()
        known: dict[str, Any] = {"time_limit": task.max_episode_steps, "actuators": names, "control_period": task.dt}
        return Spec(Space(tuple(leaves)), Space((actions,)), **known)

    def _restart(self, slots: Flags) -> None:
        ids = np.flatnonzero(slots)
        self.sim.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE.value)
        self.task.reset(ids)
        self.sim.forward(ids)
        self._age[ids] = 0
        if self.task.uses_contact_forces:
            self.task.contact_forces[ids] = 0

    def _observe(self) -> Arrays:
        obs = self.task.observe()
        return {leaf.name: leaf.pick(obs, (self.num_envs,)) for leaf in self.spec.observation.leaves}

    def reset(self, seed: int) -> Step:
        self.task.rng = np.random.default_rng(seed)
        self._restart(self._active)
        self._ended = ~self._active
        return first_step(self._observe(), self.num_envs)

    def step(self, action: Arrays) -> Step:
        task, first = self.task, self._ended
        ids = np.flatnonzero(~first) if first.any() else None
        task.act(action["obs"])
        diverged = self._simulate(ids)
        self._age += 1
        if task.uses_contact_forces:
            for index in range(self.num_envs) if ids is None else ids.tolist():
                mujoco.mj_rnePostConstraint(task.model, self.sim.get_data(index, self._data))
                task.contact_forces[index] = self._data.cfrc_ext
        if diverged is not None:
            first = first | diverged
        restarts = ids is not None or diverged is not None
        if restarts:
            self._restart(first)
        reward, terminated = task.reward(action["obs"]), task.terminated()
        terms = {} if isinstance(reward, np.ndarray) else reward
        total: Any = sum(terms.values()) if terms else reward
        if restarts:
            total, terminated = np.where(first, 0.0, total), terminated & ~first
        truncated = self._age >= (task.max_episode_steps or np.inf)
        self._ended = terminated | truncated
        info = {**terms, **task.metrics()}
        return Step(self._observe(), total, terminated, truncated, first, self._active, None, info)

    def _simulate(self, ids: Any) -> Flags | None:
        """Steps the physics, and returns which simulations diverged, if any did."""
        sim, failed = self.sim, None
        try:
            sim.step(ids, self.task.frame_skip)
        except mujoco.batch.SimulationError as error:
            failed = error
        self._counts[0] += self.num_envs
        # MuJoCo warns when it resets a simulation, but sees a bad last substep only at the next one.
        warnings = sim.warning[:, _DIVERGENCE_WARNINGS, 1]
        if failed is None and not warnings.any() and np.abs(self._motion).max() < mujoco.mjMAXVAL:
            return None
        diverged: Flags = warnings.any(1) | ~(np.abs(self._motion) < mujoco.mjMAXVAL).all(1) | (sim.status != 0)
        warnings[:] = 0
        self._counts[1] += diverged.sum()
        steps, count = self._counts.tolist()
        if count > max(TOLERATED_DIVERGENCES, self.task.max_divergence_rate * steps):
            raise CanterError(
                f"The simulation diverged in {count:,} of {steps:,} steps, above the task's max_divergence_rate of "
                f"{self.task.max_divergence_rate}. Lower the model's timestep or gains, or add damping or armature. "
                f"{failed or ''}"
            )
        return diverged

    def set_progress(self, progress: float) -> None:
        self.task.progress = progress

    def metrics(self) -> dict[str, float]:
        return {"diverged_steps": int(self._counts[1])}

    def render(self) -> Any:
        camera = self._camera = self._camera or Camera(self.task.model)
        self.sim.get_data(0, camera.data)
        return camera.picture()

    def close(self) -> None:
        if self._camera:
            self._camera.close()

    def _task_state(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self.task).items()
            if isinstance(value, _NUMERIC) and np.asarray(value).dtype.kind in "biuf"
        }

    def save(self) -> Arrays:
        sim = self.sim
        # What has not changed since `setup` is a setting, and comes from the code that resumes.
        changed = {
            name: value
            for name, value in self._task_state().items()
            if not np.array_equal(value, self._initial.get(name, ()))
        }
        saved = {
            "state": sim.state,
            "derives_constants": sim.derives_constants,
            "age": self._age,
            "ended": self._ended,
            "counts": self._counts,
            "rng": np.frombuffer(json.dumps(self.task.rng.bit_generator.state).encode(), np.uint8),
            **{f"output/{name}": value for name, value in sim.fields.items() if not value.flags.writeable},
            **{f"model/{name}": value for name, value in sim.model_fields.items()},
            **{f"task/{name}": value for name, value in changed.items()},
        }
        return {name: np.array(value) for name, value in saved.items()}

    def restore(self, saved: Arrays) -> bool:
        if "state" not in saved or saved["state"].shape != self.sim.state.shape:
            return False
        for name, value in under("model/", saved).items():
            self.sim.expand(name)[:] = value
        if saved["derives_constants"]:
            self.sim.set_const()
        self.sim.state[:] = saved["state"]
        self._age, self._ended, self._counts = (saved[name].copy() for name in ("age", "ended", "counts"))
        self.task.rng.bit_generator.state = json.loads(saved["rng"].tobytes())
        current = self._task_state()
        for key, value in saved.items():
            kind, _, name = key.partition("/")
            if kind == "output":
                _overwrite(self.sim.bind(name), value)
            elif kind == "task" and isinstance(current.get(name), np.ndarray) and current[name].shape == value.shape:
                _overwrite(current[name], value)
            elif kind == "task" and isinstance(getattr(self.task, name, None), _NUMERIC | None):
                setattr(self.task, name, value.copy() if value.ndim else value.item())
        return True


def _overwrite(target: Any, value: Any) -> None:
    """Writes in place, also into the read-only outputs of the last step, which the next `act` may read."""
    writeable, target.flags.writeable = target.flags.writeable, True
    target[...] = value
    target.flags.writeable = writeable
