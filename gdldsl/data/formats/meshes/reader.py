"""Meshes: each file is a sample, and its vertices are the elements of the spec's set."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array, first_true
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import LARGEST_NUMBER, Field, only_set, sources
from gdldsl.data.formats.folders import files_in, plain_name
from gdldsl.data.formats.meshes.cotangents import cotangents
from gdldsl.data.formats.meshes.mesh_files import Mesh, read_obj, read_off
from gdldsl.data.formats.meshes.mesh_tables import VertexTables, read_labels
from gdldsl.data.formats.meshes.ply import read_ply
from gdldsl.data.formats.meshes.polygons import sides, triangles, vertex_normals
from gdldsl.data.formats.properties import Properties, joined_edges
from gdldsl.data.formats.tables.role_columns import as_masks
from gdldsl.data.record import Recorder
from gdldsl.diagnostics import Code, Refusal, Span

READERS = {".off": read_off, ".obj": read_obj, ".ply": read_ply}
AREAS = ("area", "mass")
WEIGHTS = ("conductance", "cotangent", "weight")
SYNONYMS = {"positions": ["x", "y", "z"]} | {n: [own[0]] for own in (AREAS, WEIGHTS) for n in own}
DERIVED = ("positions", "normals", *AREAS)


def is_mesh(path: Path) -> bool:
    return plain_name(path).suffix in READERS


def read_mesh(path: Path) -> Mesh:
    mesh = READERS[plain_name(path).suffix](path)
    if not len(mesh.positions):
        raise Refusal(Code.DATA_MISSING, "the mesh has no vertices", "fetch or export it again")
    if at := first_true(~(np.abs(mesh.positions) <= LARGEST_NUMBER)):
        vertex, _ = at
        message = f"vertex {vertex} (from 0) is not at a finite place"
        raise Refusal(Code.DATA_VALUE, message, "correct or remove it")
    return mesh


def read_meshes(
    path: Path, blueprint: Blueprint, fields: Sequence[Field], recorder: Recorder
) -> Dataset:
    vertices = only_set(blueprint, "a mesh")
    files = list(filter(is_mesh, files_in(path)))
    tables = VertexTables(files[0].parent, blueprint, vertices, recorder)
    own = [field for field in fields if field.rows]
    arrays, stated, notes = read_labels(path, files, blueprint, fields, recorder)
    sizes, samples = [], []
    for file in files:
        try:
            mesh = read_mesh(file)
            sample, lacking, told = _sample(mesh, tables.has(file), blueprint, vertices, own)
            tables.add(file, len(mesh.positions), lacking)
        except Refusal as refusal:
            raise refusal.at(Span(str(file))) from None
        recorder.sources |= {f.name: _parts(blueprint, f) for f in own if f not in lacking}
        sizes.append(len(mesh.positions))
        samples.append(sample)
        notes += told
    for sample, more in zip(samples, tables.read(own), strict=True):
        sample |= more
    arrays |= {f.name: np.concatenate([sample[f.name] for sample in samples]) for f in own}
    arrays |= {name: joined_edges(sizes, [s[name] for s in samples]) for name in blueprint.edges}
    parents = {vertices: np.arange(len(sizes)).repeat(sizes)}
    names = np.array([file.name for file in files], object)
    dataset = Dataset(str(path), blueprint, len(sizes), arrays, parents, ids={None: names})
    roles = {}
    for output in (field for field in fields if field.is_target):
        of_meshes = {
            r: own[dataset.sample_of[output.rows]] for r, own in stated[output.name].items()
        }
        roles[output.name] = tables.roles(output, of_meshes)
    masks, told = as_masks(roles)
    return replace(dataset, masks=masks, notes=tuple(dict.fromkeys(notes + tables.notes + told)))


def _parts(blueprint: Blueprint, field: Field) -> tuple[str, ...]:
    """What `field` reads of a mesh, with one name for what has several."""
    names = (str(source).casefold() for source in sources(blueprint, field.name))
    return tuple(part for name in names for part in SYNONYMS.get(name, [name]))


def _sample(
    mesh: Mesh, has_table: bool, blueprint: Blueprint, vertices: str, fields: Sequence[Field]
) -> tuple[dict[str, Array], list[Field], list[str]]:
    """What the mesh itself gives, the fields that are left to its table, and notes."""
    named = {f: {str(s).casefold() for s in sources(blueprint, f.name)} for f in fields}
    on_vertices, on_edges, edges, notes = _geometry(mesh, set().union(*named.values()), blueprint)
    arrays = dict.fromkeys(blueprint.edges, edges)
    # A target that happens to be called `y` is not the PLY file's coordinate.
    asked = set().union(*(named[field] for field in fields if field.name in blueprint.data))
    on_vertices = {n: v for n, v in on_vertices.items() if n not in {"x", "y", "z"} - asked}
    offered = set(map(str.casefold, on_vertices))
    lacking = [f for f in fields if has_table and f.rows == vertices and not named[f] <= offered]
    levels = {True: Properties("vertex", on_vertices), False: Properties("edge", on_edges)}
    for field in (field for field in fields if field not in lacking):
        arrays[field.name] = levels[field.rows == vertices].read(blueprint, field)
    return arrays, lacking, notes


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
    notes = ["vertices in no face keep their rows, and have no edges"] if unused else []
    lengths = np.linalg.norm(positions[edges[0]] - positions[edges[1]], axis=1)
    on_edges = dict.fromkeys(WEIGHTS, weights) | {"length": lengths}
    return on_vertices | mesh.properties, on_edges, edges, notes
