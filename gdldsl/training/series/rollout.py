"""Several steps of a model, each of which reads what the earlier ones foretold."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from gdldsl.blueprint.series import feeds, present
from gdldsl.data.series.dataset import Series
from gdldsl.data.series.windows import FrameWindow
from gdldsl.training.batch import DeviceBatch


def later(name: str, step: int) -> str:
    """The argument of a batch that has the input `name` as the data has it, so many steps on."""
    return f"{name}+{step}"


def never_known(name: str) -> str:
    """The argument of a batch that has `Series.never_known`, for an input that may be absent."""
    return f"{name}+absent"


@dataclass(frozen=True)
class Rollout:
    """`feeds` has the output that feeds each input. Other inputs come from the data at each step.

    Gradients pass through the numbers that are fed. A category is fed its likeliest class.
    """

    steps: int
    windows: Mapping[str, FrameWindow]
    feeds: Mapping[str, str]
    present: int

    @classmethod
    def of(cls, series: Series) -> "Rollout":
        return cls(series.steps, series.windows, feeds(series.blueprint), present(series.blueprint))

    def __call__(self, batch: DeviceBatch, model: nn.Module) -> dict[str, Tensor]:
        return self.through(batch, lambda step: step.results(model))

    def through(
        self, batch: DeviceBatch, answer: Callable[[DeviceBatch], dict[str, Tensor]]
    ) -> dict[str, Tensor]:
        """The results of all steps, joined along their rows."""
        inputs = [name for name in self.windows if name in batch.arguments]
        ahead = {later(name, step) for name in inputs for step in range(1, self.steps)}
        ahead.update(map(never_known, inputs))
        arguments = {name: x for name, x in batch.arguments.items() if name not in ahead}
        results = [answer(replace(batch, arguments=arguments, run=None))]
        for _ in range(1, self.steps):
            arguments = arguments | {name: self._input(name, batch, results) for name in inputs}
            results.append(answer(replace(batch, arguments=arguments, run=None)))
        return {name: torch.cat([each[name] for each in results]) for name in results[0]}

    def _input(self, name: str, batch: DeviceBatch, results: list[dict[str, Tensor]]) -> Tensor:
        step, window = len(results), self.windows[name]
        values = batch.tensors[later(name, step)]
        if name not in self.feeds:
            return values
        values, source = values.clone(), self.windows[self.feeds[name]]
        now, foretold = self.present, source.place(self.present + 1)
        for offset in (offset for offset in window.framing.offsets if offset - now > -step):
            frame = results[step + offset - now - 1][source.field.name]
            frame = frame.argmax(source.field.class_axis) if source.field.classes else frame
            place = window.place(offset)
            fed = frame[foretold].reshape(values[place].shape).to(values.dtype)
            if window.field.is_optional:
                cells = batch.tensors[never_known(name)].reshape(fed.shape)
                fed = fed.masked_fill(cells, window.field.absent)
            values[place] = fed
        return values
