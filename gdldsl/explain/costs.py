"""What each stage costs, as a polynomial in the sizes of a sample.

Each operation's count is a constant times powers of the sizes. The model runs on a tiny sample, and
again with each size doubled in turn: how an operation's count grows gives its exponents exactly.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import torch

from gdldsl.blueprint.localities import Spectrum
from gdldsl.blueprint.networks import Local, working_site
from gdldsl.blueprint.operation import Port
from gdldsl.blueprint.wiring import Wiring
from gdldsl.explain.built import Built, seeded
from gdldsl.explain.maps import parameters
from gdldsl.explain.sizes import NEIGHBOURS, Sizes, sides, unit
from gdldsl.explain.tally import Measure, Tally
from gdldsl.explain.words import rounded
from gdldsl.lowering.maps.hidden import DEFAULT_WIDTH
from gdldsl.lowering.program import features_of

ROWS = 8  # of each set, in two samples
REAL_WORK, MOST_WORK = 2e9, 2e10  # beyond these, only shapes are computed, and nothing at all
SAMPLE = "_sample"


@dataclass(frozen=True)
class Term:
    """`count` times each size to its power. With no size at all, it is paid once a call."""

    count: float
    per: Mapping[str, int]

    def __str__(self) -> str:
        powers = {n: p for n, p in self.per.items() if n != SAMPLE}
        if not powers:
            return f"{rounded(self.count)} a {'sample' if self.per else 'call'}"
        factors = (
            f" {'x' if power > 0 else '/'} {unit(name)}" + f"^{abs(power)}" * (abs(power) > 1)
            for name, power in powers.items()
        )
        return rounded(self.count) + "".join(factors)


@dataclass(frozen=True)
class Count:
    """`total` is the sum of the `terms` for one sample of the stated size."""

    total: int
    terms: tuple[Term, ...]

    def formula(self) -> str:
        return " + ".join(map(str, self.terms)) or "0"


class Costs(NamedTuple):
    """A count is None where it is no polynomial. `ordinary` does not depend on sizes."""

    counts: dict[tuple[str, Measure], Count | None]
    ordinary: dict[str, int]
    is_counted: bool = True

    def of(self, stage: str, measure: Measure) -> Count | None:
        return self.counts.get((stage, measure), Count(0, ()) if self.is_counted else None)


def costs_of(built: Built, stated: Sizes) -> Costs:
    """Nothing is counted for a model that is too large to run and has no fixed shapes."""
    blueprint = built.blueprint
    rows = dict.fromkeys(blueprint.sets, ROWS) | dict.fromkeys(blueprint.edges, 2 * ROWS)
    rows |= {NEIGHBOURS: 4 * ROWS} if blueprint.searches else {}
    base = Sizes(rows, sides(blueprint, {1: 9, 2: 4, 3: 3}), samples=2)
    varied = [None, *rows, *blueprint.any_size_grids]
    tallies = _tallies(built, [base, *map(base.doubled, varied)])
    if not tallies:
        return Costs({}, {}, is_counted=False)
    first, *others = tallies
    counts = {
        key: _fitted(counts, [each.counts[key] for each in others], varied, base, stated)
        for key, counts in first.counts.items()
    }
    for stage in built.stages:
        spectra = [w for w in getattr(stage.operation, "within", ()) if isinstance(w, Spectrum)]
        if any(each.filter == "rational" and not each.iterations for each in spectra):
            counts[stage.name, "aggregated"] = None  # it iterates until it converges
    return Costs(counts, first.ordinary)


def _tallies(built: Built, sizes: Sequence[Sizes]) -> list[Tally]:
    work = work_of(built, sizes[0])
    with seeded():
        if work > REAL_WORK:
            try:
                with torch.device("meta"):
                    model = built.instance()
                    return [Tally(built, model, each).run() for each in sizes]
            except RuntimeError:  # a shape depends on the values, as in a search
                if work > MOST_WORK:
                    return []
        return [Tally(built, built.model, each).run() for each in sizes]


def work_of(built: Built, sizes: Sizes) -> int:
    """A rough figure: each element holds its features, and uses each of its stage's weights."""
    program, modules, work = built.program, built.modules(), 0
    domains = built.blueprint.sized(sizes.grids).lookup
    for stage in built.stages:
        operation, parts = stage.operation, stage.built_parts
        weights = parameters(modules[stage.name]) if stage.name in modules else 0
        state = built.lowered.states.get(stage.name)
        own = (Port(stage.name, part) for part in parts)
        for port in (*operation.reads(program.context, parts), *own):
            value, rows = program.contents(port), sizes.of(port.site.rows)
            elements, grid = (
                domains.elements(working_site(port.part)),
                program.unsized_classes(value),
            )
            numbers = features_of(value) * (
                sizes.of(grid) if grid and not port.part.by_element else 1
            )
            if isinstance(operation, Local):
                heard = _compared(operation, operation.wiring(program.context), elements)
                numbers += (operation.width or DEFAULT_WIDTH) * heard
                rows **= operation.order
            work += rows * elements * (state.copies if state else 1) * (weights + 100 * numbers)
    return work


def _compared(local: Local, wiring: Wiring, elements: int) -> int:
    """Attention and maxima hold numbers for each of the labels or cells that an element hears."""
    if local.message != "attention" and local.aggregate != "max":
        return 1
    taps = (width ** wiring.domains.dimensions(grid) for grid, width in wiring.windows.items())
    return elements if wiring.whole_axes else max(taps, default=1)


def _fitted(
    counts: list[int], grown: list[list[int]], varied: list[str | None], base: Sizes, stated: Sizes
) -> Count | None:
    if any(len(each) != len(counts) for each in grown):
        return None
    found: dict[tuple[tuple[str | None, int], ...], Fraction] = defaultdict(Fraction)
    for count, *others in zip(counts, *grown, strict=True):
        monomials = _monomials(count, dict(zip(varied, others, strict=True)))
        if monomials is None:
            return None
        for share, per in monomials:
            constant = share / _product(base, per)
            if per.keys() - {None}:
                per.pop(None, None)  # there is one sample
            found[tuple(per.items())] += constant
    ordered = sorted(
        found.items(), key=lambda item: -sum(p for n, p in item[0] if n) - bool(item[0])
    )
    total = sum(constant * _product(stated, dict(per)) for per, constant in ordered)
    terms = (
        Term(int(c) if c.denominator == 1 else float(c), {n or SAMPLE: p for n, p in per})
        for per, c in ordered
    )
    return Count(round(total), tuple(terms))


def _monomials(
    count: int, grown: dict[str | None, int]
) -> list[tuple[int, dict[str | None, int]]] | None:
    """One operation's count as its shares, each with its powers of the sizes."""
    if not count or not all(grown.values()):
        return None if count or any(grown.values()) else []
    powers = {name: round(math.log2(other / count)) for name, other in grown.items()}
    # A factor may be a sum of sizes, as a Laplacian has an entry for each edge and each node.
    summed = {
        n: other - count for n, other in grown.items() if other != count * Fraction(2) ** powers[n]
    }
    per = {name: power for name, power in powers.items() if power and name not in summed}
    if not summed:
        return [(count, per)]
    is_sum = sum(summed.values()) == count
    return [(share, per | {name: 1}) for name, share in summed.items()] if is_sum else None


def _product(sizes: Sizes, powers: Mapping[str | None, int]) -> Fraction:
    return math.prod((Fraction(sizes.of(n)) ** p for n, p in powers.items()), start=Fraction(1))
