"""PLY files, as text or binary, whose faces may differ in their number of vertices."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from gdldsl.data.arrays import Array
from gdldsl.data.formats.meshes.mesh_files import Mesh
from gdldsl.data.formats.tables.cells import read_bytes
from gdldsl.diagnostics import Code, Refusal

_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2"}
_TYPES |= {"int": "i4", "uint": "u4", "float": "f4", "double": "f8"}
_ORDERS: dict[str, Literal["<", ">"] | None] = {
    "ascii": None,
    "binary_little_endian": "<",
    "binary_big_endian": ">",
}

Layout = Mapping[str, list[np.dtype[Any]]]
"""Each property's type; for a list, that of its length and then that of its items."""


def read_ply(path: Path) -> Mesh:
    content = read_bytes(path)
    try:
        elements = _elements(content)
        vertices, faces = elements["vertex"], elements.get("face", {"vertex_index": []})
        positions = np.column_stack([vertices[axis] for axis in "xyz"]).astype(np.float64)
        corners = faces["vertex_indices" if "vertex_indices" in faces else "vertex_index"]
        polygons = [list(map(int, face)) for face in corners]
    except (ValueError, LookupError, TypeError, OverflowError):
        raise Refusal(
            Code.DATA_FORMAT,
            "this is no PLY file of vertices `x`, `y`, `z` and faces `vertex_indices`, or its "
            "content does not fit its header",
            "fetch or export it again",
        ) from None
    for number, face in enumerate(polygons):
        for corner in face:
            if not 0 <= corner < len(positions):
                message = f"face {number} (from 0) has the vertex {corner}, which does not exist"
                raise Refusal(Code.DATA_VALUE, message, f"count from 0 to {len(positions) - 1}")
    scalars = {name: v for name, v in vertices.items() if np.ndim(v[:1]) == 1}
    return Mesh(positions, polygons, {name: np.asarray(v) for name, v in scalars.items()})


def _elements(content: bytes) -> dict[str, dict[str, Any]]:
    header, body = re.split(rb"end_header[ \t]*(?:\r?\n|\r)", content, maxsplit=1)
    lines = [line.split() for line in header.decode("latin-1").splitlines()]
    (order,) = (_ORDERS[words[1]] for words in lines if words[:1] == ["format"])
    if not order:  # Text is read as if it were binary, with every number a float64.
        body = np.array(body.split(), dtype=np.float64).tobytes()
    declared: list[tuple[str, int, dict[str, list[np.dtype[Any]]]]] = []
    for words in lines:
        if words[:1] == ["element"]:
            declared.append((words[1], int(words[2]), {}))
        elif words[:1] == ["property"]:
            types = [np.dtype(_TYPES.get(word, word)) for word in words[1:-1] if word != "list"]
            declared[-1][2][words[-1]] = [
                each.newbyteorder(order) if order else np.dtype(np.float64) for each in types
            ]
    elements, offset = {}, 0
    for name, count, layout in declared:
        elements[name], offset = _element(body, offset, count if layout else 0, layout)
    if body[offset:].strip():
        raise ValueError
    return elements


def _element(body: bytes, offset: int, count: int, layout: Layout) -> tuple[dict[str, Any], int]:
    """Each property's values, and the offset after them."""
    if layout and all(len(types) == 1 for types in layout.values()):
        table = np.frombuffer(
            body, [(name, kind) for name, (kind,) in layout.items()], count, offset
        )
        return {name: table[name] for name in layout}, offset + table.nbytes
    columns: dict[str, list[Array]] = {name: [] for name in layout}
    for _ in range(count):
        for name, (first, *items) in layout.items():
            value = np.frombuffer(body, first, 1, offset)[0]
            offset += first.itemsize
            if items:
                value = np.frombuffer(body, items[0], max(int(value), 0), offset)
                offset += value.nbytes
            columns[name].append(value)
    return columns, offset
