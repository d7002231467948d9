"""Self-play: a pool of past policies, who plays which, and their ratings."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from canter.core.agent import Decision, Mode, Policy
from canter.core.spaces import ActionCodec
from canter.core.types import Array, Percept
from canter.envs.opponents import LOST, WON, Opponent
from canter.runners.episodes import OWN, RETURN, EpisodeWindow, Finished
from canter.runners.self_play import SelfPlay

FIRST_RATING = 1000.0
_POINTS_A_GAME = 2.0


class Pool(Policy):
    """Slot i plays member i modulo their number."""

    members: Policy
    """Policies of one structure, with their arrays stacked."""

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.members.inputs

    @property
    def codec(self) -> ActionCodec:
        return self.members.codec

    def initial_carry(self, batch: int) -> Array | None:
        return self.members.initial_carry(batch)

    def __call__(self, carry: Array | None, percept: Percept, key: Array, mode: Mode) -> Decision:
        slots, size = len(percept.first), len(jax.tree.leaves(self.members)[0])
        rows = np.minimum(np.arange(-(-slots // size) * size), slots - 1).reshape(-1, size).T
        shared_out = jax.tree.map(lambda x: jnp.asarray(x)[rows], (carry, percept))
        decisions = jax.vmap(lambda member, *inputs: member(*inputs, mode))(
            self.members, *shared_out, jax.random.split(key, size)
        )
        return jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(rows.size, x.shape[2])[:slots], decisions)


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Standings:
    members: Policy
    ratings: Array
    """Each member keeps the rating that the learner had when it was promoted."""
    rating: Array
    promotions: Array
    promoted_at: Array
    scores: Array
    """Of the latest games since the last promotion; NaN where there have been too few."""
    mixed: Array
    """The slots whose game under way has been played against two members, and so counts for nothing."""


class League:
    """Starts with the untrained policy in every place. Each promotion replaces the oldest member."""

    def __init__(self, settings: SelfPlay, policy: Policy, slots: int) -> None:
        self.settings, self.size = settings, min(settings.pool_size, slots)
        self.standings = Standings(
            jax.tree.map(lambda leaf: np.stack([leaf] * self.size), policy),
            np.full(self.size, FIRST_RATING),
            np.array(FIRST_RATING),
            np.array(0),
            np.array(0),
            np.full(settings.games, np.nan),
            np.zeros(slots, bool),
        )

    @property
    def opponent(self) -> Opponent:
        members = self.standings.members
        return Opponent(Pool(members.spec, jax.tree.map(jnp.array, members)))

    def record(self, finished: Finished, env_steps: int) -> bool:
        """Rates the games that have ended. Returns whether a promotion is due."""
        table, settings, scores = self.standings, self.settings, []
        margins = finished.totals[OWN + WON] - finished.totals[OWN + LOST]
        rating, ratings = float(table.rating), table.ratings.tolist()
        games = finished.slots.tolist(), margins.tolist(), finished.totals[RETURN].tolist()
        for slot, margin, total in zip(*games, strict=True):
            if table.mixed[slot]:
                table.mixed[slot] = False
                continue
            expected = 1 / (1 + 10 ** ((ratings[slot % self.size] - rating) / 400))
            rating += _POINTS_A_GAME * ((margin + 1) / 2 - expected)
            scores.append(margin if settings.score == "wins" else total)
        table.rating, table.scores = np.array(rating), np.append(table.scores, scores)[-settings.games :]
        if settings.promote_every and env_steps - table.promoted_at >= settings.promote_every:
            return True
        return settings.promote_score is not None and bool(table.scores.mean() > settings.promote_score)

    def promote(self, policy: Policy, env_steps: int) -> None:
        table = self.standings
        place = table.promotions % self.size
        for stacked, leaf in zip(jax.tree.leaves(table.members), jax.tree.leaves(policy), strict=True):
            stacked[place] = leaf
        table.ratings[place], table.scores[:], table.mixed[place :: self.size] = table.rating, np.nan, True
        table.promotions, table.promoted_at = table.promotions + 1, np.array(env_steps)

    def metrics(self, window: EpisodeWindow) -> dict[str, float | None]:
        table = self.standings
        return {"win_rate": window.mean(OWN + WON), "elo": float(table.rating), "promotions": int(table.promotions)}
