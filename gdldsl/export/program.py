"""Makes a trace into an `ExportedProgram`, with all that only the weights decide worked out."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.export import ExportedProgram, ModuleCallEntry, ModuleCallSignature
from torch.export import graph_signature as specs
from torch.fx.experimental.symbolic_shapes import free_symbols

from gdldsl.torch_internals import UNSAFE_VIEW, aten, range_of_any_size, tree_structure

# A view holds only for the strides that the trace saw, which depend on sizes and on the caller.
VIEWS = {aten.view.default, UNSAFE_VIEW}


class _Traced(ExportedProgram):
    def run_decompositions(self, decomp_table: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Torch would trace it all again, twice, even where the table changes nothing."""
        if decomp_table and not any(_changes(node, decomp_table) for node in self.graph.nodes):
            return self
        return super().run_decompositions(decomp_table, *args, **kwargs)


def _changes(node: fx.Node, decompositions: Mapping[Any, Any]) -> bool:
    """What works in place is rewritten under any table."""
    return node.op == "call_function" and (node.target in decompositions or node.is_impure())


def _constants(traced: fx.GraphModule) -> dict[fx.Node, Any]:
    """The value of each node that no argument reaches. That expands the shared weights."""
    values: dict[fx.Node, Any] = {}
    for node in traced.graph.nodes:
        if node.op == "get_attr":
            values[node] = getattr(traced, node.target)
        elif node.op == "call_function" and all(n in values for n in node.all_input_nodes):
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            values[node] = node.target(*args, **kwargs)
    return values


def _weight_names(values: Mapping[fx.Node, Any], model: nn.Module) -> dict[fx.Node, str]:
    """Each constant is named after the first of the model's weights that it comes from."""
    stored = {id(value): name for name, value in model.state_dict(keep_vars=True).items()}
    names: dict[fx.Node, str] = {}
    for node, value in values.items():
        inherited = (names[each] for each in node.all_input_nodes if each in names)
        if name := stored.get(id(value)) or next(inherited, None):
            names[node] = name.replace(".", "_")
    return names


def _described(node: fx.Node) -> Any:
    is_tensor = isinstance(node.meta["val"], Tensor)
    return (specs.TensorArgument if is_tensor else specs.SymIntArgument)(node.name)


def program_of(
    traced: fx.GraphModule, model: nn.Module, inputs: Sequence[str], outputs: Sequence[str]
) -> ExportedProgram:
    """It takes `inputs` by keyword, and returns a dict of `outputs`.

    `torch.export.export` would trace it all again, and take sizes of 0 and 1 for special cases.
    """
    for node in traced.graph.nodes:
        node.target = aten.reshape.default if node.target in VIEWS else node.target
    traced.graph.eliminate_dead_code()
    values = _constants(traced)
    names = _weight_names(values, model)
    arguments = traced.graph.find_nodes(op="placeholder")
    mode = arguments[0].meta["val"].fake_mode

    graph, copies, weights = fx.Graph(), dict[fx.Node, fx.Node](), dict[str, Tensor]()

    def placeholder(node: fx.Node, name: str, example: Any) -> fx.Node:
        copy = copies[node] = graph.placeholder(name)
        copy.target, copy.meta["val"] = copy.name, example
        return copy

    given = []
    for node, value in values.items():
        if any(user not in values for user in node.users):
            weight = value.detach().clone(memory_format=torch.contiguous_format)
            copy = placeholder(node, f"w_{names.get(node, 'constant')}", mode.from_tensor(weight))
            weights[copy.name] = weight
            given.append(specs.InputSpec(specs.InputKind.BUFFER, _described(copy), copy.name, True))
    for node, name in zip(arguments, inputs, strict=True):
        copy = placeholder(node, name, node.meta["val"])
        given.append(specs.InputSpec(specs.InputKind.USER_INPUT, _described(copy), None))
    for node in traced.graph.nodes:
        if node not in values and node not in copies:
            copies[node] = graph.node_copy(node, copies.__getitem__)
    results: Any = graph.output_node().args[0]
    returned = [
        specs.OutputSpec(specs.OutputKind.USER_OUTPUT, _described(n), None) for n in results
    ]

    takes = tree_structure(((), dict.fromkeys(inputs, 0)))
    gives = tree_structure(dict.fromkeys(outputs, 0))
    call = ModuleCallSignature([], [], takes, gives, list(inputs))
    examples = [node.meta["val"] for node in graph.nodes if node.meta.get("val") is not None]
    # The trace has narrower ranges, from choices of strides and kernels that the graph lacks.
    ranges = dict.fromkeys(free_symbols(examples), range_of_any_size())
    signature = specs.ExportGraphSignature(given, returned)
    return _Traced({}, graph, signature, weights, ranges, [ModuleCallEntry("", call)])
