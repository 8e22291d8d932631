"""Choosing the reader for a path, and the checks that hold for every format."""

import math
from collections.abc import Collection
from pathlib import Path

import numpy as np

from gdldsl.blueprint.field_types import Point
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.moves import Translate
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import input_fields, output_fields
from gdldsl.data.npz import read_npz
from gdldsl.data.table import read_table
from gdldsl.data.tu import read_tu
from gdldsl.data.xyz import is_xyz, read_xyz
from gdldsl.diagnostics import Code, Refusal, Span, error

ROUNDED_SHARE = 0.05


def read_dataset(
    path: Path, blueprint: Blueprint, *, targets: bool = True, bound: Collection[str] = ()
) -> Dataset:
    """Reads an NPZ or XYZ file, a TU folder or a table. Raises GdlError.

    Without `targets`, outputs and masks are not looked at. `bound` names the fields whose source
    the user gave for this very file, so that no other may stand in for it.
    """
    fields = input_fields(blueprint) + (output_fields(blueprint) if targets else [])
    try:
        if path.is_dir():
            dataset = read_tu(path, blueprint, fields)
        elif path.suffix.lower() == ".npz":
            dataset = read_npz(path, blueprint, fields, bound)
        elif is_xyz(path):
            dataset = read_xyz(path, blueprint, fields)
        else:
            dataset = read_table(path, blueprint, fields)
        _check_edges_stay_in_samples(dataset)
    except Refusal as refusal:
        raise refusal.at(Span(str(path))) from None
    except OSError as failure:
        raise error(
            Code.FILE,
            f"cannot read the data: {failure.strerror or failure}",
            Span(str(failure.filename or path)),
            "give the path of an NPZ, XYZ, CSV or TSV file, or a TU folder",
        ) from None
    except MemoryError:
        message = "the data does not fit in memory"
        raise error(Code.LIMIT, message, Span(str(path)), "use a part of it") from None
    _check_phases_survive(dataset)
    return dataset


def _check_phases_survive(dataset: Dataset) -> None:
    """Far from 0, float32 rounds a point by a good part of the lattice's step."""
    moves = (move for line in dataset.blueprint.symmetries for move in line.moves)
    for move in (move for move in moves if isinstance(move, Translate) and move.by):
        step = math.hypot(*move.by or ())
        for field in dataset.blueprint.inputs:
            if field.typed.type == Point(space=move.domain):
                farthest = float(np.abs(dataset.dense(field.name), dtype=float).max(initial=0))
                if farthest * float(np.finfo(np.float32).eps) > ROUNDED_SHARE * step:
                    raise error(
                        Code.DATA_VALUE,
                        f"`{field.name}` reaches {farthest:.3g}, where float32 cannot tell its "
                        f"place within a step of {step:g}",
                        Span(dataset.path),
                        "subtract a multiple of the step from it, which the symmetry allows",
                    )


def _check_edges_stay_in_samples(dataset: Dataset) -> None:
    for name, edges in dataset.blueprint.edges.items():
        at_target = dataset.sample_of[edges.ends[1]][dataset.dense(name)[1]]
        at_source = dataset.sample_of[name]
        for edge in np.flatnonzero(at_source != at_target)[:1]:
            raise Refusal(
                Code.DATA_VALUE,
                f"edge {edge} of `{name}` joins sample {at_source[edge]} to sample "
                f"{at_target[edge]} (all counted from 0)",
                "number the elements over the whole data set, not within each sample",
            )
