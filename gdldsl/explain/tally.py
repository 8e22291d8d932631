"""Runs a model once, and lists what each stage does, operation by operation."""

import bisect
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn

from gdldsl.blueprint.derivatives import Derivative
from gdldsl.blueprint.networks import working_site
from gdldsl.explain import samples
from gdldsl.explain.built import Built
from gdldsl.explain.maps import LinearMap, linear_maps, parameters
from gdldsl.explain.sizes import NEIGHBOURS, Sizes
from gdldsl.torch_internals import Watcher

Measure = Literal["multiply_adds", "aggregated", "unshared"]

aten = torch.ops.aten
# The position of the left factor, and of the values that are reduced.
PRODUCTS = {aten.mm: 0, aten.bmm: 0, aten.mv: 0, aten.dot: 0, aten.addmm: 1, aten.baddbmm: 1}
SCATTERS = {aten.scatter_add: 3, aten.scatter_reduce: 3, aten.index_add: 3}


class Tally(Watcher):
    """`counts` has a number for each operation, and `ordinary` the weights of an ordinary network.

    The model takes its plain formulas, as on a GPU, so the operations are the same at every size.
    """

    def __init__(self, built: Built, model: nn.Module, sizes: Sizes) -> None:
        super().__init__()
        self.built, self.sizes, self.model = built, sizes, model
        self.counts: dict[tuple[str, Measure], list[int]] = defaultdict(list)
        self.ordinary: dict[str, int] = {}
        self.stages = {stage.name: stage for stage in built.stages}
        self.stage: str | None = None
        self.written: dict[nn.Module, list[torch.Size]] = defaultdict(list)
        self.marks: list[int] = []  # autograd's count of nodes, as each stage starts and ends
        self.passes: list[int] = []
        derivatives = (s for s in built.stages if isinstance(s.operation, Derivative))
        # One pass back finds all derivatives of a scalar, and the first of them pays for it.
        first: dict[str, str] = {}
        for stage in derivatives:
            first.setdefault(stage.operation.operands[0], stage.name)
        self.differentiating = list(first.values())

    def run(self) -> "Tally":
        with ExitStack() as stack:
            for name, module in self.built.modules(self.model).items():
                maps = list(linear_maps(self.built, name, module))
                stack.enter_context(module.register_forward_pre_hook(partial(self._enter, name)))
                stack.enter_context(module.register_forward_hook(partial(self._leave, name, maps)))
                for each in maps:
                    stack.enter_context(each.module.register_forward_hook(self._note))
            arguments = samples.draw(self.built.blueprint, self.sizes)
            # The tuned kernels have no forward-mode derivative, so this turns them off.
            with torch.no_grad(), torch.autograd.forward_ad.dual_level(), self:
                self.model(**arguments)
        return self

    def __torch_dispatch__(
        self,
        func: Any,
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result, kind = func(*args, **(kwargs or {})), func.overloadpacket
        stage = self.stage or self._differentiating()
        if stage is None:
            return result
        if kind in PRODUCTS:
            count = result.numel() * args[PRODUCTS[kind]].shape[-1]
            self.counts[stage, "multiply_adds"].append(count)
        elif kind in (aten.convolution, aten.convolution_backward):
            output, kernel = (result, args[1]) if kind is aten.convolution else (args[0], args[2])
            self.counts[stage, "multiply_adds"].append(output.numel() * math.prod(kernel.shape[1:]))
        elif kind in SCATTERS and args[0].is_floating_point():
            self.counts[stage, "aggregated"].append(args[SCATTERS[kind]].numel())
        return result

    def _differentiating(self) -> str | None:
        """The derivative whose pass is now running back through a stage, rather than a search."""
        node = torch._C._current_autograd_node()
        if node is None or bisect.bisect(self.marks, node._sequence_nr()) % 2 == 0:
            return None
        task = torch._C._current_graph_task_id()
        self.passes += [task] * (task not in self.passes)
        return self.differentiating[min(len(self.passes), len(self.differentiating)) - 1]

    def _enter(self, name: str, _: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        arguments = tuple(self._with_pairs(a) if hasattr(a, "fade") else a for a in arguments)
        self.stage = name
        self.marks.append(torch._C._autograd._get_sequence_nr())
        return arguments

    def _with_pairs(self, near: Any) -> Any:
        """A neighbourhood with just as many pairs as the sizes say, and no padding."""
        pairs, points = self.sizes.of(NEIGHBOURS), near.graph.target.total
        targets, taken = samples.evenly(pairs, points), torch.arange(pairs) % len(near.steps)
        graph = type(near.graph)(torch.stack([targets, targets]), points, points)
        steps, fade = near.steps[taken], near.fade[taken]
        return near._replace(graph=graph, steps=steps, fade=fade, block=pairs // points)

    def _note(self, module: nn.Module, _: object, result: Tensor) -> None:
        self.written[module].append(result.shape)

    def _leave(
        self, name: str, maps: list[LinearMap], module: nn.Module, _: object, result: Any
    ) -> None:
        """Counts the weights of a stage that shares none. Other than maps' count as they are."""
        self.stage, cells = None, self._cells(name)
        self.marks.append(torch._C._autograd._get_sequence_nr())
        rows = min(len(each) for each in (result if isinstance(result, tuple) else [result]))
        is_averaged = name in (states := self.built.lowered.states) and states[name].copies > 1
        others = parameters(module) - sum(parameters(each.module) for each in maps)
        self.ordinary[name], self.counts[name, "unshared"] = others, [others]
        for each in maps:
            # Convolutions that run as one are not called themselves.
            unseen = torch.Size([rows, min(cells, default=1), 1] if each.is_convolution else [1])
            shape = next(iter(self.written[each.module]), unseen)
            elements = shape[0] * max(cells & set(shape[1:-1]), default=1)
            outputs = each.outputs
            if self.written[each.module] and not is_averaged:
                outputs = shape.numel() // elements
            self.ordinary[name] += int(max(outputs, each.outputs) * each.fan_in)
            self.counts[name, "unshared"].append(int(elements * outputs * each.fan_in))

    def _cells(self, name: str) -> set[int]:
        """How many cells the stage holds of each grid whose cells share their weights."""
        program, stage = self.built.program, self.stages[name]
        parts, operation = stage.built_parts, stage.operation
        parts += [port.part for port in operation.reads(program.context, parts)]
        scales = program.context.scales(operation.operands)
        axes = {axis for part in parts for axis in working_site(part).axes}
        return {
            math.prod(self.sizes.held(program.group.grids[grid], scales.get(grid, ())))
            for grid in axes & program.group.grids.keys()
        }
