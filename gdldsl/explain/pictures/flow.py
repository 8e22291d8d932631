"""The stage graph, laid out from the inputs at the top to the outputs at the bottom."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from gdldsl.explain.explanation import Explanation, FieldFacts, StageFacts
from gdldsl.explain.words import rounded

WIDTH, HEIGHT, PITCH, GAP, LANE = 210, 46, 72, 14, 10
LETTERS, SMALL_LETTERS = 23, 32


class Box(NamedTuple):
    style: str
    name: str
    detail: str
    link: str = ""
    x: float = 0
    y: float = 0


class Flow(NamedTuple):
    boxes: list[Box]
    arrows: list[str]
    width: float
    height: float


def _cut(text: str, letters: int) -> str:
    return text if len(text) <= letters else text[: letters - 1] + "…"


def _field(style: str, field: FieldFacts) -> Box:
    on = ", ".join(field.features.on)
    return Box(style, field.name, field.features.type + f" on {on}" * bool(on))


def _stage(number: int, stage: StageFacts) -> Box:
    detail = f"{rounded(stage.parameters)} parameters"
    if not stage.parameters:
        detail = stage.parts[0].shape
    style = "learned" if stage.parameters else "fixed"
    return Box(style, stage.name, f"{stage.call} · {detail}", f"stage-{number}")


def flow(explanation: Explanation, stages: Sequence[StageFacts]) -> Flow:
    """An arrow that skips a row gets a lane of its own there, so it never crosses a box."""
    boxes = {field.name: _field("input", field) for field in explanation.inputs}
    sources: dict[str, list[str]] = {name: [] for name in boxes}
    for number, stage in enumerate(stages):
        boxes[stage.name], sources[stage.name] = _stage(number, stage), list(stage.reads)
    for field in (field for field in explanation.outputs if field.source in boxes):
        key = f"{field.name} out"
        boxes[key], sources[key] = _field("output", field), [str(field.source)]
    ranks: dict[str, int] = {}
    for name, read in sources.items():
        ranks[name] = max((ranks[each] + 1 for each in read), default=0)
    for name in (field.name for field in explanation.inputs):
        ranks[name] = min((ranks[n] - 1 for n, read in sources.items() if name in read), default=0)

    # A place is a box, or the lane in a later row that all arrows from that box share.
    above: dict[tuple[str, int], set[tuple[str, int]]] = {(n, r): set() for n, r in ranks.items()}
    routes = []
    for name, read in sources.items():
        for source in read:
            routes.append([(source, r) for r in range(ranks[source], ranks[name])])
            routes[-1].append((name, ranks[name]))
            for upper, lower in itertools.pairwise(routes[-1]):
                above.setdefault(lower, set()).add(upper)
    rows = defaultdict(list)
    for place in above:
        rows[place[1]].append(place)
    x: dict[tuple[str, int], float] = {}
    half = {place: (WIDTH if ranks[place[0]] == place[1] else LANE) / 2 for place in above}
    for _, row in sorted(rows.items()):
        aims = {p: sum(x[q] for q in above[p]) / len(above[p]) for p in row if above[p]}
        edge = float("-inf")
        for place in sorted(row, key=lambda p: aims.get(p, float("inf"))):
            x[place] = max(
                aims.get(place, 0 if edge == float("-inf") else edge), edge + half[place]
            )
            edge = x[place] + half[place] + GAP
        shift = sum(aims[p] - x[p] for p in aims) / len(aims) if aims else 0
        x |= {place: x[place] + shift for place in row}
    left = min(x[p] - half[p] for p in x) - 2
    x = {place: round(value - left) for place, value in x.items()}

    arrows = []
    for route in routes:
        path = f"M{x[route[0]]} {route[0][1] * PITCH + HEIGHT + 2}"
        for upper, lower in itertools.pairwise(route):
            top, middle = lower[1] * PITCH - 4, lower[1] * PITCH - (PITCH - HEIGHT) // 2
            # Arrows into one box arrive a little apart, on the side that they come from.
            end = x[lower] + round(max(min((x[upper] - x[lower]) / 4, 70), -70)) * (
                lower == route[-1]
            )
            path += f"C{x[upper]} {middle + 4} {end} {middle - 4} {end} {top}"
            path += f"v{HEIGHT + 6}" * (lower != route[-1])
        arrows.append(path)
    placed = [
        box._replace(
            name=_cut(box.name, LETTERS),
            detail=_cut(box.detail, SMALL_LETTERS),
            x=x[key, ranks[key]],
            y=ranks[key] * PITCH + 2,
        )
        for key, box in boxes.items()
    ]
    return Flow(placed, arrows, max(x[p] + half[p] for p in x) + 2, max(rows) * PITCH + HEIGHT + 4)
