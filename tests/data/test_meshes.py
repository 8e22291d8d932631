import struct

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import Delaunay

from gdldsl.compiler import analyse_text
from gdldsl.data.formats.meshes.cotangents import cotangents
from gdldsl.data.reading import read_dataset
from gdldsl.diagnostics import GdlError

SPEC = """model M {
  domain vertices = set()
  domain links = edges(vertices)
  input positions: scalar[3] on vertices
  input normals: scalar[3] on vertices
  input area: scalar on vertices
  input conductance: scalar on links
  locality near = along(links)
  output heat: scalar on vertices
}"""
# An unused vertex, a unit square, and a right triangle on its right side.
POINTS = [[9, 9, 9], [0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [2, 0, 0]]
FACES = [[1, 2, 3, 4], [2, 5, 3]]
ROWS = "".join("{} {} {}\n".format(*point) for point in POINTS)
BODY = ROWS + "4 1 2 3 4\n3 2 5 3\n"
OFF = "OFF\n6 2 0\n" + BODY
OBJ = "".join(f"v {row}\n" for row in ROWS.splitlines()) + "vt 0 0\nf 2/1 3/1 4/1 5/1\n"
OBJ += "usemtl other\nf -4//1 -1//1 \\\n -3//1\n"
HEADER = (
    "ply\nformat {} 1.0\ncomment by hand\nelement vertex 6\n"
    "property float x\nproperty float32 y\nproperty float z\n{}"
    "element face 2\nproperty list uchar int vertex_indices\nend_header\n"
)


def binary(order, name):
    vertices = b"".join(struct.pack(f"{order}3fB", *p, 10 * i) for i, p in enumerate(POINTS))
    faces = b"".join(struct.pack(f"{order}B{len(f)}i", len(f), *f) for f in FACES)
    return HEADER.format(name, "property uchar heat\n").encode() + vertices + faces


@pytest.fixture
def read(tmp_path):
    def read(files, spec=SPEC, targets=False):
        for name, text in files.items():
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_dataset(tmp_path, analyse_text(spec), targets=targets)

    return read


def weights_of(edges, weights):
    pairs = zip(edges.T.tolist(), weights, strict=True)
    return {(a, b): weight for (a, b), weight in pairs if a < b}


@pytest.mark.parametrize(
    "files",
    [
        {"m.off": OFF},
        {"m.OFF": ("\ufeff# a comment\nCOFF6 2 0\n\n" + BODY).replace("\n", "\r\n")},
        {"m.obj": OBJ},
        {"m.ply": HEADER.format("ascii", "") + BODY},
        {"m.ply": binary("<", "binary_little_endian")},
        {"m.ply": binary(">", "binary_big_endian")},
    ],
)
def test_every_format_keeps_each_vertex_in_its_place(read, files):
    arrays = read(files).arrays
    assert arrays["positions"].tolist() == POINTS
    assert arrays["normals"].tolist() == [[0, 0, 0]] + [[0, 0, 1]] * 5
    assert arrays["area"] == pytest.approx([0.125, 0.25, 0.5, 0.375, 0.25, 0.125])
    halves = dict.fromkeys([(1, 2), (1, 4), (3, 4), (2, 5)], 0.5)
    assert weights_of(arrays["links"], arrays["conductance"]) == pytest.approx(halves | {(2, 3): 1})


def test_without_weights_the_edges_are_the_faces_sides(read):
    links = read({"m.off": OFF}, SPEC.replace("input conductance: scalar on links", "")).arrays[
        "links"
    ]
    assert set(weights_of(links, links[0])) == {(1, 2), (2, 3), (3, 4), (1, 4), (2, 5), (3, 5)}


def test_targets_come_from_properties_or_a_table_and_a_folder_has_a_sample_a_file(read):
    files = {"a.ply": binary("<", "binary_little_endian"), "b.off": OFF}
    dataset = read(files | {"b.csv": "Heat\n1\n2\n3\n4\n5\n6\n"}, targets=True)
    assert dataset.arrays["heat"].tolist() == [0, 10, 20, 30, 40, 50, 1, 2, 3, 4, 5, 6]
    assert dataset.sample_of["links"].tolist() == [0] * 10 + [1] * 10


def test_a_table_labels_each_mesh_by_its_name(read):
    spec = SPEC.replace("heat: scalar on vertices", 'shape: category(["cup", "mug"])')
    files = {"a.off": OFF, "b.obj": OBJ, "labels.csv": "file,shape\nb,cup\nc,cup\nA.off,mug\n"}
    assert read(files, spec, targets=True).arrays["shape"].tolist() == [1, 0]
    with pytest.raises(GdlError, match=r"0 rows start with `d\.off`"):
        read({"d.off": OFF}, spec, targets=True)


@pytest.mark.parametrize("kind", ["off", "obj", "ply"])
def test_a_sphere_from_another_writer_has_its_area_normals_and_eigenvalue(read, kind):
    sphere = trimesh.creation.icosphere(3)
    arrays = read({f"m.{kind}": sphere.export(file_type=kind)}).arrays
    points, (source, target) = arrays["positions"], arrays["links"]
    assert arrays["area"].sum() == pytest.approx(sphere.area, rel=1e-5)
    assert arrays["normals"] == pytest.approx(sphere.vertices, abs=0.02)
    flow = np.bincount(target, arrays["conductance"] * (points[target, 2] - points[source, 2]))
    assert flow / arrays["area"] == pytest.approx(2 * points[:, 2], abs=0.02)


def test_a_face_that_is_not_convex_keeps_its_area(read):
    outline = [(0, 0), (3, 0), (3, 2), (2, 2), (2, 1), (1, 1), (1, 2), (0, 2)]
    text = "".join(f"v {x} {y} 0\n" for x, y in outline) + "f 1 2 3 4 5 6 7 8\n"
    assert read({"u.obj": text}).arrays["area"].sum() == pytest.approx(5, rel=1e-4)


def test_flips_arrive_at_the_planar_delaunay_mesh():
    rng = np.random.default_rng(0)
    frame = [[3 * np.cos(angle), 3 * np.sin(angle)] for angle in np.arange(12) * np.pi / 6]
    points = np.vstack([frame, rng.random((60, 2))])
    flat = np.column_stack([points, np.zeros(len(points))])
    best, poor = (Delaunay(points * stretch).simplices.astype(int) for stretch in (1, [1, 8]))
    assert set(map(frozenset, best.tolist())) != set(map(frozenset, poor.tolist()))
    found, wanted = cotangents(flat, poor), cotangents(flat, best)
    assert weights_of(*found[:2]) == pytest.approx(weights_of(*wanted[:2]))
    # Cotangent weights take a linear function to 0 at each inner vertex.
    source, target = found.edges
    flow = np.bincount(target, found.weights * (flat[source, 0] - flat[target, 0]))
    assert flow[len(frame) :] == pytest.approx(0, abs=1e-9)


@settings(max_examples=40)
@given(st.integers(0, 10**6))
def test_any_soup_of_triangles_gives_a_valid_laplacian(seed):
    """Points of a small lattice coincide and line up, and many faces share an edge."""
    rng = np.random.default_rng(seed)
    points = np.vstack([np.eye(3), rng.integers(3, size=(7, 3))])
    corners = np.array([[0, 1, 2], *(rng.permutation(9)[:3] for _ in range(12))])
    _, weights, areas = cotangents(points, corners)
    assert (weights > 0).all() and np.isfinite(weights).all() and (areas > 0).all()
    whole = trimesh.Trimesh(points, corners, process=False).area
    assert areas[np.unique(corners)].sum() == pytest.approx(whole, rel=0.05)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"m.off": OFF.replace("2 5 3", "2 6 3")}, "m.off:10: .*no vertex 6"),
        ({"m.off": OFF.replace("9 9 9", "9 9,5 9")}, "m.off:3: .*three coordinates"),
        ({"m.off": OFF.replace("9 9 9", "9 nan 9")}, "vertex 0 .* not at a finite place"),
        ({"m.off": OFF[:-8]}, "ends before the last face"),
        ({"m.obj": OBJ + "f 0 1 2\n"}, "m.obj:12: .*no vertex 0"),
        ({"m.obj": "v 0 0 0\nv 1 1 1\n"}, "no face with any area"),
        ({"m.obj": ""}, "no vertices"),
        ({"m.ply": binary("<", "binary_little_endian")[:-3]}, "does not fit its header"),
        ({"m.ply": HEADER.format("ascii", "") + BODY.replace("5 3", "7 3")}, "the vertex 7"),
        ({"m.off": OFF}, "(?s)no `heat` for `heat`; each vertex has `positions`.*--bind heat="),
        ({"m.off": OFF, "m.csv": "heat\n1\n"}, "has 1 rows, but the mesh 6 vertices"),
    ],
)
def test_bad_meshes_are_located(read, files, message):
    with pytest.raises(GdlError, match=message):
        read(files, targets=True)


def test_a_target_called_y_is_not_the_coordinate(read):
    spec, files = SPEC.replace("heat", "y"), {"m.ply": HEADER.format("ascii", "") + BODY}
    with pytest.raises(GdlError, match="there is no `y`"):
        read(files, spec, targets=True)
    files["m.csv"] = "y\n" + "7\n" * 6
    assert read(files, spec, targets=True).dense("y").tolist() == [7] * 6
    stated = spec.replace("}", 'data { y = "y" } }')
    with pytest.raises(GdlError, match="`positions` and the target `y` both read `y`"):
        read(files, stated, targets=True)
    stated = stated.replace("input positions: scalar[3] on vertices", "")
    assert read(files, stated, targets=True).dense("y").tolist() == [p[1] for p in POINTS]


def test_the_back_of_a_face_adds_no_area(read):
    once = read({"m.obj": OBJ}).dense("area")
    twice = read({"m.obj": OBJ + "f 5 4 3\\\n2\nf 4 6 3\n"}).dense("area")
    assert twice.tolist() == once.tolist()
