"""Plays PettingZoo's two-player games against an opponent."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from canter.core.errors import CanterError
from canter.core.spaces import Spec
from canter.core.types import Arrays, Percept, Step
from canter.envs.opponents import Opponent, RandomPolicy, outcome
from canter.envs.serial import EnvList, slot_seeds
from canter.envs.zoo import agent_spaces, blaming, store

_LEARNER, _OPPONENT = 0, 1
_move = jax.jit(Opponent.__call__)


def describe_duel(env: Any) -> Spec:
    env.reset(seed=0)
    spaces = agent_spaces(env, {env.agent_selection: env.last()[4]})
    if len(spaces) != 2 or len(set(spaces.values())) > 1:
        raise CanterError(
            f"Self-play needs two players with the same spaces, and this game has {', '.join(spaces)}"
            + (", whose spaces differ." if len(spaces) == 2 else ".")
        )
    return Spec(*next(iter(spaces.values())))


class DuelEnv(EnvList):
    """A slot is the learner's seat in a turn-based env, and it changes seats with each game.

    A step is the learner's move and the opponent's replies, and pays the learner's rewards from all of them. Arrays
    have the player as their first axis: the learner, and then the opponent.
    """

    has_opponent = True

    def __init__(self, envs: Sequence[Any], spec: Spec, *, owned: bool = True) -> None:
        super().__init__(envs, spec, owned)
        self.opponent = Opponent(RandomPolicy(spec))
        leaves = spec.observation.leaves
        self._obs = [{leaf.name: np.ones((len(envs), *leaf.shape), leaf.storage) for leaf in leaves} for _ in range(2)]
        self._rewards, self._returns = np.zeros((2, 2, len(envs)))
        self._terminated, self._truncated, self._new_to_opponent = np.zeros((3, len(envs)), bool)
        self._carry: Any = None
        self._ages = np.zeros(len(envs), int)

    def _deal(self, slot: int, seed: int | None) -> None:
        self.envs[slot].reset(seed=seed)
        self._returns[:, slot] = self._ages[slot] = 0
        self._terminated[slot], self._truncated[slot], self._new_to_opponent[slot] = False, False, True

    def _play(self, slot: int, action: Arrays) -> None:
        self.envs[slot].step(self.spec.action.nest({name: part[slot] for name, part in action.items()}))
        self._ages[slot] += 1

    def _opponent_is_next(self, slot: int) -> bool:
        """Reads what the next player sees and has earned, and lets those who have finished leave."""
        env, finished = self.envs[slot], False
        learner = env.possible_agents[self._seats[slot]]
        for _ in range(3):
            if not env.agents:
                break
            agent, (obs, reward, terminated, truncated, info) = env.agent_selection, env.last()
            player, ended = _LEARNER if agent == learner else _OPPONENT, terminated or truncated
            if ended and obs is None:
                obs = self.spec.observation.nest({name: part[slot] for name, part in self._obs[player].items()})
            with blaming(agent, slot, self._ages[slot]):
                if agent not in env.agents:
                    raise CanterError("It is env.agent_selection, but not in env.agents.")
                store(self.spec, self._obs[player], slot, obs, info, ended)
            self._rewards[player, slot] = reward
            self._returns[player, slot] += reward
            if not ended:
                return player == _OPPONENT and not finished
            if player == _LEARNER:
                self._terminated[slot], self._truncated[slot], finished = terminated, truncated, True
            env.step(None)
        if not finished:
            with blaming(learner, slot, self._ages[slot]):
                raise CanterError("It left env.agents without being terminated or truncated.")
        return False

    def _reply(self, first: Any) -> Step:
        moving = np.ones(self.num_envs, bool)
        while (moving := np.array([due and self._opponent_is_next(slot) for slot, due in enumerate(moving)])).any():
            percept = Percept(self._obs[_OPPONENT], self._new_to_opponent, np.float32(self._rewards[_OPPONENT]))
            key = self._rng.integers(2**32, size=2, dtype=np.uint32)
            self._carry, flat = jax.device_get(_move(self.opponent, self._carry, percept, moving, key))
            self._new_to_opponent &= ~moving
            action = self.opponent.decode(flat)
            for slot in np.flatnonzero(moving).tolist():
                self._play(slot, action)
        over = self._terminated | self._truncated
        info = outcome(over & ~first, self._returns[_LEARNER] - self._returns[_OPPONENT], self._seats)
        # A game that ends before the learner's first move was never its own.
        flags = self._terminated & ~first, self._truncated & ~first, first, ~(first & over)
        return Step(self._obs[_LEARNER], np.where(first, 0.0, self._rewards[_LEARNER]), *flags, None, info)

    def reset(self, seed: int) -> Step:
        self._rng, self._seats = np.random.default_rng(seed), np.arange(self.num_envs) % 2
        self._carry = self.opponent.policy.initial_carry(self.num_envs)
        for slot, own in enumerate(slot_seeds(seed, self.num_envs)):
            self._deal(slot, own)
        return self._reply(np.ones(self.num_envs, bool))

    def step(self, action: Arrays) -> Step:
        first = self._terminated | self._truncated
        self._seats = self._seats ^ first
        for slot in range(self.num_envs):
            if first[slot]:
                self._deal(slot, None)
            else:
                self._play(slot, action)
        return self._reply(first)
