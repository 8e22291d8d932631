"""A folder of pictures, for a spec whose fields have the source `images`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.sources import Images
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import ROLES, Dataset
from gdldsl.data.fields import Field
from gdldsl.data.formats.folders import LABEL_WORDS, files_in, tables_called
from gdldsl.data.formats.images.files import (
    Picture,
    counted_files,
    is_picture,
    matched,
    pictures_in,
)
from gdldsl.data.formats.images.labels import (
    PictureIds,
    is_folder,
    label_table,
    labels_among,
    no_labels,
    read_folders,
    rows_of_pictures,
)
from gdldsl.data.formats.images.stacks import Stacker
from gdldsl.data.formats.tables.index_files import read_split, states_split
from gdldsl.data.formats.tables.role_columns import Roles, as_masks, first_clash
from gdldsl.data.record import Record, Recorder
from gdldsl.diagnostics import Code, Refusal, Span, error


def is_picture_data(blueprint: Blueprint, file: Path) -> bool:
    return is_picture(file) or states_split(file) or bool(tables_called([file], LABEL_WORDS))


def read_images(
    path: Path, blueprint: Blueprint, fields: Sequence[Field], recorder: Recorder
) -> Dataset:
    """The samples are the pictures of the first input that has any."""
    pictured = {f: s for f in fields if isinstance(s := blueprint.data.get(f.name), Images)}
    samples, paths, notes, strays = _paired(path, blueprint, pictured, recorder.targets)
    stacker = Stacker(path, recorder)
    arrays = {f.name: stacker.read(f, source, paths[f]) for f, source in pictured.items()}
    notes += stacker.notes
    for change, files in stacker.decoder.changes.items():
        notes.append(f"{change}: {counted_files(list(dict.fromkeys(files)), path, 'picture')}")
    for field in (field for field in fields if is_folder(blueprint, field.name)):
        arrays[field.name], more = read_folders(samples, field, recorder)
        notes += more

    ids = PictureIds(path, samples)
    beside = [file for file in files_in(path) if not is_picture(file)]
    in_table = [field for field in fields if field.name not in arrays]
    outputs = [field for field in fields if field.is_target]
    roles = dict.fromkeys((output.name for output in outputs), _roles_by_folder(samples))
    labels = labels_among(beside, bool(in_table))
    if in_table and not labels:
        raise no_labels(blueprint, in_table[0])
    if labels and (in_table or outputs):
        table = label_table(labels, ids, blueprint, recorder)
        if in_table or table.role_columns():
            key, rows = rows_of_pictures(table, ids)
            arrays |= {name: values[rows] for name, values in table.read(in_table, [key]).items()}
            roles = {o.name: _joined(roles[o.name], table.roles(o, rows), ids) for o in outputs}
            notes += table.told
    stating = [file for file in beside if file != labels and states_split(file)]
    for output in outputs:
        roles[output.name], more = read_split(stating, ids, output.name, roles[output.name])
        notes += more
    if skipped := [file for file in strays if file != labels and file not in stating]:
        notes.append(f"reading skips {counted_files(skipped, path, 'file')}")
    masks, more = as_masks(roles)
    return Dataset(
        str(path),
        blueprint,
        len(samples),
        arrays,
        shapes=_shapes(blueprint, stacker, len(samples)),
        masks=masks,
        notes=tuple(dict.fromkeys([*notes, *more])),
        record=Record(pictures=stacker.formats),
        ids={None: np.array(ids.names, dtype=object)},
    )


def _paired(
    root: Path, blueprint: Blueprint, pictured: dict[Field, Images], has_targets: bool
) -> tuple[list[Picture], dict[Field, list[Path | None]], list[str], list[Path]]:
    """The samples, each field's file for each, notes, and the files that are not read."""
    folders = list(dict.fromkeys(source.folder for source in pictured.values()))
    is_only = len(folders) == 1 and (not has_targets or root.resolve().name == folders[0])
    found = {folder: pictures_in(root, folder, is_only) for folder in folders}
    if "." in found:  # which holds the folders of the other sources too
        others = {s.folder.casefold() for s in blueprint.data.values() if isinstance(s, Images)}
        own = [each for each in found["."][0] if each.folder.casefold() not in others]
        found["."] = own or found["."][0], found["."][1]
    samples, notes = found[folders[0]][0], []
    paths: dict[Field, list[Path | None]] = {}
    for field, source in pictured.items():
        if source.folder == folders[0]:
            paths[field] = [sample.path for sample in samples]
            continue
        paths[field], spare = matched(samples, found[source.folder][0])
        alone = [each.path for each, at in zip(samples, paths[field], strict=True) if not at]
        if alone and (len(alone) == len(samples) or not field.is_target):
            message = f"`{source.folder}` has no picture with this one's stem, for `{field.name}`"
            example = f", unlike `{spare[0].name}`" if spare else ""
            remedy = f"give the pictures of one sample the same name up to the suffix{example}"
            raise error(Code.DATA_MISSING, message, Span(str(alone[0])), remedy)
        if alone:
            notes.append(
                f"`{source.folder}` has nothing for {counted_files(alone, root, 'picture')}"
            )
        if spare:
            notes.append(
                f"`{folders[0]}` has nothing for {counted_files(spare, root, 'unused picture')}"
            )
    return samples, paths, notes, [file for _, strays in found.values() for file in strays]


def _roles_by_folder(samples: Sequence[Picture]) -> Roles:
    """A role that all have divides nothing."""
    roles = np.array([sample.role for sample in samples])
    return {role: roles == role for role in ROLES if role in roles and (roles != role).any()}


def _joined(by_folder: Roles, in_table: Roles, ids: PictureIds) -> Roles:
    if clash := first_clash(by_folder, in_table):
        message = f"by its folder and the table, `{ids.names[clash[0]]}` {clash[1]}"
        raise Refusal(Code.DATA_SPLIT, message, "state the split in one place")
    return by_folder | in_table


def _shapes(blueprint: Blueprint, stacker: Stacker, samples: int) -> dict[str, Array]:
    return {
        grid: np.tile(stacker.firsts[grid][0], (samples, 1)) for grid in blueprint.any_size_grids
    }
