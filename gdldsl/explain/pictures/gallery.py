"""Chooses the pictures of a page, within limits that keep it quick and small."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from torch import nn

from gdldsl.blueprint.inputs import points_of
from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.networks import Wired
from gdldsl.check.isolation import seeded
from gdldsl.explain.built import Built
from gdldsl.explain.explanation import StageFacts
from gdldsl.explain.pictures import curves, fields, weights
from gdldsl.explain.pictures.drawing import Picture
from gdldsl.runtime.spectral.response import is_filter

MOST, MOST_A_STAGE = 10, 4  # of each kind


def _clutter(each: weights.TiedMap) -> tuple[bool, int]:
    colours = each.module.weight.shape[:2].numel()
    return colours >= weights.NUMBERED, -colours


class Gallery:
    """`left_out` counts, for each kind, the pictures beyond a limit or too costly to draw."""

    def __init__(self, built: Built, shown: Sequence[StageFacts]) -> None:
        self.built = built
        self.pictures: dict[str, list[Picture]] = defaultdict(list)
        self.drawn: Counter[tuple[str, str]] = Counter()
        self.left_out: Counter[str] = Counter()
        self.patterns: set[object] = set()
        stages, modules = list(zip(built.stages, shown, strict=False)), built.modules
        with seeded(0):
            for stage in (stage for stage, _ in stages if stage.name in modules):
                self._weights(stage.name, list(weights.tied_maps(built, stage.name)))
                self._filters(stage, modules[stage.name])
            wanted = [w for each in stages if (w := fields.wanted_field(built, *each))]
            found = dict(fields.receptive_fields(built, wanted[:MOST]))
        self.left_out["receptive field"] = len(wanted) - len(found)
        for name, picture in found.items():
            self.pictures[name].append(picture)

    def _admits(self, kind: str, stage: str, is_drawable: bool = True) -> bool:
        has_room = self.drawn[kind, ""] < MOST and self.drawn[kind, stage] < MOST_A_STAGE
        self.left_out[kind] += not (has_room and is_drawable)
        return has_room and is_drawable

    def _add(self, kind: str, stage: str, picture: Picture | None) -> None:
        if picture:
            self.pictures[stage].append(picture)
            self.drawn.update([(kind, ""), (kind, stage)])

    def _weights(self, stage: str, maps: list[weights.TiedMap]) -> None:
        """Each pattern is drawn once, the richest first among those that are easy to read."""
        for each in sorted(maps, key=_clutter):
            sides = ((side.axes, side.fibre) for side in (each.source, each.target))
            pattern = *sides, weights.window_shape(each), each.module.weight.shape[:2]
            if pattern not in self.patterns:
                self.patterns.add(pattern)
                if self._admits("sharing pattern", stage, weights.is_drawable(each)):
                    self._add("sharing pattern", stage, weights.sharing(each))
        for each in [each for each in maps if each.is_convolution][:1]:
            if self._admits("set of kernels", stage, weights.is_drawable(each)):
                self._add("set of kernels", stage, weights.kernels(each))

    def _filters(self, stage: Stage, module: nn.Module) -> None:
        operation, kind = stage.operation, "filter response"
        searches = (
            operation.wiring(self.built.program.context).searches
            if isinstance(operation, Wired)
            else []
        )
        for path, each in module.named_modules():
            if is_filter(each) and self._admits(kind, stage.name, curves.is_drawable(each)):
                self._add(kind, stage.name, curves.response(path, each))
            elif hasattr(each, "radial") and self._admits(kind, stage.name, len(searches) == 1):
                _, space = points_of(self.built.program.context, searches[0].points)
                dimensions = self.built.program.domains.dimensions(space)
                picture = curves.radial(path, each, module.surroundings, dimensions)
                self._add(kind, stage.name, picture)
