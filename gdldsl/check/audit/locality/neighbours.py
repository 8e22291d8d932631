"""What one layer of a stage may read, worked out from its localities as docs/language.md has them.

The compiler has its own reading, `Wiring`. Nothing here uses it, so a mistake in either shows as
a failed audit. A new locality needs a case in `_received`, and in `_spread` if on axes.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import assert_never

import torch
from torch import Tensor

from gdldsl.blueprint.localities import (
    AllPairs,
    Along,
    Everywhere,
    GridSpectrum,
    Locality,
    Nearest,
    Past,
    Radius,
    Search,
    Spectrum,
    Window,
)
from gdldsl.blueprint.networks import Wired
from gdldsl.blueprint.parts import Site
from gdldsl.check.audit.locality.masks import Known, Mask, Masks, ScaledSite
from gdldsl.check.samples import reach
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.lookups import rows_in_stage

TIE = 2e-4  # `nearest` takes in what is this much farther than the last neighbour, or half of it


def hops(where: Locality) -> int:
    """How many edges far one layer reaches, so that a test graph can be made longer than that."""
    if isinstance(where, Everywhere | Window | Past | GridSpectrum):
        return 0
    return where.degree if isinstance(where, Spectrum) else 1


def touched(masks: Masks, operation: Wired) -> Iterator[str]:
    """The domains that a stage's localities are on, with the sets at the ends of their edges."""
    for where in operation.within:
        if isinstance(where, Search):
            yield from masks.context.parts[where.points][0].site.domains
            continue
        for name in where.domains:
            edges = masks.domains.edges(name)
            for each in (*edges.ends, name) if edges else (name,):
                yield rows_in_stage(masks.context, operation, each)


def found_edges(batches: Sequence[Batch], search: Search, rows: str | None) -> Tensor:
    """The edges that `search` finds in any of the `batches`, without periodic images."""
    owners = batches[0].sample_of(rows)
    others = (owners[:, None] == owners) & ~torch.eye(len(owners), dtype=torch.bool)
    if isinstance(search, AllPairs):
        return others.nonzero().T
    near = torch.zeros_like(others)
    for batch in batches:
        points = batch.fields[search.points].flatten(1)
        distances = (points[:, None] - points).norm(dim=2).where(others, torch.inf)
        if isinstance(search, Radius):
            farthest = distances.new_tensor(search.r)
        else:
            farthest = distances.sort(0).values[min(search.k, len(points)) - 1]
        near |= others & (distances <= farthest * (1 + TIE))
    return near.nonzero().T


class LayerReach:
    """Takes the elements of each site that may have changed to those that may after one layer.

    `known` has the masks of the stage's operands, and `batches` the input before and after the
    change. `both_ways` lets messages run against their edges, and against time, too.
    """

    def __init__(
        self,
        masks: Masks,
        operation: Wired,
        known: Known,
        batches: Sequence[Batch],
        both_ways: bool,
    ) -> None:
        self.masks, self.operation, self.known = masks, operation, known
        self.batches, self.both_ways = batches, both_ways
        everywhere = (where for where in operation.within if isinstance(where, Everywhere))
        self.whole = {name for where in everywhere for name in where.domains}
        self.states: Mapping[Site, Mask] = {}

    def __call__(self, states: Mapping[Site, Mask]) -> dict[Site, Mask]:
        masks, after, self.states = self.masks, {}, states
        for site, (place, _) in states.items():
            found = [states[other] for other in states if masks.domains.broadcasts(other, site)]
            for where in self.operation.within:
                found += self._received(where, place)
            after[site] = masks.union(found, place)
            for where in dict.fromkeys(self.operation.within):
                after[site] = self._spread(where, after[site])
            if grid := masks.domains.grid_of(site):
                axes = range(masks.domains.dimensions(grid))
                box = [self._extent(grid, axis) for axis in axes]
                box = [(max(each),) * 2 for each in box] if self.both_ways else box
                after[site] = masks.widened(after[site], grid, box)
        return after

    def _extent(self, grid: str, axis: int) -> tuple[float, float]:
        """A spectrum reads the whole of each axis that has no `past`."""
        own = [w for w in self.operation.within if isinstance(w, GridSpectrum | Past)]
        own = [where for where in own if where.domain == grid]
        is_time = any(isinstance(where, Past) and where.axis == axis for where in own)
        if not is_time and any(isinstance(where, GridSpectrum) for where in own):
            return torch.inf, torch.inf
        return reach.extent(self.operation, grid, axis)

    def _received(self, where: Locality, place: ScaledSite) -> Iterator[Mask]:
        """What `place` gets from other rows and other sites."""
        match where:
            case Everywhere():
                yield from self._from_sets(where, place)
                yield from self._from_axes(where.domains, place)
            case Along(pairs=None):
                for name in where.domains:
                    yield from self._along(name, place, backwards=False)
                    if len(set(self.masks.blueprint.edges[name].ends)) == 2:
                        yield from self._along(name, place, backwards=True)
            case Along():
                yield from self._from_axes(where.domains, place)
            case Radius() | Nearest() | AllPairs():
                yield from self._searched(where, place)
            case Spectrum():
                yield from self._filtered(where, place)
            case Window() | Past() | GridSpectrum():
                pass
            case _:
                assert_never(where)

    def _spread(self, where: Locality, mask: Mask) -> Mask:
        """Along the labels and the grid of one row. The grid's own localities come last."""
        match where:
            case Everywhere():
                return self.masks.mixed(mask, where.domains)
            case Along():
                return self.masks.along_labels(mask, where)
        return mask

    def _from_sets(self, where: Everywhere, place: ScaledSite) -> Iterator[Mask]:
        domains, names = self.masks.domains, list(map(self._rows, where.domains))
        if set(names) & set(place.site.domains):
            for name in (name for name in names if not domains.is_axis(name)):
                shared = where.within if where.within in domains.lineage(name)[1:] else None
                yield self.masks.carried(self._state(name, place), place.on(shared))

    def _from_axes(self, names: Sequence[str], place: ScaledSite) -> Iterator[Mask]:
        """Sites in its own row or above it. An axis that `place` lacks must be read whole."""
        site = place.site
        if set(map(self._rows, names)) & set(site.domains):
            for other, mask in self.states.items():
                lacked = set(Counter(other.axes) - Counter(site.axes))
                is_above = other.rows in self.masks.domains.lineage(site.rows)
                if is_above and set(names) & set(other.axes) and lacked <= self.whole:
                    yield mask

    def _along(self, name: str, place: ScaledSite, backwards: bool) -> Iterator[Mask]:
        """An edge brings the state of its source and its own fields to its target."""
        masks = self.masks
        ends = list(map(self._rows, masks.blueprint.edges[name].ends))
        sender, receiver = reversed(ends) if backwards else ends
        if receiver != place.site.rows:
            return
        edges = masks.edges(name, *ends)
        edges = edges.flip(0) if backwards else edges
        ports = masks.context.ports(self.operation.fields)
        own = (port for port in ports if port.site.rows == name and not port.part.from_ends)
        fields = masks.gathered(self.known, own, place.on(name)).values
        senders = self._state(sender, place)
        yield masks.sent(fields, edges[1], place)
        # A weight on an edge is often normalized by the degrees of its ends.
        if masks.is_lenient and sender == receiver:
            ending = [masks.sent(fields, end, place) for end in edges]
            senders = masks.union([senders, *ending], place)
            yield from ending
        yield self._hop(senders, edges, place, self.both_ways and sender == receiver)

    def _searched(self, search: Search, place: ScaledSite) -> Iterator[Mask]:
        """A point that moves changes its own steps to its neighbours, and theirs to it."""
        rows = self.masks.context.parts[search.points][0].site.rows
        if rows and rows == place.site.rows:
            moved = self._inputs(search.inputs, place)
            senders = self.masks.union([self._state(rows, place), moved], place)
            yield moved
            yield self._hop(senders, found_edges(self.batches, search, rows), place, self.both_ways)

    def _filtered(self, spectrum: Spectrum, place: ScaledSite) -> Iterator[Mask]:
        masks = self.masks
        rows = self._rows(masks.blueprint.edges[spectrum.edges].source)
        if rows != place.site.rows:
            return
        edges = masks.edges(spectrum.edges, rows, rows)
        weights = self._inputs([spectrum.weights], place.on(spectrum.edges)).values
        given = [self._state(rows, place), self._inputs([spectrum.mass], place)]
        state = masks.union([*given, *(masks.sent(weights, end, place) for end in edges)], place)
        for _ in range(spectrum.degree if spectrum.filter == "polynomial" else len(state.values)):
            state = masks.union([state, self._hop(state, edges, place, both_ways=True)], place)
        yield state

    def _hop(self, senders: Mask, edges: Tensor, place: ScaledSite, both_ways: bool) -> Mask:
        sources, targets = torch.cat([edges, edges.flip(0)], 1) if both_ways else edges
        return self.masks.sent(senders.values[sources], targets, place)

    def _rows(self, name: str) -> str:
        return rows_in_stage(self.masks.context, self.operation, name)

    def _state(self, rows: str, place: ScaledSite) -> Mask:
        """Of all sites on `rows`, with the axes of `place`."""
        on_rows = (mask for site, mask in self.states.items() if site.rows == rows)
        return self.masks.union(on_rows, place.on(rows))

    def _inputs(self, names: Iterable[str | None], place: ScaledSite) -> Mask:
        ports = self.masks.context.ports(filter(None, names))
        return self.masks.gathered(self.known, ports, place)
