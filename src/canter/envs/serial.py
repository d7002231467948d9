"""Steps ordinary Gymnasium envs one after another."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from canter.core.errors import CanterError
from canter.core.spaces import ACTION_MASK, Spec
from canter.core.types import GAME_OVER, SCORE, Arrays, HostEnv, Step, first_step
from canter.envs.mujoco import actuator_names
from canter.envs.spaces import convert_spaces, flat_mask

Env = gymnasium.Env[Any, Any]


def layers(env: Any) -> Iterator[Any]:
    """An env's wrappers from the outside in, and then the env itself."""
    while isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        yield env
        env = env.env
    yield env


def find(env: Any, name: str) -> Any:
    """The outermost attribute `name` of an env and its wrappers, or None."""
    return next((getattr(layer, name) for layer in layers(env) if hasattr(layer, name)), None)


def slot_seeds(seed: int, count: int) -> list[int]:
    """Unrelated seeds. With the usual `seed + slot`, runs of neighbouring seeds would share all their envs but one."""
    return (np.random.SeedSequence(seed).generate_state(count) >> 1).tolist()


def describe(env: Env) -> Spec:
    """The spec of `env`, which takes a reset to see whether it gives masks."""
    for name in ("observation_space", "action_space"):
        if getattr(env, name, None) is None:
            raise CanterError(f"{type(env.unwrapped).__name__} has no {name}. Set it in the constructor.")
    convert_spaces(env.observation_space, env.action_space, False)
    result: Any = env.reset(seed=0)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise CanterError(
            f"{type(env.unwrapped).__name__}.reset must return (observation, info), as Gymnasium specifies."
        )
    has_mask = ACTION_MASK in result[1] or find(env, "action_masks") is not None
    observation, action = convert_spaces(env.observation_space, env.action_space, has_mask)
    limits = [layer._max_episode_steps for layer in layers(env) if isinstance(layer, gymnasium.wrappers.TimeLimit)]
    rewards = int(np.prod(getattr(find(env, "reward_space"), "shape", ())))
    names = actuator_names(model) if hasattr(model := getattr(env.unwrapped, "model", None), "nu") else ()
    period = float(dt) if isinstance(dt := find(env, "dt"), float) and dt > 0 else None
    spec = Spec(observation, action, rewards, min(limits, default=None), actuators=names, control_period=period)
    is_box = isinstance(env.observation_space, gymnasium.spaces.Box)
    if type(env) is gymnasium.wrappers.FrameStackObservation and is_box:
        repeats = env.padding_type == "reset"
        if not spec.masked and (repeats or not np.any(env.padding_value)):
            return dataclasses.replace(spec, frame_stack=env.stack_size, zero_padded=not repeats)
    return spec


class EnvList(HostEnv):
    """Python envs that are stepped one after another. Unless they are `owned`, the user closes them."""

    def __init__(self, envs: Sequence[Any], spec: Spec, owned: bool) -> None:
        self.envs, self.spec, self.num_envs, self._owned = envs, spec, len(envs) * spec.width, owned

    def render(self) -> Any:
        try:
            return self.envs[0].render() if getattr(self.envs[0], "render_mode", None) == "rgb_array" else None
        except gymnasium.error.DependencyNotInstalled as error:
            raise CanterError(f"The env cannot draw: {error}") from error

    def close(self) -> None:
        for env in self.envs if self._owned else ():
            env.close()


class SerialEnv(EnvList):
    """A slot whose episode has ended spends its next step on the reset.

    The envs are slots `offset` on of a larger batch.
    """

    def __init__(
        self, envs: Sequence[Env], spec: Spec, *, offset: int = 0, obs: Arrays | None = None, owned: bool = True
    ) -> None:
        super().__init__(envs, spec, owned)
        self._offset = offset
        leaves = spec.observation.leaves
        self._obs = obs or {leaf.name: np.zeros((len(envs), *leaf.shape), leaf.storage) for leaf in leaves}
        self._columns = [(leaf, self._obs[leaf.name]) for leaf in leaves if leaf.name != ACTION_MASK]
        self._mask = next((leaf for leaf in leaves if leaf.name == ACTION_MASK), None)
        self._mask_methods = [find(env, "action_masks") for env in envs]
        self._listeners = [listener for env in envs if (listener := find(env, "set_progress"))]
        # Wrappers outside a recorder may clip rewards or end an episode at each life. The recorder has the true score.
        recorder = gymnasium.wrappers.RecordEpisodeStatistics
        self._recorders = [
            next((layer for layer in reversed([*layers(env)]) if isinstance(layer, recorder)), None) for env in envs
        ]
        self._scores = np.zeros(len(envs))
        self._ended = [False] * len(envs)
        self._active = np.ones(len(envs), bool)

    def _store(self, slot: int, obs: Any, info: Mapping[str, Any], ended: bool = False) -> None:
        for leaf, column in self._columns:
            column[slot] = leaf.pick(obs)
        if self._mask:
            method = self._mask_methods[slot]
            mask = obs[ACTION_MASK] if isinstance(obs, Mapping) and ACTION_MASK in obs else info.get(ACTION_MASK)
            if mask is None and not ended and method is not None:
                mask = method() if callable(method) else method
            self._obs[ACTION_MASK][slot] = True if ended and mask is None else flat_mask(mask, self._mask)

    def reset(self, seed: int) -> Step:
        seeds = slot_seeds(seed, self._offset + self.num_envs)[self._offset :]
        for slot, env in enumerate(self.envs):
            self._store(slot, *env.reset(seed=seeds[slot]))
            self._scores[slot] = getattr(self._recorders[slot], "episode_returns", 0)
        self._ended = [False] * self.num_envs
        return first_step(self._obs, self.num_envs, self.spec.reward_size)

    def step(self, action: Arrays) -> Step:
        count, first, space = self.num_envs, self._ended, self.spec.action
        actions: Any = action.get("obs")
        if space.leaves[0].path:
            actions = [space.nest({name: part[slot] for name, part in action.items()}) for slot in range(count)]
        rewards, (terminated, truncated) = np.zeros((count, self.spec.reward_size)), np.zeros((2, count), bool)
        metrics: Arrays = {SCORE: np.zeros(count), GAME_OVER: np.zeros(count)} if self._recorders[0] else {}
        for slot, env in enumerate(self.envs):
            try:
                if first[slot]:
                    self._store(slot, *env.reset())
                    continue
                result: Any = env.step(actions[slot])
                if len(result) != 5:
                    raise CanterError(
                        "The env's step must return (observation, reward, terminated, truncated, info), as Gymnasium "
                        "specifies."
                    )
                obs, reward, terminated[slot], truncated[slot], info = result
                if type(reward) is not float and np.size(reward) != self.spec.reward_size:
                    raise CanterError(
                        f"The env gave a reward of shape {np.shape(reward)}. "
                        "For vector rewards, set its `reward_space` to a Box of that shape."
                    )
                rewards[slot] = reward
                self._store(slot, obs, info, result[2] or result[3])
                if metrics or "metrics" in info:
                    self._note(metrics, slot, info, result[3])
            except Exception as error:
                error.add_note(f"This happened in env slot {self._offset + slot}.")
                raise
        self._ended = (terminated | truncated).tolist()
        return Step(
            self._obs,
            rewards if self.spec.reward_size > 1 else rewards[:, 0],
            terminated,
            truncated,
            np.array(first),
            self._active,
            None,
            metrics,
        )

    def _note(self, metrics: Arrays, slot: int, info: Mapping[str, Any], truncated: bool) -> None:
        if isinstance(own := info.get("metrics"), Mapping):
            for name, value in own.items():
                metrics.setdefault(name, np.zeros(self.num_envs))[slot] = value
        if recorder := self._recorders[slot]:
            metrics[SCORE][slot] = recorder.episode_returns - self._scores[slot]
            metrics[GAME_OVER][slot] = recorder._stats_key in info
            self._scores[slot] = 0 if metrics[GAME_OVER][slot] or truncated else recorder.episode_returns

    def set_progress(self, progress: float) -> None:
        for listener in self._listeners:
            listener(progress)

    def save(self) -> Arrays:
        states = {
            str(self._offset + slot): save() for slot, env in enumerate(self.envs) if (save := find(env, "save_state"))
        }
        return {
            slot: np.frombuffer(json.dumps(state, default=lambda value: value.tolist()).encode(), np.uint8)
            for slot, state in states.items()
        }

    def restore(self, saved: Arrays) -> bool:
        for slot, env in enumerate(self.envs, self._offset):
            if str(slot) in saved and (load := find(env, "load_state")):
                load(json.loads(saved[str(slot)].tobytes()))
        return False
