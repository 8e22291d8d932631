"""A search for jumps, by bisection along paths that cross cutoffs and ties.

Over an interval of length `h`, the bend `f(a) - 2 f(m) + f(b)` is of the order `h^2` where `f` is
smooth and `h` at a kink. At a jump it does not shrink. The search keeps the half that bends more.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from gdldsl.blueprint.localities import AllPairs, Nearest, Radius
from gdldsl.check import measures
from gdldsl.check.audit import changes
from gdldsl.check.audit.findings import Check
from gdldsl.check.audit.probe import Probe
from gdldsl.check.samples import draws
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.lookups import free_reals
from gdldsl.diagnostics import counted

SMALLEST = 1e-7  # jump, relative to the outputs' size
HALVINGS = 40
STEADY = 8  # halvings over which a jump keeps half its size
NEAR = 1e-3  # of a distance: how far to either side of a cutoff or tie a path goes


@dataclass
class Path:
    """`start + t * direction` for `t` from 0 to 1, in one sample."""

    name: str
    start: Batch
    direction: dict[str, Tensor]
    low: float = 0.0
    high: float = 1.0
    values: list[Tensor] = field(default_factory=list)  # at both ends and in the middle
    bends: list[float] = field(default_factory=list)
    scale: float = 1.0

    def at(self, share: float) -> Batch:
        t = self.low + share * (self.high - self.low)
        moved = {name: self.start.fields[name] + t * step for name, step in self.direction.items()}
        return self.start.with_fields(moved)

    def halve(self, first: Tensor, third: Tensor) -> None:
        """Given the values at a quarter and at three quarters."""
        low, middle, high = self.values
        halves = [low, first, middle], [middle, third, high]
        left, right = (measures.magnitude(a - 2 * b + c) / self.scale for a, b, c in halves)
        centre = (self.low + self.high) / 2
        self.low, self.high = (self.low, centre) if left >= right else (centre, self.high)
        self.values = halves[left < right]
        self.bends.append(max(left, right))

    @property
    def is_jump(self) -> bool:
        is_narrow = len(self.bends) >= HALVINGS - 10 * (self.name != "random")
        return is_narrow and self.bends[-1] > max(SMALLEST, self.bends[-STEADY] / 2)


def no_jumps(probe: Probe) -> Iterator[Check]:
    if not free_reals(probe.blueprint):
        return
    paths = list(_paths(probe))
    names = [path.name for path in paths]
    tried = "bisection along " + ", ".join(
        counted(names.count(name), "random path")
        if name == "random"
        else f"{counted(names.count(name), 'path')} across {name}"
        for name in dict.fromkeys(names)
    )
    for share in 0.0, 0.5, 1.0:
        for path, values in zip(paths, probe.each([p.at(share) for p in paths]), strict=True):
            path.values.append(values)
    scale = max(measures.magnitude(path.values[0]) for path in paths)
    for path in paths:
        path.scale = max(scale, measures.NOISE / SMALLEST)
    for _ in range(HALVINGS):
        found = probe.each([path.at(share) for path in paths for share in (0.25, 0.75)])
        for index, path in enumerate(paths):
            path.halve(*found[2 * index : 2 * index + 2])
        if jumps := [path for path in paths if path.is_jump]:
            worst = max(jumps, key=lambda path: path.bends[-1])
            where = "on a random path" if worst.name == "random" else f"at {worst.name}"
            figure = f"the outputs jump by {worst.bends[-1]:.1e} of their size {where}"
            yield Check("jumps", "warning", figure, tried, worst.bends[-1])
            return
        if not (paths := [path for path in paths if path.bends[-1] > SMALLEST]):
            break
    yield Check("jumps", "holds", f"none above {SMALLEST:.0e} of the outputs' size", tried, 0.0)


def _paths(probe: Probe) -> Iterator[Path]:
    """A long random path crosses the ties of maxima, and cutoffs that the spec does not name."""
    blueprint = probe.blueprint
    count = 1 if blueprint.searches else min(probe.samples, 6)
    for sample in draws.draw_batch(blueprint, draws.ORDINARY, count).samples():
        fields = {f.name: sample.fields[f.name] for f in free_reals(blueprint)}
        sizes = {name: float(v.square().mean().sqrt().nan_to_num()) for name, v in fields.items()}
        yield Path("random", sample, {n: sizes[n] * changes.noise(v) for n, v in fields.items()})
    for search in (each for each in blueprint.searches if not isinstance(each, AllPairs)):
        size = 3 if isinstance(search, Radius) else search.k + 3
        if size <= 64:
            style = draws.Style("a few points", sizes=(size, size))
            yield _across(draws.draw_batch(blueprint, style, 1), search)


def _across(sample: Batch, search: Radius | Nearest) -> Path:
    """Moves one point straight away from the first, past the radius or past the next nearest."""
    values = sample.fields[search.points]
    points = values.flatten(1).clone()
    distances, order = (points - points[0]).norm(dim=1).sort()
    if isinstance(search, Radius):
        name, moving, distance = f"the cutoff of `{search.points}`", order[1], search.r
    else:
        name = f"a tie for the last of the {search.k} nearest"
        moving, distance = order[search.k], float(distances[search.k + 1])
    outward = distance * torch.nn.functional.normalize(points[moving] - points[0], dim=0)
    # Off the middle, so that no halving lands on the crossing itself.
    points[moving] = points[0] + (1 - 0.7 * NEAR) * outward
    direction = torch.zeros_like(points).index_put((moving,), 1.9 * NEAR * outward)
    start = sample.with_fields({search.points: points.view_as(values)})
    return Path(name, start, {search.points: direction.view_as(values)})
