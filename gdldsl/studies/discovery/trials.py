"""Where no probe without a symmetry can learn the labels, a model with it may."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gdldsl.blueprint.moves import Rotate, Symmetry, Translate
from gdldsl.check.isolation import CPU
from gdldsl.compiler import Compiled
from gdldsl.studies.ablation import timed
from gdldsl.studies.discovery.evidence import Baseline
from gdldsl.studies.discovery.flat_probe import FlatProbe
from gdldsl.studies.discovery.model_probe import ModelProbe
from gdldsl.studies.discovery.search import Entry, Search
from gdldsl.studies.discovery.verdicts import NEARLY_ALL, by_model
from gdldsl.studies.discovery.writing import SpecWriter

SHORT, LONG = 5.0, 20.0  # seconds; a long training follows a short one that is the best so far
PROMISING = 0.75  # the share of some output that the short one must explain
MOST_TRIALS, MOST_SECONDS = 6, 100.0  # after that time, with all overheads, no more begin


def try_models(search: Search, writer: SpecWriter, effort: float) -> list[str]:
    """Enters the largest set of open moves with which the spec explains nearly all. Gives notes."""
    held_out = sum(len(c.places) for c in search.pool.confirming if search.pool.fold(c) == 0)
    if 3 / held_out >= 1 - NEARLY_ALL:  # not even a perfect model would show enough
        return []
    entries = {e.candidate.line: e for e in search.open if e.candidate.line and e.is_usual}
    dropped, notes = writer.dropped(search.lines), list[str]()
    found = [line for line in search.lines if line not in writer.declared]
    best = search.baseline.explained + (1 - search.baseline.explained) / 2
    record, deadline = PROMISING, timed.clock(CPU) + MOST_SECONDS * max(effort, 1.0)
    is_flat = isinstance(search.baseline.probe, FlatProbe)
    for tried in list(dict.fromkeys(_ladder(entries)))[: 2 if is_flat else MOST_TRIALS]:
        if timed.clock(CPU) > deadline:
            return [*notes, "time ran out for models with fewer moves; `--effort` gives more"]
        lines = [*found, *(line for line in tried if line not in writer.declared)]
        obstacles = writer.obstacles(lines, dropped)
        if not (own := [entries[line] for line in tried if line not in obstacles]):
            continue
        model = writer.compiled([line for line in lines if line not in obstacles], dropped)
        baseline = _trained(search, model, SHORT * effort)
        is_promising = baseline.most_explained > record and baseline.gain > search.baseline.gain
        if is_promising and not by_model(baseline, search.baseline):
            record, baseline = baseline.most_explained, _trained(search, model, LONG * effort)
        if judgement := by_model(baseline, search.baseline):
            for entry in own:
                if any(entry is other for other in search.open):
                    search.enter(replace(entry, judgement=judgement))
            return []
        if baseline.explained > best:
            best, names = baseline.explained, model.group
            notes = [f"a model with {names} explains {best:.1%}: more than the probe, but not all"]
    return notes


def _ladder(entries: dict[Symmetry, Entry]) -> Iterator[tuple[Symmetry, ...]]:
    """All; the families; translations with the flows that keep an axis, or a plane's, or alone."""
    families = [line for line, e in entries.items() if e.candidate.flows or e.is_declared]
    slides = [line for line in families if isinstance(line.moves[0], Translate)]
    planes = [line for line in families if isinstance(m := line.moves[0], Rotate) and m.plane]
    keeping: dict[tuple[int, str], list[Symmetry]] = {}
    for line, entry in entries.items():
        if entry.candidate.flows and len(entry.candidate.flows[1]) == 1 and line not in slides:
            space, (flow,) = entry.candidate.flows
            for axis in np.flatnonzero(~flow[:-1].any(1)).tolist():
                keeping.setdefault((axis, space), []).append(line)
    # A beam, or gravity, is mostly along the last axis.
    subgroups = [*(keeping[key] for key in sorted(keeping, reverse=True)), *([p] for p in planes)]
    rungs = [entries, families, *([*slides, *lines] for lines in subgroups), slides]
    return (tuple(rung) for rung in rungs if rung)


def _trained(search: Search, model: Compiled, seconds: float) -> Baseline:
    pool, build = search.pool, model.model_class()
    probe = ModelProbe(pool, model.blueprint, build, [0], seconds, search.random, search.tell)
    return Baseline(pool, probe, [0])
