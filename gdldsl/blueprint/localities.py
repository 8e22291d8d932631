"""Localities: who an element's neighbours are."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import Field, model_validator

from gdldsl import limits
from gdldsl.blueprint.base import Construct, Label, Name, Takes, Variadic
from gdldsl.blueprint.parts import Domains

Extent = Annotated[int, Field(ge=1)]
ModeCount = Annotated[int, Field(ge=1, le=limits.MODES)]


class Direction(NamedTuple):
    """Messages on `edges`, from their sources to their targets or else `backwards`."""

    edges: str
    backwards: bool = False


class BaseLocality(Construct):
    """One that searches no points also has `domains`, the names of those that it is on."""

    def directions(self, domains: Domains) -> Iterator[Direction]:
        """Its messages on declared edges, which is all that the compiler needs to know of them."""
        yield from ()


class Everywhere(BaseLocality):
    """All elements of the domains in the same sample, or in the same element of `within`."""

    call: Literal["everywhere"] = "everywhere"
    domains: Annotated[
        tuple[Name, ...],
        Field(min_length=1),
        Takes(("set", "labels", "grid"), many=True),
        Variadic(),
    ]
    within: Annotated[Name | None, Takes(("set",))] = None


class Along(BaseLocality):
    """The sources of an element's incoming edges; between two sets, both ways.

    `along(L, [[a, b], ...])` is a fixed, undirected graph on labels.
    """

    trailing: ClassVar[str | None] = "pairs"
    call: Literal["along"] = "along"
    domains: Annotated[
        tuple[Name, ...], Field(min_length=1), Takes(("edges", "labels"), many=True), Variadic()
    ]
    pairs: tuple[tuple[Label, Label], ...] | None = None

    def directions(self, domains: Domains) -> Iterator[Direction]:
        for name in self.domains:
            if edges := domains.edges(name):
                yield Direction(name)
                if edges.ends[0] != edges.ends[1]:
                    yield Direction(name, backwards=True)


class Window(BaseLocality):
    """The box around a cell that is `size` cells wide, at the scale that the field is on.

    Its cells lie `dilation` apart. A list gives `size` or `dilation` for each axis.
    """

    positional: ClassVar[int] = 2
    call: Literal["window"] = "window"
    domain: Annotated[Name, Takes(("grid",))]
    size: Extent | tuple[Extent, ...]
    dilation: Extent | tuple[Extent, ...] = 1

    @property
    def domains(self) -> tuple[str, ...]:
        return (self.domain,)


class Past(BaseLocality):
    """A cell and the `k` - 1 before it along `axis`; without `k`, attention over all before it.

    The `k` cells lie `dilation` apart. With a `window` in one list, the two form one box. Along
    `axis`, positions and blocks count from the first cell, so a prefix gives a prefix.
    """

    positional: ClassVar[int] = 2
    call: Literal["past"] = "past"
    domain: Annotated[Name, Takes(("grid",))]
    k: Extent | None = None
    axis: int = 0
    dilation: Extent = 1

    @property
    def domains(self) -> tuple[str, ...]:
        return (self.domain,)


class Radius(BaseLocality):
    """All other points within `r`, fading smoothly to zero there. A `cell` adds periodic images."""

    positional: ClassVar[int] = 2
    call: Literal["radius"] = "radius"
    points: Annotated[Name, Takes(("declared field",))]
    r: Annotated[float, Field(gt=0)]
    cell: Annotated[Name | None, Takes(("declared field",))] = None

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.points, self.cell) if self.cell else (self.points,)


class Nearest(BaseLocality):
    """The `k` nearest other points, and any that tie with the last of them."""

    positional: ClassVar[int] = 2
    call: Literal["nearest"] = "nearest"
    points: Annotated[Name, Takes(("declared field",))]
    k: Annotated[int, Field(ge=1, le=limits.NEAREST)]

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.points,)


class AllPairs(BaseLocality):
    """Every other point of the sample, with its displacement and no cutoff.

    The cost grows with the square of a sample's points, of which it may have 1,024.
    """

    call: Literal["all_pairs"] = "all_pairs"
    points: Annotated[Name, Takes(("declared field",))]

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.points,)


class Spectrum(BaseLocality):
    """A learned function of the Laplacian of undirected `edges`, the same on every graph.

    The Laplacian is `D^-1/2 (D - W) D^-1/2` if "normalized", and `M^-1 (D - W)` if "combinatorial".
    A polynomial reaches `degree` hops, and a rational filter all that is connected.
    """

    call: Literal["spectrum"] = "spectrum"
    edges: Annotated[Name, Takes(("edges",))]
    weights: Annotated[Name | None, Takes(("declared field",))] = None
    mass: Annotated[Name | None, Takes(("declared field",))] = None
    laplacian: Literal["normalized", "combinatorial"] = "normalized"
    filter: Literal["polynomial", "rational"] = "polynomial"
    degree: Annotated[int, Field(ge=1, le=limits.FILTER_DEGREE)] = 2
    bound: Annotated[float, Field(gt=0)] | None = None
    iterations: Annotated[int, Field(ge=1, le=limits.ITERATIONS)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _masses_mean_combinatorial(cls, given: Any) -> Any:
        has_mass = isinstance(given, dict) and given.get("mass")
        return {"laplacian": "combinatorial"} | given if has_mass else given

    @property
    def domains(self) -> tuple[str, ...]:
        return (self.edges,)

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.weights, self.mass)))

    @property
    def is_within_bound(self) -> bool:
        """Whether no graph has an eigenvalue above `bound`, which is 2 at most if normalized."""
        return self.laplacian == "normalized" and (self.bound or 2) >= 2


class GridSpectrum(BaseLocality):
    """A learned filter of a grid's lowest Fourier modes, which means the same at any resolution.

    It has a map for each mode whose frequency is below `modes` along every axis. A list gives
    `modes` for each axis. With a `past` in one list, it filters each moment by itself.
    """

    positional: ClassVar[int] = 2
    call: Literal["spectrum"] = "spectrum"
    domain: Annotated[Name, Takes(("grid",))]
    modes: ModeCount | tuple[ModeCount, ...]

    @property
    def domains(self) -> tuple[str, ...]:
        return (self.domain,)


Search = Radius | Nearest | AllPairs
# The two forms of `spectrum` share their `call`, and are told apart by their other fields.
Locality = Annotated[
    Everywhere | Along | Window | Past | Radius | Nearest | AllPairs | Spectrum | GridSpectrum,
    Field(union_mode="left_to_right"),
]
