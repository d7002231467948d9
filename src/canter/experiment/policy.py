"""A trained policy, as users hold it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np

from canter.agents import ALGORITHMS, agent_class, setting_names
from canter.agents.base import Agent
from canter.core.agent import Mode, Policy
from canter.core.errors import CanterError
from canter.core.references import load_installed_class, load_reference
from canter.core.settings import PYTHON_OBJECT, build, flatten, merge
from canter.core.spaces import ACTION_MASK, Spec
from canter.core.trees import from_named
from canter.envs.spaces import flat_mask
from canter.experiment import checkpoints
from canter.experiment.checkpoints import Checkpoint
from canter.runners.actor import Actor, draw_keys
from canter.runners.collector import check_mask

NETWORKS = ("network", "critic_network")


class TrainedPolicy:
    """Takes observations as the env gives them, and returns actions that the env accepts."""

    def __init__(self, module: Policy, actors: dict[Mode, Actor] | None = None) -> None:
        """Policies of one run can share their compiled `actors`."""
        self.module = module
        """The Equinox module, with its normaliser."""
        self.rng = np.random.default_rng()
        """The source of `deterministic=False` actions. Replace it to repeat them."""
        self._weights = jax.device_put(jax.tree.leaves(module))
        self._actors = {} if actors is None else actors
        self._leaves = [leaf for name in module.inputs for leaf in module.spec.observation.leaves if leaf.name == name]

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        *,
        action_masks: Any = None,
        reward: Any = None,
    ) -> tuple[Any, Any]:
        """The action for one observation or for a batch, and the state to pass to the next call.

        Args:
            observation: As the env gives it. Entries that only the critic reads may be left out.
            state: What the last call returned; None at the start, and always for a policy without memory.
            episode_start: Whether each observation is its episode's first, which clears its memory.
            deterministic: Take the likeliest action rather than a sample.
            action_masks: Which actions are legal, if the env gives masks outside the observation.
            reward: The reward that came with the observation, for a policy trained with `agent.feedback`.
        """
        mode: Mode = "deterministic" if deterministic else "sample"
        if mode not in self._actors:
            self._actors[mode] = Actor(self.module, mode)
        actor, spec = self._actors[mode], self.module.spec
        shape, own = np.shape(self._leaves[0].pick(observation, None)), self._leaves[0].shape
        batch = shape[:1] if len(shape) == len(own) + 1 else ()
        count = batch[0] if batch else 1
        obs = [self._read(leaf, observation, action_masks, batch).reshape(count, *leaf.shape) for leaf in self._leaves]
        if action_masks is not None and not spec.masked:
            raise CanterError("This policy was trained without action masks, so it cannot take action_masks.")
        carry = actor.initial_carry(count)
        if state is not None and carry is not None:
            if np.shape(state) != carry.shape:
                raise CanterError(
                    f"state has the shape {np.shape(state)}, and {count} observations need {carry.shape}. "
                    "Pass what predict last returned."
                )
            carry = np.asarray(state, np.float32)
        first = np.full(count, state is None)
        if episode_start is not None:
            first |= np.asarray(episode_start, bool).reshape(-1)
        if reward is None and getattr(self.module, "feedback", False) and not first.all():
            raise CanterError("This policy is fed the last reward. Pass it as reward=.")
        rewards = np.zeros((count, spec.reward_size), np.float32)
        if reward is not None:
            rewards[:] = np.reshape(reward, (-1, spec.reward_size))
        key = np.zeros(2, np.uint32) if deterministic else draw_keys(self.rng, 1)[0]
        carry, decision = actor(self._weights, carry, obs, first, rewards, key)
        action = actor.codec.decode(decision[:, : actor.codec.size])
        action = action if batch else {name: part[0] for name, part in action.items()}
        return spec.action.nest(action), None if carry is None else np.array(carry)

    def _read(self, leaf: Any, observation: Any, masks: Any, batch: tuple[int, ...]) -> Any:
        if leaf.name == ACTION_MASK:
            if masks is None and not (isinstance(observation, Mapping) and ACTION_MASK in observation):
                raise CanterError(
                    "This policy was trained with action masks. "
                    f"Pass action_masks=, or the observation key '{ACTION_MASK}'."
                )
            mask = flat_mask(observation[ACTION_MASK] if masks is None else masks, leaf, batch).reshape(-1, leaf.size)
            check_mask(mask, self.module.spec, np.arange(len(mask)))
            return mask
        given = np.asarray(leaf.pick(observation, batch))
        value = given.astype(leaf.storage, copy=False)
        if leaf.storage.kind != "f" and given.dtype != leaf.storage and (value != given).any():
            raise CanterError(
                f"The {leaf.title} must hold {leaf.dtype} values as the env gives them, not "
                f"{given[value != given].flat[0]}."
            )
        if leaf.outside(value).any():
            raise CanterError(
                f"The {leaf.title} holds {value[leaf.outside(value)].flat[0]}, which is outside its space."
            )
        return value


def build_agent(algo: str, settings: Mapping[str, Any]) -> Agent:
    """An agent from settings that the user gave, so any reference to their network is followed."""
    for name in NETWORKS:
        if isinstance(custom := flatten(settings).get(f"{name}.custom"), str) and custom.lower() != "none":
            settings = merge(settings, {f"{name}.custom": load_reference(custom)})
    kind = agent_class(algo)
    for key in settings.keys() - setting_names(algo):
        if others := [other for other in ALGORITHMS if key in setting_names(other)]:
            raise CanterError(
                f"agent.{key} is not a setting of {algo}, which this run uses. Remove it, or use --algo {others[0]}."
            )
    return build(kind, settings, "agent.")


def stored_agent(settings: Mapping[str, Any], network: Any) -> dict[str, Any]:
    """The agent's settings from a run folder, with nothing left in them that could run the folder's code."""
    safe = merge({}, settings)  # dotted keys are nested first, so that none hides a reference
    for name in NETWORKS:
        if isinstance(stored := safe.get(name), Mapping) and (custom := stored.get("custom")) is not None:
            given = network.get(name) if isinstance(network, Mapping) else network
            if (replacement := given or load_installed_class(str(custom), (eqx.Module,))) is None:
                named = "file.py:Name" if custom == PYTHON_OBJECT else custom
                raise CanterError(
                    f"This run's {name} is code, which a run folder is not trusted to load. "
                    f"If it is yours, pass it again: --network {named}"
                )
            safe[name] = {**stored, "custom": replacement}
    return safe


def read_policy(checkpoint: Checkpoint, network: Any) -> Policy:
    config = checkpoint.record["config"]
    agent = build_agent(config["algo"], stored_agent(config["agent"], network))
    arrays = checkpoint.arrays("policy")
    return from_named(agent.init_policy(Spec.from_data(checkpoint.record["spec"]), np.random.default_rng(0)), arrays)


def load_policy(path: Path, which: str | int, network: Any) -> tuple[Policy, Checkpoint]:
    return checkpoints.first_intact(
        checkpoints.candidates(path, which), lambda checkpoint: (read_policy(checkpoint, network), checkpoint)
    )
