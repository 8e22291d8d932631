"""Runs gdlc beside each peer, and prints one table of ratios."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.report import Figure, machine, parser_for, publish

PARTS = ("graphs", "interactions", "grids", "proteins", "scaling")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--escnn-python", default=sys.executable, help="one that has escnn")
    parser.add_argument("--proteins", type=Path, help="the TU folder PROTEINS")
    args, figures = parser.parse_args(), []
    for part in args.only:
        if part == "proteins" and not args.proteins:
            print("PROTEINS is left out: give its folder with --proteins.")
            continue
        python = args.escnn_python if part == "grids" else sys.executable
        # A process for each, so that none inherits another's memory or compiled code.
        with tempfile.TemporaryDirectory() as folder:
            found = Path(folder) / "figures.json"
            options = ["--device", args.device, "--figures", found]
            options += [args.proteins] * (part == "proteins")
            subprocess.run([python, "-m", f"benchmarks.{part}", *map(str, options)], check=True)
            if found.exists():
                figures += [Figure(*each) for each in json.loads(found.read_text())]
    print(machine(args.device))
    publish(figures, args.figures)


if __name__ == "__main__":
    main()
