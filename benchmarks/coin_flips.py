"""Test accuracy on labels that are coin flips, in files of each kind that are full of copies.

A model that has memorized the training labels scores a half only if no copy crosses the split.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import gdldsl
from benchmarks.report import positive, print_table
from tests.data_kinds import KINDS, with_copies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--originals", type=positive, default=200)
    parser.add_argument("--copies", type=positive, default=4)
    parser.add_argument("--epochs", type=positive, default=40)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--seed", type=int, default=0, help="of the data")
    args = parser.parse_args()
    table = []
    for name in args.kinds:
        kind, random = KINDS[name], np.random.default_rng(args.seed)
        samples, _, labels = with_copies(kind, args.originals, args.copies, random)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "data").mkdir()
            data = kind.save(samples, labels, Path(folder, "data"), random)
            epochs = args.epochs * kind.rows  # one graph takes one step an epoch
            options = {"folds": 3, "epochs": epochs, "settings": {"width": 48}, "device": "cpu"}
            run = gdldsl.train(kind.spec, data, Path(folder, "run"), **options)
        table.append([name, f"{run.metrics['test']['y']['accuracy']:.3f}"])
    print_table(["Data", f"Accuracy; chance is 0.5 ± {0.5 / args.originals**0.5:.3f}"], table)


if __name__ == "__main__":
    main()
