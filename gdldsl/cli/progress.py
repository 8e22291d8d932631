"""Shows on stderr which step a long command is at."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

QUIET_SECONDS = 5.0  # between two lines in a log, and before the first


@contextmanager
def shown_steps(subject: object, verb: str = "checking") -> Iterator[Callable[[str], None]]:
    """One line that changes on a terminal. Elsewhere, a line now and then."""
    console = Console(stderr=True)
    if console.is_terminal:
        columns = (
            SpinnerColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
        )
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(f"{verb} {subject}")
            yield lambda step: bar.update(task, description=f"{verb} {subject}: {step}")
        return
    start = last = time.monotonic()

    def log(step: str) -> None:
        nonlocal last
        if (now := time.monotonic()) - last >= QUIET_SECONDS:
            console.out(f"{verb} {subject}, {now - start:.0f} s: {step}", highlight=False)
            last = now

    yield log
