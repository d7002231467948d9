"""From Gymnasium's spaces to Canter's."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from canter.core.errors import CanterError
from canter.core.spaces import ACTION_MASK, AGENT_ID, GLOBAL_STATE, Group, Leaf, Space, Spec

LARGEST_CHOICE = 2**24
"""Choices travel as float32, which counts exactly up to here."""


def _leaves(space: Any, path: tuple[str | int, ...], is_action: bool) -> Iterator[Leaf]:
    def flat(bound: Any, dtype: type) -> tuple[float, ...]:
        return tuple(np.broadcast_to(bound, space.shape).astype(dtype).ravel().tolist())

    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            if isinstance(space, spaces.Dict) and not isinstance(key, str):
                raise CanterError(f"The keys of a Dict space must be text, and {key!r} is not.")
            yield from _leaves(part, (*path, key), is_action)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts: Any = space.n if isinstance(space, spaces.Discrete) else space.nvec
        if np.sum(counts) > LARGEST_CHOICE:
            raise CanterError(
                f"{space} has more than {LARGEST_CHOICE:,} values, which is too many to encode one by one. Use a Box."
            )
        low, high = flat(space.start, int), flat(space.start + counts - 1, int)
        yield Leaf(path, space.shape or (), np.dtype(space.dtype).name, True, low, high)
    elif isinstance(space, spaces.MultiBinary):  # as an observation it needs no one-hot encoding
        yield Leaf(path, space.shape, "int8", is_action, *((flat(0, int), flat(1, int)) if is_action else ()))
    elif isinstance(space, spaces.Box):
        bounds = (flat(space.low, float), flat(space.high, float)) if is_action else ()
        yield Leaf(path, tuple(map(int, space.shape)), np.dtype(space.dtype).name, False, *bounds)
    else:
        place = f" at '{'/'.join(map(str, path))}'" if path else ""
        where = f"{'action' if is_action else 'observation'} space{place}"
        raise CanterError(
            f"The {where} is {space!r}. Canter takes Gymnasium's Box, Discrete, MultiDiscrete, MultiBinary, Dict and "
            "Tuple."
        )


def convert_space(space: Any, is_action: bool) -> Space:
    leaves = sorted(_leaves(space, (), is_action), key=lambda leaf: leaf.name)
    if len({leaf.name for leaf in leaves}) < len(leaves):
        raise CanterError(
            f"Two entries of {space} have the same name once nested keys are joined with '/'. Rename one."
        )
    if not sum(leaf.size for leaf in leaves):
        raise CanterError(f"The {'action' if is_action else 'observation'} space {space} is empty.")
    return Space(tuple(leaves))


def convert_spaces(observation_space: Any, action_space: Any, has_mask: bool) -> tuple[Space, Space]:
    """With `has_mask`, or a mask among the observations, the observation has one flat mask over all choices."""
    observation, action = convert_space(observation_space, False), convert_space(action_space, True)
    rest = [leaf for leaf in observation.leaves if leaf.path[:1] != (ACTION_MASK,)]
    if has_mask or len(rest) < len(observation.leaves):
        choices = sum(sum(leaf.counts) for leaf in action.leaves if leaf.discrete)
        if not choices:
            raise CanterError(
                f"The env gives an action mask, but its action space {action_space} has no discrete part."
            )
        observation = Space(
            tuple(sorted([*rest, Leaf((ACTION_MASK,), (choices,), "bool")], key=lambda leaf: leaf.name))
        )
    return observation, action


def flat_mask(mask: Any, leaf: Leaf, batch: tuple[int, ...] = ()) -> Any:
    """A mask, which may come in parts for several choices, as one array."""
    if mask is None:
        raise CanterError("The action mask is missing. An env that gives one must give it at every step.")
    if isinstance(mask, Mapping):
        mask = tuple(mask[key] for key in sorted(mask))
    if isinstance(mask, tuple):
        mask = np.concatenate([np.reshape(flat, (*batch, -1)) for flat in mask], -1)
    if np.size(mask) != leaf.size * np.prod(batch, dtype=int):
        raise CanterError(
            f"The action mask has the shape {np.shape(mask)}, where the action space calls for {batch + leaf.shape}."
        )
    return np.asarray(mask, bool).reshape(batch + leaf.shape)


def team_spec(by_agent: Mapping[str, tuple[Space, Space]], state: tuple[int, ...] | None, limit: int | None) -> Spec:
    """From each agent's observation and action spaces, and the shape of the global state if there is one."""
    agents, groups = tuple(by_agent), []
    for observation, action in dict.fromkeys(by_agent.values()):
        if taken := {AGENT_ID, GLOBAL_STATE} & {leaf.name for leaf in observation.leaves}:
            raise CanterError(f"Canter adds the observation '{min(taken)}' itself. Rename the env's own.")
        members = tuple(index for index, own in enumerate(by_agent.values()) if own == (observation, action))
        added = [Leaf((AGENT_ID,), (), "int64", True, (0,), (len(members) - 1,))]
        added += [] if state is None else [Leaf((GLOBAL_STATE,), state, "float32")]
        leaves = tuple(sorted([*observation.leaves, *added], key=lambda leaf: leaf.name))
        own = Spec(Space(leaves), action, time_limit=limit, agents=tuple(agents[index] for index in members))
        groups.append(Group(own.agents[0].replace("/", "-"), members, own))
    if len(groups) == 1:
        return groups[0].spec

    def joined(side: str) -> Space:
        parts = [(group.name, leaf) for group in groups for leaf in getattr(group.spec, side).leaves]
        return Space(tuple(dataclasses.replace(leaf, path=(name, *(leaf.path or ["obs"]))) for name, leaf in parts))

    return Spec(joined("observation"), joined("action"), time_limit=limit, agents=agents, groups=tuple(groups))
