"""Writing predictions as NPZ, CSV or TSV."""

import io
import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from gdldsl.blueprint.base import Label
from gdldsl.data.dataset import Array
from gdldsl.data.fields import Field
from gdldsl.diagnostics import Code, Span, error, listing
from gdldsl.files import write_whole

SEPARATORS = {".csv": ",", ".tsv": "\t"}
FORMULA_STARTS = ("=", "+", "-", "@")


def check_destination(path: Path, outputs: Sequence[Field], data: Path) -> None:
    """Raises GdlError unless `path` names a format that can hold `outputs`, and is not `data`."""
    if os.path.exists(path) and os.path.exists(data) and path.samefile(data):
        message = "the predictions would replace the data"
        raise error(Code.ARGUMENT, message, Span(str(path)), "give `-o` another file")
    suffix = path.suffix.lower()
    if suffix != ".npz" and suffix not in SEPARATORS:
        message = "the file's name does not say which format to write"
        raise error(Code.ARGUMENT, message, Span(str(path)), "end it in `.npz`, `.csv` or `.tsv`")
    if suffix in SEPARATORS and len({output.rows for output in outputs}) > 1:
        raise error(
            Code.ARGUMENT,
            f"{listing(output.name for output in outputs)} have different rows, so they do not "
            "fit in one table",
            Span(str(path)),
            "write an NPZ file: end the name in `.npz`",
        )


def write_predictions(path: Path, outputs: Sequence[Field], values: Mapping[str, Array]) -> None:
    """`values` are in the model's layout, with probabilities in place of logits."""
    separator = SEPARATORS.get(path.suffix.lower())
    write_whole(path, _table(outputs, values, separator) if separator else _npz(outputs, values))


def _npz(outputs: Sequence[Field], values: Mapping[str, Array]) -> bytes:
    arrays = dict(values)
    for output in outputs:
        if output.classes:
            arrays[output.name] = values[output.name].argmax(output.class_axis)
            arrays[f"{output.name}.probabilities"] = values[output.name]
    content = io.BytesIO()
    # `numpy.savez` takes names as keywords, and an output may be called `file`.
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return content.getvalue()


def _table(outputs: Sequence[Field], values: Mapping[str, Array], separator: str) -> bytes:
    frames, probabilities = [], []
    for output in outputs:
        array = values[output.name]
        names = [output.name + "".join(f"[{i}]" for i in at) for at in np.ndindex(output.shape)]
        if output.classes:
            highest = array.max(output.class_axis).reshape(-1, output.size)
            probabilities.append(pd.DataFrame(highest, columns=[f"{n}.probability" for n in names]))
            labels = np.array([_inert(label) for label in output.classes], dtype=object)
            array = labels[array.argmax(output.class_axis)]
        frames.append(pd.DataFrame(array.reshape(-1, output.size), columns=names))
    table = pd.concat([*frames, *probabilities], axis=1)
    # With CRLF as the line end, a cell that holds either character is quoted.
    return table.to_csv(sep=separator, index=False, lineterminator="\r\n").encode()


def _inert(label: Label) -> Label:
    """`label`, behind an apostrophe where a spreadsheet would run it as a formula."""
    if isinstance(label, str) and label.lstrip().startswith(FORMULA_STARTS):
        return f"'{label}"
    return label
