"""Reading the data of each role, all as the training data was read."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset
from gdldsl.data.formats.atoms.xyz import is_xyz
from gdldsl.data.formats.folders import as_path, files_in
from gdldsl.data.formats.shard_files import shard_files
from gdldsl.data.record import Record
from gdldsl.data.splits.folds import states
from gdldsl.data.splits.pair_files import with_held_out
from gdldsl.data.splits.role_files import files_by_role
from gdldsl.data.torch_data import opened
from gdldsl.diagnostics import Code, Span, error, listing

Note = tuple[object, str]  # its place, and its text


def read_roles(
    sources: Mapping[str, object],
    blueprint: Blueprint,
    held: ExitStack,
    *,
    bound: Collection[str] = (),
    unused: Mapping[str, str] | None = None,
    keep_order: bool = False,
    wide: bool = False,
    as_format_1: bool = False,
) -> tuple[dict[str, Dataset], list[Note], dict[str, Array]]:
    """`sources` has a path, a Python data set or None under `data`, `valid` and `test`.

    A folder's names may state roles too, where no source does. `held` keeps temporary files.
    `unused` has the roles whose files are not read, each with the option that takes their place.
    The last result has, for each Python data set, the place in it of each sample that was read.
    """
    folder = as_path(sources["data"])
    named = files_by_role(folder, blueprint) if folder and not as_format_1 else {}
    datasets: dict[str, Dataset] = {}
    notes: list[Note] = []
    orders: dict[str, Array] = {}
    record = Record(is_kept=False) if as_format_1 else None
    for role in ("data", "valid", "test"):
        source, entries = sources.get(role), named.get("train" if role == "data" else role)
        if unused and entries and role in unused:
            notes.append((folder, f"with `--{unused[role]}`, {_names(entries)} will not be used"))
            continue
        if role != "data" and source is not None and not as_format_1:
            if _is_training_data(source, sources["data"], named.get("train"), blueprint):
                if states(datasets["data"], role):
                    continue  # the file says which of its rows have this role
                _check_role(role, source, sources["data"])
            if entries and not any(_is_same(source, entry) for entry in entries):
                notes.append((folder, f"`--{role}` takes the place of {_names(entries)}"))
        if folder and entries and (role == "data" or source is None):
            notes.append((folder, f"by name, {_names(entries)} {_PURPOSES[role]}"))
            source = folder
        elif source is not None or role == "data":
            entries = None
        else:
            continue
        if blueprint.queries and role != "data":
            listed: Sequence[object] = entries or [source]
            for pairs in listed:
                datasets["data"], told = with_held_out(datasets["data"], blueprint, pairs, role)
                notes += [(as_path(pairs) or f"<{role}>", note) for note in told]
            continue
        reader = opened(
            source,
            blueprint,
            role,
            bound=bound,
            keep_order=keep_order and role == "data",
            wide=wide,
            record=record,
            entries=entries or (),
        )
        dataset, order = held.enter_context(reader)
        if order is not None:
            orders[role] = order
        datasets[role], record = dataset, record or dataset.record
        notes += [(dataset.path, note) for note in dataset.notes]
    return datasets, notes, orders


_PURPOSES = {"data": "will train", "valid": "will choose the epoch", "test": "will test"}


def _check_role(role: str, source: object, data: object) -> None:
    """Validating on all of the training data is a way to fit it closely, and shows in no test."""
    if role == "test" or not _is_same(source, data):
        raise error(
            Code.DATA_SPLIT,
            f"`--{role}` names data that `--data` trains on",
            Span(str(as_path(source) or f"<{role}>")),
            f"give other data, or leave `--{role}` out to hold out a part of the training data",
        )


def _is_training_data(
    source: object, data: object, named: list[Path] | None, blueprint: Blueprint
) -> bool:
    if not (folder := as_path(data)):
        return source is data
    joined = shard_files(folder, blueprint) or list(filter(is_xyz, files_in(folder)))
    entries = named or joined
    within = [file for entry in entries for file in shard_files(entry, blueprint)]
    return any(_is_same(source, each) for each in [folder, *entries, *within])


def _is_same(first: object, second: object) -> bool:
    """Whether both are one Python object, or two paths to one file."""
    one, other = as_path(first), as_path(second)
    if one and other:
        return one.exists() and other.exists() and one.samefile(other)
    return first is second


def _names(entries: Collection[Path]) -> str:
    return listing(entry.name for entry in entries)
