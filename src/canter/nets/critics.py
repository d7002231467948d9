"""Action-value networks."""

from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from canter.core.spaces import ActionCodec, Leaf
from canter.core.types import Array
from canter.nets.encoder import CustomEncoder, Encoder, Observations, make_encoder
from canter.nets.layers import MLP, Linear
from canter.nets.settings import Network


class Critics(eqx.Module):
    """Several MLPs on one encoder. Continuous actions are an input, and discrete ones each have an output."""

    encoder: Encoder | CustomEncoder
    members: tuple[tuple[MLP, Linear], ...]
    quantiles: int = eqx.field(static=True)
    dueling: bool = eqx.field(static=True)

    def __init__(
        self,
        leaves: Sequence[Leaf],
        codec: ActionCodec,
        settings: Network,
        rng: np.random.Generator,
        *,
        count: int,
        quantiles: int,
        dueling: bool = False,
    ) -> None:
        self.encoder = make_encoder(leaves, settings, rng)
        bodies = [MLP(self.encoder.size + codec.continuous, settings, rng) for _ in range(count)]
        outputs = (max(1, sum(codec.counts)) + dueling) * quantiles
        self.members = tuple((body, Linear.head(body.size, outputs, rng, settings, 0.1)) for body in bodies)
        self.quantiles, self.dueling = quantiles, dueling

    def __call__(self, obs: Observations, action: Array | None = None) -> tuple[Array, Array]:
        """Values `[members, batch, choices, quantiles]`, with one choice for a continuous `action`, and the
        auxiliary loss."""
        features, loss = self.encoder(obs)
        if action is not None:
            features = jnp.concatenate([features, action], -1)
        values = jnp.stack(
            [head(body(features)).reshape(len(features), -1, self.quantiles) for body, head in self.members]
        )
        if self.dueling:  # Wang et al., 2016
            state, advantages = values[:, :, :1], values[:, :, 1:]
            values = state + advantages - advantages.mean(2, keepdims=True)
        return values, loss


def at_choice(values: Array, action: Array) -> Array:
    """From `[members, batch, choices, quantiles]`, the values of flat discrete actions `[batch, 1]`."""
    chosen = action == jnp.arange(values.shape[2], dtype=action.dtype)[None]
    return jnp.where(chosen[None, :, :, None], values, 0.0).sum(2)
