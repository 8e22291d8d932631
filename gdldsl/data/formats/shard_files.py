"""Which files of a folder are shards of one data set."""

from collections.abc import Sequence
from pathlib import Path

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.fields import sources
from gdldsl.data.formats.folders import files_in, in_natural_order
from gdldsl.data.formats.graphs.graph6 import is_graph6
from gdldsl.data.formats.graphs.node_folder import is_node_folder
from gdldsl.data.formats.graphs.tu import is_tu
from gdldsl.data.formats.meshes.reader import is_mesh
from gdldsl.data.formats.npz.archive import array_names
from gdldsl.data.formats.sourced import sourced_format
from gdldsl.diagnostics import Code, Span, error, listing


def shard_files(path: Path, blueprint: Blueprint) -> list[Path]:
    """The NPZ files of a folder, `2` before `10`; none if the data is in another format."""
    files = files_in(path) if path.is_dir() else []
    shards = [file for file in files if file.suffix.lower() == ".npz"]
    is_other = any(is_tu(file) or is_mesh(file) or is_graph6(file) for file in files)
    if not shards or is_other or sourced_format(blueprint):
        return []
    # A file such as `node_names.txt` does not make a node table of a folder of shards.
    held, needed = array_names(shards[0]), [*(f.name for f in blueprint.inputs), *blueprint.edges]
    is_data = all(name in held or sources(blueprint, name)[0] in held for name in needed)
    if is_node_folder(path, blueprint) and not (is_data and len(shards) > 1):
        return []
    return in_natural_order(shards)


def series_file(path: Path, files: Sequence[Path]) -> Path:
    """The only one of the `files` at `path`. Raises GdlError if there are several."""
    if len(files) > 1:
        message = f"a series is read from one file, and here are {listing(f.name for f in files)}"
        remedy = "name one of them, or join their trajectories along the first axis"
        raise error(Code.DATA_FORMAT, message, Span(str(path)), remedy)
    return files[0] if files else path
