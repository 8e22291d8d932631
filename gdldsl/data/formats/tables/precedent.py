"""Where the columns of the training data's table are in a later table."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.fields import Field, sources
from gdldsl.data.formats.tables.cells import TextCells
from gdldsl.data.formats.tables.counting import counts_columns
from gdldsl.data.formats.tables.values import check_decimal_marks, fold
from gdldsl.data.overlap import check_overlap
from gdldsl.data.record import Recorder, TableLayout
from gdldsl.diagnostics import Code, GdlError, error, listing

SAMPLES = "samples"  # the job of a table with one sample a row


class Precedent:
    """The table that had this `job` in training; for the first one read, none."""

    def __init__(self, recorder: Recorder, job: str, blueprint: Blueprint) -> None:
        self.recorder, self.job, self.blueprint = recorder, job, blueprint
        self.layout = None if recorder.is_format_1 else recorder.layouts.get(job)

    @property
    def is_headerless(self) -> bool:
        return self.layout is not None and not self.layout.header

    def names(self, fields: Collection[Field] | None = None) -> list[str]:
        """What the header called the columns of `fields`; by default, all that it read."""
        layout = self.layout
        if not layout or not layout.header:
            return []
        if fields is None:
            columns = [*layout.keys, *(c for own in layout.fields.values() for c in own)]
        else:
            columns = [
                c for field in fields if self.covers(field) for c in layout.fields[field.name]
            ]
        return [name for column in columns if (name := layout.header[column])]

    def covers(self, field: Field) -> bool:
        if not self.layout or field.name not in self.layout.fields:
            return False
        # The numbers that were given for the training file reach `--valid` and `--test` too.
        is_trainings = sources(self.blueprint, field.name) == self.layout.fields[field.name]
        return field.name not in self.recorder.bound or (self.recorder.targets and is_trainings)

    def columns(self, cells: TextCells, body: TextCells, field: Field) -> list[int] | None:
        """Those of `field` in `body`, or None where its source has to say. Raises GdlError."""
        if not self.layout or not self.covers(field):
            return None
        own, given = self.layout.fields[field.name], sources(self.blueprint, field.name)
        is_named = all(isinstance(source, str) for source in given)
        if is_named and (field.name in self.blueprint.data or self.job == SAMPLES):
            return None
        if is_named and fold(field.name) in map(fold, body.header):
            return _by_names(self.layout.header, body.header, own) if self.layout.header else None
        if (found := self.find(body, own)) or field.name in self.recorder.bound:
            return found
        raise self._misfit(self.layout, cells, body, field)

    def find(self, body: TextCells, columns: Sequence[int]) -> list[int] | None:
        """Where the training table's `columns` are: by name if both tables have names."""
        layout = self.layout
        if not layout:
            return None
        found = _by_names(layout.header, body.header, columns) if layout.header else None
        if found or (_has_names(layout.header) and _has_names(body.header)):
            return found
        return self._by_place(layout, body.width, columns)

    def keep(
        self,
        body: TextCells,
        columns: Mapping[Field, Sequence[int]],
        keys: Sequence[int] = (),
        roles: Collection[int] = (),
    ) -> None:
        """Checks the columns of a table that has been read, and records them if it is first."""
        if not self.recorder.is_format_1:
            check_overlap(columns, body.header)
        layout = TableLayout(
            header=body.header,
            width=body.width,
            fields={field.name: tuple(map(int, own)) for field, own in columns.items()},
            keys=tuple(keys),
            roles=tuple(roles),
            separator=body.separator,
            decimal_mark=checked_decimal_mark(body, columns, self.layout),
        )
        self.recorder.layouts.setdefault(self.job, layout)

    def _by_place(
        self, layout: TableLayout, width: int, columns: Sequence[int]
    ) -> list[int] | None:
        """A table may have lost its targets, its roles, or unread columns at its end."""
        inputs = {field.name for field in self.blueprint.inputs}
        read = {c for name, own in layout.fields.items() if name in inputs for c in own}
        targets = {c for own in layout.fields.values() for c in own} - read
        outputs = [output.name for output in self.blueprint.outputs if self.recorder.targets]
        needed = {*read, *layout.keys, *(c for o in outputs for c in layout.fields.get(o, ()))}
        losses = [
            set(range(width, layout.width)),
            targets,
            {*layout.roles},
            {*targets, *layout.roles},
        ]
        readings = {
            tuple(column - sum(other < column for other in lost) for column in columns)
            for lost in losses
            if layout.width - len(lost) == width and needed.isdisjoint(lost)
        }
        return list(readings.pop()) if len(readings) == 1 else None

    def _misfit(
        self, layout: TableLayout, cells: TextCells, body: TextCells, field: Field
    ) -> GdlError:
        binding = f"say where it is in this file with `--bind {field.name}=COLUMN`"
        span = cells.span(max(len(cells) - len(body) - bool(body.header), 0))
        if _has_names(layout.header) and _has_names(body.header):
            own = layout.fields[field.name]
            before, after = (Counter(map(fold, names)) for names in (layout.header, body.header))
            names = (layout.header[column] for column in own)
            lost = [name for name in names if before[fold(name)] != after[fold(name)]]
            message = (
                f"training read `{field.name}` from {listing(lost)}, which this header lacks or "
                f"repeats; it has {listing(filter(None, body.header))}"
            )
            return error(Code.DATA_MISSING, message, span, f"use the same names, or {binding}")
        message = (
            f"this table has {body.width} columns, and that of training "
            f"had {layout.width}; with no names to go by, `{field.name}` cannot be found"
        )
        return error(Code.DATA_SHAPE, message, span, f"give it the same columns, or {binding}")


def checked_decimal_mark(
    body: TextCells, columns: Mapping[Field, Sequence[int]], training: TableLayout | None
) -> str:
    """That of the fields of numbers. In doubt it is `training`'s, if the separator is too."""
    numeric = [c for f in columns if not (f.classes or f.is_annotation) for c in columns[f]]
    known = training.decimal_mark if training and training.separator == body.separator else ""
    return check_decimal_marks(body, numeric, known)


def _has_names(header: Sequence[str]) -> bool:
    return bool(header) and not counts_columns(header)


def _by_names(old: Sequence[str], new: Sequence[str], columns: Sequence[int]) -> list[int] | None:
    """Columns of one same name keep their order. The exact spelling comes first."""
    places = [
        (spell, _places(list(map(spell, old))), _places(list(map(spell, new))))
        for spell in (str, fold)
    ]
    found = []
    for column in columns:
        for spell, before, after in places:
            name = spell(old[column])
            if len(before[name]) == len(after[name]):
                found.append(after[name][before[name].index(column)])
                break
        else:
            return None
    return found


def _places(names: Sequence[str]) -> dict[str, list[int]]:
    places = defaultdict(list)
    for column, name in enumerate(names):
        places[name].append(column)
    return places
