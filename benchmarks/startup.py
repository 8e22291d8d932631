"""The wall time of `gdlc compile`, from the start of its process to the end."""

import argparse
import functools
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from statistics import median

import torch

from benchmarks.checkout import SPECS
from benchmarks.report import machine, milliseconds, positive, print_table
from benchmarks.timing import interleaved_seconds


def run(command: list[str]) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=positive, default=5, help="timed runs of each command")
    args = parser.parse_args()
    gdlc = shutil.which("gdlc", path=sysconfig.get_path("scripts"))
    if gdlc is None:
        parser.error("gdlc is not installed in this Python's environment")
    cpu = torch.device("cpu")
    print(machine(cpu), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        commands = {
            f'python -c "{code}"': [sys.executable, "-c", code] for code in ("pass", "import torch")
        }
        for flags in (["--no-check"], []):
            for spec in ("deep_set.gdl", "mutag.gdl", "sat.gdl"):
                title = " ".join(["gdlc compile", spec, *flags])
                commands[title] = [gdlc, "compile", str(SPECS / spec), "-o", folder, *flags]
        steps = {title: functools.partial(run, command) for title, command in commands.items()}
        for step in steps.values():
            step()
        times = interleaved_seconds(steps, args.repeats, cpu)
    rows = [
        [title, *(milliseconds(pick(found)) for pick in (median, min, max))]
        for title, found in times.items()
    ]
    print_table(["Command", "Median", "Fastest", "Slowest"], rows)


if __name__ == "__main__":
    main()
