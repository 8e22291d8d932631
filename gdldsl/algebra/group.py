"""A model's group, and its action on each type."""

from collections.abc import Collection, Iterable

from gdldsl.algebra import couplings, generators, lattices, lie, matrices, permutations
from gdldsl.algebra.generators import Generator
from gdldsl.algebra.grids import convolved_grids
from gdldsl.blueprint.domains import Grid, Space
from gdldsl.blueprint.field_types import Category, Pseudoscalar, Pseudovector, Scalar, Tensor
from gdldsl.blueprint.localities import Along
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.moves import Permute, Translate
from gdldsl.blueprint.networks import Wired
from gdldsl.blueprint.parts import Site, Typed
from gdldsl.runtime.layouts import Index, Layout

SMALL_ORDER = 24


class Group:
    """The product of all permutations of each `free` set of labels, and the rest.

    The rest has the `generators`, which leave the free labels alone, and the flows of the
    `flowing` spaces. The points of a `sliding` space move by any translation.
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
        self.flowing = {name: each for name, each in self.motions.items() if each.flows}
        moves = [move for line in blueprint.symmetries for move in line.moves]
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
        operations = (stage.operation for stage in self.blueprint.stages)
        localities = (where for o in operations if isinstance(o, Wired) for where in o.within)
        joined = {where.domains[0] for where in localities if isinstance(where, Along)}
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
            if kept or generator.matrices or generator.line in self.flipping:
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

    def alike_cells(self, windows: Collection[str]) -> list[str]:
        """The grids on which a cell sees no direction, since they shift and have no window."""
        return [n for n, grid in self.grids.items() if grid.is_homogeneous and n not in windows]

    def axes(self, site: Site) -> tuple[Index, ...]:
        return tuple(map(self.axis, site.axes))

    def turns(self, frame: str) -> tuple[matrices.Matrix, ...]:
        unit = matrices.identity(self.domains.dimensions(frame))
        return tuple(generator.matrices.get(frame, unit) for generator in self.generators)

    def components(self, frame: str, dense: bool = False) -> Index:
        """The index of a vector: a signed permutation where that is all it is, unless `dense`."""
        name, size, each = f"{frame}_vectors", self.domains.dimensions(frame), self.turns(frame)
        if frame in self.flowing:
            still = ((0.0,) * size,) * size
            flows = (a if n == frame else still for n, m in self.flowing.items() for a in m.flows)
            return Index(name, size, matrices=each, flows=tuple(flows))
        if all(matrix == matrices.identity(size) for matrix in each):
            return Index(name, size)
        if dense or not all(map(matrices.is_signed_permutation, each)):
            return Index(name, size, matrices=each)
        columns = [matrices.transposed(matrix) for matrix in each]
        images = tuple(tuple(list(map(abs, column)).index(1) for column in c) for c in columns)
        signs = _if_negative(tuple(round(sum(column)) for column in c) for c in columns)
        return Index(name, size, images if set(images) != {tuple(range(size))} else (), signs)

    def is_spherical(self, space: str) -> bool:
        motions = self.flowing[space]
        return motions.is_complete and motions.keeps_lengths and motions.space.dimensions == 3

    def kind(self, space: str, degree: int) -> couplings.Kind:
        kind = couplings.kind_of(space, degree, self.components(space), self.is_spherical(space))
        return self._kinds.setdefault(kind.components, kind)

    def kind_at(self, index: Index) -> couplings.Kind:
        """That of an index which flows: a vector's, or one that `kind` has made."""
        vectors = (self.kind(space, 1) for space in self.flowing)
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
        if symmetric or any(map(permutations.is_moved, fibre)):
            return layout
        return Layout(axes, layout.features)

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
        moves = (move for line in self.blueprint.symmetries for move in line.moves)
        steps = [m.by for m in moves if isinstance(m, Translate) and m.domain == space and m.by]
        found = lattices.lattice(steps, self.turns(space))
        assert found is not None
        return found

    def all_indices(self) -> list[Index]:
        """Indices on which only the identity does nothing."""
        indices = [i for site, typed in self.fields for i in self.layout(site, typed).indices]
        for name, domain in self.domains.by_name.items():
            indices += [self.axis(name)] if self.domains.is_axis(name) else []
            indices += [self.components(name)] if isinstance(domain, Space | Grid) else []
        return list(dict.fromkeys(filter(permutations.is_moved, indices)))


def _if_negative(signs: Iterable[tuple[int, ...]]) -> tuple[tuple[int, ...], ...]:
    table = tuple(signs)
    return table if any(-1 in row for row in table) else ()
