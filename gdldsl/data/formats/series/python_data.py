"""A series from Python, written as the files that its spec reads."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.series import framings
from gdldsl.blueprint.series_sources import Frames
from gdldsl.data.formats.folders import by_key
from gdldsl.data.formats.npz.archive import write_arrays
from gdldsl.data.formats.npz.samples import as_array
from gdldsl.data.formats.series.files import named_files, series_files
from gdldsl.diagnostics import Code, Refusal, listing
from gdldsl.files import replacing, write_whole

FORMS = "give a path, a DataFrame, an array, or a dict of these by the names in the `data` block"


def write_series(folder: Path, source: Any, blueprint: Blueprint) -> tuple[Path, Blueprint]:
    """Where to read `source`, and the spec with the form in which it is written.

    A key is the name of an array, or of a file with or without its suffix. Text is a text's.
    """
    names = list(dict.fromkeys(n for own in framings(blueprint).values() for n in own.series))
    if isinstance(source, pd.DataFrame | pd.Series) and not series_files(blueprint):
        _write_table(path := folder / "table.csv", source)
        return path, blueprint
    if not isinstance(source, Mapping):
        if not hasattr(source, "shape") or len(names) > 1:
            message = f"a {type(source).__name__} cannot be the series {listing(names)}"
            raise Refusal(Code.DATA_FORMAT, message, FORMS)
        source = {names[0]: source}
    files = by_key(named_files(blueprint))
    arrays, headed = {}, {}
    for key, value in source.items():
        if not (name := files.get(str(key).lower())):
            arrays[str(key)] = _array(key, value)
            continue
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(value, str):
            write_whole(folder / name, value.encode())
        else:
            headed[name] = isinstance(value, pd.DataFrame | pd.Series)
            _write_table(folder / name, value if headed[name] else _array(key, value))
    data = {
        field: each.model_copy(update={"header": headed.get(each.names[0], each.header)})
        for field, each in blueprint.data.items()
        if isinstance(each, Frames)
    }
    blueprint = blueprint.model_copy(update={"data": blueprint.data | data})
    if series_files(blueprint):
        return folder, blueprint
    with replacing(folder / "arrays.npz") as file:
        write_arrays(file, arrays)
    return folder / "arrays.npz", blueprint


def _array(key: object, value: Any) -> Any:
    array = as_array(value)
    if array.dtype == object:
        raise Refusal(Code.DATA_FORMAT, f"`{key}` is no array of numbers or text", FORMS)
    return array


def _write_table(path: Path, values: Any) -> None:
    """An index is a column if it has a name, or holds times or labels."""
    is_frame = isinstance(values, pd.DataFrame | pd.Series)
    frame = pd.DataFrame(values if is_frame else values.reshape(len(values), -1))
    is_timed = isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex)
    if isinstance(frame.index, pd.PeriodIndex):
        frame = frame.to_timestamp()
    has_index = is_timed or any(frame.index.names) or frame.index.equals(frame.columns)
    label = frame.index.name or ("time" if is_timed else None)
    with replacing(path) as file:
        frame.astype(dict.fromkeys(frame.select_dtypes("bool"), "int8")).to_csv(
            file, index=is_frame and has_index, index_label=label, header=is_frame, na_rep="NaN"
        )
