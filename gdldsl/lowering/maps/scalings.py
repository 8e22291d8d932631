"""The fixed scalings of a field: which of its entries can have a scale or shift of their own."""

from gdldsl.algebra.permutations import Cells, cover, is_permuted, point_orbits
from gdldsl.ir.terms import Term, apply
from gdldsl.runtime.layouts import Index, Layout


def is_invariant(layout: Layout) -> bool:
    """Whether the group leaves each element's numbers as they are."""
    return not layout.fibre and all(map(is_permuted, layout.axes))


def _is_one_vector(axes: tuple[Index, ...], fibre: tuple[Index, ...]) -> bool:
    """Whether the entries are one vector whose components all mix, so that it takes no shift."""
    if len(fibre) != 1 or any(axis.size > 1 or axis.signs for axis in axes):
        return False
    (index,), reached = fibre, [0]
    if index.signs:
        return len(point_orbits(cover(index))) == 1
    for i in reached:
        rows = (matrix[i] for matrix in index.matrices + index.flows)
        reached += {j for row in rows for j, entry in enumerate(row) if entry} - {*reached}
    return len(reached) == index.size


def entries_of(layout: Layout, channels: int) -> Layout | None:
    """The layout of one of the `channels`, or None if its entries are plainly one orbit.

    Cells that share weights share a scale too, and so do labels that are permuted in every way.
    Each such axis gets the size 1.
    """
    axes = tuple(
        Index("shared", 1, signs=axis.signs)
        if isinstance(axis, Cells) or (axis.free and layout.axes.count(axis) == 1)
        else axis
        for axis in layout.axes
    )
    fibre = layout.fibre
    if layout.channels > channels:  # components that nothing moves
        fibre = (Index("components", layout.channels // channels),)
    sizes = (index.size for index in (*axes, *fibre[: len(fibre) - layout.symmetric]))
    if max(sizes, default=1) == 1 or _is_one_vector(axes, fibre):
        return None
    return Layout(axes, 1, fibre, layout.symmetric)


def unshifted(kind: str, channels: int) -> Term:
    """The constructor of a scaling that has one factor for each channel, and nothing more."""
    return apply("StandardizeSize" if kind == "Standardize" else kind, channels)


def scaling(kind: str, layout: Layout, channels: int, centre: bool, alike: bool = True) -> Term:
    """The constructor of a `Standardize` or `Rescale`.

    Without `centre` nothing may be shifted, and without `alike` only orbit by orbit.
    """
    entries, is_uniform = entries_of(layout, channels), centre and alike and is_invariant(layout)
    if not (entries or is_uniform):
        return unshifted(kind, channels)
    orbits = None
    if entries:
        orbits = apply("Orbits", entries, centre=(centre and not is_uniform) or None)
    return apply(kind, channels, centre=is_uniform or None, orbits=orbits)
