"""Meshes: each file is a sample, and its vertices are the elements of the spec's set."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array
from gdldsl.data.cells import read_cells
from gdldsl.data.columns import Columns, source_names
from gdldsl.data.cotangents import cotangents
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import LARGEST_NUMBER, Field, only_set, sources
from gdldsl.data.folders import LABEL_WORDS, at_most_one, files_in, plain_name, tables_called
from gdldsl.data.header import below_header
from gdldsl.data.mesh_files import Mesh, read_obj, read_off
from gdldsl.data.ply import read_ply
from gdldsl.data.polygons import sides, triangles, vertex_normals
from gdldsl.data.properties import Properties, joined_edges
from gdldsl.diagnostics import Code, Refusal, Span, error, listing

READERS = {".off": read_off, ".obj": read_obj, ".ply": read_ply}
AREAS = ("area", "mass")
WEIGHTS = ("conductance", "cotangent", "weight")
DERIVED = ("positions", "normals", *AREAS)


def is_mesh(path: Path) -> bool:
    return plain_name(path).suffix in READERS


def read_mesh(path: Path) -> Mesh:
    mesh = READERS[plain_name(path).suffix](path)
    if not len(mesh.positions):
        raise Refusal(Code.DATA_MISSING, "the mesh has no vertices", "fetch or export it again")
    for vertex, _ in np.argwhere(~(np.abs(mesh.positions) <= LARGEST_NUMBER))[:1]:
        message = f"vertex {vertex} (from 0) is not at a finite place"
        raise Refusal(Code.DATA_VALUE, message, "correct or remove it")
    return mesh


def read_meshes(path: Path, blueprint: Blueprint, fields: Sequence[Field]) -> Dataset:
    vertices = only_set(blueprint, "a mesh")
    files = list(filter(is_mesh, files_in(path)))
    tables: dict[str, list[Path]] = {}
    for file in files_in(files[0].parent):
        if plain_name(file).suffix in (".csv", ".tsv"):
            tables.setdefault(plain_name(file).stem, []).append(file)
    own = [field for field in fields if field.rows]
    arrays, notes = _labels(files, blueprint, fields) if len(own) < len(fields) else ({}, [])
    sizes, samples = [], []
    for file in files:
        try:
            mesh = read_mesh(file)
            table = at_most_one(tables.get(plain_name(file).stem, []), "the mesh's table")
            sample, told = _sample(mesh, table, blueprint, vertices, own)
        except Refusal as refusal:
            raise refusal.at(Span(str(file))) from None
        sizes.append(len(mesh.positions))
        samples.append(sample)
        notes += told
    arrays |= {f.name: np.concatenate([sample[f.name] for sample in samples]) for f in own}
    arrays |= {name: joined_edges(sizes, [s[name] for s in samples]) for name in blueprint.edges}
    parents = {vertices: np.arange(len(sizes)).repeat(sizes)}
    return Dataset(
        str(path), blueprint, len(sizes), arrays, parents, notes=tuple(dict.fromkeys(notes))
    )


def _labels(
    files: Sequence[Path], blueprint: Blueprint, fields: Sequence[Field]
) -> tuple[dict[str, Array], list[str]]:
    """The fields on the sample, from a table whose first column names each mesh."""
    path = at_most_one(tables_called(files_in(files[0].parent), LABEL_WORDS), "the labels")
    if not path:
        names = listing(field.name for field in fields if not field.rows)
        remedy = "add `labels.csv`, with a row for each mesh that starts with its file's name"
        raise Refusal(Code.DATA_MISSING, f"no table beside the meshes gives {names}", remedy)
    cells = read_cells(path, spaced=True)
    body = below_header(
        cells, source_names(blueprint, None), {n for f in files for n in (f.name, f.stem)}
    )
    rows_of = defaultdict(list)
    for row, name in enumerate(body.words[body.codes[:, 0]]):
        rows_of[name.lower()].append(row)
    rows = [rows_of[file.name.lower()] or rows_of[plain_name(file).stem] for file in files]
    for file, found in zip(files, rows, strict=True):
        if len(found) != 1:
            message = f"{len(found)} rows start with `{file.name}`"
            raise error(Code.DATA_SHAPE, message, Span(str(path)), "give one row a mesh")
    table = Columns(cells, body, blueprint, None)
    arrays = {name: array[np.ravel(rows)] for name, array in table.read(fields, [0]).items()}
    return arrays, [f"in `{path.name}`, {note}" for note in table.notes]


def _sample(
    mesh: Mesh, table: Path | None, blueprint: Blueprint, vertices: str, fields: Sequence[Field]
) -> tuple[dict[str, Array], list[str]]:
    named = {f: {str(s).casefold() for s in sources(blueprint, f.name)} for f in fields}
    on_vertices, on_edges, edges, notes = _geometry(mesh, set().union(*named.values()), blueprint)
    arrays = dict.fromkeys(blueprint.edges, edges)
    # A target that happens to be called `y` is not the PLY file's coordinate.
    asked = set().union(*(named[field] for field in fields if field.name in blueprint.data))
    on_vertices = {n: v for n, v in on_vertices.items() if n not in {"x", "y", "z"} - asked}
    offered = set(map(str.casefold, on_vertices))
    lacking = [f for f in fields if f.rows == vertices and not named[f] <= offered]
    if table and lacking:
        cells = read_cells(table)
        body = below_header(cells, source_names(blueprint, vertices))
        if len(body) != len(mesh.positions):
            message = f"the file has {len(body)} rows, but the mesh {len(mesh.positions)} vertices"
            raise error(Code.DATA_SHAPE, message, Span(str(table)), "give one row a vertex")
        columns = Columns(cells, body, blueprint, vertices)
        arrays |= columns.read(lacking)
        notes += [f"in the table beside a mesh, {note}" for note in columns.notes]
    levels = {True: Properties("vertex", on_vertices), False: Properties("edge", on_edges)}
    for field in (field for field in fields if field.name not in arrays):
        arrays[field.name] = levels[field.rows == vertices].read(blueprint, field)
    return arrays, notes


def _geometry(
    mesh: Mesh, wanted: set[str], blueprint: Blueprint
) -> tuple[dict[str, Array], dict[str, Array], Array, list[str]]:
    """What the vertices and the edges offer, the edges, and notes."""
    corners, positions = triangles(mesh), mesh.positions
    normals = vertex_normals(positions, corners)
    on_vertices = {"positions": positions, "normals": normals}
    if not normals.any() and (blueprint.edges or wanted.intersection(DERIVED[1:])):
        message = "the mesh has no face with any area, so its vertices have no edges or normals"
        raise Refusal(Code.DATA_MISSING, message, "export its faces too")
    if not normals.any():
        return on_vertices | mesh.properties, {}, np.zeros((2, 0), np.int64), []
    edges, weights, areas = cotangents(positions, corners)
    on_vertices |= dict.fromkeys(AREAS, areas)
    if wanted.isdisjoint(WEIGHTS):
        edges = sides(mesh)
    unused = len(positions) - len(np.unique(corners))
    notes = ["vertices in no face keep their rows, and have no edges"] * bool(unused)
    lengths = np.linalg.norm(positions[edges[0]] - positions[edges[1]], axis=1)
    on_edges = dict.fromkeys(WEIGHTS, weights) | {"length": lengths}
    return on_vertices | mesh.properties, on_edges, edges, notes
