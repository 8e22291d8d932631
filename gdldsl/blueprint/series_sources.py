"""The sources of a series, and of the graph that it lives on."""

from typing import Annotated, ClassVar, Literal, NamedTuple

from pydantic import Field

from gdldsl import limits
from gdldsl.blueprint.base import Label, Takes
from gdldsl.blueprint.domains import Edges
from gdldsl.blueprint.field_types import Category, Scalar
from gdldsl.blueprint.parts import Domains, Site, Typed
from gdldsl.blueprint.source_calls import Declared, SourceCall, check_file
from gdldsl.diagnostics import Code, Refusal

Offset = Annotated[int, Field(ge=-limits.CHANNELS, le=limits.CHANNELS)]

WEIGHT = "weight"  # what a matrix offers to the fields on its edges
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".data", ".gz")


def is_table_name(name: str) -> bool:
    """Any other name is that of an array or a column."""
    return name.lower().endswith(_TABLE_SUFFIXES)


class Framing(NamedTuple):
    """A field as the `series` at some `offsets` from a sample's moment.

    Several offsets stand along what it `fills`: its channels, or the first axis of its grid.
    """

    series: tuple[str, ...]
    offsets: tuple[int, ...]
    fills: Literal["channels", "grid"] | None


class Text(SourceCall):
    """For `frames`: the characters of this `file`. The fields that read it share one vocabulary."""

    chooses_reader: ClassVar[bool] = False
    call: Literal["text"] = "text"
    file: str

    @property
    def names(self) -> tuple[Label, ...]:
        return (self.file,)

    def check(self, name: str, declared: Declared) -> None:
        message = f"a text is a series, and this does not say which of it `{name}` holds"
        raise Refusal(Code.WRONG_KIND, message, "write `frames(text(...), OFFSETS)`")


class Frames(SourceCall):
    """A `series` at these `offsets` from a sample's moment. A list of them fills the channels, or
    else the first axis of the grid.

    The series is an array with a time axis after its rows; a table with a row for each moment; a
    column of such a table; a list of these, side by side; or a `text`.
    `header` says whether a table's first row has names. With `regular=false`, moments follow each
    other whatever time lies between them.
    """

    chooses_reader: ClassVar[bool] = False
    positional: ClassVar[int] = 2
    call: Literal["frames"] = "frames"
    series: Annotated[
        str | Annotated[tuple[str, ...], Field(min_length=1)] | Text, Takes(("series",))
    ]
    offsets: Offset | Annotated[tuple[Offset, ...], Field(min_length=1)]
    header: bool | None = None
    regular: bool = True

    @property
    def names(self) -> tuple[str, ...]:
        series = self.series.file if isinstance(self.series, Text) else self.series
        return series if isinstance(series, tuple) else (series,)

    @property
    def reads_files(self) -> bool:
        return isinstance(self.series, Text) or is_table_name(self.names[0])

    def framing(self, name: str, site: Site, typed: Typed, domains: Domains) -> Framing:
        """Raises Refusal if the field has no room for the offsets."""
        offsets = self.offsets if isinstance(self.offsets, tuple) else (self.offsets,)
        if (count := len(offsets)) == 1:
            return Framing(self.names, offsets, None)
        grid = domains.grid_of(site)
        side = domains.grid(grid).extent[0] if grid else 0
        is_multiple = typed.channels and typed.channels % count == 0
        if typed.channels == count or (is_multiple and side != count):
            return Framing(self.names, offsets, "channels")
        if side == count or domains.is_any_size(grid):
            return Framing(self.names, offsets, "grid")
        room = [f"{typed.channels} channels"] if typed.channels else []
        room += [f"{side} cells along `{grid}`"] if grid else []
        raise Refusal(
            Code.MISMATCH,
            f"there are {count} offsets, but `{name}` has {' and '.join(room) or 'no channels'}",
            f"declare `{typed.type.call}[{count}]`, or put it on a `grid({count})`; "
            "`range(a, b)` ends before `b`",
            "offsets",
        )

    def check(self, name: str, declared: Declared) -> None:
        if name not in declared.fields:
            message = f"`frames` fills an input or an output, and `{name}` is neither"
            raise Refusal(Code.WRONG_KIND, message, "give edges an `adjacency` or a `table`")
        site, typed = declared.fields[name]
        _, offsets, fills = self.framing(name, site, typed, declared.domains)
        if len(set(offsets)) < len(offsets):
            raise Refusal(Code.BAD_VALUE, "an offset is listed twice", "remove one", "offsets")
        if fills == "grid" and list(offsets) != sorted(offsets):
            message = "along a grid, time must run forwards"
            raise Refusal(Code.BAD_VALUE, message, "list the earliest offset first", "offsets")
        self._check_series(name, declared)
        if isinstance(self.series, Text):
            cells = declared.domains.elements(site) * (typed.channels or 1)
            is_open = declared.domains.is_any_size(declared.domains.grid_of(site))
            is_single = cells == (1 if is_open and fills == "grid" else len(offsets))
            if site.rows or not is_single or not isinstance(typed.type, Category):
                message = f"a text has one character a moment, which cannot fill `{name}`"
                remedy = "declare a `category`, with a cell or a channel for each offset"
                raise Refusal(Code.MISMATCH, message, remedy)

    def _check_series(self, name: str, declared: Declared) -> None:
        for file in self.names if self.reads_files else ():
            check_file(file, "series")
        for other, source in declared.sources.items():
            if not isinstance(source, Frames):
                is_table = getattr(source, "call", "") == "table" and self.reads_files
                if isinstance(source, SourceCall) and source.chooses_reader and not is_table:
                    message = f"the sources of `{other}` and `{name}` are of different formats"
                    raise Refusal(Code.MISMATCH, message, "give all of them as tables or as arrays")
            elif source.reads_files != self.reads_files or self._mixes_kinds:
                message = "some series of this spec are files, and others arrays or columns"
                raise Refusal(Code.MISMATCH, message, "give all in one of these forms", "series")
            elif source.names == self.names and isinstance(self.series, Text):
                kinds = [
                    declared.fields.get(n, declared.fields[name])[1].type for n in (other, name)
                ]
                classes = {(k.classes, k.other) for k in kinds if isinstance(k, Category)}
                if source.series != self.series or len(classes) > 1:
                    message = f"`{other}` and `{name}` read one text, and so share its vocabulary"
                    raise Refusal(Code.MISMATCH, message, "give both `text` and the same category")

    @property
    def _mixes_kinds(self) -> bool:
        return len(set(map(is_table_name, self.names))) > 1


class Adjacency(SourceCall):
    """For edges: the entries of a square `matrix` that are not 0, from its row to its column.

    It is a table in the data folder, or an array. It offers `weight`.
    """

    chooses_reader: ClassVar[bool] = False
    call: Literal["adjacency"] = "adjacency"
    matrix: str

    @property
    def names(self) -> tuple[Label, ...]:
        return (self.matrix,)

    def check(self, name: str, declared: Declared) -> None:
        edges = declared.domains.by_name.get(name)
        if not isinstance(edges, Edges) or len(set(edges.ends)) > 1:
            message = f"a square matrix joins the elements of one set, and `{name}` does not"
            raise Refusal(Code.WRONG_KIND, message, "make it the source of an `edges(SET)`")
        if is_table_name(self.matrix):
            check_file(self.matrix, "matrix")
        for field, (site, typed) in declared.fields.items():
            is_weight = declared.sources.get(field, field) == WEIGHT
            is_number = isinstance(typed.type, Scalar) and (typed.channels or 1) == 1
            if site.rows == name and not (is_weight and is_number and not site.axes):
                message = f"a matrix has just one number for each edge, and none for `{field}`"
                raise Refusal(Code.MISMATCH, message, f'make it a `scalar`, from "{WEIGHT}"')
