"""Games in JAX: SMAX's battles against its scripted enemy, and pgx's two-player games against an opponent."""

import contextlib
import io
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from canter.core.errors import CanterError, suggestion
from canter.core.reduce import select
from canter.core.spaces import ACTION_MASK, AGENT_ID, GLOBAL_STATE, Spec
from canter.core.types import Array, Arrays, Percept, Step
from canter.envs.device import BatchSimulator, Params
from canter.envs.opponents import WON, outcome
from canter.envs.spaces import convert_spaces, team_spec


def _where(chosen: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda new, old: select(chosen, new, old), new, old)


class Smax(BatchSimulator):
    """A unit's episode ends when it dies, or with the battle. The battle's step limit is a time limit."""

    def __init__(self, name: str, **kwargs: Any) -> None:
        from unittest import mock

        # JaxMARL prints as it loads, and then sets `sys.stdout` back to the original.
        with contextlib.redirect_stdout(quiet := io.StringIO()), mock.patch("sys.__stdout__", quiet):
            from jaxmarl.environments.smax import HeuristicEnemySMAX, smax_env

        if name not in (maps := smax_env.MAP_NAME_TO_SCENARIO):
            raise CanterError(f"SMAX has no map '{name}'. {suggestion(name, maps)}")
        if kwargs.get("action_type", "discrete") != "discrete":
            raise CanterError("SMAX runs with discrete actions. Leave out env_kwargs.action_type.")
        self.env = HeuristicEnemySMAX(scenario=maps[name], **kwargs)
        agents, obs = self.env.agents, jax.eval_shape(self.env.reset, np.zeros(2, np.uint32))[0]
        own = convert_spaces(
            spaces.Box(-np.inf, np.inf, obs[agents[0]].shape), spaces.Discrete(self.env.num_ally_actions), True
        )
        super().__init__(team_spec(dict.fromkeys(agents, own), obs["world_state"].shape, self.env.max_steps))

    def _row(self, obs: Any, state: Any, was_alive: Array, first: Array, reward: Array) -> tuple[Any, Step]:
        """`first` is by battle, and the rest by battle and unit."""
        agents, battle, masks = self.env.agents, state.state, jax.vmap(self.env.get_avail_actions)(state)
        alive, enemies = jnp.split(battle.unit_alive, [len(agents)], 1)
        decided, ended = ~alive.any(1) | ~enemies.any(1), battle.done & ~first
        acted = was_alive & ~first[:, None]
        terminated = acted & (~alive | decided[:, None])
        obs = {
            "obs": jnp.stack([obs[agent] for agent in agents], 1),
            ACTION_MASK: jnp.stack([masks[agent] > 0 for agent in agents], 1),
            AGENT_ID: jnp.broadcast_to(jnp.arange(len(agents))[None], alive.shape),
            GLOBAL_STATE: jnp.repeat(obs["world_state"][:, None], len(agents), 1),
        }
        info = {WON: 1.0 * (acted & (alive.any(1) & ~enemies.any(1))[:, None])}
        flags = terminated, acted & ~terminated & ended[:, None], alive & first[:, None], acted | first[:, None]
        row = Step(obs, select(acted, reward), *flags, None, info)
        return (state, ended), jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), row)

    def _start(self, keys: Array) -> Any:
        return jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), jax.vmap(self.env.reset)(keys))

    def reset(self, keys: Array, params: Params) -> tuple[Any, Step]:
        everyone = jnp.ones((len(keys), self.spec.width), bool)
        obs, state = self._start(keys)
        return self._row(obs, state, everyone, everyone[:, 0], jnp.zeros(everyone.shape))

    def step(self, simulation: Any, action: Arrays, keys: Array, params: Params) -> tuple[Any, Step]:
        (before, ended), agents = simulation, self.env.agents
        actions = dict(zip(agents, action["obs"].reshape(len(keys), -1).T, strict=True))
        obs, state, rewards, _, _ = jax.vmap(self.env.step_env)(keys, before, actions)
        obs, state = _where(ended, self._start(keys), (obs, state))
        state = jax.tree.map(lambda new, old: new.astype(old.dtype), state, before)
        reward = jnp.stack([rewards[agent] for agent in agents], 1)
        return self._row(obs, state, before.state.unit_alive[:, : len(agents)], ended, reward)


class Table(NamedTuple):
    """A batch of games."""

    game: Any
    seat: Array
    """0 where the learner moved first. It changes with each game."""
    player: Array
    """The number by which pgx knows the learner."""
    lead: Array
    owed: Array
    """The rewards of the learner and the opponent since each last moved."""
    new_to_opponent: Array
    carry: Array | None

    @property
    def over(self) -> Array:
        return self.game.terminated | self.game.truncated


class Pgx(BatchSimulator):
    """A step is the learner's move and the opponent's replies, and pays the learner's rewards from all of them."""

    has_opponent = True

    def __init__(self, game: Any) -> None:
        import pgx

        if isinstance(game, str) and game not in pgx.available_envs():
            raise CanterError(f"pgx has no game '{game}'. {suggestion(game, pgx.available_envs())}")
        self.env = pgx.make(game) if isinstance(game, str) else game
        if self.env.num_players != 2:
            raise CanterError(f"Canter plays pgx's two-player games, and {self.env.id} has {self.env.num_players}.")
        state = jax.eval_shape(self.env.init, np.zeros(2, np.uint32))
        board, moves = spaces.Box(-np.inf, np.inf, state.observation.shape), len(state.legal_action_mask)
        super().__init__(Spec(*convert_spaces(board, spaces.Discrete(moves), True)))

    @staticmethod
    def _observe(game: Any) -> dict[str, Array]:
        return {"obs": game.observation.astype(jnp.float32), ACTION_MASK: game.legal_action_mask}

    def _move(self, table: Table, moving: Array, mover: int, action: Array, keys: Array) -> Table:
        game = _where(moving, jax.vmap(self.env.step)(table.game, action, keys), table.game)
        rewards = select(moving, select(table.player == 0, game.rewards, game.rewards[:, ::-1]))
        owed = select(moving, table.owed.at[:, mover].set(0), table.owed) + rewards
        return table._replace(game=game, owed=owed, lead=table.lead + rewards[:, 0] - rewards[:, 1])

    def _deal(self, keys: Array, seat: Array, params: Params) -> Table:
        game, count = jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), jax.vmap(self.env.init)(keys)), len(keys)
        carry = params.opponent.policy.initial_carry(count)
        blank = jnp.zeros(count), jnp.zeros((count, 2)), jnp.ones(count, bool)
        return Table(game, seat, (game.current_player + seat) % 2, *blank, carry)

    def _reply(self, table: Table, first: Array, keys: Array, params: Params) -> tuple[Table, Step]:
        def waiting(table: Table) -> Array:
            return (table.game.current_player != table.player) & ~table.over

        def reply(carried: tuple[Table, Array]) -> tuple[Table, Array]:
            table, key = carried
            moving, keys = waiting(table), jax.random.split(key, 2 + len(first))
            percept = Percept(self._observe(table.game), table.new_to_opponent, table.owed[:, 1])
            carry, action = params.opponent(table.carry, percept, moving, keys[1])
            table = table._replace(carry=carry, new_to_opponent=table.new_to_opponent & ~moving)
            return self._move(table, moving, 1, params.opponent.decode(action, jnp)["obs"], keys[2:]), keys[0]

        start = table, jax.random.fold_in(keys[0], 1)
        table = jax.lax.while_loop(lambda carried: waiting(carried[0]).any(), reply, start)[0]
        game, info = table.game, outcome(table.over & ~first, table.lead, table.seat)
        # A game that ends before the learner's first move was never its own.
        flags = game.terminated & ~first, game.truncated & ~first, first, ~(first & table.over)
        return table, Step(self._observe(game), select(~first, table.owed[:, 0]), *flags, None, info)

    def reset(self, keys: Array, params: Params) -> tuple[Table, Step]:
        return self._reply(self._deal(keys, jnp.arange(len(keys)) % 2, params), jnp.ones(len(keys), bool), keys, params)

    def step(self, simulation: Table, action: Arrays, keys: Array, params: Params) -> tuple[Table, Step]:
        first = simulation.over
        moved = self._move(simulation, ~first, 0, action["obs"], keys)
        return self._reply(_where(first, self._deal(keys, 1 - simulation.seat, params), moved), first, keys, params)
