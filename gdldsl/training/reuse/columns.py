"""Which field each row and column of a model's matrices belongs to, read off the IR.

A category reaches a linear map as positions, indicators or counts, alone or beside other fields.
Each is followed forwards to the first maps that read it. Logits are followed backwards.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gdldsl import ir
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Blueprint, Stage
from gdldsl.blueprint.networks import Network
from gdldsl.blueprint.parts import Typed


class FieldSlice(NamedTuple):
    """`size` features of one field. A category's are [channels, classes], flattened."""

    field: str  # empty where it is not known
    size: int
    classes: int = 0


Columns = tuple[FieldSlice, ...]


class ColumnFlow:
    """`reads` and `writes` have the columns of the maps that take or give a field's features.

    `categories` has, for each network, those that it reads or gives.
    """

    def __init__(self, blueprint: Blueprint, module: ir.Module) -> None:
        self.reads: dict[ir.Member, Columns] = {}
        self.writes: dict[ir.Member, Columns] = {}
        self.categories: dict[str, set[str]] = {}
        self._sources: dict[ir.Value, Columns] = {}
        self._module, self._domains = module, blueprint.lookup
        for field in blueprint.inputs:
            if x := module.values.get((field.name, field.part.site)):
                self._sources[x] = (
                    FieldSlice(field.name, _width(x), self._classes(field.part.typed)),
                )
        for stage in blueprint.stages:
            if isinstance(stage.operation, Network):
                self._add_results(stage)
        self._follow(module.model, [])

    def _classes(self, typed: Typed | None) -> int:
        """0 but for a category that lists its values. Those of a domain move with the group."""
        kind = typed and typed.type
        is_listed = isinstance(kind, Category) and not kind.domain
        return len(self._domains.classes(kind)) if isinstance(kind, Category) and is_listed else 0

    def _add_results(self, stage: Stage) -> None:
        self.categories[stage.name] = set()
        for site in stage.built:
            x = self._module.values[stage.name, site]
            classes = self._classes(self._module.contents[stage.name, site][0].typed)
            name = stage.projects_to if stage.projects_to and classes else stage.name
            self._sources[x] = (FieldSlice(name, _width(x), classes),)
            if classes:
                self.categories[stage.name].add(name)
                for member in _last_maps(self._function(stage)):
                    assert member.map
                    if member.map.target.channels == _width(x):
                        self.writes[member] = self._sources[x]

    def _function(self, stage: Stage) -> ir.Function:
        callees = (member.callee for member in self._module.model.members)
        return next(callee for callee in callees if callee and callee.stage == stage.name)

    def _follow(self, function: ir.Function, arguments: Sequence[Columns]) -> list[Columns]:
        held = dict(zip(function.parameters, arguments, strict=False)) | self._sources
        returned: dict[ir.Value, list[Columns]] = {}
        for value in function.values():
            operands, found = [held.get(operand, ()) for operand in value.operands], Columns()
            if isinstance(value.op, ir.Call):
                if (read := self.categories.get(value.op.callee.stage)) is not None:
                    read.update(each.field for own in operands for each in own if each.classes)
                returned[value] = self._follow(value.op.callee, operands)
                found = returned[value][0]
            elif isinstance(value.op, ir.Item) and value.operands[0] in returned:
                found = returned[value.operands[0]][value.op.place]
            elif value.maps:
                self._note_read(value, held)
            elif isinstance(value.type, ir.TensorType):
                found = _passed_on(value, held)
            held.setdefault(value, found)
        return [held.get(result, ()) for result in function.results]

    def _note_read(self, value: ir.Value, held: Mapping[ir.Value, Columns]) -> None:
        member, source = value.maps[0].member, value.maps[0].map.source
        if isinstance(value.op, ir.Embed):
            parts = zip(value.operands, value.op.classes, strict=False)
            columns = _joined((_width(x) * (n or 1), held.get(x, ())) for x, n in parts)
        else:
            columns = _resized(held.get(value.operands[0], ()), source.features)
        if columns and not source.fibre and (len(columns) > 1 or columns[0].classes):
            self.reads[member] = columns


def _width(x: ir.Value) -> int:
    """0 where the data decides it."""
    return x.shape[-1] if x.shape and isinstance(x.shape[-1], int) else 0


def _passed_on(value: ir.Value, held: Mapping[ir.Value, Columns]) -> Columns:
    """Whatever is no map leaves each feature in its place, or cuts and joins them."""
    if isinstance(value.op, ir.Concatenate):
        return _joined((_width(x), held.get(x, ())) for x in value.operands)
    columns = next((held[x] for x in value.operands if held.get(x)), ())
    if ir.tensor(value.type).is_index:
        return columns
    if isinstance(value.op, ir.Slice) and len(columns) > 1:
        span = range(_width(value.operands[0]))[value.op.start : value.op.stop]
        return tuple(_within(columns, span))
    return _resized(columns, _width(value))


def _resized(columns: Columns, size: int) -> Columns:
    """Channels come and go as an axis of their own, so one category may take any multiple."""
    if len(columns) == 1 and columns[0].classes:
        return () if not size or size % columns[0].classes else (columns[0]._replace(size=size),)
    return columns if sum(each.size for each in columns) == size else ()


def _joined(parts: Iterable[tuple[int, Columns]]) -> Columns:
    return tuple(
        each for size, own in parts for each in _resized(own, size) or [FieldSlice("", size)]
    )


def _within(columns: Columns, span: range) -> Iterator[FieldSlice]:
    start = 0
    for each in columns:
        if (size := min(span.stop, start + each.size) - max(span.start, start)) > 0:
            yield each._replace(size=size)
        start += each.size


def _last_maps(function: ir.Function) -> Iterator[ir.Member]:
    """Those from which a result follows with no other map between."""
    stack, seen = list(function.results), set[ir.Value]()
    while stack:
        if (value := stack.pop()) not in seen and not isinstance(value.op, ir.Call):
            seen.add(value)
            yield from (applied.member for applied in value.maps)
            stack += () if value.maps else value.operands
