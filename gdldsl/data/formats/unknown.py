"""What to say of a file or folder that no reader takes."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from gdldsl.data.formats.folders import TABLE_SUFFIXES, files_in, plain_name
from gdldsl.diagnostics import Code, Refusal, counted, listing

SAMPLED_FOLDERS = 1000
_PACK = "load them in Python, and give `gdldsl.train` a torch data set, or save an NPZ file"
_PICTURES = """name their folder in the spec's `data` block, as in `FIELD = images(".")`"""
_KINDS = {
    "image": ("png jpg jpeg tif tiff bmp gif webp pgm ppm", _PICTURES),
    "medical scan": ("dcm nii", _PACK),
    "sound file": ("wav flac mp3 ogg", _PACK),
    "saved array": ("npy pt pth pkl pickle h5 hdf5 mat", _PACK),
    "spreadsheet": ("xlsx xls ods", "save the sheet as CSV"),
    "binary table": ("parquet feather arrow", "save it as CSV"),
    "ARFF table": ("arff", "save it as CSV"),
    "structure file": ("cif pdb sdf mol2 traj", "convert to extended XYZ, as `ase convert` does"),
    "STL or glTF mesh": ("stl glb gltf", "export as OFF, OBJ or PLY"),
    "archive": ("zip tar tgz 7z bz2 xz", "unpack it first"),
}
_KIND_OF = {f".{suffix}": kind for kind, (own, _) in _KINDS.items() for suffix in own.split()}


def check_readable(file: Path) -> None:
    if (kind := _KIND_OF.get(plain_name(file).suffix)) and file.exists():
        reader = "this spec" if kind == "image" else "gdlc"
        message = f"{reader} reads no {kind}, which this is by its name"
        raise Refusal(Code.DATA_FORMAT, message, _KINDS[kind][1])


def unknown_folder(folder: Path) -> Refusal:
    files = files_in(folder)
    folders = sorted(path for path in folder.iterdir() if path.is_dir() and path.name[0] != ".")
    inner = [file for path in folders[:SAMPLED_FOLDERS] for file in _below(path)]
    parts = [_described(files)] if files else []
    if folders:
        parts.append(f"{listing(f'{each.name}/' for each in folders)}, with {_described(inner)}")
    kinds = Counter(_KIND_OF.get(plain_name(file).suffix) for file in files + inner)
    remedy = (
        "give a folder with NPZ, NetCDF, XYZ or mesh files, a graph6 file, `nodes.csv` and "
        "`edges.csv`, or the files of the TU format"
    )
    tables = [file for file in files if plain_name(file).suffix in TABLE_SUFFIXES[1:]]
    if kinds and (kind := kinds.most_common(1)[0][0]):
        remedy = _KINDS[kind][1]
    elif tables:
        remedy = f"give a table by its own path, such as `{tables[0]}`; or {remedy}"
    elif folders:
        remedy = f"give the folder that has the data itself, such as `{folders[0]}`"
    held = "; and ".join(parts) or "nothing"
    return Refusal(
        Code.DATA_FORMAT, f"this is no data set that gdlc reads: it holds {held}", remedy
    )


def _below(folder: Path) -> list[Path]:
    """Two levels, as in `train/cat/1.png`."""
    inner = islice((path for path in folder.iterdir() if path.is_dir()), SAMPLED_FOLDERS)
    return [file for path in (folder, *inner) for file in files_in(path)]


def _described(files: Iterable[Path]) -> str:
    suffixes = Counter(plain_name(file).suffix for file in files).most_common(3)
    counts = [
        f"{counted(count, _KIND_OF.get(suffix, 'file'))} (`*{suffix}`)"
        for suffix, count in suffixes
    ]
    return ", ".join(counts) or "no files"
