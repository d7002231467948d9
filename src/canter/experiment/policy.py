"""A trained policy, as users hold it."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from canter.core.agent import Mode, Policy
from canter.core.errors import CanterError, suggestion
from canter.core.spaces import ACTION_MASK, AGENT_ID, Leaf
from canter.envs.spaces import flat_mask
from canter.runners.actor import Actor, draw_keys
from canter.runners.collector import check_mask


class TrainedPolicy:
    """Takes observations as the env gives them, and returns actions that the env accepts."""

    def __init__(self, module: Policy, actors: dict[Any, Any] | None = None, agent_id: int | None = None) -> None:
        """Policies of one run can share their compiled `actors`."""
        self.agent_id = agent_id
        self.module = module
        """The Equinox module, with its normaliser."""
        self.rng = np.random.default_rng()
        """The source of `deterministic=False` actions. Replace it to repeat them."""
        self._weights = jax.device_put(jax.tree.leaves(module))
        self._actors = {} if actors is None else actors
        self._agents: dict[str, TrainedPolicy] = {}
        self._leaves = [leaf for name in module.inputs for leaf in module.spec.observation.leaves if leaf.name == name]

    def for_agent(self, agent: Any) -> "TrainedPolicy":
        """The policy of one agent of a team."""
        spec = self.module.spec
        if (name := str(agent)) not in spec.agents:
            known = suggestion(name, spec.agents) or "It was not trained as a team."
            raise CanterError(f"This policy has no agent '{name}'. {known}")
        if name not in self._agents:
            group = spec.group_of(index := spec.agents.index(name))
            actors = self._actors.setdefault(group.name, {})
            self._agents[name] = TrainedPolicy(self.module.for_group(group), actors, group.members.index(index))
        self._agents[name].rng = self.rng
        return self._agents[name]

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        *,
        action_masks: Any = None,
        reward: Any = None,
        search: bool = True,
    ) -> tuple[Any, Any]:
        """The action for one observation or for a batch, and the state to pass to the next call.

        Args:
            observation: As the env gives it. Entries that only the critic reads may be left out. For a team it
                is a dict by agent, and so are the action, the state, and any masks and rewards.
            state: What the last call returned; None at the start, and always for a policy without memory.
            episode_start: Whether each observation is its episode's first, which clears its memory.
            deterministic: Take the likeliest action rather than a sample.
            action_masks: Which actions are legal, if the env gives masks outside the observation.
            reward: The reward that came with the observation, for a policy trained with `agent.feedback`.
            search: For EfficientZero, False takes the policy head's action, which is much quicker.
        """
        if self.module.spec.agents and self.agent_id is None:
            given = {"state": state, "action_masks": action_masks, "reward": reward}
            shared = {"episode_start": episode_start, "deterministic": deterministic, "search": search}
            return self._predict_team(observation, given, shared)
        mode: Mode = "deterministic" if deterministic else "sample"
        if (mode, search) not in self._actors:
            self._actors[mode, search] = Actor(self.module if search else self.module.without_search(), mode)
        actor, spec = self._actors[mode, search], self.module.spec
        sample = next(leaf for leaf in self._leaves if leaf.name != ACTION_MASK and not self._is_id(leaf))
        shape = np.shape(sample.pick(observation, None))
        batch = shape[:1] if len(shape) == len(sample.shape) + 1 else ()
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

    def _predict_team(self, observations: Any, by_agent: Mapping[str, Any], shared: Mapping[str, Any]) -> Any:
        agents = self.module.spec.agents
        if not (isinstance(observations, Mapping) and set(map(str, observations)) & set(agents)):
            raise CanterError(
                f"This policy is a team's. Pass a dict of observations by agent, or use for_agent('{agents[0]}')."
            )

        def own(agent: Any) -> dict[str, Any]:
            return {name: (values or {}).get(agent) for name, values in by_agent.items()}

        results = {
            agent: self.for_agent(agent).predict(obs, **own(agent), **shared)
            for agent, obs in observations.items()
            if str(agent) in agents
        }
        return tuple({agent: result[part] for agent, result in results.items()} for part in range(2))

    def _is_id(self, leaf: Leaf) -> bool:
        return leaf.name == AGENT_ID and self.agent_id is not None

    def _read(self, leaf: Leaf, observation: Any, masks: Any, batch: tuple[int, ...]) -> Any:
        if self._is_id(leaf):
            return np.full(batch, self.agent_id, leaf.storage)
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
