"""Notes that count what a file holds but reading does not use. All else is read, or refused."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from gdldsl.data.arrays import values_of
from gdldsl.data.dataset import Dataset
from gdldsl.data.formats.tables.cells import TextCells
from gdldsl.diagnostics import counted


def unused_rows(cells: TextCells, body: TextCells) -> list[str]:
    """The lines of `cells` that hold anything, but are neither in `body` nor its header."""
    notes = []
    if len(body) and len(cells) - len(body) > bool(body.header):
        notes.append(start_of(body))
    if cells.comments:
        count = counted(len(cells.comments), "comment line")
        notes.append(f"reading skips {count}, from row {min(cells.comments)} on")
    if len(body):
        first, last = body.line_numbers[[0, -1]]
        if empty := [line for line in cells.empty_rows if first < line < last]:
            notes.append(
                f"reading skips {counted(len(empty), 'empty row')}, from row {empty[0]} on"
            )
    return notes


def start_of(body: TextCells) -> str:
    return f"the data starts in row {body.line_numbers[0]}"


def in_file(path: Path | str, notes: Iterable[str]) -> list[str]:
    return [f"in `{Path(path).name}`, {note}" for note in notes]


def missing_targets(dataset: Dataset, added: Mapping[str | None, int]) -> list[str]:
    """`added` has, for a domain, the number of rows that reading made up, with no targets."""
    known = {name: int(targets.counts.sum()) for name, targets in dataset.targets.items()}
    return missing_target_notes(target_counts(dataset, added), known)


def target_counts(dataset: Dataset, added: Mapping[str | None, int]) -> dict[str, int]:
    """How many targets of each output the file has room for."""
    return {
        o.name: values_of(dataset.arrays[o.name]).size - added.get(o.rows, 0) * o.size
        for o in dataset.outputs
    }


def missing_target_notes(wanted: Mapping[str, int], known: Mapping[str, int]) -> list[str]:
    return [
        f"`{name}` lacks {whole - known[name]:,} of its {counted(whole, 'target')}, left out of "
        "the loss and the scores"
        for name, whole in wanted.items()
        if whole != known[name]
    ]
