"""What the trainable stages share: their operands, hidden layouts and output projection."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from gdldsl import ir
from gdldsl.algebra.permutations import has_continuous_action
from gdldsl.blueprint.elementwise import Elementwise
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.networks import Network, working_site
from gdldsl.blueprint.parts import Part, Site
from gdldsl.ir.terms import apply
from gdldsl.lowering.maps import hidden
from gdldsl.lowering.maps.cells import without_cells
from gdldsl.lowering.maps.modules import ITSELF, Reach
from gdldsl.lowering.maps.scalings import scaling
from gdldsl.lowering.operands import Operands
from gdldsl.lowering.scope import Scope
from gdldsl.runtime.layouts import Index, Layout, learned


class Result(NamedTuple):
    """One built part of a stage."""

    value: ir.Value
    contents: tuple[ir.Content, ...]


class NetworkStage:
    """With `alike`, all channels of a field share one scale. The `sites` hold a state."""

    def __init__(
        self, scope: Scope, stage: Stage, centre: bool = True, alike: bool = False
    ) -> None:
        program = scope.program
        self.scope, self.program, self.stage, self.group = scope, program, stage, program.group
        self.operands = Operands(scope, centre, "StandardizeAlike" if alike else "Standardize")
        self.rescaling = "RescaleAlike" if alike else "Rescale"
        self.parts = stage.built_parts
        self.ports = stage.operation.reads(program.context, self.parts)
        self.read = [layout for port in self.ports for layout in program.layouts(port)]
        self.reach: Reach = ITSELF
        self.sites = [working_site(part) for part in self.parts]

    @property
    def width(self) -> int | None:
        return self.program.blueprint.width(self.stage)

    @functools.cached_property
    def is_added(self) -> bool:
        """Whether its features meet another stage's one by one, and so need the same layout."""
        carriers, context = {self.stage.name}, self.program.context
        for stage in self.program.blueprint.stages:
            operation = stage.operation
            if carriers & set(operation.operands) and not self.stage.projects_to:
                if isinstance(operation, Elementwise) and operation.pairs_features(context):
                    return True
                if not isinstance(operation, Network) and context.is_learned(stage.name):
                    carriers.add(stage.name)
        return False

    @functools.cached_property
    def generated_fibre(self) -> tuple[Index, ...]:
        if self.is_added:
            everything = Layout((), 1, tuple(self.group.all_indices()))
            return hidden.generated_fibre(self.group, [everything])
        states = [Layout(self.group.axes(site), 1) for site in self.sites]
        if has_continuous_action(*self.read):
            # Products of vectors can change sign as an output does, though no input does so.
            fibres = (index for each in self.group.output_layouts() for index in each.fibre)
            states += [Layout((), 1, (index,)) for index in fibres if index.name == "sign"]
        alike = self.group.alike_cells(self.reach.convolved)
        layouts = [without_cells(layout, alike) for layout in (*self.read, *states)]
        return hidden.generated_fibre(self.group, layouts, self.reach.whole - set(self.group.grids))

    def hidden_layout(self, site: Site, width: int | None, reads_rows: bool = False) -> Layout:
        """`reads_rows` says whether it aggregates other rows than its own."""
        axes, read = self.group.axes(site), self.read
        if self.is_added:
            read = [self.group.layout(f.site, f.typed) for f in self.program.blueprint.inputs]
        if self.is_added or not reads_rows:
            read = [layout for layout in read if any(index.free for index in layout.fibre)]
        fibre = hidden.free_copies(read, axes) + self.generated_fibre
        convolved = not self.is_added and any(name in self.reach.convolved for name in site.axes)
        layout = learned(axes, fibre, hidden.channels(width, fibre, convolved))
        self.program.check_size(layout)
        return layout

    def heads(self, part: Part) -> list[Layout]:
        """The layouts that an output's projection computes: its type's, then any extra classes'."""
        content = self.program.typed_content(part)
        main = content.layout
        if part.by_element:
            main = Layout(self.group.axes(working_site(part)), content.channels)
        extra = Layout(content.layout.axes, content.channels * content.extra)
        return [main, extra] if content.extra else [main]

    def projected(self, part: Part, heads: Sequence[ir.Value], centre: bool = True) -> Result:
        """Joins what `heads` computed into the part's value."""
        typed, (x, *extra) = part.typed, heads
        content = self.program.typed_content(part)
        if not isinstance(typed.type, Category):
            constructor = scaling(self.rescaling, content.layout, content.channels, centre)
            rescale = self.scope.member("rescale", constructor)
            return Result(ir.like(x, apply(rescale, x)), (content,))
        if part.by_element or extra:
            x = self.scope.let("logits", x)
            if part.by_element:
                axes = working_site(part).axes
                x = ir.moved(x, len(axes) - axes[::-1].index(typed.type.domain), -1)
            else:
                x = ir.unflatten(x, content.channels, -1)
            more = [ir.unflatten(self.scope.let("extra", y), content.channels, -1) for y in extra]
            x = ir.flatten(ir.joined([x, *more]))
        return Result(x, (content,))
