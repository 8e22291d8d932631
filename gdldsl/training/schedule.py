"""How long to train, in which batches, and at which learning rate."""

import math
from dataclasses import dataclass

from gdldsl.blueprint.derived import derived_outputs
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.settings import TrainOptions
from gdldsl.training.feed import Feed

FEWEST_EPOCHS = 10
FEWEST_STEPS = 300  # what one big graph gets, at one step an epoch
BATCH_ELEMENTS = 2**16
FEWEST_TARGETS = 16  # in a step, even where memory takes its samples one at a time
WARM_UP_SHARE = 0.05


@dataclass(frozen=True)
class Defaults:
    epochs: int = 100
    most_steps: int = 20_000
    smallest_batch: int = 32
    largest_batch: int = 128
    steps_before_growing: int = 128  # the batch grows once an epoch would take more than these
    learning_rate: float = 0.002
    optimizer: str = "adam"


PLAIN = Defaults()
# Each sample gives many exact targets, so many small and bold steps go furthest.
WITH_DERIVATIVES = Defaults(200, 100_000, 4, 32, 1024, 0.01, "soap")
# A batch counts targets, whose neighbourhoods overlap the more, the more there are.
WITH_FANOUT = Defaults(smallest_batch=512, largest_batch=512)


def defaults_of(blueprint: Blueprint) -> Defaults:
    if blueprint.train.fanout:
        return WITH_FANOUT
    return WITH_DERIVATIVES if derived_outputs(blueprint) else PLAIN


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int
    steps_per_epoch: int
    elements_at_once: float = BATCH_ELEMENTS  # a larger step adds up the gradients of its passes
    learning_rate: float = PLAIN.learning_rate
    optimizer: str = PLAIN.optimizer

    @classmethod
    def of(cls, feed: Feed) -> "Schedule":
        """For training on `feed`, as its spec says."""
        blueprint = feed.dataset.blueprint
        sizes = len(feed.samples), feed.elements_per_sample, feed.targets_per_sample
        return cls.plan(blueprint.train, *sizes, defaults_of(blueprint))

    @classmethod
    def plan(
        cls,
        options: TrainOptions,
        samples: int,
        elements: float,
        targets: float = math.inf,
        defaults: Defaults = PLAIN,
    ) -> "Schedule":
        """Fills in what `options` leaves open. `elements` and `targets` are those of a sample."""
        by_count = max(samples // defaults.steps_before_growing, defaults.smallest_batch)
        by_memory = max(int(BATCH_ELEMENTS / elements), math.ceil(FEWEST_TARGETS / targets), 1)
        batch_size = options.batch_size or min(by_count, defaults.largest_batch, by_memory)
        steps = math.ceil(samples / batch_size)
        epochs = max(
            min(defaults.epochs, defaults.most_steps // steps), math.ceil(FEWEST_STEPS / steps)
        )
        # Half a sample to spare keeps rounding from splitting a batch of the size that was asked.
        at_once = max(BATCH_ELEMENTS, ((options.batch_size or 0) + 0.5) * elements)
        return cls(
            epochs=options.epochs or max(epochs, FEWEST_EPOCHS),
            batch_size=batch_size,
            steps_per_epoch=steps,
            elements_at_once=at_once,
            learning_rate=options.learning_rate or defaults.learning_rate,
            optimizer=options.optimizer or defaults.optimizer,
        )

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def repeats_passes(self, elements: float) -> bool:
        """Whether every epoch has the same passes, given the `elements` of a sample."""
        return 1 in (self.steps_per_epoch, self.batch_size) or 2 * elements > self.elements_at_once

    def rate(self, step: int) -> float:
        """The share of the learning rate at `step`, from 0: a linear rise, then half a cosine."""
        warm_up = math.ceil(WARM_UP_SHARE * self.steps)
        if step < warm_up:
            return (step + 1) / warm_up
        return (1 + math.cos(math.pi * (step - warm_up + 1) / (self.steps - warm_up + 1))) / 2
