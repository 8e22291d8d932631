"""A pandas DataFrame as the text of a table, so that both are read by the same rules."""

from pathlib import Path

import numpy as np
import pandas as pd

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.fields import input_fields, output_fields, sources
from gdldsl.diagnostics import Code, Refusal
from gdldsl.files import replacing


def write_table(path: Path, frame: pd.DataFrame, blueprint: Blueprint) -> None:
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
    fields = [*input_fields(blueprint), *output_fields(blueprint)]
    if not any(
        str(label).lower() in ("true", "false") for f in fields for label in f.classes or ()
    ):
        frame = frame.astype(dict.fromkeys(frame.select_dtypes(["bool", "boolean"]), "Int8"))
    # Labels such as 0, 1, 2 would be taken for a row.
    is_named = all(isinstance(s, str) for s in sources(blueprint, fields[0].name))
    has_header = is_named or any(isinstance(label, str) for label in frame.columns)
    with replacing(path) as file:
        frame.to_csv(file, index=False, header=has_header, lineterminator="\n")
