"""What a `local` adds where its shared weights alone would keep a larger finite group."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gdldsl import ir, limits
from gdldsl.algebra import closures, permutations
from gdldsl.algebra.closures import Action
from gdldsl.algebra.permutations import Cells
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Input
from gdldsl.blueprint.parts import Site
from gdldsl.ir.terms import apply
from gdldsl.lowering.local.stage import LocalStage
from gdldsl.lowering.local.update import OUT_GAIN
from gdldsl.lowering.maps.linear import linear
from gdldsl.runtime.layouts import Index, Layout

CHANNELS = 8
# From this order on, a difference that no four points show is all but lost in smooth layers.
FAINT_ORDER = 60
TRIPLED_POINTS = 32


class _Factor(NamedTuple):
    """A direct factor of the group, on `points` of which the first `read` belong to `indices`."""

    points: Action
    read: int
    indices: frozenset[Index]

    def moves(self, index: Index) -> bool:
        return any(len(orbit) > 1 for orbit in self.orbits(index))

    def orbits(self, index: Index) -> list[list[int]]:
        same = tuple(range(len(self.points[0])))
        pairs = zip(self.points, permutations.cover(index), strict=False)
        return permutations.point_orbits([images for own, images in pairs if own != same])


class _Step(NamedTuple):
    """If it `is_final`, the first state tells all labels apart, and the last needs no step."""

    factor: _Factor
    sites: list[Site]
    sorts: bool
    blocks: Action
    is_final: bool


class CanonicalForms:
    """The `steps` that a stage needs. It is warned where one cannot be built."""

    def __init__(self, stage: LocalStage) -> None:
        self.stage, self.program, self.group = stage, stage.program, stage.group
        self.steps: list[_Step] = []
        for factor in self._factors() if self.group.generators else ():
            if stage.averaging or self._is_told(factor):
                stage.upstream.settled.update(factor.indices)
            elif stage.orients:
                self.steps += self._planned(factor)
        for step in self.steps:
            # Each row may have ties that the whole of a set has not.
            has_rows = any(field.site.rows for field in self._moved(step.factor))
            if not has_rows or any(map(stage.wiring.sending_sets, step.sites)):
                stage.upstream.settled.update(step.factor.indices)

    def before_layers(self) -> None:
        for step in self.steps:
            for site in step.sites:
                self._add("first_form", step, site)

    def after_layers(self) -> None:
        for step in (step for step in self.steps if not step.is_final):
            for site in (site for site in step.sites if site in self.stage.schedule[-1]):
                self._add("last_form", step, site)

    def _add(self, name: str, step: _Step, site: Site) -> None:
        """To the state: scores for each point, their canonical form, and a map back."""
        stage, scope = self.stage, self.stage.scope
        state, name = stage.layouts[site], stage.prefix(site) + name
        axes = tuple(axis for axis in state.axes if axis not in self._across(step.factor, site))
        points = Index("points", len(step.factor.points[0]), step.factor.points)
        scores, terms = Layout(axes, CHANNELS, (points,)), []
        x = linear(scope, f"{name}_scores", state, scores, shared=True)(stage.states[site])
        x = ir.flatten(ir.Norm(centres=True)(ir.unflatten(x, CHANNELS, -1)))
        x = scope.let(f"{name}_scores", x)
        if step.sorts:
            scope.note("A canonical form tells its finite group from any larger one.")
            scope.program.spend(CHANNELS * math.comb(points.size + 1, 2))
            member = scope.member(name, apply("Canonical", points, CHANNELS))
            terms.append(ir.like(x, apply(member, x), 4 * points.size * ir.product(x.shape)))
        if step.blocks:
            terms.append(self._through_blocks(f"{name}_blocks", x, scores, step.blocks))
        back = linear(scope, f"{name}_out", scores, state, gain=OUT_GAIN, shared=True)
        stage.hold(site, ir.add(stage.states[site], back(ir.add(*terms))))

    def _through_blocks(self, name: str, x: ir.Value, scores: Layout, blocks: Action) -> ir.Value:
        """Unlike a canonical form, a sum over all blocks holds where scores tie."""
        scope, count = self.stage.scope, len(blocks[0])
        scope.note(f"A sum over {count:,} blocks tells its finite group from a larger one.")
        layout = scores._replace(fibre=(Index("blocks", count, blocks),))
        x = linear(scope, name, scores, layout, shared=True)(x)
        back = linear(scope, f"{name}_out", layout, scores, gain=4 / count**0.5, shared=True)
        return back(ir.like(x, apply("waves", x)))

    def _fields(self) -> dict[Input, list[Index]]:
        """The inputs that the stage depends on, with the indices that an element sees whole."""
        stage, group, found = self.stage, self.group, {}
        is_learned = any(map(self.program.context.is_learned, stage.local.fields))
        whole = stage.upstream.mixed if is_learned else stage.reach.whole
        for field in self.program.blueprint.inputs:
            if field.name in stage.upstream.inputs:
                layouts = group.as_read(group.layout(field.site, field.typed), field.typed)
                axes = (axis for axis in layouts[0].axes if axis.name in whole)
                found[field] = self._listed([*axes, *(i for each in layouts for i in each.fibre)])
        return found

    def _moved(self, factor: _Factor) -> dict[Input, frozenset[Index]]:
        own = {field: factor.indices.intersection(each) for field, each in self._fields().items()}
        return {field: indices for field, indices in own.items() if indices}

    def _listed(self, indices: Iterable[Index]) -> list[Index]:
        kept = (i for i in indices if not isinstance(i, Cells) and self.group.undirected(i) == i)
        return permutations.acting(kept)

    def _factors(self) -> Iterator[_Factor]:
        indices = dict.fromkeys(index for each in self._fields().values() for index in each)
        read = [index for index in indices if index not in self.stage.upstream.settled]
        fibres = (index for layout in self.group.output_layouts() for index in layout.fibre)
        written = [index for index in self._listed(fibres) if index not in indices]
        owners = [index for index in read for _ in permutations.cover(index)[0]]
        action = tuple(permutations.joint_cover(read + written))
        for points in closures.factors(action) if read else ():
            own = [point for point in points if point < len(owners)]
            if own != points and own:
                # An output moves along only if what is read tells how.
                chain = closures.chain_of(closures.restricted(action, points))
                points = points if max(chain, default=0) < len(own) else own
            if own:
                moved = frozenset(owners[point] for point in own)
                yield _Factor(closures.restricted(action, points), len(own), moved)

    def _across(self, factor: _Factor, site: Site) -> list[Index]:
        """The axes of the state along which the scores read all elements."""
        axes = self._listed(a for a in self.group.axes(site) if a.name in self.stage.reach.whole)
        return [axis for axis in self.group.axes(site) if axis in axes and factor.moves(axis)]

    def _indices(self, factor: _Factor, site: Site) -> list[Index]:
        return [*self._across(factor, site), *permutations.acting(self.stage.layouts[site].fibre)]

    def _state(self, factor: _Factor, site: Site) -> list[Action]:
        return [index.images for index in self._indices(factor, site)]

    def _is_closed(self, factor: _Factor) -> bool:
        """Whether the shared weights keep no larger group."""
        sites = self.stage.schedule[0]
        indices = (index for site in sites for index in self._indices(factor, site))
        longest = max((len(orbit) for i in indices for orbit in factor.orbits(i)), default=1)
        if permutations.elements(factor.points, longest):  # the regular representation
            return True
        states = (self._state(factor, site) for site in sites)
        return bool(closures.chain_of(factor.points)) and any(
            closures.is_closed(factor.points, *state) for state in states
        )

    def _is_told(self, factor: _Factor) -> bool:
        points = factor.points
        is_faint = (
            len(points[0]) <= TRIPLED_POINTS
            and math.prod(map(len, closures.chain_of(points).values())) >= FAINT_ORDER
            and not closures.is_closed(points, closures.triples(points))
        )
        return not is_faint and self._is_closed(factor)

    def _marks(self, factor: _Factor) -> tuple[float, bool]:
        """How many points the inputs can single out, and whether they colour the others too."""
        marks, colours = 0.0, False
        for field, moved in self._moved(factor).items():
            if not isinstance(field.typed.type, Category):
                return math.inf, False
            values = self.stage.upstream.values(self.program.context, field)
            if sizes := [index.size for index in moved if index.name in field.site.axes]:
                classes = self.group.domains.components(field.typed.type)[0]
                values, colours = classes ** min(values / max(sizes), 8) - 1, True
            marks += values
        return marks, colours

    def _planned(self, factor: _Factor) -> list[_Step]:
        stage, points, size = self.stage, factor.points, factor.read
        chain, (marks, colours) = closures.chain_of(points), self._marks(factor)
        transitivity = sum(len(chain.get(base, ())) == size - base for base in range(size - 2))
        if marks <= max(transitivity, 1) and (not colours or transitivity == size - 2):
            return []  # a declared move does to such inputs whatever a further one would
        is_closed, has_ties = self._is_closed(factor), marks < len(chain)
        if is_closed and (has_ties or stage.local.lipschitz):
            return []
        if stage.local.lipschitz:
            return self._warned("no cap holds for a canonical form", "cap a later stage")
        if not chain or len(points[0]) > limits.CANONICAL_POINTS:
            cause = f"a canonical form of {len(points[0]):,} labels and signs costs too much"
            remedy = "read the labels `everywhere`, or write `permute` if all permutations hold"
            return self._warned(cause, remedy)
        sites = [
            site
            for site in stage.schedule[0]
            if closures.tells_points_apart(points, *self._state(factor, site))
        ]
        if not sites:
            cause = "its features are too few to hold a copy of each label"
            return self._warned(cause, "let the first stage read the labels `everywhere`")
        may_tie = marks < size and not is_closed and transitivity < size - 2
        blocks = closures.blocks(points) if may_tie else ()
        if has_ties and not blocks:
            cause = "a category has equal values on many labels, which leaves their order open"
            self._warned(cause, "give the labels an input that tells them apart")
        return [_Step(factor, sites, not (has_ties and blocks), blocks, self._is_final(factor))]

    def _is_final(self, factor: _Factor) -> bool:
        """Whether all that the factor moves are real numbers of the sample, read as they are."""
        return all(
            field.name in self.stage.local.fields
            and not isinstance(field.typed.type, Category)
            and not permutations.has_continuous_action(self.group.layout(field.site, field.typed))
            and not field.site.rows
            and set(field.site.axes) <= self.stage.reach.whole
            for field in self._moved(factor)
        )

    def _warned(self, cause: str, remedy: str) -> list[_Step]:
        self.stage.warn_of_symmetry(cause, remedy)
        return []
