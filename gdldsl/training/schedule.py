"""How long to train, in which batches, and at which learning rate."""

import math
from dataclasses import dataclass, replace

from gdldsl.blueprint.derived import derived_outputs
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.settings import TrainOptions
from gdldsl.training.feed import Feed
from gdldsl.training.soap import USUAL_SOAP, SoapSettings

FEWEST_EPOCHS = 10
FEWEST_STEPS = 300  # what one big graph gets, at one step an epoch
LONG_EPOCH = 50  # steps
BATCH_ELEMENTS = 2**16
FEWEST_TARGETS = 16  # in a step, even where memory takes its samples one at a time
WARM_UP_SHARE = 0.05
STEPS_PER_MEMORY = 20  # a momentum that spans more than this part of a run would lag behind it


@dataclass(frozen=True)
class Defaults:
    epochs: int = 100
    most_steps: int = 20_000
    smallest_batch: int = 32
    largest_batch: int = 128
    steps_before_growing: int = 128  # the batch grows once an epoch would take more than these
    learning_rate: float = 0.002
    optimizer: str = "adam"
    # A step on fewer targets is mostly fixed cost. So the batch grows to them, if epochs are long.
    filling_targets: int = 0
    falls_linearly: bool = False
    soap: SoapSettings = USUAL_SOAP


PLAIN = Defaults()
# Each sample gives many exact targets, so many small and bold steps go furthest.
DERIVATIVES_IN_FORMAT_1 = Defaults(200, 100_000, 4, 32, 1024, 0.01, "soap")
WITH_DERIVATIVES = replace(
    DERIVATIVES_IN_FORMAT_1, filling_targets=480, falls_linearly=True, soap=SoapSettings(0.98, 1024)
)
# A batch counts targets, whose neighbourhoods overlap the more, the more there are.
WITH_FANOUT = Defaults(smallest_batch=512, largest_batch=512)


def defaults_of(blueprint: Blueprint, is_format_1: bool = False) -> Defaults:
    """A run of format 1 goes on as it began."""
    if blueprint.train.fanout:
        return WITH_FANOUT
    if not derived_outputs(blueprint):
        return PLAIN
    return DERIVATIVES_IN_FORMAT_1 if is_format_1 else WITH_DERIVATIVES


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int
    steps_per_epoch: int
    elements_at_once: float = BATCH_ELEMENTS  # a larger step adds up the gradients of its passes
    learning_rate: float = PLAIN.learning_rate
    optimizer: str = PLAIN.optimizer
    falls_linearly: bool = PLAIN.falls_linearly
    soap: SoapSettings = PLAIN.soap

    @classmethod
    def of(cls, feed: Feed) -> "Schedule":
        """For training on `feed`, as its spec says."""
        blueprint = feed.dataset.blueprint
        sizes, targets = (len(feed.samples), feed.elements_per_sample), feed.targets_per_sample
        defaults = defaults_of(blueprint, is_format_1=not feed.dataset.record.is_kept)
        return cls.plan(blueprint.train, *sizes, min(targets), max(targets), defaults)

    @classmethod
    def plan(
        cls,
        options: TrainOptions,
        samples: int,
        elements: float,
        targets: float = math.inf,
        most_targets: float = math.inf,
        defaults: Defaults = PLAIN,
    ) -> "Schedule":
        """Fills in what `options` leaves open.

        `elements` are a sample's, and so are the `targets` and `most_targets` of any output.
        """
        filling = min(int(defaults.filling_targets / most_targets), samples // LONG_EPOCH)
        by_count = max(samples // defaults.steps_before_growing, defaults.smallest_batch, filling)
        by_memory = max(int(BATCH_ELEMENTS / elements), math.ceil(FEWEST_TARGETS / targets), 1)
        batch_size = options.batch_size or min(by_count, defaults.largest_batch, by_memory)
        steps = math.ceil(samples / batch_size)
        epochs = max(
            min(defaults.epochs, defaults.most_steps // steps), math.ceil(FEWEST_STEPS / steps)
        )
        # Half a sample to spare keeps rounding from splitting a batch of the size that was asked.
        at_once = max(BATCH_ELEMENTS, ((options.batch_size or 0) + 0.5) * elements)
        epochs = options.epochs or max(epochs, FEWEST_EPOCHS)
        longest = max(1 - STEPS_PER_MEMORY / (epochs * steps), USUAL_SOAP.momentum)
        return cls(
            epochs=epochs,
            batch_size=batch_size,
            steps_per_epoch=steps,
            elements_at_once=at_once,
            learning_rate=options.learning_rate or defaults.learning_rate,
            optimizer=options.optimizer or defaults.optimizer,
            falls_linearly=defaults.falls_linearly,
            soap=defaults.soap._replace(momentum=min(defaults.soap.momentum, longest)),
        )

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def repeats_passes(self, elements: float) -> bool:
        """Whether every epoch has the same passes, given the `elements` of a sample."""
        return 1 in (self.steps_per_epoch, self.batch_size) or 2 * elements > self.elements_at_once

    def rate(self, step: int) -> float:
        """The share of the learning rate at `step`, from 0: a rise, then a line or a cosine."""
        warm_up = math.ceil(WARM_UP_SHARE * self.steps)
        if step < warm_up:
            return (step + 1) / warm_up
        done, total = step - warm_up + 1, self.steps - warm_up + 1
        if self.falls_linearly:
            return 1 - done / total
        return (1 + math.cos(math.pi * done / total)) / 2
