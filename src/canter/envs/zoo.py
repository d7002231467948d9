"""Steps PettingZoo's parallel envs one after another, with a slot for each possible agent."""

import contextlib
import importlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from canter.core.errors import CanterError, suggestion
from canter.core.extras import require
from canter.core.spaces import ACTION_MASK, AGENT_ID, GLOBAL_STATE, Space, Spec
from canter.core.types import Arrays, Step
from canter.envs.serial import EnvList, slot_seeds
from canter.envs.spaces import convert_spaces, flat_mask, team_spec

_PARTS = ("observations", "rewards", "terminations", "truncations", "infos")


def registered(name: str, **kwargs: Any) -> Any:
    """An env of PettingZoo's registry, in its parallel form if it has one."""
    import pettingzoo

    if name.startswith("mpe/"):
        require("mpe2", "multiagent", name)
        importlib.import_module("mpe2")  # registers its ids
    if name not in pettingzoo.aec_registry | pettingzoo.parallel_registry:
        raise CanterError(f"PettingZoo has no env '{name}'. {suggestion(name, pettingzoo.aec_registry)}")
    try:
        return pettingzoo.make("parallel" if name in pettingzoo.parallel_registry else "aec", name, **kwargs)
    except pettingzoo.env_registry.exceptions.FailedToImport as error:
        raise CanterError(f"{name} cannot be made: {error}") from error


def agent_spaces(env: Any, infos: Mapping[Any, Any]) -> dict[str, tuple[Space, Space]]:
    """By agent. `infos` come from a reset, and show whether masks travel there."""
    if not getattr(env, "possible_agents", None):
        raise CanterError(f"{type(env).__name__} must list its possible_agents, as PettingZoo specifies.")
    masks = {agent: ACTION_MASK in (infos[agent] or {}) for agent in env.possible_agents if agent in infos}
    return {
        str(agent): convert_spaces(
            env.observation_space(agent), env.action_space(agent), masks.get(agent, any(masks.values()))
        )
        for agent in env.possible_agents
    }


def describe_team(env: Any) -> Spec:
    spaces, state = agent_spaces(env, _reset(env, 0)[1]), None
    with contextlib.suppress(NotImplementedError):
        state = np.shape(env.state())
    return team_spec(spaces, state, getattr(env.unwrapped, "max_cycles", None))


def _reset(env: Any, seed: int | None) -> Any:
    result = env.reset(seed=seed)
    if not (isinstance(result, tuple) and len(result) == 2 and all(isinstance(part, Mapping) for part in result)):
        raise CanterError(f"{type(env).__name__}.reset must return (observations, infos), as PettingZoo specifies.")
    return result


@contextlib.contextmanager
def blaming(agent: Any, env: int, step: int) -> Iterator[None]:
    try:
        yield
    except CanterError as error:
        raise CanterError(f"Agent '{agent}' of env {env}, at step {step} of its episode: {error}") from error


def store(spec: Spec, columns: Arrays, slot: int, obs: Any, info: Any, ended: bool) -> None:
    """Writes one agent's own observation. `columns` go by the names in its `spec`."""
    for leaf in spec.observation.leaves:
        if leaf.name == ACTION_MASK:
            mask = (
                obs[ACTION_MASK] if isinstance(obs, Mapping) and ACTION_MASK in obs else (info or {}).get(ACTION_MASK)
            )
            columns[ACTION_MASK][slot] = True if ended else flat_mask(mask, leaf)
            if not columns[ACTION_MASK][slot].any():
                raise CanterError("Its action mask allows no action. Every live agent needs a legal one.")
        elif not (spec.agents and leaf.name in (AGENT_ID, GLOBAL_STATE)):
            columns[leaf.name][slot] = leaf.pick(obs)


class TeamEnv(EnvList):
    """An agent's slot is empty until it joins and after it leaves. The envs are `offset` on of a larger batch."""

    def __init__(
        self, envs: Sequence[Any], spec: Spec, *, offset: int = 0, obs: Arrays | None = None, owned: bool = True
    ) -> None:
        super().__init__(envs, spec, owned)
        self._offset = offset
        leaves = spec.observation.leaves
        self._obs = obs or {leaf.name: np.zeros((self.num_envs, *leaf.shape), leaf.storage) for leaf in leaves}
        for leaf in leaves:  # whatever a slot never fills must still lie within its space
            self._obs[leaf.name][:] = np.reshape(leaf.low, leaf.shape) if leaf.discrete else leaf.storage.kind == "b"
        self._groups = [spec.group_of(index) for index in range(spec.width)]
        self._columns = [group.own(self._obs) for group in self._groups]
        for index, (group, columns) in enumerate(zip(self._groups, self._columns, strict=True)):
            columns[AGENT_ID][index :: spec.width] = group.members.index(index)
        self._index = {agent: index for index, agent in enumerate(envs[0].possible_agents)}
        self._live: list[list[Any]] = [[] for _ in envs]
        self._gone: list[set[Any]] = [set() for _ in envs]
        self._ages = [0] * len(envs)

    def _blank(self) -> Step:
        terminated, truncated, first, active = np.zeros((4, self.num_envs), bool)
        return Step(self._obs, np.zeros(self.num_envs), terminated, truncated, first, active, None, {})

    def _start(self, number: int, seed: int | None, row: Step) -> None:
        self._live[number], self._gone[number], self._ages[number] = [], set(), 0
        observations, infos = _reset(self.envs[number], seed)
        self._read(number, (observations, {}, {}, {}, infos), row)

    def _read(self, number: int, result: Sequence[Mapping[Any, Any]], row: Step) -> None:
        env, acted = self.envs[number], self._live[number]
        live = self._live[number] = list(env.agents)
        state = env.state() if GLOBAL_STATE in self._columns[0] else None
        for agent in dict.fromkeys([*acted, *live]):
            with blaming(agent, self._offset + number, self._ages[number]):
                ended = self._check(agent, result, agent in acted, agent in live, self._gone[number])
                index = self._index[agent]
                slot, columns, info = number * self.spec.width + index, self._columns[index], result[4].get(agent)
                store(self._groups[index].spec, columns, slot, result[0][agent], info, ended)
            if state is not None:
                columns[GLOBAL_STATE][slot] = state
            row.active[slot], row.first[slot] = True, agent not in acted
            if agent in acted:
                row.reward[slot], row.terminated[slot], row.truncated[slot] = (part[agent] for part in result[1:4])
                for name, value in (info or {}).get("metrics", {}).items():
                    row.info.setdefault(name, np.zeros(self.num_envs))[slot] = value  # type: ignore[attr-defined]

    def _check(self, agent: Any, result: Sequence[Mapping[Any, Any]], acted: bool, live: bool, gone: set[Any]) -> bool:
        """Holds the env to PettingZoo's contract. Returns whether the agent has just finished."""
        if agent not in self._index:
            raise CanterError("It is in env.agents, but not in possible_agents.")
        if agent in gone:
            raise CanterError("It is in env.agents again, and an agent that has finished may not return.")
        for name, part in zip(_PARTS[: 4 if acted else 1], result, strict=False):
            if agent not in part:
                raise CanterError(f"It has no entry in the {name}.")
        ended = acted and bool(result[2][agent] or result[3][agent])
        if ended and live:
            raise CanterError("It is terminated or truncated, but still in env.agents.")
        if not (ended or live):
            raise CanterError("It left env.agents without being terminated or truncated.")
        if ended:
            gone.add(agent)
        return ended

    def reset(self, seed: int) -> Step:
        row = self._blank()
        for number, own in enumerate(slot_seeds(seed, self._offset + len(self.envs))[self._offset :]):
            self._start(number, own, row)
        return row

    def step(self, action: Arrays) -> Step:
        row, by_agent = self._blank(), [group.own(action) for group in self._groups]
        for number, env in enumerate(self.envs):
            if not self._live[number]:
                self._start(number, None, row)
                continue
            actions = {}
            for agent in self._live[number]:
                index = self._index[agent]
                parts = {name: part[number * self.spec.width + index] for name, part in by_agent[index].items()}
                actions[agent] = self._groups[index].spec.action.nest(parts)
            result = env.step(actions)
            self._ages[number] += 1
            if len(result) != 5 or not all(isinstance(part, Mapping) for part in result):
                raise CanterError(f"The env's step must return five dicts by agent: {', '.join(_PARTS)}.")
            self._read(number, result, row)
        return row
