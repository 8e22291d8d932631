"""A model's group, and its action on each type."""

from collections.abc import Collection, Iterable
from fractions import Fraction

from gdldsl import limits
from gdldsl.algebra import couplings, generators, lattices, lie, matrices, permutations
from gdldsl.algebra.generators import Generator
from gdldsl.algebra.grids import convolved_grids, order_beside_steps
from gdldsl.blueprint.domains import Grid, Space
from gdldsl.blueprint.field_types import (
    Category,
    Point,
    Pseudoscalar,
    Pseudovector,
    Scalar,
    Tensor,
    frame_of,
)
from gdldsl.blueprint.localities import Along
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.moves import Permute, Symmetry, Translate
from gdldsl.blueprint.parts import Site, Typed
from gdldsl.diagnostics import Code, Refusal
from gdldsl.runtime.layouts import Index, Layout

SMALL_ORDER = 24


class Group:
    """The product of all permutations of each `free` set of labels, and the rest.

    The rest has the `generators`, which leave the free labels alone, and the flows of the
    `continuous` spaces. The points of a `sliding` space move by any translation.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint, self.domains = blueprint, blueprint.lookup
        self.fields = [(field.site, field.typed) for field in blueprint.inputs]
        self.fields += [(field.site, field.typed) for field in blueprint.outputs]
        self.grids = convolved_grids(blueprint)
        spaces = (name for name, domain in blueprint.domains.items() if isinstance(domain, Space))
        self.motions = {
            name: lie.motions(blueprint.symmetries, self.domains, name) for name in spaces
        }
        self.continuous = {name: each for name, each in self.motions.items() if each.flows}
        moves = blueprint.moves
        self.sliding = [name for name in self.motions if Translate(domain=name) in moves]
        self._kinds: dict[Index, couplings.Kind] = {}
        self.flipping = {flip.line for _, typed in self.fields for flip in typed.flips}
        self._factor(self._separable())
        # Closed forms are complete for values on single labels. For pairs of them the regular
        # representation is stronger, so a group that is small enough for it stays in one piece.
        if self._has_free_pairs() and permutations.order_on(self.all_indices(), SMALL_ORDER):
            self._factor(frozenset())

    def _separable(self) -> frozenset[str]:
        # Joined by `&`, the swap of two labels is one move and no factor of its own.
        moves = (line.moves[0] for line in self.blueprint.symmetries if len(line.moves) == 1)
        permuted = {move.domain for move in moves if isinstance(move, Permute)}
        signed = {flip.axis for _, typed in self.fields for flip in typed.flips}
        joined = {
            where.domains[0] for where in self.blueprint.localities if isinstance(where, Along)
        }
        labels = filter(self.domains.is_axis, permuted - signed - joined)
        return frozenset(name for name in labels if self.domains.axis(name).size > 1)

    def _factor(self, free: frozenset[str]) -> None:
        self.free = free
        self.generators: list[Generator] = []
        lines, listed = self.blueprint.symmetries, self.domains.by_name.keys() - self.grids.keys()
        for generator in generators.of_lines(lines, self.domains, listed):
            kept = {name: p for name, p in generator.permutations.items() if name not in free}
            for name, grid in self.grids.items():
                kept |= {name: grid.phases(generator, lines[generator.line])} if grid.cycle else {}
            line = lines[generator.line]
            is_joined_step = len(line.moves) > 1 and any(self._step(line, s) for s in self.motions)
            if kept or generator.matrices or generator.line in self.flipping or is_joined_step:
                self.generators.append(generator._replace(permutations=kept))
        self._axes: dict[str, Index] = {}

    def _has_free_pairs(self) -> bool:
        layouts = (self.layout(site, typed) for site, typed in self.fields)
        return any(sum(index.free for index in layout.indices) > 1 for layout in layouts)

    def axis(self, name: str) -> Index:
        if name not in self._axes:
            if name in self.grids:
                stand_in = permutations.joint_cover([self.components(name), self.phases(name)])
                self._axes[name] = permutations.Cells(name, 1, tuple(stand_in))
            else:
                size = self.domains.axis(name).size
                self._axes[name] = Index(
                    name, size, self._images(name, size), free=name in self.free
                )
        return self._axes[name]

    def _images(self, name: str, size: int) -> tuple[generators.Permutation, ...]:
        if not any(name in generator.permutations for generator in self.generators):
            return ()
        still = tuple(range(size))
        images = tuple(g.permutations.get(name, still) for g in self.generators)
        return images if any(image != still for image in images) else ()

    def phases(self, grid: str) -> Index:
        size = 2 * self.grids[grid].cycle
        return Index(f"{grid}_phases", size, self._images(grid, size))

    def alike_cells(self, convolved: Collection[str]) -> list[str]:
        """The grids on which a cell sees no direction, since they shift and are not `convolved`."""
        return [n for n, grid in self.grids.items() if grid.is_homogeneous and n not in convolved]

    def axes(self, site: Site) -> tuple[Index, ...]:
        return tuple(map(self.axis, site.axes))

    def turns(self, frame: str) -> tuple[matrices.Matrix, ...]:
        unit = matrices.identity(self.domains.dimensions(frame))
        return tuple(generator.matrices.get(frame, unit) for generator in self.generators)

    def components(self, frame: str, dense: bool = False) -> Index:
        """The index of a vector: a signed permutation where that is all it is, unless `dense`."""
        name, size, each = f"{frame}_vectors", self.domains.dimensions(frame), self.turns(frame)
        if frame in self.continuous:
            still = ((0.0,) * size,) * size
            flows = (
                a if n == frame else still for n, m in self.continuous.items() for a in m.flows
            )
            return Index(name, size, matrices=each, flows=tuple(flows))
        if all(matrix == matrices.identity(size) for matrix in each):
            return Index(name, size)
        if dense or not all(map(matrices.is_signed_permutation, each)):
            return Index(name, size, matrices=each)
        columns = [matrices.transposed(matrix) for matrix in each]
        images = tuple(tuple(list(map(abs, column)).index(1) for column in c) for c in columns)
        signs = _if_negative(tuple(round(sum(column)) for column in c) for c in columns)
        return Index(name, size, images if set(images) != {tuple(range(size))} else (), signs)

    def potentials(self, sphere: str) -> Index:
        """The index of what a tangent vector is the gradient of, and the turned gradient of."""
        signs = _if_negative((1, matrices.orientation(turn)) for turn in self.turns(sphere))
        return Index(f"{sphere}_potentials", 2, signs=signs)

    def places(self, sphere: str) -> Index:
        """That of sin(lat), cos(lat) and, without a shift, cos(lat) times cos and sin(lon)."""
        count = 2 if self.grids[sphere].is_shifted else 4
        signs = ((round(t[0][0]), 1, 1, round(t[1][1]))[:count] for t in self.turns(sphere))
        return Index(f"{sphere}_places", count, signs=_if_negative(signs))

    def undirected(self, index: Index) -> Index:
        """For the directions of a sphere under all rotations, only what a mirror does to them."""
        for name, grid in self.grids.items():
            if grid.is_isotropic and index in (self.components(name), self.axis(name)):
                return self.potentials(name)._replace(name=index.name)
        return index

    def is_spherical(self, space: str) -> bool:
        motions = self.continuous[space]
        return motions.is_complete and motions.keeps_lengths and motions.space.dimensions == 3

    def kind(self, space: str, degree: int) -> couplings.Kind:
        kind = couplings.kind_of(space, degree, self.components(space), self.is_spherical(space))
        return self._kinds.setdefault(kind.components, kind)

    def kind_at(self, index: Index) -> couplings.Kind:
        """That of an index which flows: a vector's, or one that `kind` has made."""
        vectors = (self.kind(space, 1) for space in self.continuous)
        return (
            next((kind for kind in vectors if kind.components == index), None) or self._kinds[index]
        )

    def layout(self, site: Site, typed: Typed) -> Layout:
        """A category is its indicators or logits, without the `extra` classes."""
        kind, channels = typed.type, typed.channels or 1
        axes = tuple(self._signed(axis, typed) for axis in self.axes(site))
        signs = [
            (-1) ** sum(flip.line == g.line and flip.axis is None for flip in typed.flips)
            for g in self.generators
        ]
        if isinstance(kind, Pseudoscalar | Pseudovector):
            dets = map(matrices.orientation, self.turns(kind.space))
            signs = [sign * det for sign, det in zip(signs, dets, strict=True)]
        fibre = [Index("sign", 1, signs=tuple((s,) for s in signs))] if -1 in signs else []
        symmetric = (
            kind.rank if isinstance(kind, Tensor) and kind.symmetric and kind.rank > 1 else 0
        )
        if isinstance(kind, Category):
            classes = self.domains.components(kind)[0] - len(kind.extra)
            own = self.axis(kind.domain) if kind.domain else Index("classes", classes)
            fibre.append(own._replace(size=classes))
        elif not isinstance(kind, Scalar | Pseudoscalar):
            rank = kind.rank if isinstance(kind, Tensor) else 1
            fibre += [self.components(kind.space, dense=symmetric > 0)] * rank
        layout = Layout(axes, channels, tuple(fibre), symmetric)
        # A sphere's filters tell a vector from two scalars, though no move may.
        is_tangent = frame_of(kind) in site.axes and self.domains.sphere(frame_of(kind))
        if symmetric or is_tangent or any(map(permutations.is_moved, fibre)):
            return layout
        return Layout(axes, layout.features)

    def output_layouts(self) -> list[Layout]:
        return [self.layout(output.site, output.typed) for output in self.blueprint.outputs]

    def _signed(self, axis: Index, typed: Typed) -> Index:
        flips = [(flip.line, set(flip.at)) for flip in typed.flips if flip.axis == axis.name]
        if not flips:
            return axis
        signs = (
            tuple(
                (-1) ** sum(line == g.line and i in at for line, at in flips)
                for i in range(axis.size)
            )
            for g in self.generators
        )
        return axis._replace(signs=_if_negative(signs))

    def lattice(self, space: str) -> lattices.Lattice:
        """That of the translations which do nothing else: of a joined one, a power."""
        steps = [
            tuple(x * order_beside_steps(self.blueprint, line) for x in step)
            for line in self.blueprint.symmetries
            if (step := self._step(line, space))
        ]
        found = lattices.lattice(steps, self.turns(space))
        if found is None:
            message = f"the translations of `{space}` repeat only after too many steps"
            raise Refusal(Code.LIMIT, message, "join them to moves of a lower order")
        return found

    def _step(self, line: Symmetry, space: str) -> matrices.Vector:
        """What a line adds to the points of `space`, or () if it has no such move."""
        steps = [
            m.by for m in line.moves if isinstance(m, Translate) and m.domain == space and m.by
        ]
        return tuple(map(sum, zip(*steps, strict=True)))

    def waves(self, space: str) -> tuple[Index, list[tuple[int, Fraction]]]:
        """How the group permutes the waves of a point; and each one's number and phase."""
        lines, still = self.blueprint.symmetries, (0.0,) * self.domains.dimensions(space)
        steps = [self._step(lines[g.line], space) or still for g in self.generators]
        found = lattices.phased(self.lattice(space), steps)
        if found is None:
            message = f"a point of `{space}` has at most {limits.MATRIX_GROUP_POINTS:,} phases"
            raise Refusal(Code.LIMIT, message, "join `translate` to moves of a lower order")
        waves, images = found
        is_moved = any(image != tuple(range(len(waves))) for image in images)
        return Index(f"{space}_waves", len(waves), tuple(images) * is_moved), waves

    def as_read(self, layout: Layout, typed: Typed | None) -> list[Layout]:
        """`layout`, and for a point under a joined translation that of its waves as well."""
        if not typed or not isinstance(typed.type, Point) or typed.type.space in self.sliding:
            return [layout]
        space, lines = typed.type.space, self.blueprint.symmetries
        if not any(len(line.moves) > 1 and self._step(line, space) for line in lines):
            return [layout]
        return [layout, Layout(layout.axes, typed.channels or 1, (self.waves(space)[0],))]

    def all_indices(self) -> list[Index]:
        """Indices on which only the identity does nothing."""
        read = (self.as_read(self.layout(site, typed), typed) for site, typed in self.fields)
        indices = [index for layouts in read for layout in layouts for index in layout.indices]
        for name, domain in self.domains.by_name.items():
            indices += [self.axis(name)] if self.domains.is_axis(name) else []
            indices += [self.components(name)] if isinstance(domain, Space | Grid) else []
        return list(dict.fromkeys(filter(permutations.is_moved, indices)))


def _if_negative(signs: Iterable[tuple[int, ...]]) -> tuple[tuple[int, ...], ...]:
    table = tuple(signs)
    return table if any(-1 in row for row in table) else ()
