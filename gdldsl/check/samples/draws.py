"""Random inputs: ordinary samples, and the awkward ones on which equivariant code goes wrong."""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from gdldsl.blueprint.field_types import Category, Point, Vector, may_be_absent
from gdldsl.blueprint.model import Blueprint, Input
from gdldsl.check.samples import families, geometry, spectra
from gdldsl.check.samples.batches import Batch, concatenate
from gdldsl.check.samples.layout import symmetrized
from gdldsl.check.samples.lookups import cell_inputs, mask_inputs


@dataclass(frozen=True)
class Style:
    """One kind of sample. Ranges include both ends."""

    name: str
    values: Literal["normal", "ties", "equal", "zero"] = "normal"
    sizes: tuple[int, int] = (3, 6)  # of each set; a nested one has this many beyond one a parent
    degrees: tuple[int, int] = (1, 3)  # edges that leave each element
    wiring: Literal["random", "loops", "ring"] = "random"
    empty_parents: bool = False
    arrangement: geometry.Arrangement = "cloud"  # of points and vectors


ORDINARY = Style("an ordinary sample")
TIES = Style("a sample with tied values", values="ties", degrees=(0, 3))
EQUAL = Style("a sample of equal elements", values="equal", degrees=(1, 1), wiring="ring")
ZERO = Style("a sample of zeros", values="zero", sizes=(2, 3))
LOOPS = Style("a sample with loops and repeated edges", sizes=(2, 3), wiring="loops")
SPARSE = Style("a sample with isolated elements", degrees=(0, 1))
SINGLE = Style("a sample with one element and no edges", sizes=(1, 1), degrees=(0, 0))
LARGE = Style("a large sample", sizes=(33, 40), degrees=(0, 3), arrangement="crowd")
DENSE = Style("a dense sample", sizes=(12, 16), degrees=(6, 12), arrangement="crowd")
HUGE = Style("a sample of hundreds of elements", sizes=(257, 300), degrees=(0, 3))
GAPS = Style("a sample with empty sets or parents", sizes=(0, 3), empty_parents=True)
EMPTY = Style("an empty sample", sizes=(0, 0))
LATTICE = Style("a sample on a lattice", sizes=(9, 12), arrangement="lattice")
LINE = Style("a sample along one axis", arrangement="line")
PAIRS = Style("a sample with coincident points", arrangement="pairs")
ABSENT_SHARE = 0.3  # of an input that may be absent, in samples with ties
WITH_LARGE = 4  # a mixture of fewer samples does without a large one


def draw_mixture(blueprint: Blueprint, samples: int, empties: bool) -> Batch:
    """About `samples` samples, and never fewer than one of each kind that the domains allow.

    The first is ordinary. With `empties`, one in the middle and the last are empty.
    """
    styles = {ORDINARY: max(samples * 5 // 8, 2), TIES: max(samples // 4, 1), EQUAL: 1, ZERO: 1}
    if blueprint.sets:
        styles |= {SINGLE: 1, LARGE: int(samples >= WITH_LARGE)}
    if blueprint.edges:
        styles |= {LOOPS: 1, SPARSE: 1}
    if families.is_geometric(blueprint):
        styles |= {LATTICE: 1, LINE: 1 + samples // 16, PAIRS: 1}
    batches = [draw_batch(blueprint, style, count) for style, count in styles.items() if count]
    if blueprint.sets and empties:
        empty = draw_batch(blueprint, EMPTY, 1)
        batches += [empty, draw_batch(blueprint, GAPS, 4), empty]
    return concatenate(batches)


def draw_awkward(blueprint: Blueprint, each: int) -> Batch:
    """`each` samples of the kinds whose faults show only now and then, and more with ties."""
    styles = [TIES, TIES, TIES, EQUAL, *([LOOPS, SPARSE] if blueprint.edges else [])]
    styles += [LATTICE, PAIRS] if families.is_geometric(blueprint) else []
    return concatenate([draw_batch(blueprint, style, each) for style in styles])


def draw_few(blueprint: Blueprint, samples: int) -> Batch:
    """Just `samples` samples: ordinary ones, and after the first some with ties."""
    tied = (samples + 2) // 4
    styles = {ORDINARY: samples - tied, TIES: tied}
    return concatenate([draw_batch(blueprint, style, n) for style, n in styles.items() if n])


def draw_batch(blueprint: Blueprint, style: Style, samples: int) -> Batch:
    """`samples` samples of one style, with the rows of each domain sorted by sample."""
    batch = Batch(blueprint, (style.name,) * samples, {}, {}, {})
    for name, domain in blueprint.sets.items():
        owners = torch.arange(samples).repeat_interleave(_between(style.sizes, samples))
        if domain.within:
            owners, _ = _pick(batch, domain.within, owners)
            if not style.empty_parents:
                everyone = torch.arange(batch.count(domain.within))
                owners = everyone if style is SINGLE else torch.cat([everyone, owners])
        batch.parents[name] = owners.sort().values
    for name, edges in blueprint.edges.items():
        batch.edges[name] = spectra.undirected(batch, name, _draw_edges(batch, style, *edges.ends))
    return with_values(batch, style)


def with_values(batch: Batch, style: Style) -> Batch:
    """The sets and edges of `batch`, as they were drawn, with new fields."""
    fields = {field.name: _draw_field(batch, style, field) for field in batch.blueprint.inputs}
    for field in batch.blueprint.inputs:
        if style.values == "ties" and may_be_absent(field.typed.type):
            values = fields[field.name]
            is_absent = torch.rand(values.shape) < ABSENT_SHARE
            fields[field.name] = values.masked_fill(is_absent, _absence(values))
        if (edges := batch.blueprint.lookup.edges(field.site.rows)) and edges.undirected:
            fields[field.name] = fields[field.name][::2].repeat_interleave(2, 0)
    return spectra.with_laplacians(batch.with_fields(fields))


def all_absent(batch: Batch) -> Batch:
    """Without any value of the inputs that may be absent."""
    optional = (f.name for f in batch.blueprint.inputs if may_be_absent(f.typed.type))
    fields = {name: batch.fields[name] for name in optional}
    return batch.with_fields({name: torch.full_like(x, _absence(x)) for name, x in fields.items()})


def _absence(values: Tensor) -> float:
    return torch.nan if values.is_floating_point() else -1


def rewired(batch: Batch) -> Batch:
    """As many rows of each domain, with the samples reversed and each edge between other ends."""
    batch = batch.take(batch.rows_in(batch.sample_of(None).flip(0)))
    following = {name: next_in_sample(batch, name) for name in batch.parents}
    edges = {
        name: torch.stack([following[e][batch.edges[name][i]] for i, e in enumerate(domain.ends)])
        for name, domain in batch.blueprint.edges.items()
    }
    return replace(batch, edges=edges)


def next_in_sample(batch: Batch, rows: str) -> Tensor:
    """The row after each one, and after a sample's last its first."""
    return _pick(batch, rows, batch.sample_of(rows), batch.places(rows) + 1)[0]


def _between(bounds: tuple[int, int], count: int) -> Tensor:
    return torch.randint(bounds[0], bounds[1] + 1, (count,))


def _pick(
    batch: Batch, rows: str, samples: Tensor, places: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """An element of `rows` from each of `samples` that has any, and which of them do.

    It is a random one, or that at `places` (cyclically) within its sample.
    """
    counts = torch.bincount(batch.sample_of(rows), minlength=batch.count(None))
    possible = counts[samples] > 0
    if places is None:
        places = torch.randint(2**31, samples.shape)
    samples = samples[possible]
    return (counts.cumsum(0) - counts)[samples] + places[possible] % counts[samples], possible


def _draw_edges(batch: Batch, style: Style, source: str, target: str) -> Tensor:
    sample = batch.sample_of(source)
    sources = torch.arange(len(sample)).repeat_interleave(_between(style.degrees, len(sample)))
    if style.wiring == "loops":
        sources = sources.repeat_interleave(2)
    own_places = batch.places(source)[sources]
    places = {"random": None, "ring": own_places + 1, "loops": own_places - own_places % 2}
    targets, possible = _pick(batch, target, sample[sources], places[style.wiring])
    return torch.stack([sources[possible], targets])


def _draw_field(batch: Batch, style: Style, field: Input) -> Tensor:
    blueprint, kind = batch.blueprint, field.typed.type
    shape = (batch.count(field.site.rows), *blueprint.lookup.shape(field.site, field.typed))
    drawn = (1,) * len(shape) if style.values == "equal" else shape
    if isinstance(kind, Category):
        (classes,) = blueprint.lookup.components(kind)
        used = {"ties": min(classes, 2), "zero": 1}.get(style.values, classes)
        return (torch.randint(used, drawn) + torch.randint(classes, ())).expand(shape) % classes
    if style.values == "zero":
        return torch.zeros(shape, dtype=torch.float64)
    if field.name in cell_inputs(blueprint):
        return geometry.lattice_vectors(batch, field, style is LATTICE).reshape(shape)
    if style.values == "ties":
        values = torch.randint(-1, 2, shape, dtype=torch.float64)
    else:
        values = torch.randn(drawn, dtype=torch.float64).expand(shape)
    if field.name in (masks := mask_inputs(blueprint)):
        # With no other input, a mask's own values are all that the logits can vary with.
        graded = all(other.name in masks for other in blueprint.inputs)
        return (values > -0.5) * (values + 1 if graded else torch.ones_like(values))
    if isinstance(kind, Point | Vector):
        return geometry.placed(batch, field, values, style.arrangement)
    return symmetrized(blueprint.lookup, field, values)
