"""A picture as strokes and labels. The page's style sheet gives the colours, light or dark."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

SIDE, GAP, SHADES = 240, 6, 10
Point = tuple[float, float]


class Stroke(NamedTuple):
    style: str
    path: str
    width: float
    opacity: float = 1
    colour: str = ""


class Label(NamedTuple):
    x: float
    y: float
    text: str
    anchor: str = "middle"
    style: str = ""


@dataclass
class Picture:
    """`caption` may hold names in backticks. All else in it is plain text."""

    title: str
    caption: str
    width: float
    height: float
    strokes: list[Stroke] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)


def _at(point: Point) -> str:
    return f"{round(point[0], 1):g} {round(point[1], 1):g}"


def dots(points: Iterable[Point]) -> str:
    """Strokes of no length, whose caps are squares or discs: the shortest way to write these."""
    return "".join(f"M{_at(point)}h.01" for point in points)


def line(points: Iterable[Point]) -> str:
    return "M" + "L".join(map(_at, points))


def shaded(points: Sequence[Point], values: Tensor, width: float, style: str) -> list[Stroke]:
    """A dot for each of `values` [n] in [-1, 1]. Only an exact zero stays blank."""
    levels: dict[int, list[Point]] = defaultdict(list)
    steps = (values.abs() * SHADES).ceil().clamp(max=SHADES) * values.sign()
    for point, level in zip(points, steps.nan_to_num().long().tolist(), strict=True):
        levels[level].append(point)
    strokes = [Stroke(f"{style} blank", dots(points), width)]
    for level in sorted(levels.keys() - {0}):
        sign, opacity = "plus" if level > 0 else "minus", 0.1 + 0.9 * abs(level) / SHADES
        strokes.append(Stroke(f"{style} {sign}", dots(levels[level]), width, round(opacity, 2)))
    return strokes


class Tiles(NamedTuple):
    """The centres of the cells of a tensor [tile rows, tile columns, rows, columns], in order."""

    centres: list[Point]
    cell: float
    width: float
    height: float

    @classmethod
    def of(cls, shape: Sequence[int], largest: int = 24) -> "Tiles":
        down, across, rows, columns = shape
        gap = GAP * (rows * columns > 1)
        sides = (across, columns), (down, rows)
        room = ((SIDE - gap * (tiles - 1)) // (tiles * cells) for tiles, cells in sides)
        pitch = max(min(*room, largest), 3)
        a, b, i, j = torch.meshgrid(*map(torch.arange, shape), indexing="ij")
        x, y = b * (columns * pitch + gap) + j * pitch, a * (rows * pitch + gap) + i * pitch
        corners = zip(x.flatten().tolist(), y.flatten().tolist(), strict=True)
        centres = [(left + pitch / 2, top + pitch / 2) for left, top in corners]
        cell = pitch - (pitch > 5)
        return cls(centres, cell, int(x.max()) + pitch, int(y.max()) + pitch)


def chart(title: str, caption: str, ticks: Sequence[str], axis: str, curves: Tensor) -> Picture:
    """`curves` [n, lines] over evenly spaced places, along which `ticks` are evenly spaced too."""
    left, right, top, bottom = 40, SIDE - 16, 10, 160
    curves = curves.nan_to_num(0, 0, 0)
    low, high = min(float(curves.min()), 0), max(float(curves.max()), 0)

    def height(value: float) -> float:
        return bottom - (bottom - top) * (value - low) / (high - low or 1)

    picture = Picture(title, caption, SIDE, 202)
    for value in dict.fromkeys([0, *(v for v in (low, high) if abs(height(v) - height(0)) > 14)]):
        y = height(value)
        picture.strokes.append(Stroke("rule", line([(left, y), (right, y)]), 1))
        picture.labels.append(Label(left - 6, y + 4, f"{value:.2g}", "end"))
    for x, tick in zip(torch.linspace(left, right, len(ticks)).tolist(), ticks, strict=True):
        picture.strokes.append(Stroke("rule", line([(x, top), (x, bottom + 4)]), 1, 0.5))
        picture.labels.append(Label(round(x, 1), bottom + 18, tick))
    picture.labels.append(Label((left + right) / 2, bottom + 36, axis))
    places = torch.linspace(left, right, len(curves)).tolist()
    for number, values in enumerate(curves.T.tolist()):
        path = line(zip(places, map(height, values), strict=True))
        picture.strokes.append(Stroke("curve", path, 1.8, colour=colour(number, 0.66)))
    return picture


def colour(number: int, lightness: float | None = None) -> str:
    """Hues a golden angle apart, by default light enough for black figures to stand on them."""
    lightness = lightness or (0.72, 0.84, 0.64)[number % 3]
    return f"oklch({lightness} 0.135 {(255 + 137.508 * number) % 360:.0f})"
