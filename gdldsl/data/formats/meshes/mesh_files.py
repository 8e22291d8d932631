"""OFF and OBJ files, with every vertex in its place and every polygon whole."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from gdldsl.data.arrays import Array
from gdldsl.data.formats.lines import Lines


@dataclass(frozen=True)
class Mesh:
    """`positions` is [vertices, 3]; `properties` has the file's other columns, each [vertices]."""

    positions: Array
    faces: Sequence[Sequence[int]]
    properties: dict[str, Array] = field(default_factory=dict)


def read_off(path: Path) -> Mesh:
    lines = Lines(path)
    words = lines.next("its header")
    # The counts may follow on the same line, and in ModelNet even without a space.
    if header := re.fullmatch(r"(?:ST)?C?N?OFF(.*)", " ".join(words), re.IGNORECASE):
        words = header[1].split() or lines.next("its counts")
    vertices, count = lines.parse(words, int, 2, "the numbers of vertices and faces")
    positions = [_position(lines, lines.next("the last vertex")) for _ in range(vertices)]
    faces, what = [], "a face's number of vertices, and then these"
    for _ in range(count):
        words = lines.next("the last face")
        (size,) = lines.parse(words, int, 1, what)
        faces.append(lines.parse(words[1:], int, size, what))
        for corner in faces[-1]:
            if not 0 <= corner < vertices:
                raise lines.fault(f"there is no vertex {corner}", f"count from 0 to {vertices - 1}")
    lines.check_end(f"its {count} faces")
    return Mesh(np.array(positions).reshape(-1, 3), faces)


def read_obj(path: Path) -> Mesh:
    lines = Lines(path)
    positions: list[list[float]] = []
    faces = []
    for words in lines:
        while words[0] in ("v", "f") and words[-1].endswith("\\"):
            words[-1:] = words[-1][:-1].split() + lines.next("the rest of a line")
        if words[0] == "v":
            positions.append(_position(lines, words[1:]))
        elif words[0] == "f":
            numbers = [word.partition("/")[0] for word in words[1:]]
            corners = lines.parse(numbers, int, len(numbers), "a face")
            for corner in corners:
                if not 0 < abs(corner) <= len(positions):
                    remedy = f"count from 1 to {len(positions)}, the vertices above this line"
                    raise lines.fault(f"there is no vertex {corner}", remedy)
            faces.append([c - 1 if c > 0 else len(positions) + c for c in corners])
    return Mesh(np.array(positions).reshape(-1, 3), faces)


def _position(lines: Lines, words: Sequence[str]) -> list[float]:
    return lines.parse(words, float, 3, "a vertex's three coordinates")
