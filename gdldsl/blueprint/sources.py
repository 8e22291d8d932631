"""The sources of a spec's `data` block: where each field, set and edges domain is in the data."""

import re
from collections.abc import Mapping
from itertools import product
from pathlib import PurePosixPath
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from gdldsl.blueprint.base import Column, Label
from gdldsl.blueprint.domains import Domain, Edges, Queries, Set
from gdldsl.blueprint.field_types import Category, Scalar, Tensor
from gdldsl.blueprint.parts import Site
from gdldsl.blueprint.series_sources import Adjacency, Frames, Text
from gdldsl.blueprint.source_calls import Declared, SourceCall, check_file, is_inner_path
from gdldsl.diagnostics import Code, Refusal, listing


class Virial(SourceCall):
    """For a stress: minus the property `key` of each XYZ frame, over its volume."""

    chooses_reader: ClassVar[bool] = False
    call: Literal["virial"] = "virial"
    key: str

    @property
    def names(self) -> tuple[Label, ...]:
        return (self.key,)

    def check(self, name: str, declared: Declared) -> None:
        site, typed = declared.fields.get(name, (Site(), None))
        if site.domains or not (typed and isinstance(typed.type, Tensor)):
            message = f"`virial` gives a stress, and `{name}` is no `tensor` of the whole sample"
            raise Refusal(Code.MISMATCH, message, "write the name of its source alone, in quotes")


_KEYS = ("id", "parent", "source", "target")
_FORM = ("separator", "header", "encoding")


class Table(SourceCall):
    """A `file` in the data folder, with a row for each element or edge, and their fields' columns.

    For a set, `id` is the column by which other rows name its elements, and `parent` has the ids of
    a nested set's parents. For edges, `source` and `target` have the ids of their ends, and a row
    with an empty one is no edge. A column is a name, or a number from 0.
    `separator`, `header` and `encoding` state what would otherwise be assumed.
    """

    call: Literal["table"] = "table"
    file: str
    id: Column | None = None
    parent: Column | None = None
    source: Column | None = None
    target: Column | None = None
    separator: str | None = None
    header: bool | None = None
    encoding: str | None = None

    @property
    def names(self) -> tuple[Label, ...]:
        return (self.file,)

    @property
    def key_columns(self) -> dict[str, Label]:
        """The columns that hold ids, by parameter."""
        return {key: column for key in _KEYS if (column := getattr(self, key)) is not None}

    def check(self, name: str, declared: Declared) -> None:
        tables = {n: each for n, each in declared.sources.items() if isinstance(each, Table)}
        self._check_form(name, tables)
        self._check_keys(name, declared)
        of_file = {other: table for other, table in tables.items() if table.file == self.file}
        if stated_together(of_file).header is False:
            self._check_numbered(name, declared)
        if name == next(iter(tables)):
            _check_all_are_filled(tables, declared)

    def _check_form(self, name: str, tables: Mapping[str, "Table"]) -> None:
        check_file(self.file, "file")
        if self.separator is not None and not re.fullmatch(r'[^"\n\r\0]+', self.separator):
            message = "a separator is at least one character, and no quote or line break"
            raise Refusal(Code.BAD_VALUE, message, r'write one such as ";" or "\t"', "separator")
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            message = f'there is no encoding "{self.encoding}"'
            remedy = 'write one such as "cp1252", "latin-1" or "utf-16"'
            raise Refusal(Code.BAD_VALUE, message, remedy, "encoding") from None
        for (other, table), option in product(tables.items(), _FORM):
            stated = {getattr(self, option), getattr(table, option)} - {None}
            if table.file == self.file and len(stated) > 1:
                message = f"`{name}` and `{other}` read one file, but differ in its `{option}`"
                raise Refusal(Code.MISMATCH, message, "state it once", option)

    def _check_keys(self, name: str, declared: Declared) -> None:
        domains = declared.domains.by_name
        domain, allowed = domains.get(name), ["id"]
        if isinstance(domain, Edges):
            needed = dict.fromkeys(["source", "target"], "for the ids of its ends")
            allowed = []
        elif isinstance(domain, Set):
            needed = {"parent": f"for the ids of `{domain.within}`"} if domain.within else {}
            if users := _naming(name, domains):
                needed["id"] = f"by which `{users[0]}` names its elements"
        else:
            message = f"a table has the rows of a set or of `edges`, and `{name}` is neither"
            remedy = "give it the name of its column, in quotes"
            if domain:
                remedy = "remove this line: `queries` are rows of their edges' table"
            raise Refusal(Code.WRONG_KIND, message, remedy)
        if wrong := [key for key in self.key_columns if key not in (*needed, *allowed)]:
            message = f"the table of `{name}` has no use for `{wrong[0]}`"
            remedy = f"it takes {listing(dict.fromkeys([*allowed, *needed]))}"
            raise Refusal(Code.CALL_ARGUMENTS, message, remedy, wrong[0])
        if lacking := [key for key in needed if key not in self.key_columns]:
            message = f"the table of `{name}` needs `{lacking[0]}`, {needed[lacking[0]]}"
            raise Refusal(Code.CALL_ARGUMENTS, message, f'add `{lacking[0]}="COLUMN"`')

    def _check_numbered(self, name: str, declared: Declared) -> None:
        own = (field for field, (site, _) in declared.fields.items() if site.rows == name)
        columns = {
            **self.key_columns,
            **{field: declared.sources.get(field, field) for field in own},
        }
        for what, given in columns.items():
            listed = given if isinstance(given, tuple) else [given]
            if not all(isinstance(column, int) for column in listed):
                message = f"`{self.file}` has no header, so its columns have no names"
                remedy = f"give `{what}` a column's number, from 0"
                raise Refusal(Code.MISMATCH, message, remedy, what)


def stated_together(tables: Mapping[str, Table]) -> Table:
    """How the one file of all these `tables` is written, which any of them may state."""
    given = ((option, getattr(table, option)) for table in tables.values() for option in _FORM)
    stated = {option: value for option, value in given if value is not None}
    return next(iter(tables.values())).model_copy(update=stated)


def _naming(name: str, domains: Mapping[str, Domain]) -> list[str]:
    """The edges and nested sets whose rows name elements of the set `name`."""
    return [
        other
        for other, each in domains.items()
        if (isinstance(each, Edges) and name in each.ends)
        or (isinstance(each, Set) and each.within == name)
    ]


def _check_all_are_filled(tables: Mapping[str, Table], declared: Declared) -> None:
    """A set with no table is the keys that edges name, and its inputs can read only those."""
    domains, sources = declared.domains.by_name, declared.sources
    filled = {name for name, source in sources.items() if isinstance(source, Frames | Adjacency)}
    fields = {name: site for name, (site, _) in declared.fields.items() if name not in filled}
    for name, domain in domains.items():
        if name in (*tables, *filled) or not isinstance(domain, Set | Edges):
            continue
        users = _naming(name, domains)
        ends = [(tables.get(user), domains[user]) for user in users]
        keys = {
            table.key_columns.get(key)
            for table, edges in ends
            if table and isinstance(edges, Edges)
            for key, end in zip(("source", "target"), edges.ends, strict=True)
            if end == name
        }
        is_nested = any(isinstance(each, Set) for _, each in ends) or declared.domains.parent(name)
        own = [field for field, site in fields.items() if site.rows == name]
        are_keys = all(declared.sources.get(f, f) in keys for f in own)
        if not keys or is_nested or not are_keys or not set(own).isdisjoint(declared.outputs):
            columns = 'id="COLUMN"' if isinstance(domain, Set) else 'source="A", target="B"'
            message = f"the data is related tables, and `{name}` has none"
            raise Refusal(Code.MISMATCH, message, f'add `{name} = table("FILE", {columns})`')
    for name, site in fields.items():
        if site.rows is None:
            message = f"related tables are one sample, with no row for `{name}`"
            raise Refusal(Code.MISMATCH, message, "put it `on` the set whose table has its column")


class Smiles(SourceCall):
    """For a set: the atoms of the molecule in this `column` of a table. Its edges are the bonds.

    The set offers `element`, `atomic_number`, `charge`, `hydrogens`, `degree`, `aromatic`,
    `in_ring` and `chirality`; its edges `order`, `conjugated` and `in_ring`; the sample `scaffold`
    and the table's columns.
    """

    call: Literal["smiles"] = "smiles"
    column: str

    @property
    def names(self) -> tuple[Label, ...]:
        return (self.column,)

    def check(self, name: str, declared: Declared) -> None:
        domains = declared.domains.by_name
        if domains.get(name) != Set():
            message = f"`smiles` gives a molecule's atoms, and `{name}` is no set of the sample"
            raise Refusal(Code.WRONG_KIND, message, "make it the source of a `set()`")
        for other, domain in domains.items():
            cause, remedy = "", f"remove `{other}`, or give the data in another format"
            if isinstance(domain, Set) and not isinstance(declared.sources.get(other), Smiles):
                cause, remedy = "is a set with no column", "give each set a `smiles` of its own"
            elif isinstance(domain, Edges) and len(set(domain.ends)) > 1:
                cause = "joins two sets, which no bond does"
            elif isinstance(domain, Edges) and other in declared.sources:
                cause, remedy = "has a source, but is the bonds", "remove that source"
            elif isinstance(domain, Queries):
                cause = "hides bonds, which the atoms' hydrogens and rings would give away"
            elif declared.domains.is_any_size(other):
                cause = "has any size, which a molecule does not tell"
            if cause:
                raise Refusal(Code.MISMATCH, f"beside `smiles`, `{other}` {cause}", remedy)


class Images(SourceCall):
    """For a field on a grid: the pictures in this `folder` of the data, paired with others by stem.

    `"."` is the data's folder itself. `resize=true` scales them to the grid. For a category they
    are masks, whose pixels of the value `unlabelled` are no targets.
    """

    call: Literal["images"] = "images"
    folder: str
    resize: bool = False
    unlabelled: Label | None = None

    @property
    def names(self) -> tuple[Label, ...]:
        return (self.folder,)

    def check(self, name: str, declared: Declared) -> None:
        domains, (site, typed) = declared.domains, declared.fields.get(name, (Site(), None))
        grid = domains.grid_of(site)
        if not (typed and grid and site.domains == (grid,) and domains.dimensions(grid) == 2):
            message = f"`images` fills a field on a grid of two axes, and `{name}` is none"
            remedy = (
                'put it on a `grid(dims=2)` alone; a class by subfolder has the source "folder"'
            )
            raise Refusal(Code.WRONG_KIND, message, remedy)
        is_mask = isinstance(kind := typed.type, Category) and not (kind.domain or kind.other)
        if (typed.channels or 1) > (1 if is_mask else 4 if isinstance(kind, Scalar) else 0):
            message = f"a picture cannot fill `{name}`, which is a {typed}"
            remedy = "declare `scalar` for grey, `scalar[3]` for colour, or a mask's own classes"
            raise Refusal(Code.MISMATCH, message, remedy)
        if PurePosixPath(self.folder).parts and not is_inner_path(self.folder):
            message = f"`{self.folder}` is not within the data's folder"
            raise Refusal(Code.BAD_VALUE, message, 'name a subfolder, or write "."', "folder")
        if self.resize and domains.is_any_size(grid):
            message = f"`{grid}` has no size to scale the pictures to"
            raise Refusal(Code.MISMATCH, message, "give it one, as in `grid(64, 64)`", "resize")
        if self.unlabelled is not None and not (is_mask and name in declared.outputs):
            message = (
                f"only an output that is a category has unlabelled pixels, and `{name}` is none"
            )
            raise Refusal(Code.MISMATCH, message, "remove `unlabelled`", "unlabelled")
        _check_pictures_suffice(declared)


def _check_pictures_suffice(declared: Declared) -> None:
    """Raises Refusal unless pictures give the samples, and the size of every grid."""
    pictured = [name for name, source in declared.sources.items() if isinstance(source, Images)]
    inputs = [name for name in declared.fields if name in pictured and name not in declared.outputs]
    if not inputs:
        message = "the pictures of an input are the samples, and no input has any"
        raise Refusal(Code.MISMATCH, message, "give an input the source `images` too")
    sized = {declared.domains.grid_of(declared.fields[name][0]) for name in inputs}
    for name, domain in declared.domains.by_name.items():
        if isinstance(domain, Set) or (declared.domains.is_any_size(name) and name not in sized):
            message = f"no picture of an input tells the size of `{name}`"
            raise Refusal(Code.MISMATCH, message, "remove it, or give the data as an NPZ file")


AnySourceCall = Annotated[
    Virial | Table | Smiles | Images | Frames | Text | Adjacency, Field(discriminator="call")
]

DataSource = Label | tuple[Label, ...] | AnySourceCall
"""A name, a column number, several of these in the field's row-major order, or a call."""
