"""Frames of atoms as a data set: each is a sample, and its atoms are the elements of the set."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gdldsl.blueprint.field_types import Point
from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field, how_to_bind, sources
from gdldsl.data.formats.atoms.comment_line import Unreadable
from gdldsl.data.formats.atoms.frame_weights import OF_VIRIALS, frame_weight, weight_words
from gdldsl.data.formats.atoms.frames import (
    Frame,
    frame_of,
    is_flat,
    periodic_cell,
    read_frames,
    volume,
)
from gdldsl.data.formats.atoms.stresses import check_stresses, derived_stresses, is_virial
from gdldsl.data.formats.atoms.xyz_fields import (
    absent_rows,
    canonical,
    declares,
    frame_annotation,
    frame_field,
    spellings,
)
from gdldsl.data.formats.folders import files_in, plain_name
from gdldsl.data.record import Record
from gdldsl.diagnostics import Code, Refusal, listing

if TYPE_CHECKING:
    from ase import Atoms

SUFFIXES = (".xyz", ".extxyz")


def is_xyz(path: Path) -> bool:
    return plain_name(path).suffix in SUFFIXES


def check_atomic(blueprint: Blueprint) -> None:
    if len(blueprint.sets) != 1 or blueprint.edges or blueprint.any_size_grids:
        raise Refusal(
            Code.DATA_FORMAT,
            "atoms fill a spec with one set, and with no edges or grid of any size",
            "find neighbours with `radius`, or give the data as an NPZ file",
        )


def read_xyz(
    path: Path, blueprint: Blueprint, fields: Sequence[Field], files: Sequence[Path] = ()
) -> Dataset:
    """An extended XYZ file; of a folder, these `files`, or all in the order of their names."""
    check_atomic(blueprint)
    files = files or list(filter(is_xyz, files_in(path)))
    frames, notes = [], []
    for file in files:
        own = read_frames(file)
        if len(files) > 1 and (spare := _spare_atoms(own, blueprint, fields)):
            own = [frame for frame in own if frame.atoms.symbols[0] not in spare]
            notes.append(f"`{file.name}` is read without {listing(spare)}, which the spec lacks")
        frames += own
    dataset = dataset_of(frames, str(path), blueprint, fields)
    return replace(dataset, notes=(*notes, *dataset.notes))


def _spare_atoms(
    frames: Sequence[Frame], blueprint: Blueprint, fields: Sequence[Field]
) -> list[str]:
    """The undeclared elements of a file of isolated atoms, which often serves several data sets."""
    if any(len(frame.atoms) != 1 for frame in frames) or not any(f.is_target for f in fields):
        return []
    spare = (
        frame.atoms.symbols[0]
        for field in fields
        if field.rows and field.classes and list(sources(blueprint, field.name)) == ["species"]
        for frame in frames
        if not declares(field, frame.atoms.symbols[0], int(frame.atoms.numbers[0]))
    )
    return list(dict.fromkeys(spare))


def read_atoms(
    images: Iterable["Atoms"], name: str, blueprint: Blueprint, fields: Sequence[Field]
) -> Dataset:
    """ASE's atoms, with their `info`, `arrays` and results. Errors call them `name[index]`."""
    check_atomic(blueprint)
    frames = [frame_of(atoms, f"{name}[{index}]") for index, atoms in enumerate(images)]
    return dataset_of(frames, name, blueprint, fields)


def dataset_of(
    frames: Sequence[Frame], path: str, blueprint: Blueprint, fields: Sequence[Field]
) -> Dataset:
    if not frames:
        raise Refusal(Code.DATA_MISSING, "the data holds no frames", "add at least one")
    check_stresses(blueprint, fields, are_frames=True)
    names = {field.name: _names(frames, blueprint, field) for field in fields}
    _check_cells(frames, blueprint, {n for f in fields if not f.is_target for n in names[f.name]})
    arrays, weights = {}, {}
    notes: list[str] = []
    for field in fields:
        if field.is_annotation:
            arrays[field.name] = frame_annotation(frames, field.name, names[field.name])
            continue
        values, factors = _read(frames, blueprint, field, names[field.name], notes)
        arrays[field.name] = values.astype(field.stored_type, copy=False)
        if not np.isin(factors, (0, 1)).all():
            weights[field.name] = factors
    owners = np.arange(len(frames)).repeat([len(frame.atoms) for frame in frames])
    return Dataset(
        path,
        blueprint,
        len(frames),
        arrays,
        parents=dict.fromkeys(blueprint.sets, owners),
        notes=tuple(notes),
        record=Record(sources={name: tuple(own) for name, own in names.items()}),
        weights=weights,
        config_types=np.array(list(map(_config_type, frames)), dtype=object),
    )


def _config_type(frame: Frame) -> str:
    value = frame.own.get(canonical("config_type", frame.own), "")
    return "" if isinstance(value, Unreadable) else " ".join(map(str, np.ravel(value)))


def _read(
    frames: Sequence[Frame],
    blueprint: Blueprint,
    field: Field,
    names: Sequence[str],
    notes: list[str],
) -> tuple[Array, Array]:
    """The rows of `field`, and each frame's weight. Adds to `notes`."""
    is_derived, is_stated = (
        field.name in derived_stresses(blueprint),
        is_virial(blueprint, field.name),
    )
    words = weight_words(blueprint, field.name) if field.is_target else []
    keys = zip(*(spellings(frames, field.rows, name) for name in names), strict=True)
    virials = spellings(frames, None, "virial") if _is_plain_stress(field, names) else []
    blocks, weights, stood_in = [], np.ones(len(frames)), 0
    for index, (frame, own) in enumerate(zip(frames, keys, strict=True)):
        stands_in = bool(virials) and own[0] not in frame.own and virials[index] in frame.own
        from_virial = is_stated or stands_in
        if field.is_target:
            weights[index] = frame_weight(frame, [*OF_VIRIALS, *words] if from_virial else words)
        if not weights[index]:
            blocks.append(absent_rows(frame, field))
            continue
        values = frame_field(frame, field, [virials[index]] if stands_in else own)
        if from_virial or is_derived:
            # The frame's volume includes any vacuum along open axes, which `stress` cannot know.
            box = frame.atoms.cell.array
            wanted = volume(periodic_cell(frame.atoms) if is_derived else box)
            values = values * ((-1 if from_virial else volume(box)) / wanted)
        blocks.append(values)
        stood_in += stands_in
    if stood_in:
        notes.append(f"`{field.name}` is read as -virial / volume in {stood_in} frames")
    if count := np.count_nonzero(weights == 0):
        notes.append(f"{count} of {len(frames)} frames have the weight 0 for `{field.name}`")
    return np.concatenate(blocks), weights


def _is_plain_stress(field: Field, names: Sequence[str]) -> bool:
    """Whether a frame's `virial` can stand in."""
    return not field.rows and not field.classes and [n.casefold() for n in names] == ["stress"]


def _names(frames: Sequence[Frame], blueprint: Blueprint, field: Field) -> list[str]:
    """The properties that hold `field`, each of which some frame has in some letter case."""
    own = dict.fromkeys(name for frame in frames for name in frame.own)
    columns = dict.fromkeys(name for frame in frames for name in frame.columns)
    offered = columns if field.rows else own
    names = [canonical(str(source), offered) for source in sources(blueprint, field.name)]
    folded = {name.casefold() for name in offered}
    if "virial" in folded and _is_plain_stress(field, names):
        return names
    if lacking := [name for name in names if name.casefold() not in folded]:
        # All of them: `listing` would cut off the one that is looked for.
        per_atom, per_frame = (", ".join(f"`{n}`" for n in each) for each in (columns, own))
        raise Refusal(
            Code.DATA_MISSING,
            f"no {'atom' if field.rows else 'frame'} has a property `{lacking[0]}` for "
            f"`{field.name}`; the atoms have {per_atom}; the frames have {per_frame}",
            how_to_bind(field, lacking[0], offered),
        )
    return names


def _check_cells(frames: Sequence[Frame], blueprint: Blueprint, read: set[str]) -> None:
    """`read` has the properties that the inputs come from."""
    has_points = any(isinstance(f.typed.type, Point) and f.site.rows for f in blueprint.inputs)
    for frame in (frame for frame in frames if frame.atoms.pbc.any()):
        if (has_points or "positions" in read) and "cell" not in read:
            raise frame.fault(
                Code.DATA_VALUE,
                "these atoms are periodic, but the spec reads no cell, so it would miss the "
                "neighbours across the boundary",
                "add `input cell: vector(SPACE)[3]` and `radius(..., cell=cell)`; for a molecule "
                'in a box, set pbc="F F F"',
            )
        if not np.isfinite(frame.own["cell"]).all() or is_flat(frame.atoms):
            message = "these atoms are periodic, but their lattice vectors are missing or dependent"
            raise frame.fault(Code.DATA_VALUE, message, "correct the `Lattice` or the `pbc`")
