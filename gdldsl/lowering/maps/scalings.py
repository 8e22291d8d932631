"""The fixed scalings of a field: which of its entries can have a scale or shift of their own."""

from gdldsl.algebra.permutations import Cells, is_permuted
from gdldsl.ir.terms import Term, apply
from gdldsl.runtime.layouts import Index, Layout


def is_invariant(layout: Layout) -> bool:
    """Whether the group leaves each element's numbers as they are."""
    return not layout.fibre and all(map(is_permuted, layout.axes))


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
    return Layout(axes, 1, fibre, layout.symmetric) if max(sizes, default=1) > 1 else None


def scaling(kind: str, layout: Layout, channels: int, centre: bool, alike: bool = True) -> Term:
    """The constructor of a `Standardize` or `Rescale`.

    Without `centre` nothing may be shifted, and without `alike` only orbit by orbit.
    """
    entries, is_uniform = entries_of(layout, channels), centre and alike and is_invariant(layout)
    return apply(
        kind,
        channels,
        centre=is_uniform or None,
        entries=entries,
        centre_orbits=bool(entries and centre and not is_uniform) or None,
    )
