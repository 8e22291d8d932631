"""Splits an equivariant map into the parts that are solved apart. The compiler sizes maps by it."""

from collections.abc import Collection

from gdldsl.runtime.layouts import Index, Layout


class _Side:
    """The positions in `layout.indices`, by the part that they play in a map.

    Along `shared` and `own` an element is mapped to itself, on `own` by weights of its own. `free`
    are solved in closed form. `mixed` are the rows or columns of a matrix, laid out as `matrix`.
    """

    def __init__(self, layout: Layout, aligned: list[int], shared: bool) -> None:
        self.layout, self.sizes = layout, [index.size for index in layout.indices]
        self.shared = aligned if shared else []
        self.free = [i for i, x in enumerate(layout.indices) if x.free and i not in self.shared]
        self.own = [i for i in aligned if i not in self.shared + self.free]
        self.mixed = [i for i in range(len(self.sizes)) if i not in aligned + self.free]
        self.order = [i - len(self.sizes) for i in self.shared + self.free + self.own + self.mixed]
        axes = tuple(axis for i, axis in enumerate(layout.axes) if i in self.mixed)
        self.matrix = layout._replace(axes=axes, fibre=tuple(i for i in layout.fibre if not i.free))


class Sharing:
    """An element reads itself alone along the `pairs` of axes: those of both, but not `across`."""

    def __init__(
        self, source: Layout, target: Layout, across: Collection[str] = (), shared: bool = False
    ) -> None:
        names = [[axis.name for axis in side.axes] for side in (source, target)]
        common = [n for n in dict.fromkeys(names[0]) if names[0].count(n) == names[1].count(n)]
        aligned = [name for name in common if name not in across]
        here, there = ([i for n in aligned for i, name in enumerate(s) if name == n] for s in names)
        self.pairs = list(zip(here, there, strict=True))
        self.reads, self.writes = _Side(source, here, shared), _Side(target, there, shared)


def _with_both_signs(one: Index, other: Index) -> Index:
    rows = zip(one.signs, other.signs, strict=False)  # none, unless both have signs
    products = tuple(tuple(map(int.__mul__, *row)) for row in rows)
    return one._replace(signs=products or one.signs or other.signs)


def equality_patterns(sharing: Sharing) -> list[tuple[str, str]]:
    """Each way for the free indices of source and target to hold equal labels, as their letters."""
    source, target = sharing.reads.layout.indices, sharing.writes.layout.indices
    # The target's indices are numbered on from the source's, unless they are aligned with one.
    indices, partners = source + target, {there: here for here, there in sharing.pairs}
    sides = sharing.reads.free, [partners.get(i, len(source) + i) for i in sharing.writes.free]
    places = list(dict.fromkeys(sides[0] + sides[1]))
    found: list[dict[int, str]] = [{}]
    for place in sorted(places, key=lambda i: [indices[j] for j in places].index(indices[i])):
        before, found, index = found, [], indices[place]
        for letters in before:
            used = dict.fromkeys(letter for i, letter in letters.items() if indices[i] == index)
            choices = [*used, chr(ord("a") + len(letters))][: index.size]
            found += [letters | {place: letter} for letter in choices]
    return [("".join(f[i] for i in sides[0]), "".join(f[i] for i in sides[1])) for f in found]
