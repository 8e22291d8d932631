"""pandas' DataFrames as the text of tables, so that both are read by the same rules."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeGuard

import numpy as np
import pandas as pd

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.source_calls import is_inner_path
from gdldsl.blueprint.sources import Table
from gdldsl.data.fields import all_fields, sources
from gdldsl.data.formats.folders import by_key
from gdldsl.diagnostics import Code, Refusal, Span
from gdldsl.files import replacing

ONLY_TABLE = "table.csv"
FRAME_FORM = {"separator": ",", "header": True, "encoding": None}  # for a spec's `table(...)`


def are_tables(source: object) -> TypeGuard[pd.DataFrame | Mapping[object, pd.DataFrame]]:
    frames = list(source.values()) if isinstance(source, Mapping) else [source]
    return bool(frames) and all(isinstance(frame, pd.DataFrame) for frame in frames)


def write_tables(
    folder: Path, frames: pd.DataFrame | Mapping[object, pd.DataFrame], blueprint: Blueprint
) -> tuple[Path, Blueprint]:
    """Where to read the `frames`, and the spec with the form in which they are written.

    A key is the name of a file, with or without its suffix.
    """
    tables = {name: each for name, each in blueprint.data.items() if isinstance(each, Table)}
    data = blueprint.data | {
        name: each.model_copy(update=FRAME_FORM) for name, each in tables.items()
    }
    blueprint = blueprint.model_copy(update={"data": data})
    if isinstance(frames, pd.DataFrame):
        write_table(folder / ONLY_TABLE, frames, blueprint, has_header=bool(tables))
        return folder / ONLY_TABLE, blueprint
    files = by_key([table.file for table in tables.values()])
    for key, frame in frames.items():
        name = files.get(str(key).lower(), str(key))
        if not is_inner_path(name):
            message = f"the key `{key}` is not the name of a file"
            raise Refusal(Code.DATA_FORMAT, message, 'call each DataFrame as in "users.csv"')
        if not tables or name in files.values():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                write_table(folder / name, frame, blueprint, has_header=bool(tables))
            except Refusal as refusal:
                raise refusal.at(Span(str(folder / name))) from None
        else:
            (folder / Path(name).name).touch()  # for the message on a misspelt key
    return folder, blueprint


def write_table(path: Path, frame: pd.DataFrame, blueprint: Blueprint, *, has_header: bool) -> None:
    """Columns keep their numbers, and a named index follows them."""
    if frame.columns.nlevels > 1:
        remedy = 'join them, as with `df.columns = df.columns.map("_".join)`'
        raise Refusal(Code.DATA_FORMAT, "the DataFrame has several levels of columns", remedy)
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.assign(**{str(name): frame.index.get_level_values(name) for name in named})
    # A table's reader passes over blank lines, which would shift the predictions.
    if len(blank := np.flatnonzero((frame.isna() | frame.isin([""])).all(axis=1))):
        message = f"row {blank[0]} (from 0) of the DataFrame has no values"
        raise Refusal(Code.DATA_MISSING, message, 'remove it, as with `df.dropna(how="all")`')
    fields = all_fields(blueprint)
    if not any(
        str(label).lower() in ("true", "false") for f in fields for label in f.classes or ()
    ):
        frame = frame.astype(dict.fromkeys(frame.select_dtypes(["bool", "boolean"]), "Int8"))
    # Labels such as 0, 1, 2 would be taken for a row.
    is_named = all(isinstance(s, str) for s in sources(blueprint, fields[0].name))
    has_header |= is_named or any(isinstance(label, str) for label in frame.columns)
    with replacing(path) as file:
        frame.to_csv(file, index=False, header=has_header, lineterminator="\n")
