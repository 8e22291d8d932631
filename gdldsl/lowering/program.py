"""What all units of one module share: the group, the values so far, constants and classes."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from gdldsl import limits
from gdldsl.algebra.group import Group
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.operation import Port
from gdldsl.blueprint.parts import Site, Typed
from gdldsl.diagnostics import Code, Refusal
from gdldsl.lowering.plan import Binding, ModuleClass, as_tuple, call, user
from gdldsl.lowering.unit import Namer, Operand, Unit, site_name
from gdldsl.runtime.layouts import Index, Layout


class Content(NamedTuple):
    """One of the things that stand side by side in a tensor's features."""

    layout: Layout
    typed: Typed | None = None  # None for learned features
    summed: bool = False

    @property
    def extra(self) -> int:
        """The classes that follow those of `layout` in each channel."""
        return (
            len(self.typed.type.extra)
            if self.typed and isinstance(self.typed.type, Category)
            else 0
        )

    @property
    def channels(self) -> int:
        return (self.typed.channels or 1) if self.typed else self.layout.channels

    @property
    def features(self) -> int:
        return self.layout.features + self.channels * self.extra


class Value(NamedTuple):
    """A part at run time: [rows, *axes, features], or a category's positions [rows, *axes, (k)]."""

    contents: tuple[Content, ...]
    positions: bool = False

    @property
    def features(self) -> int:
        return sum(content.features for content in self.contents)


class Program:
    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint, self.context = blueprint, blueprint.context()
        self.domains, self.group = blueprint.lookup, Group(blueprint)
        self.values: dict[tuple[str, Site], Value] = {}
        self.names = Namer([blueprint.name, *self.context.parts, *blueprint.domains])
        self.constants: dict[object, Binding] = {}
        self.classes: list[ModuleClass] = []
        self.blocks: dict[str, tuple[int, int]] = {}  # each external block's features and width
        self.cell_shapes: dict[Index, tuple[int, ...]] = {}
        self.ignored = defaultdict[str, set[Port]](set)  # what each stage takes and does not use
        self.lowered: dict[str, object] = {}  # what lowered each stage that is a module
        self.shapes: dict[tuple[str, Site], str] = {}  # of the values, in words
        self.weights = 0
        self.warnings: list[Refusal] = []

    def unit(self, operands: Sequence[str]) -> Unit:
        """A unit that works at the scale of these fields."""
        return Unit(self.group.grids, self.context.scales(operands))

    def value(self, port: Port) -> Value:
        return self.values[port.name, port.site]

    def layouts(self, port: Port) -> list[Layout]:
        """All that tells what the group did to the port's values."""
        contents = self.value(port).contents
        return [each for c in contents for each in self.group.as_read(c.layout, c.typed)]

    def operand(self, name: str, site: Site) -> Operand:
        alone = len(self.context.parts[name]) == 1
        return Operand(name if alone else f"{name}_{site_name(site)}", name, site)

    def numbers(self, unit: Unit, port: Port) -> str:
        """The port's features; a category's positions become indicators."""
        code, value = unit.get(self.operand(port.name, port.site)), self.value(port)
        if not value.positions:
            return code
        (content,) = value.contents
        assert content.typed and isinstance(content.typed.type, Category)
        classes = self.classes_of(unit, content.typed.type)
        code = call(unit.member(f"indicate_{port.name}", "OneHot()"), code, classes)
        return f"{code}.flatten(-2)" if content.typed.channels else code

    def classes_of(self, unit: Unit, category: Category) -> str:
        if category.domain and self.domains.is_any_size(category.domain):
            extra = len(category.extra)
            return unit.cells(category.domain, ()) + f" + {extra}" * bool(extra)
        return str(self.domains.components(category)[0])

    def unsized_classes(self, value: Value) -> str | None:
        """The grid of any size whose cells are classes in `value`, if there is one."""
        fibres = (index.name for content in value.contents for index in content.layout.fibre)
        return next((n for n in fibres if n in self.blueprint.any_size_grids), None)

    def largest(self, code: str, axes: object, keepdim: bool | None = None) -> str:
        if self.blueprint.has_derivatives:
            return call("largest_along", code, axes, keepdim=keepdim)
        return call(f"{code}.amax", axes, keepdim=keepdim)

    def spend(self, weights: int) -> None:
        self.weights += weights
        if self.weights > limits.PARAMETERS:
            message = f"a model has at most {limits.PARAMETERS:,} weights, counted before sharing"
            raise Refusal(Code.LIMIT, message, "lower `width` or `depth`")

    def spend_again(self, before: int, count: int) -> None:
        """There are `count` copies of all that was made since `weights` stood at `before`."""
        self.spend((self.weights - before) * (count - 1))

    def check_size(self, layout: Layout) -> None:
        if math.prod(index.size for index in layout.indices) > limits.FIELD_NUMBERS:
            message = f"one row of a state holds at most {limits.FIELD_NUMBERS:,} numbers"
            raise Refusal(Code.LIMIT, message, "lower `width`, or use fewer labels")

    def add_class(self, unit: Unit, stem: str, summary: str, results: Sequence[str]) -> str:
        made = unit.finish(summary, results)
        if not self.classes or self.classes[-1]._replace(name="") != made:
            self.classes.append(made._replace(name=user(self.names.fresh(stem))))
        return self.classes[-1].name

    def constant(self, key: object, hint: str, code: str) -> str:
        if key not in self.constants:
            self.constants[key] = Binding(user(self.names.fresh(_capitals(hint))), code)
        return self.constants[key].name

    def listed_cells(self, cells: Index, shape: tuple[int, ...]) -> Index:
        """An index for each cell of a convolved grid. Only the model works out its images."""
        index = Index(cells.name, math.prod(shape), cells.images)
        self.cell_shapes[index] = shape
        return index

    def index(self, index: Index) -> str:
        if index in self.constants:
            return self.constants[index].name
        name = json.dumps(user(index.name), ensure_ascii=False)
        if index in self.cell_shapes and index.images:
            vectors = self.index(self.group.components(index.name))
            code = call("cell_index", name, self.cell_shapes[index], vectors)
            return self.constant(index, index.name, code)
        options = {name: value or None for name, value in index._asdict().items()}
        del options["name"], options["size"]
        code = call("Index", name, index.size, **options)
        return self.constant(
            index,
            index.name + "_signed" * (bool(index.signs) and index.name in self.domains.by_name),
            code,
        )

    def layout(self, layout: Layout) -> str:
        axes, fibre = (
            as_tuple(list(map(self.index, each))) for each in (layout.axes, layout.fibre)
        )
        if layout.channels_last:
            hint = "_".join([*(axis.name for axis in layout.axes), "state", str(layout.features)])
            return self.constant(layout, hint, call("learned", axes, fibre, layout.channels))
        rest = [fibre] if layout.fibre else []
        return call("Layout", axes, layout.channels, *rest, symmetric=layout.symmetric or None)


def _capitals(name: str) -> str:
    # Beyond ASCII, a change of case can make a name that Python reads as another.
    return name.upper() if name.isascii() else name


def class_stem(stage: str) -> str:
    return "".join(_capitals(word[:1]) + word[1:] for word in stage.split("_"))
