"""Turns a traced JAX function into ONNX nodes. Its arrays may have one symbolic axis, the batch.

jax2onnx, the converter that is kept up, runs neither on JAX 0.12 nor on the ResNet, so the few operations that
policies use are translated here.
"""

import string
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from onnx import helper, numpy_helper

from canter.core.errors import CanterError

OPSET = 18
Value = Any
"""The name of a tensor in the graph, or a NumPy constant."""

_SAME = {name.lower(): name for name in "Abs Add Sub Mul Div Neg Sign Exp Log Sqrt Tanh Erf Sin Cos Pow".split()}  # noqa: SIM905
_SAME |= {name.lower(): name for name in ("Max", "Min", "And", "Or", "Not", "Floor", "Round")}
_SAME |= {
    "logistic": "Sigmoid",
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}
_REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}
_UNCHANGED = ("stop_gradient", "optimization_barrier", "copy", "copy_p", "device_put")
_INNER = ("jaxpr", "call_jaxpr", "fun_jaxpr")
_LAST = np.iinfo(np.int64).max


def _dtype(dtype: Any) -> np.dtype[Any]:
    """Runtimes have few kernels for bfloat16, so it is widened."""
    return np.dtype("float32" if dtype == jax.numpy.bfloat16 else dtype)


def _ints(values: Any) -> Any:
    """A symbolic size counts as the largest there is."""
    return np.array([_LAST if jax.export.is_symbolic_dim(value) else value for value in values], np.int64)


class Graph:
    def __init__(self, batch_of: str) -> None:
        """`batch_of` names an input whose first axis is the batch."""
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._reshaped: dict[str, str] = {}
        self._batch = self.add("Shape", batch_of, end=1)

    def add(self, operation: str, *inputs: Value, output: str | None = None, **attributes: Any) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                array = np.asarray(value)
                self.constants.append(
                    numpy_helper.from_array(array.astype(_dtype(array.dtype)), f"#c{len(self.constants)}")
                )
            names.append(value if isinstance(value, str) else self.constants[-1].name)
        self.nodes.append(helper.make_node(operation, names, [output or f"#{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def cast(self, value: Value, dtype: Any, output: str | None = None) -> str:
        return self.add("Cast", value, output=output, to=helper.np_dtype_to_tensor_dtype(_dtype(dtype)))

    def reshape(self, value: Value, shape: Sequence[Any]) -> Value:
        if not isinstance(value, str):
            return np.reshape(value, shape)
        origin = self._reshaped.get(value, value)
        result = self.add("Reshape", origin, np.where(_ints(shape) == _LAST, -1, _ints(shape)))
        self._reshaped[result] = origin
        return result

    def needed_for(self, outputs: Sequence[str]) -> tuple[list[Any], list[Any]]:
        """The nodes and constants that `outputs` depend on. Only now is an operation without a translation an error."""
        needed, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if node.output[0] in needed:
                if node.domain:
                    raise CanterError(f"The network uses JAX's operation '{node.op_type}', which Canter cannot export.")
                needed.update(node.input)
                nodes.append(node)
        return nodes[::-1], [constant for constant in self.constants if constant.name in needed]

    def run(self, traced: Any, inputs: Sequence[Value]) -> list[Value]:
        jaxpr, constants = getattr(traced, "jaxpr", traced), getattr(traced, "consts", ())
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*map(np.asarray, constants), *inputs], strict=True))

        def read(atom: Any) -> Value:
            return np.asarray(atom.val, atom.aval.dtype) if hasattr(atom, "val") else values[atom]

        for equation in jaxpr.eqns:
            values |= zip(equation.outvars, self._apply(equation, [*map(read, equation.invars)]), strict=True)
        return [*map(read, jaxpr.outvars)]

    def _apply(self, equation: Any, inputs: list[Value]) -> list[Value]:
        name, params, results = equation.primitive.name, equation.params, [var.aval for var in equation.outvars]
        if name in _UNCHANGED:
            return inputs
        if name != "scan" and (inner := next((params[key] for key in _INNER if key in params), None)):
            return self.run(inner, inputs)
        is_fixed = not any(jax.export.is_symbolic_dim(size) for result in results for size in result.shape)
        is_numeric = not any(jax.numpy.issubdtype(result.dtype, jax.dtypes.prng_key) for result in results)
        if is_fixed and is_numeric and not any(isinstance(value, str) for value in inputs):
            return [*map(np.asarray, jax.tree.leaves(equation.primitive.bind(*inputs, **params)))]
        if name == "split":
            edges = np.cumsum([0, *params["sizes"]])
            return [
                self.add("Slice", inputs[0], edges[[n]], edges[[n + 1]], [params["axis"]]) for n in range(len(results))
            ]
        shapes = [var.aval.shape for var in equation.invars]
        result = self._compute(name, inputs, params, results[0]) or self._move(name, inputs, params, shapes, results[0])
        return [result] if result else [self.add(name, domain="jax") for _ in results]

    def _compute(self, name: str, inputs: list[Value], params: Any, result: Any) -> str | None:
        add, x = self.add, inputs[0] if inputs else None
        if name in _SAME:
            return add(_SAME[name], *inputs)
        if name in _REDUCTIONS:
            return add(_REDUCTIONS[name], x, _ints(params["axes"]), keepdims=0, noop_with_empty_axes=1)
        match name:
            case "convert_element_type":
                return self.cast(x, result.dtype)
            case "square":
                return add("Mul", x, x)
            case "integer_pow":
                return add("Pow", x, np.float32(params["y"]))
            case "rsqrt":
                return add("Reciprocal", add("Sqrt", x))
            case "log1p":
                return add("Log", add("Add", x, np.float32(1)))
            case "expm1":
                return add("Sub", add("Exp", x), np.float32(1))
            case "ne":
                return add("Not", add("Equal", *inputs))
            case "is_finite":
                return add("Less", add("Abs", x), np.float32(np.inf))
            case "select_n" if len(inputs) == 3:
                return add("Where", x, inputs[2], inputs[1])
            case "argmax":
                return self.cast(add("ArgMax", x, axis=params["axes"][0], keepdims=0), result.dtype)
        return None

    def _move(self, name: str, inputs: list[Value], params: Any, shapes: list[Any], result: Any) -> str | None:
        """The operations that depend on the layout of their inputs."""
        add, x = self.add, inputs[0] if inputs else None
        match name:
            case "reshape" | "squeeze" | "expand_dims" if params.get("dimensions") is None or name != "reshape":
                return self.reshape(x, result.shape)
            case "broadcast_in_dim":
                sizes = dict(zip(params["broadcast_dimensions"], shapes[0], strict=True))
                aligned = tuple(sizes.get(axis, 1) for axis in range(result.ndim))
                return self._expand(self.reshape(x, aligned), aligned, result.shape)
            case "transpose":
                return add("Transpose", x, perm=params["permutation"])
            case "concatenate":
                parts = [value for value, shape in zip(inputs, shapes, strict=True) if 0 not in shape]
                return add("Concat", *parts or inputs, axis=params["dimension"])
            case "stack":
                return add(
                    "Concat", *(add("Unsqueeze", part, [params["axis"]]) for part in inputs), axis=params["axis"]
                )
            case "slice":
                ranges = params["start_indices"], params["limit_indices"], range(result.ndim), params["strides"]
                return add("Slice", x, *(_ints(numbers) for numbers in ranges if numbers is not None))
            case "pad" if not any(between for *_, between in params["padding_config"]):
                return add("Pad", x, np.array(params["padding_config"], np.int64).T[:2].ravel(), inputs[1])
            case "dot_general":
                return self._product(inputs, [*map(len, shapes)], *params["dimension_numbers"])
            case "gather":
                return self._gather(inputs, shapes, params, result)
            case "conv_general_dilated" if set(params["lhs_dilation"]) == {1}:
                return self._convolve(inputs, params)
        return None

    def _expand(self, value: Value, shape: Any, wanted: Any) -> Value:
        if shape == wanted:
            return value
        sizes = [self._batch if size == _LAST else np.array([size]) for size in _ints(wanted)]
        return self.add("Expand", value, self.add("Concat", *sizes, axis=0))

    def _product(self, inputs: list[Value], ranks: list[int], summed: Any, shared: Any) -> str:
        if not shared[0] and ranks[1] <= 2 and (tuple(summed[0]), tuple(summed[1])) == ((ranks[0] - 1,), (0,)):
            return self.add("MatMul", *inputs)
        left, right = string.ascii_lowercase[: ranks[0]], list(string.ascii_lowercase[ranks[0] : sum(ranks)])
        for mine, theirs in (*zip(*summed, strict=True), *zip(*shared, strict=True)):
            right[theirs] = left[mine]
        kept = [left[axis] for axis in shared[0]] + [
            axis for axis in (*left, *right) if (axis in left) != (axis in right)
        ]
        return self.add("Einsum", *inputs, equation=f"{left},{''.join(right)}->{''.join(kept)}")

    def _gather(self, inputs: list[Value], shapes: list[Any], params: Any, result: Any) -> str | None:
        """Whole slices picked along one axis, as by `x[..., indices]`."""
        numbers, count = params["dimension_numbers"], len(shapes[1]) - 1
        axis = numbers.start_index_map[0]
        is_whole = params["slice_sizes"] == (*shapes[0][:axis], 1, *shapes[0][axis + 1 :])
        if not is_whole or numbers.collapsed_slice_dims != (axis,) or numbers.operand_batching_dims:
            return None
        picked = self.add("Gather", inputs[0], self.reshape(inputs[1], shapes[1][:-1]), axis=axis)
        places = [place for place in range(result.ndim) if place not in numbers.offset_dims][:count]
        order = np.argsort([*numbers.offset_dims[:axis], *places, *numbers.offset_dims[axis:]])
        return self.add("Transpose", picked, perm=order.tolist())

    def _convolve(self, inputs: list[Value], params: Any) -> str:
        *layouts, output = params["dimension_numbers"]
        result = self.add(
            "Conv",
            *(self.add("Transpose", value, perm=layout) for value, layout in zip(inputs, layouts, strict=True)),
            strides=params["window_strides"],
            pads=np.array(params["padding"]).T.ravel().tolist(),
            dilations=params["rhs_dilation"],
            group=params["feature_group_count"],
        )
        return self.add("Transpose", result, perm=np.argsort(output).tolist())
