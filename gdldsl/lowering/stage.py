"""What the trainable stages have in common: their states and their heads."""

import functools
from collections.abc import Sequence

from gdldsl.algebra.permutations import is_flowing
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.networks import Network, working_site
from gdldsl.blueprint.parts import Part, Site
from gdldsl.blueprint.sums import Combination
from gdldsl.lowering import hidden
from gdldsl.lowering.cells import without_cells
from gdldsl.lowering.modules import ITSELF
from gdldsl.lowering.operands import Operands
from gdldsl.lowering.plan import call
from gdldsl.lowering.program import Content, Program, Value
from gdldsl.lowering.scalings import scaling
from gdldsl.runtime.layouts import Index, Layout, learned


class NetworkStage:
    def __init__(self, program: Program, stage: Stage, centre: bool = True) -> None:
        self.program, self.stage, self.group = program, stage, program.group
        self.unit = program.unit(stage.operation.operands)
        self.operands = Operands(program, self.unit, centre)
        self.parts = stage.built_parts
        self.ports = stage.operation.reads(program.context, self.parts)
        self.read = [layout for port in self.ports for layout in program.layouts(port)]
        self.reach, self.rescaling = ITSELF, "Rescale"
        self.sites = [working_site(part) for part in self.parts]
        for port in (port for port in self.ports if port.name in stage.operation.operands):
            self.unit.get(program.operand(port.name, port.site))

    @functools.cached_property
    def is_added(self) -> bool:
        """Whether its features are added to another stage's, and so need the same layout."""
        carriers = {self.stage.name}
        for stage in self.program.blueprint.stages:
            if carriers & set(stage.operation.operands) and not self.stage.lands_in:
                if isinstance(stage.operation, Combination):
                    return True
                if not isinstance(stage.operation, Network):
                    carriers.add(stage.name)
        return False

    @functools.cached_property
    def _generated_fibre(self) -> tuple[Index, ...]:
        if self.is_added:
            return hidden.generated_fibre(
                self.group, [Layout((), 1, tuple(self.group.all_indices()))]
            )
        states = [Layout(self.group.axes(site), 1) for site in self.sites]
        if is_flowing(*self.read):
            # Products of vectors can change sign as an output does, though no input does so.
            fibres = (index for each in self.group.output_layouts() for index in each.fibre)
            states += [Layout((), 1, (index,)) for index in fibres if index.name == "sign"]
        alike = self.group.alike_cells(self.reach.windows)
        layouts = [without_cells(layout, alike) for layout in (*self.read, *states)]
        return hidden.generated_fibre(self.group, layouts, self.reach.whole - set(self.group.grids))

    def hidden_layout(self, site: Site, width: int | None, hears_rows: bool = False) -> Layout:
        axes, read = self.group.axes(site), self.read
        if self.is_added:
            read = [
                self.group.layout(each.site, each.typed) for each in self.program.blueprint.inputs
            ]
        if self.is_added or not hears_rows:
            read = [layout for layout in read if any(index.free for index in layout.fibre)]
        fibre = hidden.free_copies(read, axes) + self._generated_fibre
        convolved = not self.is_added and any(name in self.reach.windows for name in site.axes)
        layout = learned(axes, fibre, hidden.channels(width, fibre, convolved))
        self.program.check_size(layout)
        return layout

    def heads(self, part: Part) -> list[Layout]:
        """The layouts that a landing computes: its type's, then that of any extra classes."""
        typed = part.typed
        content = Content(self.group.layout(part.site, typed), typed)
        main = content.layout
        if part.by_element:
            main = Layout(self.group.axes(working_site(part)), content.channels)
        extra = Layout(content.layout.axes, content.channels * content.extra)
        return [main, extra] if content.extra else [main]

    def landed(self, part: Part, heads: Sequence[str], centre: bool = True) -> tuple[str, Value]:
        """Joins what `heads` computed into the part's value."""
        typed = part.typed
        content = Content(self.group.layout(part.site, typed), typed)
        code, *extra = heads
        if not isinstance(typed.type, Category):
            module = scaling(self.program, self.rescaling, content.layout, content.channels, centre)
            return call(self.unit.member("rescale", module), code), Value((content,))
        if part.by_element or extra:
            code, by_channel = (
                self.unit.let("logits", code),
                f".unflatten(-1, ({content.channels}, -1))",
            )
            if part.by_element:
                axes = working_site(part).axes
                position = len(axes) - axes[::-1].index(typed.type.domain)
                code += f".movedim({position}, -1)"
            else:
                code += by_channel
            if extra:
                code = f"torch.cat([{code}, {self.unit.let('extra', extra[0])}{by_channel}], -1)"
            code += ".flatten(-2)"
        return code, Value((content,))
