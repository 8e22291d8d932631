"""What a layer adds where products of its vectors alone would keep a larger group."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from gdldsl import ir, limits
from gdldsl.algebra import matrices, orientations
from gdldsl.algebra.couplings import SCALARS, SOLVED_ENTRIES, Kind
from gdldsl.algebra.invariants import has_maps
from gdldsl.algebra.orientations import Cones, Forms
from gdldsl.blueprint.field_types import Point
from gdldsl.ir.terms import Constant, Term, apply
from gdldsl.lowering.local import streams
from gdldsl.lowering.local.stage import LocalStage
from gdldsl.lowering.local.update import Update
from gdldsl.lowering.operands import Piece
from gdldsl.runtime.layouts import Index, Layout

FRAMES = 8
CONE_FRAMES = 32  # since few of them lie within the cone
# The length below which a vector of a frame fades. Rounding grows by its inverse, and in a normal
# does so in each layer. Sums over a set are nearly parallel, and need the least.
SOFT, SOFT_SUMS, SOFT_NORMAL = 0.3, 0.003, 0.5


class _Reading(NamedTuple):
    """A module that takes `frames` of `degree` vectors, and gives `channels` of a `fibre`."""

    name: str
    vectors: Kind
    degree: int
    frames: int
    constructor: Term
    channels: int
    fibre: tuple[Index, ...]

    @property
    def gives(self) -> Kind:
        return self.vectors if self.vectors.components in self.fibre else SCALARS

    def layout(self, state: Layout) -> Layout:
        return Layout(state.axes, self.channels, (*state.fibre, *self.fibre))

    def of(self, update: Update) -> ir.Value:
        """From maps of the `update`'s total. Scalars grow as their logarithm."""
        scope, state, name = update.scope, update.layout, self.name
        scope.note(f"It reads the {name} of its vectors, which tell its group from a larger one.")
        frames = Layout(state.axes, self.degree * self.frames, state.fibre)
        x = update.linear(f"{name}_frames", target=frames)(update.total)
        rows, size, *axes, _ = x.shape
        minors = sum(math.comb(self.vectors.components.size, j) for j in range(self.degree))
        cost = (size + self.degree + minors) * ir.product(x.shape)
        term = apply(scope.member(update.prefix + name, self.constructor), x)
        x = ir.runtime(term, ir.TensorType((rows, *axes, self.layout(state).features)), cost)
        return update.let(name, ir.Pointwise("asinh")(x) if self.gives == SCALARS else x)


class _Space:
    """What a stage can read in the space of `vectors`, of which an element meets at most `count`.

    With `has_pairs` it holds tensors of rank 2.
    """

    def __init__(self, stage: LocalStage, vectors: Kind, has_pairs: bool) -> None:
        self.stage, self.vectors, self.index = stage, vectors, vectors.components
        self.name, self.motions = vectors.space, stage.group.continuous[vectors.space]
        self.state = stage.layouts[stage.sites[0]]._replace(axes=())
        self.order = 4 if has_pairs and self.index.size**4 <= SOLVED_ENTRIES else 3
        fields = [f for f in stage.program.blueprint.inputs if f.name in stage.upstream.inputs]
        ranks = [stage.group.layout(f.site, f.typed).fibre.count(self.index) for f in fields]
        has_points = any(field.typed.type == Point(space=self.name) for field in fields)
        self.has_vectors = any(rank % 2 for rank in ranks)
        self.count = sum(
            stage.upstream.values(stage.program.context, field) if rank == 1 else math.inf
            for field, rank in zip(fields, ranks, strict=True)
            if rank
        ) - (has_points and self.name in stage.group.sliding)

    def readings(self) -> list[_Reading]:
        upstream, index = self.stage.upstream, self.index
        cones = [each for each in orientations.cones(index) if each.degree <= self.count]
        found = [self._cones(each) for each in cones if self._is_read(each.action)]
        reached = self.order if self.order == 4 or orientations.is_self_dual(index) else 2
        # A product of two tensors gives a volume, but faintly so of vectors that were only pooled.
        if found or (upstream.mixed and not upstream.has_locality):
            reached = min(reached, 3)
        forms = self._forms(reached)
        found += map(self._volumes, forms)
        if not self.motions.is_complete and self.count >= 1:
            count = int(min(self.count, index.size))
            if orientations.has_further_flows(index, count, self.order, tuple(forms)):
                cause = f"its products lack some invariant of the flows of `{self.name}`"
                self.stage.warn_of_symmetry(cause, "give that invariant as an input")
        if self.state.channels < (least := max((each.degree for each in found), default=0)):
            cause = f"it holds too few vectors to orient `{self.name}`"
            width = least * self.state.features // self.state.channels
            self.stage.warn_of_symmetry(cause, f"give it a `width` of at least {width}")
        return [each for each in found if each.degree <= self.state.features]

    def signed_volume(self) -> _Reading | None:
        """That of the whole space, if it has one that a mirror negates."""
        size, most = self.index.size, min(self.count, limits.ORIENTED_DIMENSIONS)
        if size > most or not self.motions.is_complete or -1 not in self.vectors.orientations:
            return None
        return self._volumes(orientations.forms(self.index, size))

    def _forms(self, reached: int) -> list[Forms]:
        """Those of a degree beyond what products have `reached`, that inputs and outputs fill."""
        index, motions, outputs = self.index, self.motions, self.stage.group.output_layouts()
        ranks = (
            min(each.fibre.count(index), 1 if each.symmetric else math.inf) for each in outputs
        )
        size, written = len(orientations.moved_axes(index)), max(ranks) * motions.keeps_metric
        degrees = [size] if motions.is_complete else list(range(size + 1))
        degrees = [degree for degree in degrees if reached < degree <= self.count + written]
        if motions.is_complete:
            signs = tuple((each,) for each in self.vectors.orientations)
            degrees *= self._is_read(Index("volumes", 1, signs=signs))
        elif size <= limits.ORIENTED_DIMENSIONS:
            degrees = [degree for degree in degrees if orientations.has_new_forms(index, degree)]
        if degrees and index.size > limits.ORIENTED_DIMENSIONS:
            cause = f"it takes volumes in at most {limits.ORIENTED_DIMENSIONS} dimensions"
        elif any(d > self.count + 1 or not (self.has_vectors or d % 2 or d <= 4) for d in degrees):
            cause = f"it takes volumes of vectors, and here tensors of `{self.name}` would fill one"
        else:
            found = (orientations.forms(index, degree) for degree in degrees)
            return [each for each in found if self._is_read(each.action)]
        self.stage.warn_of_symmetry(cause, "give the handed quantity as an input")
        return []

    def _is_read(self, index: Index) -> bool:
        """Not so a volume under a mirror, unless the state changes sign with it."""
        return has_maps(Layout((), 1, (*self.state.fibre, index)), self.state)

    def _cones(self, cones: Cones) -> _Reading:
        metrics = Constant(f"{self.name}_cone_metrics", cones.metrics)
        module = apply("Cones", metrics, Constant(f"{self.name}_cone_axes", cones.axes), SOFT)
        return _Reading(
            "cones", self.vectors, cones.degree, CONE_FRAMES, module, CONE_FRAMES, (cones.action,)
        )

    def _volumes(self, forms: Forms) -> _Reading:
        """With one vector too few, a form gives the normal to the others."""
        name, count, rows, fibre = "volumes", forms.degree, forms.rows, [forms.action]
        signs = [sign * self.motions.keeps_metric for sign in self.motions.space.signs]
        soft = SOFT_SUMS if self.count == math.inf and min(signs) > 0 else SOFT
        if count > self.count:
            name, count, rows = "normals", count - 1, orientations.normals(forms, signs)
            fibre, soft = [*fibre, self.index], SOFT_NORMAL
        metric = matrices.with_entries(len(signs), {(i, i): float(s) for i, s in enumerate(signs)})
        module = apply(
            "Volumes",
            count,
            Constant(f"{self.name}_{name}", rows),
            Constant(f"{self.name}_metric", metric),
            soft if any(signs) else 1.0,  # which leaves the vectors as they are
        )
        return _Reading(name, self.vectors, count, FRAMES, module, 2 * FRAMES, tuple(fibre))


class Orientation:
    """The readings that a stage with these `kinds` needs. It is warned where one cannot be built.

    Where two spaces are only mirrored together, their volumes have an invariant product.
    """

    def __init__(self, stage: LocalStage, kinds: Sequence[Kind]) -> None:
        paired = {kind.space for kind in kinds if kind.degree > 1}
        vectors = (kind for kind in kinds if kind.degree == 1 and stage.orients)
        spaces = [_Space(stage, kind, kind.space in paired) for kind in vectors]
        self.readings = [reading for space in spaces for reading in space.readings()]
        volumes = [space.signed_volume() for space in spaces] if len(spaces) > 1 else []
        pairs = itertools.combinations(filter(None, volumes), 2)
        self.products = [(a, b) for a, b in pairs if a.fibre == b.fibre]

    def terms(
        self, scalars: Update, updates: Mapping[Kind, Update], wanted: Collection[Kind]
    ) -> dict[Kind, list[ir.Value]]:
        """What the totals of the vectors give to the scalars and the `wanted` kinds."""
        held = {kind for kind, update in updates.items() if update.has_terms}
        terms, state, rows = defaultdict(list), scalars.layout, scalars.site.rows
        for reading in (each for each in self.readings if each.vectors in held):
            kind, layout, update = reading.gives, reading.layout(state), updates[reading.vectors]
            if kind == SCALARS:
                terms[kind].append(
                    scalars.linear(f"{reading.name}_out", layout)(reading.of(update))
                )
            elif kind in wanted:
                pieces = [Piece(reading.name, reading.of(update), rows, layout)]
                terms[kind] += streams.embedded(
                    update.scope, scalars.prefix, pieces, state, kind, rows
                )
        for a, b in (pair for pair in self.products if held >= {each.vectors for each in pair}):
            mapped = scalars.linear("volumes_out", a._replace(fibre=()).layout(state))
            terms[SCALARS].append(mapped(ir.multiply(*(r.of(updates[r.vectors]) for r in (a, b)))))
        return terms
