"""`canter export`: the deterministic policy as one ONNX graph."""

import json
import os
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from canter import __version__, api
from canter.core.agent import Policy
from canter.core.errors import CanterError
from canter.core.extras import require
from canter.core.spaces import AGENT_ID
from canter.core.types import Array, Percept
from canter.experiment import files

MEMORY, START, REWARD = "memory", "episode_start", "reward"


def _inputs(policy: Policy, agent_id: int | None) -> dict[str, jax.ShapeDtypeStruct]:
    """For one observation."""
    leaves = {leaf.name: leaf for leaf in policy.spec.observation.leaves}
    names = [name for name in policy.inputs if agent_id is None or name != AGENT_ID]
    inputs = {name: jax.ShapeDtypeStruct(leaves[name].shape, leaves[name].storage) for name in names}
    own = {}
    if (carry := policy.initial_carry(1)) is not None:
        own = {MEMORY: jax.ShapeDtypeStruct(carry.shape[1:], np.float32), START: jax.ShapeDtypeStruct((), bool)}
    if getattr(policy, "feedback", False):
        own[REWARD] = jax.ShapeDtypeStruct((size,) if (size := policy.spec.reward_size) > 1 else (), np.float32)
    if clash := inputs.keys() & {*own, "action", f"next_{MEMORY}"}:
        raise CanterError(f"The observation key '{min(clash)}' is also a name that the graph needs. Rename it.")
    return inputs | own


def _act(policy: Policy, agent_id: int | None, given: dict[str, Array]) -> dict[str, Array]:
    """The outputs for one observation."""
    row = {name: jnp.asarray(value)[None] for name, value in ({AGENT_ID: agent_id or 0} | given).items()}
    recurrent = policy.initial_carry(1) is not None
    first = row[START] if recurrent else jnp.ones(1, bool)
    percept = Percept({name: row[name] for name in policy.inputs}, first, row.get(REWARD, jnp.zeros(1)))
    decision = policy(row[MEMORY] if recurrent else None, percept, np.zeros(2, np.uint32), "deterministic")
    parts = {name: part[0] for name, part in policy.codec.decode(decision.action, jnp).items()}
    if policy.spec.action.leaves[0].path:
        joined = jnp.concatenate([parts[name].ravel().astype(jnp.float32) for name in sorted(parts)])
        outputs = {"action": joined} | {f"action/{name}": part for name, part in parts.items()}
    else:
        outputs = {"action": parts["obs"]}
    return outputs | ({f"next_{MEMORY}": decision.carry[0]} if decision.carry is not None else {})


def to_onnx(policy: Policy, agent_id: int | None) -> Any:
    from onnx import helper

    from canter.outputs.onnx_graph import OPSET, Graph

    def outside(dtype: Any) -> np.dtype[Any]:
        return np.dtype("int64" if dtype == np.int32 else dtype)

    def declare(name: str, array: Any) -> Any:
        kind = helper.np_dtype_to_tensor_dtype(outside(array.dtype))
        return helper.make_tensor_value_info(name, kind, ["batch", *array.shape[1:]])

    (batch,) = jax.export.symbolic_shape("batch")
    inputs = {
        name: jax.ShapeDtypeStruct((batch, *one.shape), one.dtype) for name, one in _inputs(policy, agent_id).items()
    }
    traced, outputs = jax.make_jaxpr(jax.vmap(lambda one: _act(policy, agent_id, one)), return_shape=True)(inputs)
    graph = Graph(next(iter(inputs)))
    values = graph.run(traced, [graph.cast(name, inputs[name].dtype) for name in sorted(inputs)])
    for name, value in zip(sorted(outputs), values, strict=True):
        graph.cast(value, outside(outputs[name].dtype), output=name)
    nodes, constants = graph.needed_for(outputs)
    declared = [declare(*item) for item in inputs.items()], [declare(name, outputs[name]) for name in sorted(outputs)]
    model = helper.make_model_gen_version(
        helper.make_graph(nodes, "policy", *declared, constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="canter",
        producer_version=__version__,
    )
    known = {"actuator_names": policy.spec.actuators, "control_period": policy.spec.control_period}
    helper.set_model_props(model, {name: json.dumps(value) for name, value in known.items() if value})
    return model


def export(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    which: str | int = "latest",
    agent: str | None = None,
    env: Any = None,
    network: Any = None,
) -> Path:
    """Writes a run's deterministic policy as ONNX, with normalisation, scaling, masks and memory inside.

    Args:
        run: The run folder, or a folder in its `checkpoints/`.
        out: The file to write, which ends in `.onnx`.
        which: `latest`, `best`, or the env steps of a milestone.
        agent: For a team, whose policy to export.
        env: Taken as by the other commands. The run already holds all that is needed of its env.
        network: The run's network again, if it is your own code.
    """
    require("onnx", "onnx", "canter export")
    path, policy = files.output_path(out, (".onnx",)), api.load(run, which, network=network)
    if agent is not None:
        policy = policy.for_agent(agent)
    elif (spec := policy.module.spec).groups or (spec.agents and AGENT_ID in policy.module.inputs):
        raise CanterError(f"This run is a team's. Say whose policy to export, with --agent: {', '.join(spec.agents)}.")
    with files.writing(path) as draft:
        draft.write_bytes(to_onnx(policy.module.without_search(), policy.agent_id).SerializeToString())
    return path
