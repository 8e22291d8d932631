"""Batches as tensors on a device, and a model's results for them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from gdldsl.data.arrays import Array, alike
from gdldsl.data.batches import Gatherer
from gdldsl.data.dataset import Dataset, Subset
from gdldsl.diagnostics import Code, Span, error
from gdldsl.training.derived import summed_sets

# Memory follows the elements in a batch: those of sets, edges, labels and grids.
EVALUATED_ELEMENTS = 2**14


@dataclass(frozen=True)
class Batch:
    arguments: dict[str, Tensor | int]
    targets: dict[str, Tensor]
    rows: dict[str, Array]  # for each output, the places of its rows in the file
    path: str
    place: str  # in the file, where its samples differ from others in size
    terms: dict[str, Tensor] = field(default_factory=dict)  # of outputs judged for each element

    def compared(self, name: str, values: Tensor) -> tuple[Tensor, Tensor]:
        """The `values` of an output and its targets, as the loss sees them."""
        target = self.targets[name]
        if name not in self.terms:
            return values, target
        terms = self.terms[name].view(-1, *[1] * (target.dim() - 1))
        return values / terms, target / terms

    def results(self, model: nn.Module) -> dict[str, Tensor]:
        try:
            result = model(**self.arguments)
        except ValueError as failure:  # how a generated module refuses its arguments
            message = f"the model cannot take {self.place or 'this data'}: {failure}"
            remedy = "crop or resample the data to a size that works, or change the spec"
            raise error(Code.DATA_SHAPE, message, Span(self.path), remedy) from None
        return dict(zip(self.rows, [result] if len(self.rows) == 1 else result, strict=True))


class Feed:
    """Serves the samples of a data set; given a `Subset`, those that it selects, with targets.

    The data stays on the host, and nothing here waits for the device.
    """

    def __init__(self, source: Dataset | Subset, device: torch.device) -> None:
        self.subset = source if isinstance(source, Subset) else None
        self.dataset = source.dataset if isinstance(source, Subset) else source
        self.device = device
        self.samples = self.subset.samples() if self.subset else np.arange(self.dataset.num_samples)
        self._gather = Gatherer(self.dataset)
        self._sizes_differ = bool(self.dataset.size_of.any())
        self._terms = {
            name: np.bincount(self.dataset.sample_of[rows], None, self.dataset.num_samples).clip(1)
            for name, rows in summed_sets(self.dataset.blueprint).items()
        }
        self._only: Batch | None = None

    @property
    def targets_per_sample(self) -> float:
        """Of the output that has the fewest, among the samples that have any."""
        assert self.subset
        return min(
            self.dataset.targets[output.name].counts[self.subset.selection[output.name]].sum()
            / len(self.subset.samples(output))
            for output in self.dataset.outputs
        )

    @property
    def elements_per_sample(self) -> float:
        return float(self.dataset.elements[self.samples].mean())

    def batch(self, samples: Array) -> Batch:
        """The `samples` must have grids of the same size."""
        if self._only:
            return self._only
        gathered = self._gather(samples)
        arguments: dict[str, Tensor | int] = {
            name: self._tensor(array) for name, array in gathered.arguments.items()
        }
        if self.dataset.blueprint.sets:
            arguments["num_samples"] = len(samples)
        rows = {output.name: gathered.rows[output.rows] for output in self.dataset.outputs}
        targets = {
            output.name: self._tensor(self.subset.targets(output, rows[output.name]))
            for output in self.dataset.outputs
            if self.subset
        }
        place = f"sample {samples[0]} (from 0)" if self._sizes_differ else ""
        terms = {name: self._tensor(counts[samples]) for name, counts in self._terms.items()}
        batch = Batch(arguments, targets, rows, self.dataset.path, place, terms)
        if len(self.samples) == 1:
            self._only = batch  # one big graph is gathered and sent once
        return batch

    def passes(self, samples: Array, elements: float) -> list[Array]:
        """`samples` in groups of one size, each with at most `elements` or a single sample."""
        passes = []
        for places in alike(self.dataset.size_of[samples]):
            group = samples[places]
            count = max(int(elements / self.dataset.elements[group[0]]), 1)
            passes += np.array_split(group, math.ceil(len(group) / count))
        return passes

    def shuffled(self, random: np.random.Generator, batch_size: int) -> Array:
        """The samples in a random order, in which those of one size stand in runs."""
        samples = random.permutation(self.samples)
        if not self._sizes_differ:
            return samples
        runs = [
            samples[places[start : start + batch_size]]
            for places in alike(self.dataset.size_of[samples])
            for start in range(0, len(places), batch_size)
        ]
        return np.concatenate([runs[index] for index in random.permutation(len(runs))])

    def in_order(self) -> Iterator[Batch]:
        """Each sample once, in batches sized for evaluation."""
        return map(self.batch, self.passes(self.samples, EVALUATED_ELEMENTS))

    def _tensor(self, array: Array) -> Tensor:
        tensor = torch.from_numpy(array)
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        if self.device.type == "mps" and tensor.dtype == torch.float64:
            tensor = tensor.float()  # it has no float64
        return tensor.to(self.device)


def choose_device(name: str | None) -> torch.device:
    """The device called `name`; by default CUDA when present, else the CPU."""
    if name in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    offered = ["cpu"]
    if torch.cuda.is_available():
        offered += ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if torch.backends.mps.is_available():
        offered.append("mps")
    if name is None or name not in offered:
        message = f"there is no device `{name}` here"
        raise error(Code.ARGUMENT, message, Span("--device"), f"choose from {', '.join(offered)}")
    return torch.device(name)
