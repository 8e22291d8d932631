"""Where values live and what they hold: the types that stages are checked with."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TypeVar

from gdldsl.blueprint.axes import Scale
from gdldsl.blueprint.base import Label, Name, Node
from gdldsl.blueprint.domains import Domain, Edges, Grid, Labels, Queries, Set, Space, Sphere
from gdldsl.blueprint.field_types import (
    Category,
    FieldType,
    Point,
    Pseudoscalar,
    Scalar,
    Tensor,
    Vector,
)


class Site(Node):
    """A product of domains: a set or edges (`rows`; None for the sample), labels and a grid."""

    rows: Name | None = None
    axes: tuple[Name, ...] = ()

    @property
    def domains(self) -> tuple[str, ...]:
        return self.axes if self.rows is None else (self.rows, *self.axes)

    @property
    def canonical(self) -> "Site":
        """The same product with its axes sorted by name, as stages hold it."""
        return Site(rows=self.rows, axes=tuple(sorted(self.axes)))

    def __str__(self) -> str:
        return ", ".join(f"`{name}`" for name in self.domains) or "the sample"


class Flip(Node):
    """The sign change that symmetry line `line` gives a field: everywhere, or `at` some labels."""

    line: int
    axis: Name | None = None
    at: tuple[int, ...] = ()


class Typed(Node):
    """Values of a declared type. `channels` is None where the type has no `[k]`."""

    type: FieldType
    channels: int | None = None
    flips: tuple[Flip, ...] = ()

    @property
    def as_read(self) -> "Typed":
        """For the stages, the absence of a category is a last class, which stays put."""
        kind = self.type
        if not (isinstance(kind, Category) and kind.missing):
            return self
        if isinstance(kind.classes, str):
            kind = Category(classes=kind.classes, extra=("absent",))
        else:
            count = kind.classes if isinstance(kind.classes, int) else len(kind.classes)
            kind = Category.model_construct(classes=count + 1)
        return self.model_copy(update={"type": kind})

    def __str__(self) -> str:
        return self.type.call + (f"[{self.channels}]" if self.channels else "")


class Hidden(Node):
    """Learned features, whose representation lowering chooses. None is the default width."""

    width: int | None

    def __str__(self) -> str:
        return "learned features" + (f" of width {self.width}" if self.width else "")


Contents = tuple[Typed | Hidden, ...]


def contents_in_words(contents: Contents) -> str:
    return " with ".join(map(str, contents))


def sites_in_words(sites: Iterable[object]) -> str:
    """To follow "on"."""
    return " and on ".join(map(str, sites))


class Part(Node):
    """The values of a field or stage on one site: its `contents`, side by side."""

    site: Site
    contents: Contents
    finer: tuple[Name, ...] = ()  # the sets that it was pooled from, the finest first
    scale: Scale = ()  # of its grid
    from_ends: bool = False  # on edges, and holding nothing but what their two ends hold
    by_element: bool = False  # logits of `category(D)` that are read off the elements of `D`

    @property
    def typed(self) -> Typed:
        """The one content of an input, or of a part that has an output's type."""
        (content,) = self.contents
        assert isinstance(content, Typed)
        return content


class Domains:
    """A model's domains by name, and the relations between them."""

    def __init__(self, by_name: Mapping[str, Domain]) -> None:
        self.by_name = by_name

    def edges(self, name: str | None) -> Edges | None:
        """The declaration that gives `name` its ends: its own, or for queries their edges'."""
        domain = self.by_name[name] if name else None
        if isinstance(domain, Queries):
            domain = self.by_name[domain.edges]
        return domain if isinstance(domain, Edges) else None

    def is_queries(self, name: str | None) -> bool:
        return name is not None and isinstance(self.by_name[name], Queries)

    def axis(self, name: str) -> Labels | Grid:
        domain = self.by_name[name]
        assert isinstance(domain, Labels | Grid)
        return domain

    def is_axis(self, name: str) -> bool:
        return isinstance(self.by_name[name], Labels | Grid)

    def grid(self, name: str) -> Grid:
        domain = self.by_name[name]
        assert isinstance(domain, Grid)
        return domain

    def sphere(self, name: str | None) -> Sphere | None:
        domain = self.by_name[name] if name else None
        return domain if isinstance(domain, Sphere) else None

    def grid_of(self, site: Site) -> str | None:
        return next((name for name in site.axes if isinstance(self.by_name[name], Grid)), None)

    def is_any_size(self, name: str | None) -> bool:
        domain = self.by_name[name] if name else None
        return isinstance(domain, Grid) and not domain.shape

    def dimensions(self, name: str) -> int:
        domain = self.by_name[name]
        assert isinstance(domain, Space | Grid)
        return domain.dimensions

    def parent(self, rows: str) -> str | None:
        """The set that `rows` pools into; None for the sample."""
        domain = self.by_name[rows]
        return domain.within if isinstance(domain, Set) else None

    def lineage(self, rows: str | None) -> list[str | None]:
        """`rows`, its parent, and so on up to None, the sample."""
        return [None] if rows is None else [rows, *self.lineage(self.parent(rows))]

    def broadcasts(self, source: Site, target: Site) -> bool:
        """Whether each element of `target` lies over an element of `source`."""
        return source.rows in self.lineage(target.rows) and not (
            Counter(source.axes) - Counter(target.axes)
        )

    def repeats(self, source: Site, target: Site) -> bool:
        """Whether it lies over just one, which a pair of labels does not."""
        is_clear = all(source.axes.count(axis) == target.axes.count(axis) for axis in source.axes)
        return is_clear and self.broadcasts(source, target)

    def classes(self, category: Category) -> tuple[Label, ...]:
        """The declared values of a category, in the order of their positions."""
        classes = category.classes
        if isinstance(classes, str):
            return self.axis(classes).labels + category.extra
        return (tuple(range(classes)) if isinstance(classes, int) else classes) + category.extra

    def components(self, field_type: FieldType) -> tuple[int, ...]:
        """The axes of one value: none for a scalar, the classes for a category's logits."""
        if isinstance(field_type, Category):
            classes = field_type.classes
            if isinstance(classes, str):
                classes = self.axis(classes).size
            count = classes if isinstance(classes, int) else len(classes)
            return (count + len(field_type.extra),)
        if isinstance(field_type, Scalar | Pseudoscalar):
            return ()
        rank = field_type.rank if isinstance(field_type, Tensor) else 1
        return (self.dimensions(field_type.space),) * rank

    def elements(self, site: Site) -> int:
        """The number of elements in one row."""
        return math.prod(self.axis(name).size for name in site.axes)

    def shape(self, site: Site, typed: Typed, logits: bool = False) -> tuple[int, ...]:
        """One row of a field: label axes, channels, components, grid axes.

        A category has its axis of classes only as `logits`. A grid of any size counts as one cell,
        so take the domains of a `Blueprint.sized` for real shapes.
        """
        axes = [self.axis(name) for name in site.axes]
        as_positions = isinstance(typed.type, Category) and not logits
        return (
            *(axis.size for axis in axes if isinstance(axis, Labels)),
            *([typed.channels] if typed.channels else []),
            *(() if as_positions else self.components(typed.type)),
            *(size for axis in axes if isinstance(axis, Grid) for size in axis.extent),
        )


Content = TypeVar("Content", bound=Typed | Hidden)


def as_linear(content: Content) -> Content:
    """`content` without what a linear action does not see: a point's origin, a category's mask."""
    if isinstance(content, Typed) and isinstance(content.type, Point):
        return content.model_copy(update={"type": Vector(space=content.type.space)})
    if isinstance(content, Typed) and isinstance(content.type, Category):
        return content.model_copy(update={"type": content.type.model_copy(update={"mask": None})})
    return content
