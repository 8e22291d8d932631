"""ONNX: the operations that it lacks, the names in its files, and running them."""

import operator
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, fx
from torch.export import ExportedProgram, default_decompositions

from gdldsl.blueprint.model import Blueprint
from gdldsl.export.signature import Size, arguments, field_shape
from gdldsl.torch_internals import DETERMINANT, aten

if TYPE_CHECKING:
    from onnx import GraphProto

REDUCTIONS = {aten.sum.dim_IntList, aten.mean.dim, aten.amax.default, aten.amin.default}
# The exporter would decompose these itself, at the price of tracing the whole model again.
LACKING = {aten.rsub.Scalar, aten.diag_embed.default}


def _index_add(x: Tensor, axis: int, index: Tensor, values: Tensor) -> Tensor:
    """It would become a ScatterND, in which onnxruntime's threads race on repeated indices."""
    shape = [1] * values.dim()
    shape[axis] = index.shape[0]
    return x.scatter_add(axis, index.view(shape).expand_as(values), values)


def _determinant(gram: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Of positive definite matrices, by elimination. Nothing reads the two other results."""
    total, rest = gram[..., 0, 0], gram
    while rest.shape[-1] > 1:
        rest = rest[..., 1:, 1:] - rest[..., 1:, :1] * rest[..., :1, 1:] / rest[..., :1, :1]
        total = total * rest[..., 0, 0]
    return total, gram, gram


def onnx_decompositions() -> dict[Any, Callable[..., Any]]:
    """Those of derivatives, which ONNX lacks, and some that the exporter gets wrong."""
    defaults = default_decompositions().items()
    table = {op: rule for op, rule in defaults if "backward" in str(op) or op in LACKING}
    return table | {
        aten.index_add.default: _index_add,
        DETERMINANT: _determinant,
        # The exporter would take the divisor for a constant, where it is the side of a torus.
        aten.remainder.Scalar: lambda x, divisor: x % x.new_full((), divisor),
    }


def _count_axes_forwards(program: ExportedProgram) -> None:
    """Before 1.32, onnxruntime does not reduce an empty tensor along a negative axis."""
    for node in program.graph.nodes:
        if node.target in REDUCTIONS and len(node.args) > 1 and node.args[1]:
            rank = max(node.args[0].meta["val"].dim(), 1)
            node.update_arg(1, [axis % rank for axis in node.args[1]])


def _multiply_out_counts(program: ExportedProgram) -> None:
    """The exporter lacks `numel` too, which is the product of the sizes."""
    graph = program.graph

    def call(target: Any, arguments: tuple[Any, ...], value: Any) -> fx.Node:
        node = graph.call_function(target, arguments)
        node.meta["val"] = value
        return node

    for node in graph.find_nodes(op="call_function", target=aten.sym_numel.default):
        (x,) = node.args
        with graph.inserting_before(node):
            sizes = enumerate(x.meta["val"].shape)
            count, *others = (call(aten.sym_size.int, (x, axis), size) for axis, size in sizes)
            for size in others:
                count = call(operator.mul, (count, size), count.meta["val"] * size.meta["val"])
        node.replace_all_uses_with(count)
        graph.erase_node(node)


def _name_sizes(graph: "GraphProto", blueprint: Blueprint) -> None:
    """Calls the open sizes after the spec's domains, rather than `s0` and so on."""
    shapes = {name: a.shape for name, a in arguments(blueprint).items()}
    shapes |= {output.name: field_shape(blueprint, output) for output in blueprint.outputs}
    for value in (*graph.input, *graph.output):
        shape = shapes[value.name]
        sizes = () if isinstance(shape, Size) else shape
        for axis, size in zip(value.type.tensor_type.shape.dim, sizes, strict=True):
            if isinstance(size, Size):
                axis.dim_param = size.name
    # Shapes within the graph would name the old symbols. A runtime infers them again.
    graph.ClearField("value_info")


def write_onnx(program: ExportedProgram, blueprint: Blueprint) -> bytes:
    from onnxscript import optimizer

    _count_axes_forwards(program)
    _multiply_out_counts(program)
    program.graph_module.recompile()
    written = torch.onnx.export(
        program,
        input_names=list(arguments(blueprint)),
        output_names=[output.name for output in blueprint.outputs],
        optimize=False,  # its rewrites double an export's time, and runtimes have their own
        verbose=False,
    )
    assert written is not None
    optimizer.fold_constants(written.model)
    optimizer.remove_unused_nodes(written.model)
    model = written.model_proto
    _name_sizes(model.graph, blueprint)
    for each in (model.graph, *model.graph.node):
        each.ClearField("metadata_props")  # the exporter's notes on where each node came from
    return model.SerializeToString()


def read_onnx(content: bytes) -> Callable[[Mapping[str, Any]], dict[str, Tensor]]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # its errors come as exceptions as well
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]

    def run(given: Mapping[str, Any]) -> dict[str, Tensor]:
        found = session.run(names, {name: np.asarray(value) for name, value in given.items()})
        return dict(zip(names, map(torch.from_numpy, found), strict=True))

    return run
