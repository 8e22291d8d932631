"""What the trainable stages have in common: states, heads, and averaging over the group."""

import functools
import math
from collections.abc import Collection, Iterable, Sequence

from gdldsl import limits
from gdldsl.algebra import permutations
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.networks import Network, working_site
from gdldsl.blueprint.parts import Part, Site, Typed
from gdldsl.blueprint.scales import Combination
from gdldsl.diagnostics import Code, Refusal
from gdldsl.lowering import hidden
from gdldsl.lowering.operands import Operands, is_invariant
from gdldsl.lowering.plan import call
from gdldsl.lowering.program import Content, Program, Value
from gdldsl.lowering.unit import Unit
from gdldsl.runtime.layouts import Index, Layout, learned


def unmoved(index: Index) -> Index:
    return Index(index.name, index.size)


def unconstrained(layout: Layout) -> Layout:
    """The same numbers with no group acting on them."""
    axes = tuple(map(unmoved, layout.axes))
    if layout.symmetric:
        return layout._replace(
            axes=axes, fibre=tuple(map(unmoved, layout.fibre[-layout.symmetric :]))
        )
    return Layout(axes, layout.features)


class NetworkStage:
    def __init__(self, program: Program, stage: Stage, centre: bool = True) -> None:
        self.program, self.stage, self.group = program, stage, program.group
        self.unit = Unit()
        self.operands = Operands(program, self.unit, centre)
        self.parts = [part for part in stage.parts if part.site in stage.built]
        self.ports = stage.operation.reads(program.context, self.parts)
        self.read = [layout for port in self.ports for layout in self.operands.layouts(port)]
        self.whole: Collection[str] = ()
        self.sites = [working_site(part) for part in self.parts]
        for port in self.ports:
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
        return hidden.generated_fibre(self.group, [*self.read, *states], self.whole)

    def hidden_layout(self, site: Site, width: int | None, hears_rows: bool = False) -> Layout:
        axes, read = self.group.axes(site), self.read
        if self.is_added:
            read = [
                self.group.layout(each.site, each.typed) for each in self.program.blueprint.inputs
            ]
        if self.is_added or not hears_rows:
            read = [layout for layout in read if any(index.free for index in layout.fibre)]
        fibre = hidden.free_copies(read, axes) + self._generated_fibre
        layout = learned(axes, fibre, hidden.channels(width, fibre))
        self.program.check_size(layout)
        return layout

    def heads(self, part: Part) -> list[Layout]:
        """The layouts that a landing computes: its type's, then that of any extra classes."""
        (typed,) = part.contents
        assert isinstance(typed, Typed)
        content = Content(self.group.layout(part.site, typed), typed)
        main = content.layout
        if part.by_element:
            main = Layout(self.group.axes(working_site(part)), content.channels)
        extra = Layout(content.layout.axes, content.channels * content.extra)
        return [main, extra] if content.extra else [main]

    def landed(self, part: Part, heads: Sequence[str], centre: bool = True) -> tuple[str, Value]:
        """Joins what `heads` computed into the part's value."""
        (typed,) = part.contents
        assert isinstance(typed, Typed)
        content = Content(self.group.layout(part.site, typed), typed)
        code, *extra = heads
        if not isinstance(typed.type, Category):
            centre = centre and is_invariant(content.layout)
            module = call("Rescale", content.channels, centre=centre or None)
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


class Averaging:
    """Gives a stage one copy of its operands for each group element, on an axis after the rows."""

    def __init__(self, program: Program, unit: Unit, layouts: Iterable[Layout]) -> None:
        self.program, self.unit = program, unit
        indices = dict.fromkeys(index for layout in layouts for index in layout.indices)
        self.indices = list(filter(permutations.is_moved, indices))
        order = permutations.order_on(self.indices, limits.AVERAGED_ORDER)
        if order is None:
            raise Refusal(
                Code.LIMIT,
                f"an average runs over at most {limits.AVERAGED_ORDER:,} group elements",
                "use `local` with its default method, which shares weights instead",
            )
        self.order = order

    def _module(self, hint: str, kind: str, layout: Layout) -> str:
        if self.order * math.prod(index.size for index in layout.indices) > limits.FIELD_NUMBERS:
            message = f"all copies of a row hold at most {limits.FIELD_NUMBERS:,} numbers together"
            raise Refusal(Code.LIMIT, message, "lower `width`, or use the default method")
        listed = f"[{', '.join(map(self.program.index, self.indices))}]"
        elements = self.program.constant(listed, "elements", call("group_elements", listed))
        return self.unit.member(hint, call(kind, elements, self.program.layout(layout)))

    def copies(self, name: str, code: str, layout: Layout) -> str:
        return self.unit.let(
            f"{name}_copies", call(self._module(f"copy_{name}", "Copies", layout), code)
        )

    def mean(self, code: str, layout: Layout) -> str:
        return call(self._module("average", "Average", layout), code)
