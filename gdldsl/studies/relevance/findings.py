"""What a study of relevance found, and what its reader should know."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from gdldsl.blueprint.model import Input
from gdldsl.check.orbits.factors import Factors
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.generators import line_name
from gdldsl.data.arrays import Array
from gdldsl.data.fields import Field
from gdldsl.diagnostics import counted, listing
from gdldsl.studies.relevance.parts import Values
from gdldsl.wording import some


@dataclass(frozen=True)
class Explained:
    """One sample, or the part of it that can reach the rows that were asked about."""

    number: int
    batch: Batch
    values: Mapping[str, Array]
    names: Mapping[str | None, Array]  # of each row: its id, or else its number in the data
    predictions: Mapping[str, Tensor]  # [rows, ...]


@dataclass
class Findings:
    """`errors` has each sample's largest standard error, but for the `baseless` samples.

    Their prediction rests on nothing. `varies` says whether a replacement ever changed an input.
    """

    units: Sequence[Input]
    outputs: Sequence[Field]
    inputs: Sequence[Field] = ()
    arrays: dict[str, Values] = field(default_factory=dict)
    shown: list[Explained] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)
    baseless: list[int] = field(default_factory=list)
    varies: dict[str, bool] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def count(self) -> int:
        return len(self.errors) + len(self.baseless)


def notes_on(found: Findings, metrics: Mapping[str, Any], factors: Factors) -> Iterator[str]:
    if found.baseless:
        which = some([str(number) for number in found.baseless])
        yield (
            f"for {len(found.baseless):,} of {counted(found.count, 'sample')} ({which}, from 0) "
            "the prediction stays, whatever is replaced. It rests on nothing there, and the "
            "relevance is 0"
        )
    for name in (name for name, varies in found.varies.items() if not varies):
        yield f"the data has no other values to put in place of `{name}`, so its relevance is 0"
    for name in (output.name for output in found.outputs):
        own, constant = (metrics.get(p, {}).get(name, {}).get("loss") for p in ("test", "baseline"))
        if own is not None and constant is not None and own >= constant:
            yield (
                f"on its test data, the run's `{name}` was no better than a constant. So this "
                "shows what the model uses, and not what the target depends on"
            )
    if lines := list(factors.unsearched):
        yield (
            f"the random draws do not move with {listing(map(line_name, lines))}, so the result "
            "does only to within its standard error"
        )
