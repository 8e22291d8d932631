"""Locality: a change of one element moves nothing outside the declared reach, and its far end.

Each experiment is one column of the Jacobian, taken by a finite change. So it also serves
categories, and finds what `detach` hides from autograd.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from gdldsl.blueprint.localities import AllPairs, Everywhere, GridSpectrum
from gdldsl.blueprint.model import Blueprint, Input, Stage
from gdldsl.blueprint.networks import Local, Wired
from gdldsl.blueprint.parts import Site
from gdldsl.check.audit import changes, composition
from gdldsl.check.audit.findings import Check
from gdldsl.check.audit.locality.chains import chains, roomy
from gdldsl.check.audit.locality.masks import Known, Mask, Masks
from gdldsl.check.audit.locality.reach import DeclaredReach
from gdldsl.check.audit.probe import Probe, differences
from gdldsl.check.harness.model_under_test import Outputs
from gdldsl.check.harness.recording import States
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.lookups import depth
from gdldsl.diagnostics import counted
from gdldsl.wording import Verdict, some

LEAK = 1e-9  # of a result's size; a search for neighbours or a solver may round differently
NOTICED = 1e-13
LEAST_CHANGES = 4  # of each input

Key = tuple[str, Site]


@dataclass
class Leaks:
    outside: int = 0  # elements that had to stay as they were
    worst: float = 0.0
    leaks: dict[str, Verdict] = field(default_factory=dict)
    far_end: dict[str, bool] = field(default_factory=dict)  # of each stage, whether it was reached


class InputChange(NamedTuple):
    """One element of an input or one edge, called `name`, changed in each sample of a batch."""

    name: str
    reach: DeclaredReach
    inputs: Known


def reach_is_kept(probe: Probe) -> Iterator[Check]:
    sized, tally, count = roomy(probe), Leaks(), 0
    for _ in range(min(-(-LEAST_CHANGES // probe.samples), probe.steps(LEAST_CHANGES))):
        batch = chains(sized, probe.samples)
        before = probe.watch(batch)
        for change in _changes(Masks(batch, is_lenient=not probe.resize)):
            Experiment(probe, before, change).count(tally)
            count += probe.samples
    tried = f"{counted(count, 'change')} of one element"
    if sized.edges or sized.searches:
        tried += ", on chains with a part that is not connected"

    verdict: Verdict = "holds"
    if tally.leaks:
        verdict = "fails" if "fails" in tally.leaks.values() else "warning"
        figure = next(text for text, own in tally.leaks.items() if own == verdict)
    elif tally.outside:
        figure = f"moved by at most {tally.worst:.1e}" if tally.worst else "stayed as they were"
        figure = f"{counted(tally.outside, 'element')} {figure}"
    elif any(map(_is_limited, sized.stages)):
        verdict = "inconclusive"
        figure = "each output may depend on its whole sample, and the stages are not submodules"
        figure = figure if not probe.resize else "the reach takes in the whole of each sample"
    else:
        figure = "the spec puts no element out of reach"
    yield Check("outside the reach", verdict, figure, tried, tally.worst)
    if tally.far_end:
        short = [f"`{name}`" for name, is_reached in tally.far_end.items() if not is_reached]
        figure = f"the last layer of {some(short)} brings nothing from farther away"
        if not short:
            figure = f"the far end is reached in {some([f'`{name}`' for name in tally.far_end])}"
        yield Check("inside the reach", "warning" if short else "holds", figure, "the same changes")


def _changes(masks: Masks) -> Iterator[InputChange]:
    batch, blueprint, empty = masks.batch, masks.blueprint, masks.empty_inputs()
    for each in (each for each in blueprint.inputs if each.site.domains):
        values = batch.fields[each.name]
        others = changes.other_values(batch, each).where(_one_element(batch, each), values)
        reach = DeclaredReach(masks, (batch, batch.with_fields({each.name: others})))
        seeds = {(each.name, each.part.site): masks.of_field(each, others != values)}
        yield InputChange(each.name, reach, empty | seeds)
    for name, domain in blueprint.edges.items():
        if name in blueprint.message_edges:
            # The first edge of each sample, in both directions, joins its last elements instead.
            edges, owners = batch.edges[name], batch.sample_of(name)
            pairs = edges.sort(0).values if len(set(domain.ends)) == 1 else edges
            chosen = (pairs == pairs[:, torch.searchsorted(owners, owners)]).all(0)
            lasts = [
                torch.searchsorted(batch.sample_of(r), owners, right=True) - 1 for r in domain.ends
            ]
            other = batch.with_edges(name, torch.stack(lasts).where(chosen, edges))
            yield InputChange(name, DeclaredReach(masks, (batch, other), rewired=name), empty)


class Experiment:
    """Sees what moves under one change."""

    def __init__(self, probe: Probe, before: tuple[States, Outputs], change: InputChange) -> None:
        self.name, self.reach, self.inputs = change
        self.masks = masks = change.reach.masks
        self.blueprint, self.is_generated = masks.blueprint, bool(probe.resize)
        (states, outputs), (new_states, new_outputs) = before, probe.watch(change.reach.batches[1])
        self.output_gaps = {name: differences(v, new_outputs[name]) for name, v in outputs.items()}
        self.gaps: dict[Key, Tensor] = {}
        parts = {(s.name, p.site): p for s in self.blueprint.stages for p in s.parts}
        if probe.shows_all_stages(states) and states.keys() == new_states.keys():
            for stage in filter(composition.is_module, self.blueprint.stages):
                pairs = zip(stage.built, states[stage.name], new_states[stage.name], strict=True)
                self.gaps |= {(stage.name, site): differences(a, b) for site, a, b in pairs}
        if not all(masks.learn_stride(parts[key], gap) for key, gap in self.gaps.items()):
            self.gaps, masks.strides = {}, {}
        self.parts = parts

    def count(self, tally: Leaks) -> None:
        known, ancestors = dict(self.inputs), composition.ancestors(self.blueprint)
        for stage in (stage for stage in self.blueprint.stages if stage.built):
            allowed = self.reach.stage(stage, known)
            seen = [key for key in allowed if key in self.gaps]
            if self.reach.rewired or self.name in ancestors[stage.name]:
                for key in seen:
                    self._compare(tally, f"stage `{stage.name}`", key, allowed[key])
            if self.name in ancestors[stage.name]:
                self._far_end(tally, stage, known)
            # A later stage answers only for what it adds to the changes that it was given.
            known |= allowed
            if self.is_generated:
                known |= {key: self._moved(key, 0.0) for key in seen}
        for output in self.blueprint.outputs:
            if self.reach.rewired or self.name in composition.behind(self.blueprint, output):
                allowed_there = self.reach.output(output, known)
                self._compare(tally, f"output `{output.name}`", output.name, allowed_there)

    def _gaps(self, key: Key | str) -> Tensor:
        return self.output_gaps[key] if isinstance(key, str) else self.gaps[key]

    def _moved(self, key: Key | str, least: float) -> Mask:
        """The elements of a stage's part, or of an output, that changed by more than `least`."""
        if not isinstance(key, str):
            return self.masks.of_part(self.parts[key], self.gaps[key] > least)
        output = self.blueprint.output(key)
        source = self.parts.get((output.source, output.site.canonical))
        return self.masks.of_field(
            output, self._gaps(key) > least, bool(source and source.by_element)
        )

    def _allowed(self, reach: DeclaredReach, key: Key | str, known: Known) -> Mask:
        known = reach.through(known)
        if not isinstance(key, str):
            return known[key]
        return reach.output(self.blueprint.output(key), known)

    def _compare(self, tally: Leaks, title: str, key: Key | str, allowed: Mask) -> None:
        def strays(least: float, allowed: Mask = allowed) -> int:
            return int((self._moved(key, least).values & ~allowed.values).sum())

        tally.outside += int((~allowed.values).sum())
        if not strays(tally.worst):
            return
        # The largest change outside, to the entry.
        sizes = self._gaps(key).unique()
        low, high = 0, len(sizes) - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if strays(float(sizes[middle])) else (low, middle)
        size = float(sizes[low])
        tally.worst = max(tally.worst, size)
        if size <= LEAK:
            return
        text = f"{title} moved by {size:.1e} where `{self.name}` changed"
        is_apart = strays(LEAK, self._allowed(self.reach.without_limit(), key, self.inputs))
        is_stated = self.is_generated or all(map(_is_stated, self.blueprint.stages))
        if not (self.is_generated or _declares_locality(self.blueprint)):
            tally.leaks[f"{text} elsewhere, and the spec declares no locality"] = "warning"
        elif is_apart:
            tally.leaks[f"{text} at an element that no locality connects to it"] = "fails"
        elif is_stated:
            tally.leaks[f"{text} beyond the declared reach"] = "fails"
        else:
            remedy = "write `depth=` to hold it to one"
            tally.leaks[f"{text} beyond the default reach; {remedy}"] = "warning"

    def _far_end(self, tally: Leaks, stage: Stage, known: Known) -> None:
        """Whether something moved that only the last useful layer of `stage` could reach."""
        operation = stage.operation
        if not isinstance(operation, Wired) or tally.far_end.get(stage.name):
            return
        if not (operation.within or (isinstance(operation, Local) and operation.order > 1)):
            return
        keys: list[Key | str] = [(stage.name, site) for site in stage.built]
        if not self.gaps:
            keys = list(self.output_gaps)
        if not self.is_generated and any(part.scale for part in self.parts.values()):
            return  # how a module resamples is its own affair, so the far end is not known

        def within(layers: int) -> list[Tensor]:
            reach = replace(self.reach, depths={stage.name: layers})
            if self.gaps:
                return [mask.values for mask in reach.stage(stage, known).values()]
            return [self._allowed(reach, key, known).values for key in keys]

        whole = within(depth(operation))
        for layers in reversed(range(depth(operation))):
            shells = [far & ~near for far, near in zip(whole, within(layers), strict=True)]
            if any(shell.any() for shell in shells):
                moved = (self._moved(key, NOTICED).values for key in keys)
                tally.far_end[stage.name] = any(
                    (a & b).any() for a, b in zip(moved, shells, strict=True)
                )
                return


def _one_element(batch: Batch, changed: Input) -> Tensor:
    """A mask of one element of each sample: often the very first, and else a random one."""
    domains, site = batch.blueprint.lookup, changed.site
    shape, grid = batch.fields[changed.name].shape, domains.grid_of(site)
    cells = domains.grid(grid).shape if grid else ()
    labels = shape[1 : 1 + len(site.axes) - bool(grid)]
    between = [1] * (len(shape) - 1 - len(labels) - len(cells))
    scores = torch.rand(shape[0], *labels, *between, *cells, dtype=torch.float64)
    scores.view(-1)[:1] += torch.rand(()) < 0.5 + 0.5 * (batch.count(None) > 1)
    owners = batch.sample_of(site.rows)
    best = scores.new_zeros(batch.count(None))
    best = best.scatter_reduce(0, owners, scores[..., None].flatten(1).amax(1), "amax")
    chosen = scores == best[owners].reshape(-1, *[1] * (scores.ndim - 1))
    is_weight = any(spectrum.weights == changed.name for spectrum in batch.blueprint.spectra)
    if site.rows and (edges := domains.edges(site.rows)) and (is_weight or edges.undirected):
        pairs = batch.edges[site.rows].sort(0).values.T  # an edge has one value in both directions
        alike = (pairs[:, None] == pairs).all(2).double()
        return torch.tensordot(alike, chosen.double(), 1) > 0
    return chosen


def _is_limited(stage: Stage) -> bool:
    operation = stage.operation
    within = operation.within if isinstance(operation, Wired) and stage.built else ()
    is_limited = any(
        not isinstance(where, Everywhere | GridSpectrum | AllPairs) for where in within
    )
    return getattr(operation, "order", 1) == 1 and is_limited


def _is_stated(stage: Stage) -> bool:
    """Whether the spec itself says how far `stage` reaches."""
    if not (_is_limited(stage) and isinstance(stage.operation, Local)):
        return True
    return "depth" in stage.operation.model_fields_set and stage.name != composition.DERIVED_STAGE


def _declares_locality(blueprint: Blueprint) -> bool:
    """A spec of fields and symmetries alone says nothing of what may depend on what."""
    is_derived = any(stage.name == composition.DERIVED_STAGE for stage in blueprint.stages)
    return bool(blueprint.localities) or not is_derived
