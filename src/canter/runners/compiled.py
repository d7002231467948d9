"""Trains on a device simulator: each rollout and its update are one compiled call."""

import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from canter.core.agent import Learner, State
from canter.core.errors import CanterError
from canter.core.parallel import AXIS
from canter.core.trees import from_named
from canter.core.types import Array, Arrays, Clock, Percept, Step, Trajectory
from canter.envs.device import DeviceBatch, Params
from canter.runners.actor import draw_keys
from canter.runners.base import Runner, Stream, random_stream
from canter.runners.placement import ONE_DEVICE, Placement


class World(NamedTuple):
    """Every array's leading axis is the slot."""

    simulation: Any
    row: Step
    carry: Array | None


class CompiledRunner(Runner):
    env: DeviceBatch

    def __init__(
        self, env: DeviceBatch, agent: Learner, state: State, seed: int, placement: Placement = ONE_DEVICE
    ) -> None:
        super().__init__(env, agent, state, seed, placement)
        whole, split = placement.sharding(), placement.sharding(split=True)
        self._iterate = placement.compile(self.iterate, donated=(0, 1), outputs=(whole, split, whole, whole, whole))
        self._compiled = False

    def restart_episodes(self) -> None:
        keys = draw_keys(random_stream(self.seed, Stream.ENV, self.iteration), self.envs)
        simulation, row = jax.device_get(
            self.env.simulator.compiled_reset(keys, Params(np.float32(0), self.env.opponent))
        )
        self._set_world(World(simulation, row, self.policy.initial_carry(self.slots)))
        self.counter.running.clear()

    def _set_world(self, world: World) -> None:
        leaves, self._world_structure = jax.tree.flatten(world)
        self._world = [self.placement.put(leaf, split=True) for leaf in leaves]

    def iterate(
        self, leaves: list[Array], world: list[Array], coefficients: Array, clock: Clock, keys: Array, opponent: Any
    ) -> Any:
        """The pure function behind `advance`."""
        agent, state = self._traced(leaves, coefficients)
        policy, step = agent.policy(state), self.env.simulator.step
        if self.placement.mesh:
            split = PartitionSpec(AXIS)
            step = jax.shard_map(
                step,
                mesh=self.placement.mesh,
                in_specs=(split, split, split, PartitionSpec()),
                out_specs=split,
                check_vma=False,
            )

        def advance(world: World, keys: Array) -> Any:
            row = world.row
            decision = policy(
                world.carry,
                Percept({name: row.obs[name] for name in policy.inputs}, row.first, row.reward),
                keys[0],
                "sample",
            )
            simulation, row = step(
                world.simulation,
                policy.codec.decode(decision.action, jnp),
                jax.random.split(keys[1], self.envs),
                Params(clock.progress, opponent),
            )
            return World(simulation, row, decision.carry), (row, decision.action, decision.extras)

        start = jax.tree.unflatten(self._world_structure, world)
        rollout: Any = jax.lax.scan(advance, start, keys[1:].reshape(-1, 2, 2))
        end, (rows, actions, extras) = rollout
        steps = jax.tree.map(lambda first, rest: jnp.concatenate([first[None], rest]), start.row, rows)
        state, diagnostics = agent.learn(
            state, Trajectory(steps._replace(info={}), actions, extras, start.carry), clock, keys[0]
        )
        return *map(jax.tree.leaves, (state, end, agent.policy(state))), diagnostics, steps._replace(obs={})

    def inputs(self, progress: float) -> tuple[Array, Clock, Array, Any]:
        return self._coefficients, self._clock(progress), self._keys(1 + 2 * self.agent.horizon), self.env.opponent

    def advance(self, progress: float) -> None:
        began = time.perf_counter()
        self._leaves, self._world, weights, *results = self._iterate(self._leaves, self._world, *self.inputs(progress))
        self.weights = self.placement.local(weights)
        self.absorb(began, *jax.device_get(results))

    def absorb(self, began: float, diagnostics: dict[str, Array], steps: Step) -> None:
        self._spend("loop" if self._compiled else "compile", time.perf_counter() - began)
        self._diagnostics, self._compiled, taken = diagnostics, True, self.iteration * self.agent.horizon
        try:
            steps = self.env.screen(steps, taken)
        except CanterError:
            self.check_weights()  # broken actions would make any env look faulty
            raise
        self._count(steps)

    def _position(self, mid_episode: bool) -> dict[str, Any]:
        # A simulator's own classes may not name their fields, so its arrays go by their order.
        return {"world": self._world, "env": self.env.save()} if mid_episode else {}

    def _return_to(self, saved: Arrays) -> bool:
        try:
            world = from_named({"world": self._world}, saved, only=("world/",))["world"]
        except CanterError:  # not saved, or saved by another version of the simulator
            return False
        self._set_world(jax.tree.unflatten(self._world_structure, world))
        self.env.restore({"counts": saved["env/counts"]})
        return True
