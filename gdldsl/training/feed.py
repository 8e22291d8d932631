"""Batches as tensors on a device, and a model's results for them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from gdldsl.data.batches import Gatherer
from gdldsl.data.dataset import Array, Dataset, Subset
from gdldsl.diagnostics import Code, Span, error

# Memory follows the elements in a batch: those of sets, edges, labels and grids.
EVALUATED_ELEMENTS = 2**14


@dataclass(frozen=True)
class Batch:
    arguments: dict[str, Tensor | int]
    targets: dict[str, Tensor]
    rows: dict[str, Array]  # for each output, the places of its rows in the file

    def results(self, model: nn.Module) -> dict[str, Tensor]:
        result = model(**self.arguments)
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
        self._only: Batch | None = None

    @property
    def elements_per_sample(self) -> float:
        blueprint, sample_of = self.dataset.blueprint, self.dataset.sample_of
        sites = [field.site for field in blueprint.inputs] + [o.site for o in blueprint.outputs]
        on_sites = [len(sample_of[site.rows]) * blueprint.lookup.elements(site) for site in sites]
        return max(*on_sites, *map(len, sample_of.values())) / self.dataset.num_samples

    def batch(self, samples: Array) -> Batch:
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
        batch = Batch(arguments, targets, rows)
        if len(self.samples) == 1:
            self._only = batch  # one big graph is gathered and sent once
        return batch

    def in_order(self) -> Iterator[Batch]:
        """Each sample once, in batches sized for evaluation."""
        size = max(int(EVALUATED_ELEMENTS / self.elements_per_sample), 1)
        for start in range(0, len(self.samples), size):
            yield self.batch(self.samples[start : start + size])

    def _tensor(self, array: Array) -> Tensor:
        tensor = torch.from_numpy(array)
        tensor = tensor.float() if tensor.is_floating_point() else tensor
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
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
