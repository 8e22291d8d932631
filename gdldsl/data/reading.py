"""Choosing the reader for a path, and the checks that hold for every format."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gdldsl.blueprint.field_types import Point
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.moves import Translate
from gdldsl.data.adjacency import is_adjacency_lists, read_adjacency_lists
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field, input_fields, output_fields
from gdldsl.data.folders import files_in
from gdldsl.data.graph6 import is_graph6, read_graph6
from gdldsl.data.meshes import is_mesh, read_meshes
from gdldsl.data.node_folder import is_node_folder, read_node_folder
from gdldsl.data.npz import read_npz
from gdldsl.data.structure import check_structure
from gdldsl.data.table import read_table
from gdldsl.data.tu import is_tu, read_tu
from gdldsl.data.xyz import is_xyz, read_xyz
from gdldsl.diagnostics import Code, Refusal, Span, error

ROUNDED_SHARE = 0.05


def read_dataset(
    path: Path,
    blueprint: Blueprint,
    *,
    targets: bool = True,
    bound: Collection[str] = (),
    wide: bool = False,
) -> Dataset:
    """Reads a file or folder in any format of docs/data.md. Raises GdlError.

    Without `targets`, outputs and masks are not looked at. `bound` names the fields whose source
    the user gave for this very file, so that no other may stand in for it. `wide` reads for a
    model in float64.
    """
    fields = input_fields(blueprint) + (output_fields(blueprint) if targets else [])
    is_npz = path.suffix.lower() == ".npz" and not path.is_dir()
    precise = _precise_targets(path, blueprint, is_npz)
    widened = frozenset(f.name for f in fields if wide and not f.classes) - precise
    fields = [replace(f, is_precise=f.name in precise, is_wide=f.name in widened) for f in fields]
    try:
        if is_npz:
            dataset = read_npz(path, blueprint, fields, bound)
        else:
            dataset = _reader(path, blueprint)(path, blueprint, fields)
        dataset = replace(dataset, widened=widened)
        _check_edges_stay_in_samples(dataset)
        check_structure(dataset)
    except Refusal as refusal:
        raise refusal.at(Span(str(path))) from None
    except OSError as failure:
        raise error(
            Code.FILE,
            f"cannot read the data: {failure.strerror or failure}",
            Span(str(failure.filename or path)),
            "give the path of a table, an NPZ, XYZ, graph6 or mesh file, or a folder of graphs",
        ) from None
    except MemoryError:
        message = "the data does not fit in memory"
        raise error(Code.LIMIT, message, Span(str(path)), "use a part of it") from None
    _check_phases_survive(dataset)
    return dataset


def _precise_targets(path: Path, blueprint: Blueprint, is_npz: bool) -> set[str]:
    """Those that may have large offsets, such as an energy. Runs' checksums depend on the rule."""
    if is_npz and any(isinstance(field.typed.type, Point) for field in blueprint.inputs):
        return {output.name for output in blueprint.outputs if not output.site.domains}
    return {output.name for output in blueprint.outputs if is_xyz(path)}


def _reader(
    path: Path, blueprint: Blueprint
) -> Callable[[Path, Blueprint, Sequence[Field]], Dataset]:
    if not path.is_dir() and is_xyz(path):
        return read_xyz
    files = files_in(path)
    if path.is_dir() and any(map(is_tu, files)):
        return read_tu
    if any(map(is_mesh, files)):
        return read_meshes
    if any(map(is_graph6, files)):
        return read_graph6
    if path.is_dir() and is_node_folder(path, blueprint):
        return read_node_folder
    if blueprint.sets and any(map(is_adjacency_lists, files)):
        return read_adjacency_lists
    return read_tu if path.is_dir() else read_table


def _check_phases_survive(dataset: Dataset) -> None:
    """Far from 0, float32 rounds a point by a good part of the lattice's step."""
    moves = (move for line in dataset.blueprint.symmetries for move in line.moves)
    for move in (move for move in moves if isinstance(move, Translate) and move.by):
        step = math.hypot(*move.by or ())
        for field in dataset.blueprint.inputs:
            if field.typed.type == Point(space=move.domain):
                farthest = float(np.abs(dataset.dense(field.name), dtype=float).max(initial=0))
                number = np.finfo("float64" if field.name in dataset.widened else "float32")
                if farthest * float(number.eps) > ROUNDED_SHARE * step:
                    raise error(
                        Code.DATA_VALUE,
                        f"`{field.name}` reaches {farthest:.3g}, where {number.dtype} cannot tell "
                        f"its place within a step of {step:g}",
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
