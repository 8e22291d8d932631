"""The operations that move values between scales."""

from abc import abstractmethod
from collections.abc import Collection
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from gdldsl import limits
from gdldsl.blueprint.axes import Scale, check_per_axis, factors
from gdldsl.blueprint.base import Name, Takes
from gdldsl.blueprint.domains import Set
from gdldsl.blueprint.operation import Context, Operation, Port
from gdldsl.blueprint.parts import Part, Site, Typed, sites_in_words
from gdldsl.blueprint.sums import Combination as Combination
from gdldsl.diagnostics import Code, Refusal, listing


class Transport(Operation):
    """Carries each part of `x` to another site, and joins those that arrive at the same one."""

    x: Annotated[Name, Takes(("field",))]

    @abstractmethod
    def destination(self, context: Context, part: Part) -> tuple[Site, tuple[str, ...]] | None:
        """Where `part` goes and the sets that are finer than that; None if it is dropped."""

    def scale(self, context: Context, part: Part) -> Scale:
        """The scale at which a part on a grid arrives."""
        return part.scale

    @property
    def operands(self) -> tuple[str, ...]:
        return (self.x,)

    @property
    def aggregation(self) -> str | None:
        """How values that arrive at one element are joined. None if only one arrives."""
        return None

    def arrivals(self, context: Context, site: Site) -> list[Port]:
        routes = ((port, self.destination(context, port.part)) for port in context.ports([self.x]))
        return [port for port, route in routes if route and route[0] == site]

    def parts(self, context: Context) -> tuple[Part, ...]:
        finer: dict[Site, tuple[str, ...]] = {}
        for part in context.parts[self.x]:
            if route := self.destination(context, part):
                finer[route[0]] = max(finer.get(route[0], ()), route[1], key=len)
        parts = []
        for site, sets in finer.items():
            arriving = [port.part for port in self.arrivals(context, site)]
            contents = tuple(content for part in arriving for content in part.contents)
            from_ends = all(part.from_ends and part.site.rows == site.rows for part in arriving)
            scale = self.scale(context, arriving[0]) if context.domains.grid_of(site) else ()
            parts.append(
                Part(site=site, contents=contents, finer=sets, scale=scale, from_ends=from_ends)
            )
        return tuple(parts)

    def reads(self, context: Context, wanted: Collection[Part]) -> list[Port]:
        return [port for part in wanted for port in self.arrivals(context, part.site)]


def _check_aggregate(context: Context, part: Part, over: Collection[str], by: str = "") -> None:
    # The mean of points moves with them, but a set may be empty and then has none.
    has_centre = by == "mean" and part.site.rows not in over
    for content in part.contents:
        if context.is_affine(content) and not has_centre:
            raise Refusal(
                Code.BROKEN_SYMMETRY,
                "under `translate`, points can be pooled only by their mean over labels or a grid",
                "pass them through `local` first",
            )
        if isinstance(content, Typed) and any(flip.axis in over for flip in content.flips):
            raise Refusal(
                Code.BROKEN_SYMMETRY,
                "this field changes sign at some labels only, so pooling over them is not exact",
                "pass it through `local` first",
            )


class Pool(Transport):
    """Removes domains, by an aggregate that ignores order. A nested set pools into its parent.

    `"max"` ranks features with a sign or direction by their norm, and averages ties.
    An output that sums a set with points gets a fitted constant for each value of the categories
    in `offsets`: by default, all on that set that the sum reads.
    """

    positional: ClassVar[int] = 3
    call: Literal["pool"] = "pool"
    over: Annotated[
        tuple[Name, ...], Field(min_length=1), Takes(("set", "edges", "labels", "grid"), many=True)
    ]
    by: Literal["sum", "mean", "max", "attention"] = "sum"
    offsets: Annotated[tuple[Name, ...] | None, Takes(("declared field",), many=True)] = None

    @property
    def aggregation(self) -> str:
        return self.by

    def removed_rows(self, context: Context, rows: str | None) -> list[str]:
        if rows is None or rows not in self.over:
            return []
        return [rows, *self.removed_rows(context, context.domains.parent(rows))]

    def destination(self, context: Context, part: Part) -> tuple[Site, tuple[str, ...]] | None:
        removed = self.removed_rows(context, part.site.rows)
        site = Site(
            rows=context.domains.lineage(part.site.rows)[len(removed)],
            axes=tuple(axis for axis in part.site.axes if axis not in self.over),
        )
        if site == part.site and site.domains:
            return None
        return site, (*part.finer, *(name for name in removed if not context.domains.edges(name)))

    def parts(self, context: Context) -> tuple[Part, ...]:
        sites = [part.site for part in context.parts[self.x]]
        removed = {name for s in sites for name in (*self.removed_rows(context, s.rows), *s.axes)}
        for name in self.over:
            if name not in removed:
                have = list(dict.fromkeys(name for site in sites for name in site.domains))
                remedy = f"pool over {listing(have, 'or')}" if have else "remove this `pool`"
                for site in sites:
                    if name in (lineage := context.domains.lineage(site.rows)):
                        path = ", ".join(filter(None, lineage[: lineage.index(name) + 1]))
                        remedy = f"name each level on the way up: `over=[{path}]`"
                where = sites_in_words(sites)
                message = f"there is no `{name}` to pool over: the field is on {where}"
                raise Refusal(Code.NO_PART, message, remedy, about="over")
        for part in context.parts[self.x]:
            if set(part.site.domains) & set(self.over):
                _check_aggregate(context, part, self.over, self.by)
        return super().parts(context)


class Coarsen(Transport):
    """Down one scale: to the elements of the set `to`, or to blocks of a grid `by` cells wide.

    A list gives `by` for each axis. Other parts stay, and a locality then applies at the new scale.
    Blocks lie symmetrically about the grid's centre, whatever its size, so turns and mirrors take
    blocks to blocks. Along an axis with `past` they count from the first cell.
    """

    call: Literal["coarsen"] = "coarsen"
    to: Annotated[Name | None, Takes(("set",))] = None
    by: Annotated[int, Field(ge=2)] | tuple[Annotated[int, Field(ge=1)], ...] | None = None
    aggregate: Literal["sum", "mean", "max", "attention"] = "mean"

    @property
    def aggregation(self) -> str:
        return self.aggregate

    def removed_rows(self, context: Context, rows: str | None) -> list[str]:
        lineage = [name for name in context.domains.lineage(rows) if name]
        return lineage[: lineage.index(self.to)] if self.to and self.to in lineage else []

    def scale(self, context: Context, part: Part) -> Scale:
        if isinstance(self.by, tuple) and len(set(self.by)) == 1:
            return (*part.scale, self.by[0])  # the scale that this number gives
        return (*part.scale, self.by) if self.by else part.scale

    def _check_blocks(self, context: Context) -> None:
        moving = [part for part in context.parts[self.x] if context.domains.grid_of(part.site)]
        if not moving:
            remedy = "for a set within another, write `coarsen(..., to=parent)`"
            raise Refusal(Code.NO_PART, "nothing in this field is on a grid", remedy, about="by")
        for part in moving:
            if context.domains.sphere(name := context.domains.grid_of(part.site)):
                message = f"blocks of `{name}` would lie on none of a sphere's spacings of latitude"
                remedy = f"a `spectrum({name}, modes=k)` with few modes reads the large scales"
                raise Refusal(Code.BAD_DOMAINS, message, remedy, about="by")
            _check_aggregate(context, part, (), self.aggregate)
            dimensions = context.domains.dimensions(context.domains.grid_of(part.site) or "")
            check_per_axis(self.by, dimensions, "by")
            if self.by == (1,) * dimensions:
                message = "blocks of one cell coarsen nothing"
                raise Refusal(Code.BAD_VALUE, message, "give some axis 2 or more", about="by")
            if max(factors(self.scale(context, part), dimensions)) > limits.COARSENING:
                message = f"a field is coarsened by at most {limits.COARSENING:,} in all"
                raise Refusal(Code.LIMIT, message, "`pool` removes the whole grid", about="by")

    def destination(self, context: Context, part: Part) -> tuple[Site, tuple[str, ...]]:
        removed = self.removed_rows(context, part.site.rows)
        site = Site(rows=self.to, axes=part.site.axes) if removed else part.site
        return site, (*part.finer, *removed)

    def parts(self, context: Context) -> tuple[Part, ...]:
        if (self.by is None) == (self.to is None):
            remedy = "write `by=2` for a grid, or `to=parent` for a set within another"
            raise Refusal(Code.CALL_ARGUMENTS, "`coarsen` needs either `by` or `to`", remedy)
        if self.by is not None:
            self._check_blocks(context)
            return super().parts(context)
        moving = [p for p in context.parts[self.x] if self.removed_rows(context, p.site.rows)]
        if not moving:
            raise Refusal(
                Code.NO_PART,
                f"nothing in this field is on a set within `{self.to}`",
                f"declare the finer set as `set(within={self.to})`",
                about="to",
            )
        for part in moving:
            _check_aggregate(context, part, ())
        return super().parts(context)


class Refine(Transport):
    """Back up one scale: each cell takes its block's value, or each element its parent's.

    Unless `to` says, it undoes a grid's last coarsening, or else returns to the set that `x` was
    coarsened from, or to the only set within.
    """

    call: Literal["refine"] = "refine"
    to: Annotated[Name | None, Takes(("set", "grid"))] = None

    def _grids(self, context: Context) -> list[str]:
        scales = context.scales([self.x])
        return [grid for grid, scale in scales.items() if scale and self.to in (None, grid)]

    def scale(self, context: Context, part: Part) -> Scale:
        refined = context.domains.grid_of(part.site) in self._grids(context)
        return part.scale[:-1] if refined else part.scale

    def _finer_set(self, context: Context, part: Part) -> str | None:
        rows = part.site.rows
        if self._grids(context):
            return None
        if rows is None and any(other.site.rows for other in context.parts[self.x]):
            return None
        if self.to:
            return self.to if rows in context.domains.lineage(self.to)[1:] else None
        if any(other.finer for other in context.parts[self.x]):
            return part.finer[-1] if part.finer else None
        declared = context.domains.by_name.items()
        children = [name for name, d in declared if isinstance(d, Set) and d.within == rows]
        return children[0] if len(children) == 1 else None

    def destination(self, context: Context, part: Part) -> tuple[Site, tuple[str, ...]]:
        rows = self._finer_set(context, part)
        if rows is None:
            return part.site, part.finer
        finer = part.finer[: part.finer.index(rows)] if rows in part.finer else ()
        return Site(rows=rows, axes=part.site.axes), finer

    def parts(self, context: Context) -> tuple[Part, ...]:
        if self._grids(context):
            return super().parts(context)
        if not any(self._finer_set(context, part) for part in context.parts[self.x]):
            if self.to in context.scales([self.x]) or (not self.to and context.scales([self.x])):
                message = "this field is at its grid's finest scale already"
                raise Refusal(Code.NO_PART, message, "refine a field that `coarsen` made")
            raise Refusal(
                Code.NO_PART,
                f"`{self.to}` is not within a set that this field is on"
                if self.to
                else "there is no single finer set for this field to return to",
                "refine a field that `coarsen` made, or name a set within its own with `to=`",
                about="to",
            )
        return super().parts(context)


class Anchor(Transport):
    """Where a predicted point starts from: the centre of an input's channels, or of an edge's ends.

    A mean of points moves as a point does. It is repeated for each element and channel of `site`.
    """

    call: Literal["anchor"] = "anchor"
    site: Site
    channels: int | None

    def destination(self, context: Context, part: Part) -> tuple[Site, tuple[str, ...]]:
        return self.site, ()

    def parts(self, context: Context) -> tuple[Part, ...]:
        (points,) = context.parts[self.x]
        typed = points.typed.model_copy(update={"channels": self.channels})
        return (Part(site=self.site, contents=(typed,)),)
