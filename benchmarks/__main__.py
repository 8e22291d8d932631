"""Runs gdlc beside each peer, and prints one table of ratios."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.report import Figure, machine, parser_for, publish

PARTS = (
    "potentials",
    "interactions",
    "graphs",
    "latency",
    "grids",
    "fourier",
    "proteins",
    "scaling",
)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--escnn-python", default=sys.executable, help="one that has escnn")
    parser.add_argument("--proteins", type=Path, help="the TU folder PROTEINS")
    parser.add_argument("--release", type=Path, help="a checkout of the last release")
    args, figures = parser.parse_args(), []
    folders = {"proteins": "proteins", "potentials": "release"}  # the option that each one needs
    for part in args.only:
        given = [getattr(args, folders[part])] if part in folders else []
        if None in given:
            print(f"`{part}` is left out: give its folder with --{folders[part]}.")
            continue
        python = args.escnn_python if part == "grids" else sys.executable
        # A process for each, so that none inherits another's memory or compiled code.
        with tempfile.TemporaryDirectory() as folder:
            found = Path(folder) / "figures.json"
            options = ["--device", args.device, "--figures", found, *given]
            subprocess.run([python, "-m", f"benchmarks.{part}", *map(str, options)], check=True)
            if found.exists():
                figures += [Figure(*each) for each in json.loads(found.read_text())]
    print(machine(args.device))
    publish(figures, args.figures)


if __name__ == "__main__":
    main()
