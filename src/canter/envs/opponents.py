"""Who plays the other seat of a two-player game, and how its games are scored."""

from types import ModuleType

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from canter.core.agent import Decision, Mode, Policy
from canter.core.reduce import select
from canter.core.spaces import ACTION_MASK
from canter.core.types import Array, Arrays, Percept
from canter.ops.distributions import Categorical

WON, LOST, SECOND = "won", "lost", "second_seat"
"""The `info` keys of a game's last row."""


def outcome(ended: Array, lead: Array, seat: Array) -> Arrays:
    """A game is won by the larger return. `lead` is by how much."""
    return {WON: ended & (lead > 0), LOST: ended & (lead < 0), SECOND: ended & (seat == 1)}


class RandomPolicy(Policy):
    """Every legal action is equally likely, in either mode."""

    @property
    def inputs(self) -> tuple[str, ...]:
        return (ACTION_MASK,) if self.spec.masked else ()

    def __call__(self, carry: None, percept: Percept, key: Array, mode: Mode) -> Decision:
        codec, count, keys = self.codec, len(percept.first), jax.random.split(key)
        parts = [jax.random.uniform(keys[0], (count, codec.continuous), minval=-1)]
        if codec.counts:
            logits = jnp.zeros((count, sum(codec.counts)))
            parts.append(Categorical.create(logits, codec.counts, percept.obs.get(ACTION_MASK)).sample(keys[1]))
        return Decision(None, jnp.concatenate(parts, -1), parts[0][:, :0])


class Opponent(eqx.Module):
    policy: Policy
    mode: Mode = eqx.field(static=True, default="sample")

    def __call__(self, carry: Array | None, percept: Percept, moving: Array, key: Array) -> tuple[Array | None, Array]:
        """The next carry, which changes only in the games where it is `moving`, and a flat action for every game."""
        seen = percept._replace(obs={name: percept.obs[name] for name in self.policy.inputs})
        decision = self.policy(carry, seen, key, self.mode)
        return None if decision.carry is None or carry is None else select(
            moving, decision.carry, carry
        ), decision.action

    def decode(self, action: Array, xp: ModuleType = np) -> Arrays:
        return self.policy.codec.decode(action, xp)
