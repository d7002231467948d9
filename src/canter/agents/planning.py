"""A policy that searches a learned model."""

import dataclasses
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp

from canter.agents.base import policy_inputs
from canter.core.agent import Decision, Mode, Policy
from canter.core.spaces import ACTION_MASK, ActionCodec
from canter.core.types import Array, Percept
from canter.nets.encoder import Normalizer
from canter.nets.world_model import Imagined, WorldModel
from canter.ops.distributions import ILLEGAL, Gaussian, Hybrid
from canter.ops.search import Found, Node, Search

_EVEN_SHARE = 0.2
_FARTHEST = 2.5
"""The limit on candidates before tanh. Beyond it they all act alike, so the policy would drift out without end."""


def lists_all(codec: ActionCodec, candidates: int) -> bool:
    """Whether every action can be a candidate, so that none need be sampled."""
    return not codec.continuous and len(codec.counts) == 1 and codec.counts[0] <= candidates


def _with_floor(log_probs: Array) -> Array:
    """Spreads a share over the legal actions. One that the policy has given up could otherwise never win again."""
    legal = log_probs > ILLEGAL / 2
    mixed = (1 - _EVEN_SHARE) * jnp.exp(log_probs) + _EVEN_SHARE / legal.sum(-1, keepdims=True, dtype=jnp.float32)
    return jnp.where(legal, jnp.log(mixed), ILLEGAL)


class PlanningPolicy(Policy):
    """Its extras are the root's candidates, before tanh, each followed by the weight that the search gave it."""

    normalizer: Normalizer
    model: WorldModel
    search: Search
    candidates: int = eqx.field(static=True)
    searches: bool = eqx.field(static=True, default=True)

    @property
    def inputs(self) -> tuple[str, ...]:
        return policy_inputs(self.model.representation.names, self.spec)

    def without_search(self) -> Self:
        return dataclasses.replace(self, searches=False)

    def squash(self, action: Array) -> Array:
        continuous, choices = jnp.split(action, [self.spec.codec.continuous], -1)
        return jnp.concatenate([jnp.tanh(continuous), choices], -1)

    def _propose(self, distribution: Hybrid, normal: Array, gumbel: Array) -> tuple[Array, Array]:
        """Candidates and their prior. Samples already follow the policy, so their prior is even."""
        continuous, discrete = distribution
        if discrete is not None and lists_all(self.spec.codec, self.candidates):
            logits = discrete.log_probs[:, 0]
            every = jnp.arange(logits.shape[1], dtype=jnp.float32)[None, :, None]
            return jnp.broadcast_to(every, (*logits.shape, 1)), logits
        parts = []
        if isinstance(continuous, Gaussian):
            samples = continuous.mean[:, None] + jnp.exp(continuous.log_std)[:, None] * normal
            parts.append(jnp.clip(samples, -_FARTHEST, _FARTHEST))
        if discrete is not None:
            parts.append((discrete.log_probs[:, None] + gumbel).argmax(-1).astype(jnp.float32))
        candidates = jnp.concatenate(parts, -1)
        tie_break = -1e-3 * jnp.arange(self.candidates, dtype=jnp.float32)
        return candidates, jnp.broadcast_to(tie_break, candidates.shape[:2])

    def plan(self, latent: Array, legal: Array | None, key: Array, explores: bool) -> tuple[Found, Array]:
        """What the search finds, and the extras.

        Unless it `explores`, all rows get the same noise, and the likeliest action is among the candidates.
        """
        codec, model = self.spec.codec, self.model
        normal_key, gumbel_key, search_key = jax.random.split(key if explores else jax.random.PRNGKey(0), 3)
        size = len(latent) if explores else 1, self.candidates
        normal = jax.random.normal(normal_key, (*size, codec.continuous))
        gumbel = jax.random.gumbel(gumbel_key, (*size, len(codec.counts), max(codec.counts, default=0)))
        with_mode = normal.at[:, 0].set(0), gumbel.at[:, 0].set(0)

        def node(state: Imagined, legal: Array | None, noise: tuple[Array, Array]) -> Node:
            return Node(state, model.value(state.latent), *self._propose(model.policy(state.latent, legal), *noise))

        def expand(state: Imagined, action: Array) -> tuple[Array, Node]:
            reward, state = model.imagine(state, self.squash(action))
            return reward, node(state, None, with_mode)

        root = node(model.start(latent), legal, (normal, gumbel) if explores else with_mode)
        if explores and lists_all(codec, self.candidates):
            root = root._replace(prior_logits=_with_floor(root.prior_logits))
        found = self.search(root, expand, search_key, explores)
        return found, jnp.concatenate([root.candidates, found.weights[..., None]], -1).reshape(len(latent), -1)

    def __call__(self, carry: None, percept: Percept, key: Array, mode: Mode) -> Decision:
        latent, legal = self.model.represent(self.normalizer(percept.obs))[0], percept.obs.get(ACTION_MASK)
        if self.searches:
            found, extras = self.plan(latent, legal, key, mode == "sample")
            return Decision(None, self.squash(found.action), extras)
        distribution = self.model.policy(latent, legal)
        action = distribution.sample(key) if mode == "sample" else distribution.mode()
        return Decision(None, self.squash(action), action[:, :0])
