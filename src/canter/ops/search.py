"""Tree search over a few candidate actions at each node (Hubert et al., 2021), with any model."""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import mctx
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from canter.ops.distributions import ILLEGAL

SearchKind = Literal["gumbel", "puct"]


class Node(NamedTuple):
    """A batch of states, as the model sees them."""

    state: Any
    value: Float[Array, " batch"]
    candidates: Float[Array, "batch candidates size"]
    prior_logits: Float[Array, "batch candidates"]


Expand = Callable[[Any, Array], tuple[Array, Node]]
"""From states and an action in each, to the rewards and the nodes that follow."""


class Found(NamedTuple):
    action: Float[Array, "batch size"]
    weights: Float[Array, "batch candidates"]
    """The improved policy over the root's candidates."""
    value: Float[Array, " batch"]


def _tree_wide_values(tree: Any, node: Array, least_span: ArrayLike) -> Array:
    """A node's action values, from 0 for the tree's lowest to 1 for its highest. Untried actions get the mean."""
    values = tree.children_rewards + tree.children_discounts * tree.children_values
    tried = tree.children_visits > 0
    low = jnp.where(tried, values, tree.node_values[0]).min()
    high = jnp.where(tried, values, tree.node_values[0]).max()
    own = jnp.where(tried[node], values[node], tree.node_values[node])
    return (own - low) / jnp.maximum(high - low, least_span)


class Search(eqx.Module):
    """`puct` is the rule of Sampled MuZero, and `gumbel` the sequential halving of Danihelka et al. (2022)."""

    kind: SearchKind = eqx.field(static=True)
    simulations: int = eqx.field(static=True)
    discount: ArrayLike
    least_span: ArrayLike
    """Values that lie closer together than this are not stretched further apart."""
    sharpness: ArrayLike
    """For `gumbel`, the weight of values against the prior."""
    temperature: ArrayLike
    """For `puct`, that of the visit counts from which an exploring action is drawn."""

    def __call__(self, root: Node, expand: Expand, key: PRNGKeyArray, explores: bool) -> Found:
        def pick(candidates: Array, index: Array) -> Array:
            return jnp.take_along_axis(candidates, index[:, None, None], 1)[:, 0]

        def recur(_: None, __: Array, index: Array, parent: tuple[Any, Array]) -> Any:
            reward, node = expand(parent[0], pick(parent[1], index))
            discount = jnp.full_like(reward, self.discount)
            step = mctx.RecurrentFnOutput(
                reward=reward, discount=discount, prior_logits=node.prior_logits, value=node.value
            )
            return step, (node.state, node.candidates)

        start = mctx.RootFnOutput(
            prior_logits=root.prior_logits, value=root.value, embedding=(root.state, root.candidates)
        )
        shared = None, key, start, recur, self.simulations, (root.prior_logits < ILLEGAL / 2).astype(jnp.int32)
        if self.kind == "gumbel":
            values = functools.partial(
                mctx.qtransform_completed_by_mix_value, value_scale=self.sharpness, epsilon=self.least_span
            )
            considered = min(root.prior_logits.shape[1], self.simulations)
            result = mctx.gumbel_muzero_policy(
                *shared, qtransform=values, max_num_considered_actions=considered, gumbel_scale=float(explores)
            )
        else:
            values = functools.partial(_tree_wide_values, least_span=self.least_span)
            result = mctx.muzero_policy(
                *shared, qtransform=values, dirichlet_fraction=0.25 * explores, temperature=self.temperature
            )
        index = result.action if explores or self.kind == "gumbel" else result.action_weights.argmax(-1)
        found = Found(pick(root.candidates, index), result.action_weights, result.search_tree.node_values[:, 0])
        return jax.lax.stop_gradient(found)
