"""The backend behind `torch.compile(model, backend="accelc", options={"target": "mncore"})`.

PyTorch splits the model into a forward and a backward graph and decomposes them. Each graph then becomes a kernel,
since `operators` writes every remaining op in NumPy.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from accelc import settings
from accelc.errors import CompileError, Location
from accelc.frontend.array import lift
from accelc.frontend.run import current, is_library
from accelc.ir.types import is_bfloat16
from accelc.kernels import Kernel, Settings
from accelc.pytorch import convolution  # noqa: F401  (fills the table)
from accelc.pytorch.operators import OPERATORS, PROMOTING, numpy_dtype
from accelc.runtime.host_arrays import as_host_array

# Core ATen ops that PyTorch can also write in terms of simpler ones.
_DECOMPOSED = """_softmax _log_softmax addmm native_layer_norm native_layer_norm_backward native_group_norm
    native_group_norm_backward native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training native_batch_norm_backward gelu elu hardtanh leaky_relu
    embedding_dense_backward split_with_sizes _adaptive_avg_pool2d _adaptive_avg_pool2d_backward""".split()


def backend(graph: GraphModule, examples: Sequence[Any], options: Mapping[str, Any] | None = None) -> Any:
    """`options` are those of `@accelc.kernel`."""
    chosen = {"target": settings.default_target(), **(options or {})}
    if Settings().changed(**chosen).target == "numpy":
        raise CompileError("the accelc backend needs a chip", hint='Pass options={"target": "mncore"} or "tensix".')
    table = {
        **core_aten_decompositions(),
        **get_decompositions([getattr(torch.ops.aten, name) for name in _DECOMPOSED]),
    }
    table = {op: decompose for op, decompose in table.items() if _name(op) not in OPERATORS}
    return aot_autograd(fw_compiler=lambda part, _: _compile(part, chosen), decompositions=table)(graph, examples)


def _name(target: Any) -> str:
    return target._schema.name.partition("::")[2] if hasattr(target, "_schema") else ""


def _location(node: Node) -> Location | None:
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    places = [Location(file, int(line)) for file, line in frames if not is_library(file)]
    return next(
        (place for place in reversed(places) if not place.file.startswith(torch.__path__[0])),
        places[-1] if places else None,
    )


def _compile(graph: GraphModule, options: Mapping[str, Any]) -> Callable[[list[Any]], list[Any]]:
    for node in graph.graph.nodes:
        is_python = getattr(node.target, "__module__", "") in ("_operator", "math")
        if node.op == "call_function" and not is_python and _name(node.target) not in OPERATORS:
            hint = (
                "Write it with other operations, or keep it outside the compiled function. Dropout needs p=0 or eval()."
            )
            raise CompileError(f"accelc has no {node.target}", _location(node), hint)

    def torch_graph(*inputs: Any) -> list[Any]:
        return _trace(graph, inputs)

    kernel = Kernel(torch_graph, **options)
    (output,) = graph.graph.find_nodes(op="output")

    def run(inputs: list[Any]) -> list[Any]:
        return list(map(_to_torch, kernel(*inputs), output.args[0]))

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _trace(graph: GraphModule, inputs: Sequence[Any]) -> list[Any]:
    values: dict[Node, Any] = dict(zip(graph.graph.find_nodes(op="placeholder"), inputs, strict=True))
    for node in graph.graph.nodes:
        current().b.pinned = _location(node)
        args, kwargs = map_arg((node.args, dict(node.kwargs)), values.__getitem__)
        if node.op == "get_attr":
            values[node] = lift(as_host_array(getattr(graph, node.target)))
        elif node.op == "call_function":
            values[node] = _apply(node, args, kwargs) if _name(node.target) else node.target(*args, **kwargs)
    return list(args[0])


def _apply(node: Any, args: Any, kwargs: Any) -> Any:
    name, example = _name(node.target), node.meta.get("val")
    if name in PROMOTING:  # PyTorch's rules are not NumPy's
        operands: Any = [getattr(arg, "meta", {}).get("val", arg) for arg in node.args[:2]]
        dtype = numpy_dtype(torch.result_type(*operands) if PROMOTING[name] == "common" else example.dtype)
        args = [
            arg.astype(dtype) if hasattr(arg, "astype") and (place or name != "where") else arg
            for place, arg in enumerate(args)
        ]
    kwargs = {
        key: value
        for key, value in kwargs.items()
        if key not in ("layout", "device", "pin_memory", "memory_format", "non_blocking")
    }
    if "dtype" in (argument.name for argument in node.target._schema.arguments):
        kwargs["dtype"] = numpy_dtype(example.dtype)
    if name.startswith("as_strided"):
        kwargs["like"] = node.args[0].meta["val"]

    def typed(result: Any, like: Any) -> Any:
        is_tensor = isinstance(like, torch.Tensor) and result is not None
        return lift(result).astype(numpy_dtype(like.dtype), copy=False) if is_tensor else result

    result = OPERATORS[name](*args, **kwargs)
    return list(map(typed, result, example)) if isinstance(example, tuple | list) else typed(result, example)


def _to_torch(array: np.ndarray | None, node: Any) -> Any:
    example = getattr(node, "meta", {}).get("val")
    if array is None or not isinstance(example, torch.Tensor):
        return array if array is None else array.item()
    if is_bfloat16(array.dtype):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array).to(example.dtype)
