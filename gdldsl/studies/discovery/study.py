"""From a spec and its data to a `Discovery`: fit a probe, search, write the spec, and weigh it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from gdldsl.algebra import lie
from gdldsl.blueprint.domains import Space
from gdldsl.blueprint.moves import Permute, Symmetry, Translate
from gdldsl.check.isolation import CPU, one_thread, seeded
from gdldsl.check.orbits.splitter import split_data
from gdldsl.check.samples.generators import line_text
from gdldsl.compiler import Compiled, compile_text
from gdldsl.data.dataset import Dataset
from gdldsl.data.splits.role_reading import read_roles
from gdldsl.diagnostics import Code, GdlError, Span, counted, error, print_notes
from gdldsl.studies.ablation.results import VariantRun
from gdldsl.studies.ablation.study import FEWEST_STEPS, Study, StudyPlan
from gdldsl.studies.ablation.twin import Twin, twin_of
from gdldsl.studies.discovery.evidence import Baseline
from gdldsl.studies.discovery.finite import FiniteSearch, usual_moves
from gdldsl.studies.discovery.flat_probe import FlatProbe, flat_inputs, is_flat
from gdldsl.studies.discovery.flows import search_flows
from gdldsl.studies.discovery.gradients import possible_gradients
from gdldsl.studies.discovery.model_probe import ModelProbe
from gdldsl.studies.discovery.opening import Opened
from gdldsl.studies.discovery.periods import Waves, find_waves, phases, search_periods
from gdldsl.studies.discovery.pool import FOLDS, Pool, without_test
from gdldsl.studies.discovery.results import Discovery, Finding
from gdldsl.studies.discovery.search import Entry, Search
from gdldsl.studies.discovery.trials import try_models
from gdldsl.studies.discovery.verdicts import ROUGH, Judgement
from gdldsl.studies.discovery.writing import SpecWriter, is_window
from gdldsl.training.runs.experiment import Job, program_of
from gdldsl.wording import some

FEWEST_SAMPLES = 100
PROBE_SECONDS, WORTH_SECONDS = 8.0, 5.0
GOOD_ENOUGH = (0.5, 0.8)  # for a flat probe to explain, if the spec has no windows and if it has
MOST_UNUSUAL = 4  # found moves that do not hold, in a report


@dataclass(frozen=True, kw_only=True)
class Plan:
    """`effort` multiplies all training. `settings` and `bindings` are as the spec was compiled."""

    seed: int = 0
    effort: float = 1.0
    worth: bool = True
    settings: Sequence[str] = ()
    bindings: Sequence[str] = ()
    bound: Collection[str] = ()


def discover(
    spec: Compiled,
    where: Span,
    sources: Mapping[str, object],
    plan: Plan,
    tell: Callable[[str], None] = lambda _: None,
) -> Discovery:
    """`sources` has the `data`, and maybe a `test`. `tell` gets each step. Raises GdlError."""
    if not 0.01 <= plan.effort <= 1000:
        raise error(
            Code.ARGUMENT, f"`effort` is {plan.effort}", Span("--effort"), "give 0.01 to 1000"
        )
    program_of(spec, Job(data=sources["data"], out=Path(), seed=plan.seed), where)
    with ExitStack() as held, one_thread(), seeded(plan.seed), torch.enable_grad():
        read, notes, _ = read_roles(sources, spec.blueprint, held, bound=plan.bound)
        for place, note in notes:
            print_notes(place, note)
        return _Discoverer(spec, where, read, plan, tell).run()


class _Discoverer:
    def __init__(
        self,
        spec: Compiled,
        where: Span,
        read: Mapping[str, Dataset],
        plan: Plan,
        tell: Callable[[str], None],
    ) -> None:
        self.spec, self.where, self.read, self.plan, self.tell = spec, where, read, plan, tell
        self.random, self.notes = np.random.default_rng(plan.seed), list[str]()
        self.opened = Opened.of(spec.blueprint)
        self.writer = SpecWriter(spec, self.opened, self._compile)

    def _compile(self, text: str) -> Compiled:
        return compile_text(text, self.plan.settings, self.plan.bindings)

    def _nothing(self, statement: str) -> Discovery:
        return Discovery(self.spec.blueprint.name, statement, self.spec.text, self.spec.group)

    def run(self) -> Discovery:
        opened, data = self.opened, self.read["data"]
        inputs = {field.name for field in opened.blueprint.inputs}
        if not (opened.alphabets or opened.frames or inputs & opened.signs.keys()):
            return self._nothing(
                "there is nothing to try: no input has labels, values, a sign, a grid or a space"
            )
        if data.blueprint.queries:
            return self._nothing("nothing was tried: `queries` hold out edges, and not samples")
        too_few = f"too little data: a search needs {FEWEST_SAMPLES} samples beside the test set"
        if data.num_samples < FEWEST_SAMPLES:
            return self._nothing(f"{too_few}, and there are {data.num_samples} in all")
        (fold,), _ = split_data(
            data, valid=self.read.get("valid"), test=self.read.get("test"), seed=self.plan.seed
        )
        dataset, samples, groups = without_test(fold, self.random)
        if len(samples) < FEWEST_SAMPLES:
            return self._nothing(f"{too_few}, and there are {len(samples)}")
        if len(np.unique(groups)) < 2 * FOLDS:
            return self._nothing("too little data: `split_by` makes too few groups")
        search = self._searched(Pool(dataset, samples, groups, self.random))
        return self._result(search)

    def _probe(self, pool: Pool) -> tuple[Baseline, list[Waves], torch.Tensor | None]:
        """A flat one if samples are flat; else, or if that does better, the spec's own model."""
        plan, blueprint, flat = self.plan, self.spec.blueprint, None
        if is_flat(pool):
            waves = find_waves(pool)
            matrix = phases(waves, flat_inputs(pool.searched[0].batch).shape[1])
            probe = FlatProbe(pool, matrix, (), plan.effort, self.random, self.tell)
            flat = Baseline(pool, probe), waves, matrix
            if flat[0].explained >= GOOD_ENOUGH[any(map(is_window, blueprint.localities))]:
                return flat
        spec = self.writer.for_probes()
        if flat and not any(map(is_window, spec.blueprint.localities)):
            return flat
        twin = Twin(spec.blueprint, spec.model_class(), ())
        if not all(map(self._is_order, blueprint.symmetries)):
            twin = twin_of(spec, plan.settings, [pool.dataset], self.where)
        seconds = PROBE_SECONDS * plan.effort
        model = ModelProbe(
            pool, twin.blueprint, twin.build, range(FOLDS), seconds, self.random, self.tell
        )
        own = Baseline(pool, model)
        return flat if flat and flat[0].gain >= own.gain else (own, [], None)

    def _is_order(self, line: Symmetry) -> bool:
        return any(line.moves == (Permute(domain=name),) for name in self.spec.blueprint.sets)

    def _searched(self, pool: Pool) -> Search:
        baseline, waves, matrix = self._probe(pool)
        search = Search(baseline, matrix, self.plan.effort, self.random, self.tell)
        for line in self.writer.declared:
            candidate = search.candidates.of_line(line)
            if self._is_order(line):
                evidence = "a set has no order to test; `labels(n)` in its place has one"
                search.enter(Entry(candidate, Judgement("cannot tell", evidence), True, True))
            else:
                search.consider(candidate, is_usual=True, is_declared=True)
        self._search(search, waves)
        while search.open and (search.refit() or search.attempt() or search.persist()):
            for entry in search.open:
                del search.entries[entry.candidate.name]
                if entry.is_declared:
                    search.consider(entry.candidate, is_usual=True, is_declared=True)
            self._search(search, waves)
        self.notes += try_models(search, self.writer, self.plan.effort)
        if any(entry.candidate.flows for entry in search.open):
            self.notes += possible_gradients(self.spec.blueprint)
        search.check_products()
        search.drop_implied()
        return search

    def _search(self, search: Search, waves: list[Waves]) -> None:
        for name in self.opened.alphabets:
            search.try_usual(Permute(domain=name))
        for name in self.opened.frames:
            if isinstance(self.opened.blueprint.domains[name], Space):
                search_flows(search, name)
        for each in waves if search.judge.has_skill else ():
            search_periods(search, each)
        usual_moves(search)
        if search.judge.has_skill:
            finite = FiniteSearch(search)
            finite.run()
            self.notes += finite.notes

    def _result(self, search: Search) -> Discovery:
        dropped = self.writer.dropped(search.lines)
        lines = [line for line in search.lines if line not in self.writer.declared]
        try:
            self.writer.compiled([], dropped)
        except GdlError as failure:
            cause, dropped = failure.diagnostics[0].message, []
            self.notes.append(f"the lines that fail stay, since without them: {cause}")
        obstacles = self.writer.obstacles(lines, dropped)
        lines = [line for line in lines if line not in obstacles]
        findings = self._findings(search, obstacles)
        new = self.writer.compiled(lines, dropped, findings)
        worth = self._worth(new) if self.plan.worth and (lines or dropped) else ()
        explained = {
            name: float(1 - share) for name, (share, _) in search.baseline.unexplained.items()
        }
        shares = ", ".join(f"{max(share, 0):.1%} of `{name}`" for name, share in explained.items())
        kind = (
            "a plain network"
            if isinstance(search.baseline.probe, FlatProbe)
            else "the spec's model"
        )
        notes = [f"the probe, {kind}, explains {shares or 'nothing'} on held-out samples"]
        if search.screened:
            notes.append(f"the search also screened {counted(search.screened, 'guess', 'guesses')}")
        if search.open and search.judge.has_skill:
            notes.append("more data or a higher `--effort` may settle some of what it cannot tell")
        generators, blueprint = 0, new.blueprint
        for name, domain in blueprint.domains.items():
            if isinstance(domain, Space):
                generators += len(lie.motions(blueprint.symmetries, blueprint.lookup, name).flows)
                generators += domain.dimensions * (Translate(domain=name) in blueprint.moves)
        return Discovery(
            blueprint.name,
            _statement(search, new, generators, findings),
            new.text,
            new.group,
            tuple(map(line_text, lines)),
            generators,
            tuple(findings),
            explained,
            worth,
            tuple(dict.fromkeys([*notes, *self.notes])),
        )

    def _findings(self, search: Search, obstacles: Mapping[Symmetry, str]) -> list[Finding]:
        """Without most of the guesses that came to nothing."""
        entries = search.listed
        unusual = [entry for entry in entries if not (entry.is_usual or entry.holds)]
        near = [entry for entry in unusual if (entry.judgement.defect or 0) <= ROUGH]
        near.sort(key=lambda entry: len(entry.candidate.name))
        hidden = {e.candidate.name for e in unusual} - {
            e.candidate.name for e in near[:MOST_UNUSUAL]
        }
        findings = []
        for entry in entries:
            candidate, found = entry.candidate, entry.judgement
            obstacle = obstacles.get(candidate.line, "") if candidate.line else candidate.obstacle
            if candidate.name not in hidden:
                facts = found.verdict, found.evidence, found.defect, found.bound, entry.is_declared
                findings.append(Finding(candidate.name, *facts, obstacle if entry.holds else ""))
        return findings

    def _worth(self, new: Compiled) -> tuple[VariantRun, ...]:
        """An ablation of the new spec, whose twin is the old one."""
        data, test = (
            replace(self.read[role], blueprint=new.blueprint) if role in self.read else None
            for role in ("data", "test")
        )
        assert data
        plan = StudyPlan(
            seconds=WORTH_SECONDS * self.plan.effort,
            seeds=[self.plan.seed],
            variants=("model", "twin"),
            bounds=False,
            device=CPU,
        )
        try:
            study = Study(
                new, Twin(self.spec.blueprint, self.spec.model_class(), ()), data, test, plan
            )
            study.sizes = study.sizes[-2:]
            self.tell("training with the symmetry and without")
            runs = study.run(self.tell).runs
            if (steps := min(run.steps for run in runs)) < FEWEST_STEPS:
                self.notes.append(
                    f"a training for the worth took only {steps} steps; raise --effort"
                )
            return runs
        except GdlError as failure:
            self.notes.append(f"its worth was not measured: {failure.diagnostics[0].message}")
            return ()


def _statement(search: Search, new: Compiled, generators: int, findings: Sequence[Finding]) -> str:
    lines = [line for line in new.blueprint.symmetries if len(line.moves) == 1]
    words, held = [], [each for each in findings if each.verdict == "holds" and not each.declared]
    if refuted := [each.move for each in findings if each.declared and each.verdict == "fails"]:
        words.append(f"the data refutes {some(refuted)}")
    if written := sum(not each.obstacle for each in held):
        is_own = not any(entry.is_declared and entry.candidate.actions for entry in search.kept)
        flows = f", with {counted(generators, 'continuous generator')}" if generators else ""
        before = "" if is_own else f"{counted(written, 'more line')}, so the spec has "
        steps = (m.by for line in lines for m in line.moves if isinstance(m, Translate) and m.by)
        sizes = [f"{by[0]:g}" if len(by) == 1 else str([*by]) for by in steps]
        periods = f", with the period{'s' * (len(sizes) > 1)} {some(sizes)}" if sizes else ""
        words.append(f"found {before}{new.group}{flows}{periods}")
    if len(held) > written:
        words.append(f"found {counted(len(held) - written, 'move')} that this spec cannot have")
    if not (words or search.judge.has_skill):
        return "cannot tell, since no probe predicts the targets; more data or `--effort` may help"
    is_declared = any(each.declared for each in findings)
    none = f"found no {'further ' if is_declared else ''}symmetry"
    if unsure := sum(each.verdict == "cannot tell" and not each.declared for each in findings):
        none += f", and cannot tell for {counted(unsure, 'move')}"
    return "; ".join(words) or none
