"""The run that `--init` names, and what a new run takes from it."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import safetensors.torch
from torch import Tensor

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.names import attribute
from gdldsl.blueprint.networks import Wired
from gdldsl.blueprint.offsets import offset_kinds
from gdldsl.check.orbits.seen import Seen
from gdldsl.data.counterparts import Values, category_values, counterparts
from gdldsl.data.inherited_words import InheritedWords
from gdldsl.data.record import Record
from gdldsl.diagnostics import Code, GdlError, Refusal, Span, counted, error, listing, suggest
from gdldsl.lowering import lower
from gdldsl.training.reuse.columns import ColumnFlow
from gdldsl.training.reuse.matching import Match, Side, match
from gdldsl.training.reuse.warm_start import WarmStart
from gdldsl.training.runs import run
from gdldsl.training.runs.program import Blocks, ModelSource
from gdldsl.training.runs.seen_file import unpacked_seen
from gdldsl.training.scaling.offsets import offsets_name


@dataclass(frozen=True)
class BaseRun:
    """`members` has the weights of the first of its `models`, which share one split.

    `lineage` has all that shaped them.
    """

    folder: Path
    blueprint: Blueprint
    record: Record
    members: Sequence[Mapping[str, Tensor]]
    models: int
    lineage: Sequence[Seen]

    @classmethod
    def open(cls, folder: Path, ensemble: int) -> "BaseRun":
        """For a new `ensemble` of so many models. Raises GdlError."""
        manifest, content = run.read_run(folder)
        lineage = [Seen(str(folder))]
        if run.SEEN in manifest.get("checksums", ()) or (folder / run.SEEN).is_file():
            with run.reading(folder / run.SEEN) as path:
                lineage = unpacked_seen(run.verified(folder, manifest, path), str(folder))
        models = max(len(content.weights), len(manifest.get("weights", ())))
        taken = content.weights[: min(ensemble, content.blueprint.train.ensemble)]
        members = [weights for _, weights in taken]
        return cls(folder, content.blueprint, content.reading.record, members, models, lineage)

    @property
    def checksum(self) -> str:
        files = (safetensors.torch.save(dict(weights)) for weights in self.members)
        return hashlib.sha256(b"".join(files)).hexdigest()[:16]

    def with_its_widths(self, program: ModelSource) -> ModelSource:
        """Where neither spec gives a stage a width, it gets the one that was chosen for the run."""
        blueprint = program.blueprint
        both = _unsized(blueprint) & _unsized(self.blueprint)
        widths = {name: w for name, w in (blueprint.widths or {}).items() if name not in both}
        widths |= {name: w for name, w in (self.blueprint.widths or {}).items() if name in both}
        if widths != blueprint.widths:
            with suppress(Refusal):  # as where such a stage is added to one of another width
                changed = ModelSource.of(blueprint.model_copy(update={"widths": widths}))
                return replace(changed, text=program.text)
        return program

    def inherited_words(self, program: ModelSource, freeze: Collection[str]) -> InheritedWords:
        """Its words, for the categories of `program` that a stage of the same name has."""
        blueprint = program.blueprint
        frozen = {stage for name in freeze for stage in program.stages_of(name)}
        new, old = (
            ColumnFlow(each, lower(each)).categories for each in (blueprint, self.blueprint)
        )
        values, fixed = category_values(self.blueprint, self.record), set[str]()
        words: dict[str, tuple[str, ...]] = {}
        for stage in (stage for stage in blueprint.stages if stage.name in new.keys() & old.keys()):
            pairs = counterparts(sorted(new[stage.name]), sorted(old[stage.name]))
            words |= {name: values[other] for name, other in pairs.items()}
            if stage.name in frozen:
                fixed.update(pairs)
        return InheritedWords(words, fixed)

    def warm_start(
        self,
        member: int,
        program: ModelSource,
        blocks: Blocks | None,
        record: Record,
        freeze: Collection[str],
    ) -> tuple[WarmStart, list[str]]:
        """For data that was read as in `record`; and notes on what it takes. Raises GdlError."""
        blueprint, model = program.blueprint, program.build(blocks)
        new = Side(blueprint, category_values(blueprint, record), model.state_dict())
        old = Side(self.blueprint, self._values(new.values), self.members[member])
        found = match(new, old, model)
        taken = [s.name for s in blueprint.stages if attribute(s.name) in found.weights]
        if not taken:
            raise self._nothing_fits(found)
        frozen = [name for each in freeze for name in _frozen(each, program, found)]
        WarmStart({}, frozen).freeze(model)
        if not any(weight.requires_grad for weight in model.parameters()):
            message = f"with {listing(freeze)} frozen, no weight is left to train"
            raise error(Code.ARGUMENT, message, Span("--freeze"), "freeze fewer stages")
        return WarmStart(found.weights, frozen), self._notes(blueprint, found, taken, frozen)

    def _values(self, new: Values) -> Values:
        """Format 1 kept no words. It numbered those of each file, as it does here."""
        values = category_values(self.blueprint, self.record)
        if self.record.is_kept:
            return values
        numbered = (n for n, own in values.items() if own == tuple(map(str, range(len(own)))))
        worded = (n for n in numbered if n in new and not any(map(str.isdecimal, new[n])))
        return {**values, **{n: new[n] for n in worded if len(new[n]) == len(values[n])}}

    def _nothing_fits(self, found: Match) -> GdlError:
        stored = {key.partition(".")[0] for key in self.members[0]}
        names = [stage.name for stage in self.blueprint.stages if attribute(stage.name) in stored]
        reasons = "".join(f"; `{n}`: {why}" for n, why in found.fresh.items() if n in names)
        return error(
            Code.RUN,
            f"no stage of the spec has the name and shape of one in this run{reasons}",
            Span(str(self.folder)),
            f"it has {listing(names)}; copy such a line from its `{run.SPEC}`",
        )

    def _notes(
        self, blueprint: Blueprint, found: Match, taken: Sequence[str], frozen: Collection[str]
    ) -> list[str]:
        def named(stage: str) -> str:
            return f"`{stage}` (frozen)" if attribute(stage) in frozen else f"`{stage}`"

        parts = list(map(named, taken))
        outputs = (name for name in offset_kinds(blueprint) if offsets_name(name) in found.weights)
        parts += [f"the offsets of `{name}`" for name in outputs]
        count, whose = len(self.members), "this run"
        if self.models > 1:
            some = "the first" if count == 1 else f"the first {count}"
            whose = f"{'each' if count == self.models else some} of this run's {self.models} models"
        notes = [f"from {whose}: {', '.join(parts)}"]
        if (size := blueprint.train.ensemble) > count:
            notes.append(
                f"the {size} new models start from {count}, so they may agree more than they "
                f"should; a run with `ensemble = {size}` gives each a start of its own"
            )
        notes += [f"`{name}` starts fresh, since {why}" for name, why in found.fresh.items()]
        values = {n: own for each in found.new_values.values() for n, own in each.items() if own}
        for name, own in values.items():
            note = f"`{name}` has {counted(len(own), 'new value')}, with fresh weights"
            if any(found.new_values[each].get(name) for each in frozen):
                note += " that stay as drawn in a frozen stage"
            notes.append(f"{note}: {listing(own)}")
        return notes


def _unsized(blueprint: Blueprint) -> set[str]:
    operations = blueprint.operations.items()
    return {name for name, each in operations if isinstance(each, Wired) and each.width is None}


def _frozen(name: str, program: ModelSource, found: Match) -> list[str]:
    """The model's attributes for the statement `name`. Raises GdlError."""
    blueprint, span, stages = program.blueprint, Span("--freeze"), program.stages_of(name)
    if not stages:
        remedy = suggest(name, [stage.name for stage in blueprint.stages])
        raise error(Code.UNKNOWN_NAME, f"there is no stage `{name}`", span, remedy)
    if fresh := [stage for stage in stages if stage in found.fresh]:
        message = f"`{fresh[0]}` would keep its random weights, since {found.fresh[fresh[0]]}"
        raise error(Code.ARGUMENT, message, span, "freeze only stages that the run gives")
    offsets = [offsets_name(o.name) for o in blueprint.outputs if o.source in stages]
    held = [each for each in (*map(attribute, stages), *offsets) if each in found.weights]
    if not held:
        taken = (stage.name for stage in blueprint.stages if attribute(stage.name) in found.weights)
        raise error(Code.ARGUMENT, f"`{name}` has no weights", span, f"name {listing(taken, 'or')}")
    for each in held:
        given = {stage.projects_to for stage in blueprint.stages if attribute(stage.name) == each}
        for field, values in found.new_values[each].items():
            if values and (field in given or each in offsets):
                message = f"frozen, `{name}` could never learn {listing(values)} of `{field}`"
                raise error(Code.ARGUMENT, message, span, "leave this stage unfrozen")
    return held
