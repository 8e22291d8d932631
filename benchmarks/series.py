"""Start-up and one epoch on a series, beside one with ten times the length or the window."""

import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

from benchmarks.report import machine, parser_for, positive, print_table
from gdldsl.check.orbits.splitter import split_data
from gdldsl.compiler import Compiled, compile_text
from gdldsl.data.reading import read_dataset
from gdldsl.training.launch import assemble
from gdldsl.training.loop import Trainer
from gdldsl.training.runs.initialization import Initialization
from gdldsl.training.runs.program import ModelSource
from gdldsl.training.runs.recipe import Recipe

TEXT = """model Text {{
  domain time = grid({window})
  input seen: category(26) on time
  output next: category(26) on time = local(seen, within=past(time, 4), width=16)
  data {{
    seen = frames(text("series.txt"), range(1 - {window}, 1))
    next = frames(text("series.txt"), range(2 - {window}, 2))
  }}
  train {{ batch_size = 32 }}
}}"""
ROADS = """model Roads {{
  domain sensors = set()
  domain roads = edges(sensors)
  input speed: scalar[{window}] on sensors
  output next: scalar on sensors = local(speed, within=along(roads), width=16)
  data {{
    roads = adjacency("roads.csv")
    speed = frames("series.csv", range(1 - {window}, 1))
    next = frames("series.csv", 1)
  }}
  train {{ batch_size = 32 }}
}}"""
SENSORS = 20
WORK = {"characters": (TEXT, 200_000, 64), f"moments of {SENSORS} sensors": (ROADS, 3_000, 12)}


def write_series(folder: Path, text: str, length: int) -> None:
    random = np.random.default_rng(0)
    if text is TEXT:
        (folder / "series.txt").write_bytes(random.integers(97, 123, length, np.uint8).tobytes())
    else:
        np.savetxt(folder / "series.csv", random.normal(size=(length, SENSORS)), "%.6f", ",")
        np.savetxt(folder / "roads.csv", random.random((SENSORS, SENSORS)) < 0.2, "%d", ",")


def start(folder: Path, compiled: Compiled, device: str) -> Trainer:
    """What `gdlc train` does between compiling and the first step, but for writing the run."""
    blueprint = compiled.blueprint
    folds, _ = split_data(read_dataset(folder, blueprint))
    Initialization.of(None, ModelSource(compiled.text, blueprint, compiled.code), None, folds, ())
    Recipe.of(blueprint, folds, 0, "32-true", as_format_1=False)
    return Trainer(compiled.model_class(), folds[0], 0, team=assemble(device, None, 32))


def measure(text: str, length: int, window: int, repeats: int, device: str) -> np.ndarray:
    """The least CPU seconds of start-up and of an epoch, and the peak of start-up's arrays."""
    compiled, times = compile_text(text.format(window=window)), []
    with tempfile.TemporaryDirectory() as name:
        write_series(folder := Path(name), text, length)
        for _ in range(repeats):
            began = time.process_time()
            trainer = start(folder, compiled, device)
            started = time.process_time()
            while not trainer.advance():
                pass
            times.append([started - began, time.process_time() - started])
        tracemalloc.start()
        start(folder, compiled, device)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return np.append(np.min(times, 0), peak)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--repeats", type=positive, default=2)
    args, rows = parser.parse_args(), []
    print(machine(args.device), flush=True)
    for name, (text, length, window) in WORK.items():
        sizes = (length, window), (10 * length, window), (length, 10 * window)
        small, *larger = (measure(text, *size, args.repeats, str(args.device)) for size in sizes)
        for what, large in zip(("length", "window"), larger, strict=True):
            rows.append([f"{length:,} {name}", what, *(f"{x:.1f}" for x in large / small)])
    print_table(["From", "Ten times the", "Start-up", "Epoch", "Memory"], rows)


if __name__ == "__main__":
    main()
