"""How much work each step of a check may do, and the record of what it did with that."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from gdldsl.check.harness.costs import SECOND, Price
from gdldsl.check.samples import sizes
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.lookups import grid_names
from gdldsl.diagnostics import counted
from gdldsl.wording import some

MEMORY = 2.5e9  # bytes, for the tensors of one call and the weights
FOR_A_FAILURE = 6 * SECOND  # more, to tell it from rounding and to find its stage

Progress = Callable[[str], None]
"""Is told the title of each step as that begins."""


class TooCostly(Exception):
    """Raised in place of work that the budget does not cover."""

    def __init__(self, message: str, lack: Literal["work", "memory"] = "work") -> None:
        super().__init__(message)
        self.lack = lack


@dataclass
class Step:
    """What one part of a check ran, and what it did not."""

    title: str
    calls: int = 0
    samples: int = 0  # in all calls
    group_elements: int = 0  # each on a whole batch
    most_elements: int = 0  # in one set of one sample
    sizes: list[str] = field(default_factory=list)  # of the grids
    work: float = 0.0
    shortened: list[str] = field(default_factory=list)  # each says what and why

    def describe(self) -> str:
        text = f"{counted(self.samples, 'sample')} in {counted(self.calls, 'call')}"
        if self.most_elements:
            text += f", of up to {counted(self.most_elements, 'element')}"
        if self.sizes:
            text += f", at {some(self.sizes)}"
        if self.group_elements:
            text += f"; {counted(self.group_elements, 'group element')}"
        return text


class Budget:
    """Each call is paid for before it runs. Outside any `limit`, everything is covered.

    `effort` multiplies every limit on work, and where it is above 1 that on memory.
    """

    def __init__(self, effort: float = 1.0, progress: Progress | None = None) -> None:
        self.effort, self.progress = effort, progress
        self.steps: dict[str, Step] = {}
        self.subject = ""  # follows each title, for a model other than the one that was given
        self._step = Step("")
        self._spent = 0.0
        self._ends: list[float] = []  # of the open limits, in terms of `_spent`
        self._is_extended = False

    @property
    def left(self) -> float:
        return min(self._ends, default=math.inf) - self._spent

    @property
    def memory(self) -> float:
        return MEMORY * max(self.effort, 1) if self._ends else math.inf

    @contextmanager
    def limit(self, work: float) -> Iterator[None]:
        self._ends.append(self._spent + work * self.effort)
        try:
            yield
        finally:
            self._ends.pop()

    @contextmanager
    def step(self, title: str, work: float) -> Iterator[None]:
        """The body ends at the first thing that it cannot pay for, and the record says so."""
        title, outer = title + self.subject, self._step
        if self.progress:
            self.progress(title)
        self._step = self.steps.setdefault(title, Step(title))
        calls = self._step.calls
        try:
            with self.limit(work):
                yield
        except TooCostly as reason:
            self.shorten(f"{'cut short' if self._step.calls > calls else 'left out'}: {reason}")
        finally:
            self._step = outer

    def covers(self, price: Price, times: float = 1) -> bool:
        return price.work * times <= self.left and price.memory <= self.memory

    def require(self, price: Price, times: int = 1, what: str = "") -> None:
        """Raises TooCostly unless so many calls, or `what`, can be paid for."""
        what = what or counted(times, "call")
        if math.isinf(price.work):
            raise TooCostly("one sample is more than a check can run")
        if price.memory > self.memory:
            raise TooCostly(f"{what} would take about {price.memory / 1e9:.1f} GB", "memory")
        if price.work * times > self.left:
            raise TooCostly(f"{what} would take too much work")

    def spend(self, price: Price, what: str) -> None:
        self.require(price, what=what)
        self._spent += price.work
        self._step.work += price.work

    def spend_on_call(self, price: Price, batch: Batch) -> None:
        step, samples = self._step, batch.count(None)
        size = sizes.spelling(batch.blueprint, grid_names(batch.blueprint))
        self.spend(price, f"a call on {counted(samples, 'sample')}{size and f' of {size}'}")
        step.calls += 1
        step.samples += samples
        for rows in (rows for rows in batch.parents if batch.count(rows) > step.most_elements):
            step.most_elements = max(
                step.most_elements, int(batch.sample_of(rows).bincount().max())
            )
        if size and size not in step.sizes:
            step.sizes.append(size)

    def count_group_element(self) -> None:
        self._step.group_elements += 1

    def shorten(self, what: str) -> None:
        if what not in self._step.shortened:
            self._step.shortened.append(what)

    def leave_out(self, what: str, reason: TooCostly) -> None:
        """One line lists all that a step left out for the same reason."""
        head, lines = f"left out, for the {reason.lack} that it takes: ", self._step.shortened
        index = next((i for i, line in enumerate(lines) if line.startswith(head)), None)
        if index is None:
            lines.append(head + what)
        elif what not in lines[index].removeprefix(head).split("; "):
            lines[index] += f"; {what}"

    def extend_for_failure(self) -> None:
        """Once, so that the first failure is not lost for want of the work to confirm it."""
        if not self._is_extended:
            self._ends = [end + FOR_A_FAILURE * self.effort for end in self._ends]
        self._is_extended = True

    def record(self) -> tuple[Step, ...]:
        return tuple(step for step in self.steps.values() if step.calls or step.shortened)
