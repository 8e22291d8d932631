"""The values that a run's stages hold, for each row of a data set."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import nn

from gdldsl import ir
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.names import attribute
from gdldsl.blueprint.networks import External
from gdldsl.blueprint.operation import Port
from gdldsl.codegen import emit
from gdldsl.data.arrays import Array, Ragged, Rows
from gdldsl.data.batches import Gatherer
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field
from gdldsl.diagnostics import Code, Span, error, suggest
from gdldsl.ir.terms import Attribute, apply
from gdldsl.lowering import with_widths
from gdldsl.lowering.model import lower_program
from gdldsl.lowering.program import Program, site_name
from gdldsl.lowering.scope import Scope
from gdldsl.passes import optimized
from gdldsl.passes.hops import plan_of
from gdldsl.tensor_cores import float32_arithmetic
from gdldsl.training.feed import EVALUATED_ELEMENTS, Feed
from gdldsl.training.preflight.logarithms import checking_logarithms
from gdldsl.training.runs.program import ModelSource
from gdldsl.training.sampling.feeds import LayerwiseFeed
from gdldsl.training.streaming import feed_of


class StageFeatures:
    """Those of the `stages`, as `fields` of [rows, label axes by name, features, grid axes].

    A stage on several domains has a field `STAGE.DOMAINS` for each. Raises GdlError.
    """

    def __init__(self, blueprint: Blueprint, stages: Sequence[str]) -> None:
        self._blueprint = blueprint
        self._twin: nn.Module | None = None
        self._ports = {name: port for each in stages for name, port in self._named(each).items()}
        self.fields = [self._field(name, port) for name, port in self._ports.items()]

    @property
    def grids(self) -> dict[str, str | None]:
        """That of each field, at whatever scale."""
        return {name: self._blueprint.lookup.grid_of(p.site) for name, p in self._ports.items()}

    def _named(self, name: str) -> dict[str, Port]:
        outputs = {output.name for output in self._blueprint.outputs}
        stages = {s.name: s for s in self._blueprint.stages if s.name not in outputs}
        stage, span = stages.get(name.partition(".")[0]), Span("--stage")
        parts = stage.built_parts if stage else []
        ports = {f"{stage.name}.{site_name(p.site)}": Port(stage.name, p) for p in parts if stage}
        if name in ports:
            return {name: ports[name]}
        remedy = suggest(name, [each for each in stages if stages[each].built] + list(ports))
        if name in outputs:
            raise error(
                Code.ARGUMENT, f"`{name}` is an output, which is given anyway", span, remedy
            )
        if name not in stages:
            raise error(Code.UNKNOWN_NAME, f"there is no stage `{name}`", span, remedy)
        if not ports:
            message = f"no output depends on `{name}`, so it was never trained"
            raise error(Code.ARGUMENT, message, span, "name a stage that an output reads")
        return ports if len(ports) > 1 else dict.fromkeys([name], *ports.values())

    def _field(self, name: str, port: Port) -> Field:
        """Its shape is that of its values. A coarsened grid has lengths of its own."""
        grid = self._blueprint.lookup.grid_of(port.site)
        grid = name if grid and port.part.scale else grid
        return Field(name, port.site.rows, (), None, None, 1, is_target=False, grid=grid)

    @torch.no_grad()
    def __call__(self, model: nn.Module, dataset: Dataset) -> dict[str, Rows]:
        if not self.fields:
            return {}
        like, twin = next(model.parameters()), self._twin_of(model)
        feed = feed_of(dataset, like.device, like.dtype)
        with float32_arithmetic(), checking_logarithms([twin], self._blueprint, dataset.path):
            if isinstance(feed, LayerwiseFeed):
                found = feed.results(twin, plan_of(self._module), self.fields)
                return {name: x.numpy() for name, x in found.items()}
            return self._in_passes(twin, feed)

    def _in_passes(self, twin: nn.Module, feed: Feed) -> dict[str, Rows]:
        blocks: dict[str, list[tuple[Array, Array]]] = {field.name: [] for field in self.fields}
        gather = Gatherer(feed.dataset)
        for samples in feed.passes(feed.samples, EVALUATED_ELEMENTS):
            rows = gather(samples).rows
            own = {field.name: rows[field.rows] for field in self.fields}
            for name, x in replace(feed.batch(samples), rows=own).results(twin).items():
                # Undirected queries run in both orders, the given one first.
                blocks[name].append((own[name], x[: len(own[name])].cpu().numpy()))
        return {name: _in_order(own) for name, own in blocks.items()}

    def _twin_of(self, model: nn.Module) -> nn.Module:
        """A model with the same weights, which returns the features in place of the outputs."""
        if self._twin is None:
            blueprint, like = self._blueprint, next(model.parameters())
            blocks = {
                stage.operation.block: model.get_submodule(f"{attribute(stage.name)}.block")
                for stage in blueprint.stages
                if isinstance(stage.operation, External) and stage.built
            }
            with torch.random.fork_rng([]):
                twin = ModelSource("", blueprint, emit(self._module)).build(blocks)
            twin.to(like.device, like.dtype).eval().load_state_dict(model.state_dict())
            self._twin = twin
        return self._twin

    @cached_property
    def _module(self) -> ir.Module:
        program = Program(with_widths(self._blueprint))
        module = lower_program(program)
        scope, results = Scope(program, module.model), []
        for port in self._ports.values():
            x = scope.numbers(port)
            if grid := program.domains.grid_of(port.site):
                x = ir.moved(x, 1 + port.site.axes.index(grid), -1)
                shape = scope.shape(grid, port.part.scale)
                x = ir.like(x, apply(Attribute(x, "unflatten"), -1, shape), 0)
            results.append(ir.like(x, apply(Attribute(x, "detach")), 0))
        module.model.results = results
        module.outputs = {f"features_{number}": "" for number in range(len(results))}
        return optimized(module)


def _in_order(blocks: Sequence[tuple[Array, Array]]) -> Rows:
    """From some rows and their values at a time."""
    first, lengths = blocks[0][1], np.zeros(sum(len(rows) for rows, _ in blocks), np.int64)
    for rows, block in blocks:
        lengths[rows] = block.shape[-1]
    values: Rows
    if (lengths == first.shape[-1]).all():
        values = np.empty((len(lengths), *first.shape[1:]), first.dtype)
    else:
        values = Ragged(np.empty((*first.shape[1:-1], lengths.sum()), first.dtype), lengths)
    for rows, block in (each for each in blocks if len(each[0])):
        values[rows] = block
    return values
