"""Ctrl-C and SIGTERM, put off until the step ends and a checkpoint can be written."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Stopped(KeyboardInterrupt):
    """Its text says what was kept."""

    def __init__(self, number: int, kept: str = "") -> None:
        self.number = number
        cause = "Ctrl-C" if number == signal.SIGINT else signal.Signals(number).name
        super().__init__(f"stopped by {cause}" + (f"; {kept}" if kept else ""))


class StopSignals:
    def __init__(self) -> None:
        self.caught = 0  # the signal's number
        self._waits = False

    def _catch(self, number: int, _: object) -> None:
        # A launcher may pass on a SIGTERM that came directly too, so only Ctrl-C insists.
        if not self._waits or self.caught == number == signal.SIGINT:
            raise Stopped(number)
        self.caught = number

    @contextmanager
    def handled(self) -> Iterator[None]:
        """Within, either signal raises Stopped."""
        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        before = {number: signal.signal(number, self._catch) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)

    @contextmanager
    def put_off(self) -> Iterator[None]:
        """Within, a signal only sets `caught`, unless it is a second Ctrl-C."""
        self._waits = True
        try:
            yield
        finally:
            self._waits = False
