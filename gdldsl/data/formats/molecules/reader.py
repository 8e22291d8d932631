"""A table with a molecule in each row, for a spec whose sets have the source `smiles`."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.sources import Smiles
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field, sources
from gdldsl.data.formats.folders import at_most_one, files_in, is_csv
from gdldsl.data.formats.molecules.graphs import Graphs
from gdldsl.data.formats.tables.cells import TextCells, read_cells
from gdldsl.data.formats.tables.columns import Columns, TableJob
from gdldsl.data.formats.tables.header import check_titles, headed_by, header_by_names
from gdldsl.data.formats.tables.notes import unused_rows
from gdldsl.data.formats.tables.precedent import SAMPLES
from gdldsl.data.formats.tables.role_columns import as_masks
from gdldsl.data.formats.tables.table import named_columns
from gdldsl.data.formats.tables.values import fold, spelling_among
from gdldsl.data.formats.unknown import check_readable
from gdldsl.data.record import Recorder
from gdldsl.diagnostics import Code, GdlError, Refusal, Span, counted, error, listing, suggest
from gdldsl.extras import require_extra

SCAFFOLD = "scaffold"
FAILED_SHARE = 0.05  # public sets have a few such rows; more of them mean a damaged column
TOLD_ROWS = 20


def smiles_as_table(source: object, blueprint: Blueprint) -> object:
    """A list of SMILES as a DataFrame, for a spec with one such column; else `source`."""
    columns = [each.column for each in blueprint.data.values() if isinstance(each, Smiles)]
    if len(columns) != 1 or not isinstance(source, list | tuple | np.ndarray | pd.Series):
        return source
    is_text = any(isinstance(each, str) for each in source)
    return pd.DataFrame({columns[0]: list(source)}) if is_text else source


def read_molecules(
    path: Path, blueprint: Blueprint, fields: Sequence[Field], recorder: Recorder
) -> Dataset:
    """A row whose SMILES is no molecule keeps its place, with no atoms and no targets."""
    require_extra("molecules", "reading SMILES", Span(str(path)))
    cells = read_cells(_table_at(path))
    names = {name: str(sources(blueprint, name)[0]) for name in blueprint.sets}
    job = TableJob(SAMPLES, blueprint, None, recorder, list(names.values()))
    top = header_by_names(cells, job.names) if len(cells) else 0
    if len(cells) <= top + 1:
        message = "the table has no rows of data"
        raise Refusal(Code.DATA_MISSING, message, "give a header, and then one molecule a row")
    keys = {name: _key(cells, top, name, column) for name, column in names.items()}
    table = Columns(job, cells, body := headed_by(cells, top))

    layout = job.precedent.layout
    has_scaffolds = SCAFFOLD in map(fold, layout.header if layout else body.header)
    of_samples = [field for field in fields if not field.rows]
    by_scaffold = [f for f in of_samples if _is_scaffold(blueprint, f) and not has_scaffolds]
    in_table = [field for field in of_samples if field not in by_scaffold]
    for field in in_table:  # A column that the spec does not name may be another model's answer.
        if not job.precedent.covers(field):
            named_columns(cells, top, field, sources(blueprint, field.name))
    arrays = table.read(in_table, list(keys.values()))
    if any(not field.is_annotation for field in in_table):
        check_titles(cells, top, table.columns)
    notes = [*unused_rows(cells, body), *table.notes]
    if has_scaffolds and any(_is_scaffold(blueprint, field) for field in of_samples):
        notes.append(f"`{SCAFFOLD}` is the table's own column of that name")

    graphs = [Graphs(body, key, n, blueprint, fields, bool(by_scaffold)) for n, key in keys.items()]
    failures = _failures(graphs)
    if failures and recorder.targets:
        notes += _left_out(failures, body)
    for each in graphs:
        arrays |= each.read(recorder)
    for field in by_scaffold:
        arrays[field.name] = graphs[0].scaffolds().read(field, recorder)

    owners = {None: np.arange(len(body))} | {each.name: each.owners for each in graphs}
    for name, edges in blueprint.edges.items():
        owners[name] = owners[edges.source][arrays[name][0]]
    outputs = [field for field in fields if field.is_target]
    for output in outputs:
        _unlabel(arrays[output.name], output, owners[output.rows], failures)
    if outputs:  # so that these rows are not counted again, as missing targets
        recorder.added[None] = len(failures)
    masks, told = as_masks({o.name: table.roles(o, owners[o.rows]) for o in outputs})
    return Dataset(
        cells.path,
        blueprint,
        len(body),
        arrays,
        parents={each.name: each.owners for each in graphs},
        masks=masks,
        notes=tuple(dict.fromkeys([*notes, *told])),
        ids={None: _ids(table, graphs)},
        unreadable=failures,
    )


def _table_at(path: Path) -> Path:
    if path.is_dir():
        tables = list(filter(is_csv, files_in(path)))
        if table := at_most_one(tables, "the table of molecules"):
            return table
        message = "this folder has no CSV or TSV file"
        raise Refusal(Code.DATA_MISSING, message, "give a table with a column of SMILES")
    check_readable(path)
    return path


def _key(cells: TextCells, top: int, name: str, column: str) -> int:
    """Where the SMILES of the set `name` are, by the header in the row `top`."""
    header = cells.row(top)
    spelling = spelling_among(column, header)
    if header.count(spelling or "") == 1 and spelling:
        return header.index(spelling)
    binding = f"name the column in a header, or with `--bind '{name}=smiles(COLUMN)'`"
    count = sum(fold(each) == fold(column) for each in header)
    raise error(
        Code.DATA_MISSING,
        f"`{name}` needs one column `{column}`, but row {cells.line_numbers[top]} has "
        f"{count or listing(filter(None, header))}",
        cells.span(top),
        "rename all but one" if count else suggest(column, filter(None, header), binding),
    )


def _is_scaffold(blueprint: Blueprint, field: Field) -> bool:
    return [fold(str(source)) for source in sources(blueprint, field.name)] == [SCAFFOLD]


def _failures(graphs: Sequence[Graphs]) -> dict[int, GdlError]:
    failures = {
        row: each.body.fault(row, each.column, cause, "correct the SMILES, or remove the row")
        for each in reversed(graphs)
        for row, cause in each.failures.items()
    }
    return dict(sorted(failures.items()))


def _left_out(failures: dict[int, GdlError], body: TextCells) -> list[str]:
    """Notes on the rows that training goes without. Raises GdlError if they are many."""
    faults = [failure.first for failure in failures.values()]
    count = f"{len(faults):,} of the {counted(len(body), 'row')}"
    if len(faults) > FAILED_SHARE * len(body):
        first, lines = faults[0], listing(body.line_numbers[list(failures)])
        message = f"{first.message}; in all, {count} have none: {lines}"
        raise error(first.code, message if faults[1:] else first.message, first.span, first.remedy)
    notes = [fault.message for fault in faults[:TOLD_ROWS]]
    if rest := ", ".join(map(str, body.line_numbers[list(failures)[TOLD_ROWS:]])):
        notes.append(f"further rows with no molecule: {rest}")
    return [*notes, f"for want of a molecule, {count} will not be used"]


def _unlabel(targets: Array, output: Field, owners: Array, samples: Collection[int]) -> None:
    targets[np.isin(owners, list(samples))] = output.absent


def _ids(table: Columns, graphs: Sequence[Graphs]) -> Array:
    """The column `id`, else the SMILES."""
    if (column := table.called(["id"])) is not None:
        return table.body.column(column)
    rows = zip(*(each.smiles for each in graphs), strict=True)
    return np.array([" ".join(row) for row in rows], dtype=object)
