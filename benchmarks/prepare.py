"""Writes the files for `gdlc train` behind the accuracy figures of `digits` and `dna`."""

import argparse
import random
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd


def dinucleotide_shuffle(sequence: str, rng: random.Random) -> str:
    """A uniform draw among the sequences with the same ends and counts of adjacent pairs.

    Such a sequence is an Euler path. Any order of each letter's successors gives one, if the last
    of them all lead to the final letter (Altschul and Erickson, 1985).
    """
    following: dict[str, list[str]] = {}
    for letter, successor in pairwise(sequence):
        following.setdefault(letter, []).append(successor)
    while True:
        walks = {letter: rng.sample(each, len(each)) for letter, each in following.items()}
        path = [sequence[0]]
        while walks.get(path[-1]):
            path.append(walks[path[-1]].pop())
        if len(path) == len(sequence):
            return "".join(path)


def digits(table: Path, out: Path) -> None:
    rows = np.loadtxt(table, delimiter=",", dtype=np.int64)
    by_class = [rows[rows[:, -1] == label] for label in np.unique(rows[:, -1])]
    train = np.concatenate([each[: len(each) * 4 // 5] for each in by_class])
    test = np.concatenate([each[len(each) * 4 // 5 :] for each in by_class])
    turned = test.copy()
    turned[:, :-1] = np.rot90(test[:, :-1].reshape(-1, 28, 28), 1, (1, 2)).reshape(-1, 784)
    for name, each in {"train": train, "test": test, "turned": turned}.items():
        np.savetxt(out / f"{name}.csv", each, "%d", ",")


def dna(positives: Path, test: Path, out: Path) -> None:
    rng, bound = random.Random(0), pd.read_csv(positives, sep="\t")[["seq", "Bound"]]
    unbound = bound.assign(seq=[dinucleotide_shuffle(each, rng) for each in bound.seq], Bound=0)
    pd.concat([bound, unbound]).to_csv(out / "train.csv", index=False)
    rows, complement = pd.read_csv(test, sep="\t"), str.maketrans("ACGT", "TGCA")
    rows.to_csv(out / "test.csv", index=False)
    rows.assign(seq=rows.seq.str[::-1].str.translate(complement)).to_csv(
        out / "other_strand.csv", index=False
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("--digits", type=Path, metavar="CSV")
    which.add_argument("--dna", type=Path, nargs=2, metavar=("POSITIVES", "TEST"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    if args.digits:
        digits(args.digits, args.out)
    else:
        dna(args.dna[0], args.dna[1], args.out)


if __name__ == "__main__":
    main()
