"""A run's history, with a row for each epoch, as CSV and as TensorBoard events."""

import time
from contextlib import suppress
from pathlib import Path

from tensorboardX import RecordWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary

from gdldsl.files import write_whole, writing
from gdldsl.training.loop import Epoch
from gdldsl.training.runs.run import CURVES, EVENTS, PARITY, TABLE

EVENT_FILE = "events.out.tfevents.{}.gdlc"

Row = dict[str, float]


def remove_logs(folder: Path) -> None:
    """And each of their folders that this leaves empty."""
    for file in (folder / TABLE, folder / CURVES, folder / PARITY, *_event_files(folder)):
        file.unlink(missing_ok=True)
    for emptied in (*folder.glob(f"{EVENTS}/fold-*"), folder / EVENTS, folder):
        with suppress(OSError):
            emptied.rmdir()


def _event_files(folder: Path) -> list[Path]:
    return list(folder.glob(f"{EVENTS}/fold-*/{EVENT_FILE.format('*')}"))


class Logs:
    """Starts from the checkpoint's `history`, so that no epoch is logged twice.

    tensorboardX's own writer works in a thread, from which a full disk could not be reported.
    """

    def __init__(self, folder: Path, history: list[Row]) -> None:
        self.folder, self.history = folder, history
        self._start = time.time() - (history[-1]["seconds"] if history else 0)
        self._writers: dict[float, RecordWriter] = {}
        with writing(folder, "the logs"):
            remove_logs(folder)
        self._write_table()
        with writing(folder / EVENTS):
            for row in history:
                self._write_event(row)

    def add(self, fold: int, epoch: Epoch) -> None:
        row: Row = {"fold": fold, "epoch": epoch.number, "step": epoch.step}
        row["seconds"] = round(time.time() - self._start, 3)
        row |= {"learning_rate": epoch.learning_rate, "loss": epoch.loss}
        for output, metrics in epoch.valid.items():
            row |= {f"valid/{output}/{name}": value for name, value in metrics.items()}
        self.history.append(row)
        if row.keys() <= self._columns.keys():
            with writing(path := self.folder / TABLE), path.open("a", encoding="utf-8") as table:
                table.write(self._line(row))
        else:  # the first row, or the first fold that has an `auc`
            self._write_table()
        with writing(self.folder / EVENTS):
            self._write_event(row)

    def flush(self) -> None:
        with writing(self.folder / EVENTS):
            for writer in self._writers.values():
                writer.flush()

    def close(self) -> None:
        for writer in self._writers.values():
            with suppress(OSError):  # `flush` has reported it
                writer.close()

    def _write_table(self) -> None:
        self._columns = {name: name for row in self.history for name in row}
        lines = [",".join(self._columns) + "\n", *map(self._line, self.history)]
        write_whole(self.folder / TABLE, "".join(lines).encode())

    def _line(self, row: Row) -> str:
        return ",".join(str(row.get(name, "")) for name in self._columns) + "\n"

    def _write_event(self, row: Row) -> None:
        if (fold := row["fold"]) not in self._writers:
            folder = self.folder.absolute() / EVENTS / f"fold-{fold}"
            folder.mkdir(parents=True, exist_ok=True)
            self._writers[fold] = RecordWriter(str(folder / EVENT_FILE.format(int(time.time()))))
            first = Event(wall_time=self._start, file_version="brain.Event:2")
            self._writers[fold].write(first.SerializeToString())
        names = list(row)[list(row).index("learning_rate") :]
        summary = Summary(value=[Summary.Value(tag=n, simple_value=row[n]) for n in names])
        event = Event(wall_time=self._start + row["seconds"], step=row["step"], summary=summary)
        self._writers[fold].write(event.SerializeToString())
