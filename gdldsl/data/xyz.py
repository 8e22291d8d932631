"""Extended XYZ: each frame is a sample, and its atoms are the elements of the spec's set."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gdldsl.blueprint.derivatives import Stress
from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field, how_to_bind, sources
from gdldsl.data.folders import plain_name
from gdldsl.data.frames import Frame, is_flat, read_frames, volume
from gdldsl.data.xyz_fields import canonical, frame_field, numbers
from gdldsl.diagnostics import Code, Refusal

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


def read_xyz(path: Path, blueprint: Blueprint, fields: Sequence[Field]) -> Dataset:
    check_atomic(blueprint)
    frames, notes = read_frames(path), []
    names = {field.name: _names(frames, blueprint, field) for field in fields}
    check_cells(frames, {n for f in fields if not f.is_target for n in names[f.name]})
    if any("stress" in names[field.name] for field in fields):
        is_derived = any(isinstance(stage.operation, Stress) for stage in blueprint.stages)
        if converted := sum(_offer_stress(frame, is_derived) for frame in frames):
            notes.append(f"`stress` is read as -virial / volume in {converted} frames")
    arrays = {}
    for field in fields:
        values = np.concatenate([frame_field(frame, field, names[field.name]) for frame in frames])
        arrays[field.name] = values.astype(field.stored_type, copy=False)
        lacking = sum(not set(names[field.name]) <= f.offered(field.rows).keys() for f in frames)
        if lacking:
            notes.append(f"{lacking} of {len(frames)} frames have no target for `{field.name}`")
    owners = np.arange(len(frames)).repeat([len(frame.atoms) for frame in frames])
    parents = dict.fromkeys(blueprint.sets, owners)
    return Dataset(str(path), blueprint, len(frames), arrays, parents, notes=tuple(notes))


def _names(frames: Sequence[Frame], blueprint: Blueprint, field: Field) -> list[str]:
    """The properties that hold `field`, each of which some frame has."""
    own = dict.fromkeys(name for frame in frames for name in frame.own)
    columns = dict.fromkeys(name for frame in frames for name in frame.columns)
    own |= dict.fromkeys(["stress"] if "virial" in own else [])
    offered = columns if field.rows else own
    names = [canonical(str(source), offered) for source in sources(blueprint, field.name)]
    for name in (name for name in names if name not in offered):
        # All of them: `listing` would cut off the one that is looked for.
        per_atom, per_frame = (", ".join(f"`{n}`" for n in each) for each in (columns, own))
        raise Refusal(
            Code.DATA_MISSING,
            f"no {'atom' if field.rows else 'frame'} has a property `{name}` for `{field.name}`; "
            f"the atoms have {per_atom}; the frames have {per_frame}",
            how_to_bind(field, name, offered),
        )
    return names


def check_cells(frames: Sequence[Frame], read: set[str]) -> None:
    for frame in (frame for frame in frames if frame.atoms.pbc.any()):
        if "positions" in read and "cell" not in read:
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


def _offer_stress(frame: Frame, is_derived: bool) -> bool:
    """Sets the frame's `stress`, with ASE's sign. Returns whether that came from its virial."""
    box: Array = frame.atoms.cell.array
    # The file's volume includes any vacuum along open axes, which `stress(...)` cannot know.
    wanted = volume(frame.own["cell"] if is_derived else box)
    if "stress" in frame.own:
        frame.own["stress"] = numbers(frame, "stress", frame.own["stress"]) * (volume(box) / wanted)
    elif "virial" in frame.own:
        frame.own["stress"] = -numbers(frame, "virial", frame.own["virial"]) / wanted
        return True
    return False
