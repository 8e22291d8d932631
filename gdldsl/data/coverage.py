"""Which compositions a model's training data covers. A run stores this, and predicts no others."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, ConfigDict

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.offsets import Kinds, offset_kinds
from gdldsl.data.arrays import Array
from gdldsl.data.compositions import (
    FEW,
    Counts,
    counted_kinds,
    independent,
    lacking_rows,
    outside,
    sizes,
    terms,
)
from gdldsl.data.dataset import Dataset, Subset
from gdldsl.data.vocabularies import vocabularies_of
from gdldsl.diagnostics import Code, Refusal


class Covered(BaseModel):
    """For each kind, whether it is `seen`, and whether only `alone`, as a few isolated atoms.

    `spanning` is a basis of the compositions whose target is known.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    seen: tuple[bool, ...]
    alone: tuple[bool, ...]
    spanning: tuple[tuple[int, ...], ...]


class Coverage(BaseModel):
    """Of one fold, by output. An empty one covers everything.

    `complete` has the inputs that may be absent, but never were. `vocabularies` has the classes of
    each `category(n, other=true)`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    outputs: dict[str, Covered] = {}
    complete: tuple[str, ...] = ()
    vocabularies: dict[str, tuple[str, ...]] = {}

    @classmethod
    def of(cls, training: Subset, counts: Counts) -> "Coverage":
        """`counts` are those of the whole data set that `training` selects from."""
        blueprint, outputs, samples = training.dataset.blueprint, {}, training.samples()
        for name, kinds in counted_kinds(blueprint).items():
            own = counts[name][samples]
            seen, in_company = own.any(0), own[sizes(kinds, own) > 1].any(0)
            # Many samples of one atom are primitive cells, in which it has neighbours.
            alone = seen & ~in_company & (own.sum(0) < FEW) & in_company.any()
            spanning = independent(terms(blueprint, name, counts[name][training.selection[name]]))
            outputs[name] = Covered(
                seen=np.asarray(seen).tolist(), alone=alone.tolist(), spanning=spanning.tolist()
            )
        optional = (field.name for field in training.dataset.inputs if field.is_optional)
        complete = tuple(name for name in optional if not counts[name][samples].any())
        vocabularies = vocabularies_of(training.dataset)
        return cls(outputs=outputs, complete=complete, vocabularies=vocabularies)


@dataclass(frozen=True)
class Gap:
    """The `samples`, bool [samples], that are not covered, and why the first of them is not."""

    samples: Array
    cause: str
    remedy: str
    absent: str = ""  # the input that the first lacks, if that is the cause

    def place(self, dataset: Dataset) -> str:
        """Of the first. In one big sample, that is the row which lacks a value."""
        for field in dataset.inputs if dataset.num_samples == 1 else ():
            if field.name == self.absent and field.rows:
                row, ids = lacking_rows(dataset, field).argmax(), dataset.ids.get(field.rows)
                named = "" if ids is None else f", with the id `{ids[row]}`"
                return f"row {row} of `{field.rows}` (from 0){named}"
        return f"sample {self.samples.argmax()} (from 0)"

    def refusal(self, place: str = "") -> Refusal:
        """`place` says which sample the first one is."""
        message = f"{place}: {self.cause}" if place else self.cause
        return Refusal(Code.DATA_VALUE, message, self.remedy)


def unseen(blueprint: Blueprint, folds: Sequence[Coverage], counts: Counts) -> Gap | None:
    """The samples with a kind or an absence that some fold never trained on, and so no output."""
    gaps = []
    for name, kinds in counted_kinds(blueprint).items():
        own = counts[name]
        for covered in (fold.outputs[name] for fold in folds if name in fold.outputs):
            in_company = np.outer(sizes(kinds, own) > 1, covered.alone)
            strange = (own > 0) & (in_company | np.logical_not(covered.seen))
            if (samples := strange.any(1)).any():
                kind = int(strange[samples.argmax()].argmax())
                how = " beside other atoms" if covered.seen[kind] else ""
                gaps.append((samples, f"training never saw {_names(kinds)[kind]}{how}", ""))
    for name in dict.fromkeys(name for fold in folds for name in fold.complete):
        if (samples := counts[name].any(1)).any():
            gaps.append((samples, f"`{name}` is absent, which training never saw", name))
    if not gaps:
        return None
    _, cause, absent = min(gaps, key=lambda gap: int(gap[0].argmax()))
    samples = np.any([gap[0] for gap in gaps], axis=0)
    remedy = "train on data that has it, or leave such samples out"
    return Gap(
        samples, cause, "fill it in, or train on data with such gaps" if absent else remedy, absent
    )


def undetermined(blueprint: Blueprint, folds: Sequence[Coverage], counts: Counts) -> dict[str, Gap]:
    """By output, the samples whose offset some fold leaves open. Its derivatives are unharmed."""
    gaps = {}
    for name, kinds in counted_kinds(blueprint).items():
        own = terms(blueprint, name, counts[name])
        samples = np.zeros(len(own), dtype=bool)
        for covered in (fold.outputs[name] for fold in folds if name in fold.outputs):
            samples |= outside(own, np.reshape(covered.spanning, (-1, own.shape[1])))
        if samples.any():
            remedy = "train with isolated atoms of each species too, or with other compositions"
            if name not in offset_kinds(blueprint):
                remedy += f"; `{name}` gets offsets as a `pool` of a field on `{kinds.rows}` alone"
            gaps[name] = Gap(
                samples,
                f"the compositions in training do not determine the offset of `{name}` for "
                f"{_formula(kinds, own[samples.argmax()])}",
                remedy,
            )
    return gaps


def _names(kinds: Kinds) -> list[str]:
    named = [f"`{label}` in `{name}`" for name, each in kinds.classes.items() for label in each]
    return named or [f"an element of `{kinds.rows}`"]


def _formula(kinds: Kinds, counts: Array) -> str:
    parts = []
    for name, first in kinds.firsts.items():
        own = zip(counts[first:], kinds.classes[name], strict=False)
        parts.append(", ".join(f"{n} `{label}`" for n, label in own if n) + f" in `{name}`")
    return " and ".join(parts) or f"{counts[0]} of `{kinds.rows}`"
