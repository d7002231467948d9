"""Observation and action spaces as flat lists of named arrays, and the codec for actions."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from canter.core.errors import CanterError

ACTION_MASK = "action_mask"
"""The observation key that holds which discrete actions are legal."""

AGENT_ID, GLOBAL_STATE = "agent_id", "global_state"
"""The observations that each agent of a team gets beside its own."""

LARGEST_BOUND = 1e6
"""An action bound of this size or more means "no bound", as float32's maximum often does."""


@dataclasses.dataclass(frozen=True)
class Leaf:
    """One array of an observation or an action."""

    path: tuple[str | int, ...]
    """Dict keys and tuple indices from the root; empty for a plain array."""
    shape: tuple[int, ...]
    dtype: str
    discrete: bool = False
    low: tuple[float, ...] = ()
    """Inclusive bounds, flattened. Continuous observations have none."""
    high: tuple[float, ...] = ()

    @functools.cached_property
    def name(self) -> str:
        return "/".join(map(str, self.path)) or "obs"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def counts(self) -> tuple[int, ...]:
        """How many values each element of a discrete leaf can take."""
        return tuple(int(high - low) + 1 for low, high in zip(self.low, self.high, strict=True))

    @property
    def is_image(self) -> bool:
        return self.dtype == "uint8" and len(self.shape) >= 2 and not self.discrete

    @functools.cached_property
    def storage(self) -> np.dtype[Any]:
        """The dtype in which an observation travels from the simulator to the network."""
        if self.path[-1:] == (ACTION_MASK,) and self.dtype == "bool":
            return np.dtype(bool)
        return np.dtype("int32" if self.discrete else "uint8" if self.is_image else "float32")

    def pick(self, observation: Any, batch: tuple[int, ...] | None = ()) -> Any:
        """This leaf's array in a nested `observation`, checked to have the leading axes `batch` unless that is None."""
        try:
            for key in self.path:
                observation = observation[key]
        except (KeyError, IndexError, TypeError):
            raise CanterError(f"The observation has no entry '{self.name}', which its space declares.") from None
        if batch is not None:
            self.check_shape(np.shape(observation), batch)
        return observation

    def check_shape(self, shape: tuple[int, ...], batch: tuple[int, ...] = ()) -> None:
        if shape != batch + self.shape:
            raise CanterError(
                f"The {self.title} has the shape {shape}, where its space calls for {batch + self.shape}."
            )

    @property
    def title(self) -> str:
        return f"observation '{self.name}'" if self.path else "observation"

    def outside(self, values: Any) -> Any:
        """Which of stored observations would poison statistics, or be dropped silently by one-hot encoding."""
        if self.discrete:
            return (values < np.reshape(self.low, self.shape)) | (values > np.reshape(self.high, self.shape))
        return ~(abs(values) < np.inf) if values.dtype.kind == "f" else np.False_


@dataclasses.dataclass(frozen=True)
class Space:
    """A nest of dicts and tuples of arrays. Leaves are sorted by name, so key order never matters."""

    leaves: tuple[Leaf, ...]

    def nest(self, flat: Mapping[str, Any]) -> Any:
        """Arrays by name, back in their dicts and tuples."""
        return _nest([(leaf.path, flat[leaf.name]) for leaf in self.leaves])


def _nest(items: list[tuple[tuple[str | int, ...], Any]]) -> Any:
    if not items[0][0]:
        return items[0][1]
    branches: dict[Any, list[tuple[tuple[str | int, ...], Any]]] = {}
    for path, value in items:
        branches.setdefault(path[0], []).append((path[1:], value))
    if isinstance(items[0][0][0], int):
        return tuple(_nest(branches[index]) for index in sorted(branches))
    return {key: _nest(branch) for key, branch in branches.items()}


class ActionCodec:
    """Turns a policy's flat action into members of the env's action space.

    A flat action holds the continuous elements, where -1 and 1 stand for finite bounds, and then the
    index of each discrete choice.
    """

    def __init__(self, space: Space, rescale: bool = True, limit: float | None = None) -> None:
        """With a `limit`, continuous actions stay within ±limit, and that is what ±1 stands for."""
        continuous = [leaf for leaf in space.leaves if not leaf.discrete]
        discrete = [leaf for leaf in space.leaves if leaf.discrete]
        self.options = rescale, limit
        self.continuous = sum(leaf.size for leaf in continuous)
        self.counts = tuple(count for leaf in discrete for count in leaf.counts)
        self.size = self.continuous + len(self.counts)
        self.bounded = all(abs(bound) < LARGEST_BOUND for leaf in continuous for bound in leaf.low + leaf.high)
        self._parts = []
        start = 0
        for leaf in continuous + discrete:
            low, high = np.array(leaf.low, float), np.array(leaf.high, float)
            scale, shift = np.ones(leaf.size), low.copy() if leaf.discrete else np.zeros(leaf.size)
            if limit and not leaf.discrete:
                scale, low, high = scale * limit**rescale, np.maximum(low, -limit), np.minimum(high, limit)
            elif rescale and not leaf.discrete:
                finite = np.maximum(abs(low), abs(high)) < LARGEST_BOUND
                scale[finite], shift[finite] = (high[finite] - low[finite]) / 2, (high[finite] + low[finite]) / 2
            rounded = np.dtype(leaf.dtype).kind != "f"
            self._parts.append((leaf, slice(start, start + leaf.size), scale, shift, low, high, rounded))
            start += leaf.size

    def decode(self, action: Any, xp: ModuleType = np) -> dict[str, Any]:
        """The env's arrays, by name, for flat actions `[batch, size]`; `xp` is NumPy or `jax.numpy`."""
        flat = {}
        for leaf, columns, scale, shift, low, high, rounded in self._parts:
            value = xp.minimum(xp.maximum(action[:, columns] * scale + shift, low), high)
            dtype = leaf.dtype if xp is np else "int32" if rounded else "float32"
            flat[leaf.name] = (xp.round(value) if rounded else value).astype(dtype).reshape(-1, *leaf.shape)
        return flat


@dataclasses.dataclass(frozen=True)
class Spec:
    """All that an agent may know of an environment."""

    observation: Space
    action: Space
    reward_size: int = 1
    time_limit: int | None = None
    same_step: bool = False
    """Whether the simulator resets within the step that ends an episode."""
    frame_stack: int = 1
    """Above 1, the observation is this many consecutive frames along its first axis, oldest first."""
    zero_padded: bool = False
    """Whether an episode's first stack is filled with zeros rather than with its first frame."""
    actuators: tuple[str, ...] = ()
    control_period: float | None = None
    """The seconds that one action lasts."""
    agents: tuple[str, ...] = ()
    """In a team, the agents that fill each env's consecutive slots."""
    groups: tuple["Group", ...] = ()
    """Where the agents' spaces differ, those who share theirs. This spec's spaces then hold all the groups'."""

    @property
    def width(self) -> int:
        """The slots of one env."""
        return len(self.agents) or 1

    def group_of(self, agent: int) -> "Group":
        return next((group for group in self.groups if agent in group.members), None) or Group(
            "", tuple(range(self.width)), self
        )

    def place(self, slot: int) -> str:
        """How an error names a slot."""
        env, agent = divmod(slot, self.width)
        return f"env {env} for agent '{self.agents[agent]}'" if self.agents else f"slot {slot}"

    @property
    def masked(self) -> bool:
        return any(leaf.name == ACTION_MASK for leaf in self.observation.leaves)

    @functools.cached_property
    def codec(self) -> ActionCodec:
        return ActionCodec(self.action)

    def to_data(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Spec":
        def leaf(fields: Mapping[str, Any]) -> Leaf:
            values: dict[str, Any] = {
                key: tuple(item) if isinstance(item, list) else item for key, item in fields.items()
            }
            return Leaf(**values)

        spaces = {side: Space(tuple(map(leaf, data[side]["leaves"]))) for side in ("observation", "action")}
        groups = [Group(g["name"], tuple(g["members"]), cls.from_data(g["spec"])) for g in data.get("groups", ())]
        names = {key: tuple(data.get(key, ())) for key in ("actuators", "agents")}
        return cls(**{**data, **spaces, **names, "groups": tuple(groups)})


@dataclasses.dataclass(frozen=True)
class Group:
    """Agents with the same spaces, who share a policy. An env's only group has no name."""

    name: str
    members: tuple[int, ...]
    """Their places among the env's agents."""
    spec: Spec

    def qualified(self, name: str) -> str:
        """What the env calls one of this group's arrays."""
        return f"{self.name}/{name}" if self.name else name

    def own(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """Of an env's observations or actions, this group's."""
        prefix = self.qualified("")
        return {name.removeprefix(prefix): value for name, value in arrays.items() if name.startswith(prefix)}
