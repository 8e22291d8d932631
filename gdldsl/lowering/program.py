"""What all functions of one module share: the group, the values so far and the weights spent."""

import math
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from gdldsl import ir, limits
from gdldsl.algebra.group import Group
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.operation import Port
from gdldsl.blueprint.parts import Part, Site
from gdldsl.diagnostics import Code, Refusal
from gdldsl.ir.terms import apply
from gdldsl.lowering.arguments import Arguments
from gdldsl.lowering.upstream import Upstream
from gdldsl.runtime.layouts import Index, Layout


class Positions(NamedTuple):
    """[rows, *axes, channels]: what the indicators of a category are made from."""

    value: ir.Value
    classes: int


class Program:
    """One that `is_trial` only serves to read costs, and so may have any number of weights."""

    def __init__(
        self, blueprint: Blueprint, group: Group | None = None, *, is_trial: bool = False
    ) -> None:
        assert blueprint.widths is not None
        self.is_trial = is_trial
        self.blueprint, self.context = blueprint, blueprint.context()
        self.domains, self.group = blueprint.lookup, group or Group(blueprint)
        self.module = ir.Module(blueprint.name, ir.Function(blueprint.name, ""))
        self.ignored = defaultdict[str, set[Port]](set)  # what each stage takes and does not use
        self.weights = 0
        self.upstream: dict[str, Upstream] = {}  # of each stage so far
        self.positions: dict[ir.Value, Positions] = {}  # of the indicators of large categories
        for field in blueprint.inputs:
            self.module.contents[field.name, field.part.site] = (self.typed_content(field.part),)

    @cached_property
    def arguments(self) -> Arguments:
        return Arguments(self.blueprint, self.group.grids, self.module)

    def typed_content(self, part: Part) -> ir.Content:
        """That of a part with one declared type."""
        return ir.Content(self.group.layout(part.site, part.typed), part.typed)

    def contents(self, port: Port) -> tuple[ir.Content, ...]:
        return self.module.contents[port.name, port.site]

    def value(self, name: str, site: Site) -> ir.Value:
        """[rows, *axes, features], or an input category's positions [rows, *axes, (channels)]."""
        if (name, site) not in self.module.values:
            self.arguments.operand(name)
        return self.module.values[name, site]

    def layouts(self, port: Port) -> list[Layout]:
        """All that tells what the group did to the port's values."""
        return [each for c in self.contents(port) for each in self.group.as_read(c.layout, c.typed)]

    def name(self, name: str, site: Site) -> str:
        """Of one part of an input or stage."""
        return name if len(self.context.parts[name]) == 1 else f"{name}_{site_name(site)}"

    def unsized_classes(self, contents: tuple[ir.Content, ...]) -> str | None:
        """The grid of any size whose cells are classes in `contents`, if there is one."""
        fibres = (index.name for content in contents for index in content.layout.fibre)
        return next((name for name in fibres if name in self.blueprint.any_size_grids), None)

    def largest(self, x: ir.Value, *axes: int, keepdim: bool = False) -> ir.Value:
        return ir.Reduce("tied_max" if self.blueprint.has_derivatives else "max", axes, keepdim)(x)

    def spend(self, weights: int) -> None:
        self.weights += weights
        if self.weights > limits.PARAMETERS and not self.is_trial:
            message = f"a model has at most {limits.PARAMETERS:,} weights, counted before sharing"
            raise Refusal(Code.LIMIT, message, "lower `width` or `depth`")

    def check_size(self, layout: Layout) -> None:
        if math.prod(index.size for index in layout.indices) > limits.FIELD_NUMBERS:
            message = f"one row of a state holds at most {limits.FIELD_NUMBERS:,} numbers"
            raise Refusal(Code.LIMIT, message, "lower `width`, or use fewer labels")

    def listed_cells(self, cells: Index, shape: tuple[int, ...]) -> Index:
        """An index for each cell of a convolved grid. Only the model works out its images."""
        index = Index(cells.name, math.prod(shape), cells.images)
        if index.images:
            built = apply("cell_index", index.name, shape, self.group.components(index.name))
            # Another shape may have as many cells, so a further fixed point tells the two apart.
            while self.module.listed.setdefault(index, built) != built:
                index = index._replace(images=tuple((*each, len(each)) for each in index.images))
        return index


def site_name(site: Site) -> str:
    return "_".join(site.domains) or "sample"


def features_of(contents: tuple[ir.Content, ...]) -> int:
    return sum(content.features for content in contents)


def class_stem(stage: str) -> str:
    # Beyond ASCII, a change of case can make a name that Python reads as another.
    capitals = (w[:1].upper() + w[1:] if w[:1].isascii() else w for w in stage.split("_"))
    return "".join(capitals)
