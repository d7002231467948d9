"""Which devices and processes train one run."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from canter.core.errors import CanterError
from canter.core.parallel import AXIS, spreading_over
from canter.core.types import Array


def join_cluster(coordinator: str, processes: int, process_id: int) -> None:
    """Must come before JAX's first computation. Nothing is detected, so only the address given is ever reached."""
    if not process_id < processes:
        raise CanterError(f"With {processes} processes, process_id must be from 0 to {processes - 1}.")
    if not jax.distributed.is_initialized():
        jax.config.update("jax_enable_preemption_service", False)  # it would take SIGTERM, on which a run must save
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method="deactivate",
            coordinator_bind_address=coordinator,
            heartbeat_timeout_seconds=30,
            shutdown_timeout_seconds=10,
        )


@dataclasses.dataclass(frozen=True)
class Placement:
    """Every device holds the whole learner. Simulation and the work on each batch are shared out."""

    mesh: Mesh | None = None
    processes: int = 1
    process: int = 0

    @classmethod
    def create(cls, devices: int | None) -> "Placement":
        """`devices` counts this process's own: by default one, or all of them when there are several processes."""
        processes, local = jax.process_count(), jax.local_device_count()
        devices = devices or (local if processes > 1 else 1)
        if devices > local:
            raise CanterError(f"devices is {devices}, and JAX sees {local} of kind {jax.default_backend()} here.")
        if devices * processes == 1:
            return cls()
        chosen = [device for process in range(processes) for device in jax.local_devices(process)[:devices]]
        placement = cls(Mesh(np.array(chosen), (AXIS,)), processes, jax.process_index())
        # This also opens the connections, which would time out if the first process were busy restoring a run.
        if len(counts := set(placement.exchange(devices)[:, 0])) > 1:
            raise CanterError(
                f"Every process must use as many devices as the others, and these use {sorted(map(int, counts))}."
            )
        return placement

    @property
    def size(self) -> int:
        return self.mesh.size if self.mesh else 1

    def sharding(self, split: bool = False) -> NamedSharding | None:
        """Of what every device holds whole or, with `split`, of what is shared out along its first axis."""
        return NamedSharding(self.mesh, PartitionSpec(AXIS) if split else PartitionSpec()) if self.mesh else None

    def put(self, leaf: Array, split: bool = False) -> Array:
        """On the devices, in memory of its own unless it is there already."""
        if (sharding := self.sharding(split)) is None:
            return leaf if isinstance(leaf, jax.Array) else jax.device_put(np.array(leaf))
        return jax.make_array_from_callback(np.shape(leaf), sharding, lambda part: np.array(np.asarray(leaf)[part]))

    def local(self, leaves: list[Array]) -> list[Array]:
        """This process's copy of arrays that every device holds whole."""
        return [leaf.addressable_data(0) for leaf in leaves] if self.mesh else leaves

    def compile(self, function: Callable[..., Any], donated: tuple[int, ...], outputs: Any = None) -> Any:
        """`outputs` are the results' shardings; by default every device gets them whole."""

        def placed(*arguments: Any) -> Any:
            with spreading_over(self.mesh):
                return function(*arguments)

        outputs = (outputs or self.sharding()) if self.mesh else None
        fewer_copies = {"xla_cpu_copy_insertion_use_region_analysis": True}
        return jax.jit(placed, donate_argnums=donated, out_shardings=outputs, compiler_options=fewer_copies)

    def join[Tree](self, tree: Tree, axis: int) -> Tree:
        """The arrays of every process, joined along `axis`."""
        if self.processes == 1:
            return tree
        return jax.tree.map(lambda parts: np.concatenate(list(parts), axis), multihost_utils.process_allgather(tree))

    def exchange(self, *numbers: float) -> Any:
        """Every process's numbers, as `[processes, len(numbers)]`, in full precision."""
        return self.join(np.array([numbers], np.float64).view(np.uint32), 0).view(np.float64)

    def broadcast[Tree](self, tree: Tree) -> Tree:
        """The first process's arrays."""
        shared = multihost_utils.broadcast_one_to_all(tree)
        return jax.tree.map(lambda new, old: np.asarray(new, old.dtype), shared, tree)


ONE_DEVICE = Placement()
