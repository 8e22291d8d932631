"""Which targets each step trains on."""

import numpy as np

from gdldsl.data.arrays import Array
from gdldsl.data.links.twins import STEP_SHARE
from gdldsl.training.feed import Feed
from gdldsl.training.links import LinkTask
from gdldsl.training.schedule import Schedule
from gdldsl.training.streaming import training_feed


class Batching:
    """A step's batch follows from its number and its epoch's draw, so a run can resume anywhere."""

    def __init__(self, train: Feed, schedule: Schedule, seed: int) -> None:
        self.train, self.schedule, self._seed = train, schedule, seed

    def epoch(self, random: np.random.Generator) -> list[Array]:
        """The items of each of its steps."""
        return np.array_split(self._shuffled(random), self.schedule.steps_per_epoch)

    def step(self, epoch: list[Array], number: int) -> tuple[Feed, Array]:
        """A feed, and the samples of it. `number` counts through all epochs."""
        feed, samples = self._items(epoch, number)
        feed.chance = self._seed << 32 | number
        return feed, samples

    def _shuffled(self, random: np.random.Generator) -> Array:
        if self.schedule.steps_per_epoch == 1:  # it keeps one order, so that it can be kept
            random = np.random.default_rng(0)
        return self.train.shuffled(random, self.schedule.batch_size)

    def _items(self, epoch: list[Array], number: int) -> tuple[Feed, Array]:
        return self.train, epoch[number % len(epoch)]


class LinkBatching(Batching):
    """The items are links, which a step hides from the model.

    Hiding takes a pass over all edges, and a step with a `fanout` reads few of them. So a round
    of such steps, with at most `STEP_SHARE` of the links, hides all of these at once.
    """

    def __init__(self, train: Feed, task: LinkTask, seed: int) -> None:
        super().__init__(train, task.schedule, seed)
        self._task, self._steps_per_round = task, 1
        if train.dataset.blueprint.train.fanout:
            self._steps_per_round = max(int(STEP_SHARE * task.schedule.steps_per_epoch), 1)
        self._round: dict[int, tuple[Feed, Array]] = {}  # by the number of the step

    def _shuffled(self, random: np.random.Generator) -> Array:
        return self._task.shuffled(random)

    def _items(self, epoch: list[Array], number: int) -> tuple[Feed, Array]:
        if number not in self._round:
            first = number - number % len(epoch) % self._steps_per_round
            parts = epoch[first % len(epoch) :][: self._steps_per_round]
            asked = self._task.step(np.concatenate(parts), first)
            feed = training_feed(asked, self.train.device, self.train.dtype)
            samples = feed.samples
            if parts[1:]:  # the negatives come last
                samples = np.random.default_rng([self._seed, first, 1]).permutation(samples)
            shares = enumerate(np.array_split(samples, len(parts)), first)
            self._round = {step: (feed, own) for step, own in shares}
        return self._round.pop(number)
