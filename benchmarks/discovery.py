"""`gdlc discover` on known data sets, and on drawn tasks with a planted group or with none."""

import argparse
import re
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.transform import Rotation

import gdldsl
from benchmarks.discovery_tasks import averaged, beside, draw, permutation
from gdldsl.algebra.lie import motions
from gdldsl.compiler import compile_text

SPECS = Path(__file__).with_name("undeclared")


def periodic(_, out, random):
    x = random.uniform(-15, 15, (2000, 1))
    np.savez(out / "periodic", x=x, above=(x[:, 0] % 3 > 1).astype(int))
    return out / "periodic.npz"


def policy(_, out, random):
    """A random network, averaged over the line of specs/policy.gdl, with 5 % noise."""
    swaps = [0, 3], [1, 4], [2, 5]
    legs = [2, 5], [3, 6], [4, 7], [11, 14], [12, 15], [13, 16]
    mirror = beside(
        permutation(17, *legs, negated=[1, 9]),
        permutation(6, *swaps, negated=[0, 3]),
        permutation(6, *swaps),
        np.eye(1),
    )
    obs = random.normal(size=(4000, 17))
    y = averaged(random, obs, [mirror], 13)
    y += 0.05 * y.std(0) * random.normal(size=y.shape)
    np.savez(out / "policy", obs=obs, mean=y[:, :6], log_std=y[:, 6:12], value=y[:, 12])
    return out / "policy.npz"


def lorentz(_, out, random, axis=0.0):
    p, q = random.normal(size=(2, 4000, 4))
    pp, pq, qq = ((a * b) @ [1, -1, -1, -1] for a, b in ((p, p), (p, q), (q, q)))
    y = np.tanh(pq / 2) + np.tanh(pp / 4 + 0.5) - 0.5 * np.tanh(qq / 3) + axis * p[:, 3]
    np.savez(out / "lorentz", p=p, q=q, y=y)
    return out / "lorentz.npz"


def ethanol(data, out, random):
    from ase.io import read, write

    frames = read(data / "rmd17_ethanol/train.xyz", ":")
    for frame in frames:
        turn, energy = Rotation.random(random_state=random), frame.get_potential_energy()
        forces, frame.calc = turn.apply(frame.get_forces()), None
        frame.positions = turn.apply(frame.positions) + random.uniform(-5, 5, 3)
        frame.info["energy"], frame.arrays["forces"] = energy, forces
    write(out / "ethanol.xyz", frames)
    return out / "ethanol.xyz"


SETS = {
    "tictactoe": ("tictactoe", lambda data, *_: data / "tic_tac_toe/tic-tac-toe.data"),
    "poker": ("poker", lambda data, *_: data / "poker_hand/poker-hand-training-true.data"),
    "periodic": ("periodic", periodic),
    "policy": ("policy", policy),
    "lorentz": ("lorentz", lorentz),
    "axis": ("lorentz", lambda *arguments: lorentz(*arguments, axis=0.5)),
    "ethanol": ("ethanol", ethanol),
    "digits": ("digits", lambda data, *_: data / "mnist_5k/mnist_5k.csv.gz"),
}


def judge(seed, planted, out):
    """The task, what was found, and whether that is just the planted group."""
    task = draw(seed, planted)
    lines = "".join(f"symmetry {line}\n" for line in task.lines)
    plain, wanted = (f"model M {{\n{task.spec.format(own)}\n}}" for own in ("", lines))
    np.savez(out / "task", **task.arrays)
    found = gdldsl.discover(plain, out / "task.npz", seed=seed, worth=False)
    held = [each for each in found.findings if each.verdict == "holds"]
    if not planted or not held or len(held) > len(found.lines):
        return task, found, not (planted or held)
    return task, found, is_same_group(found.spec, wanted)


def is_same_group(one, other):
    """The compiler finds no larger group for the lines of both than for those of either."""
    lines = re.findall(r"symmetry .*\n", other)
    both = one.rstrip().removesuffix("}") + "".join(lines) + "}"
    return len({description(text) for text in (one, other, both)}) == 1


def description(text):
    """The name and order of the group, and what these leave out: its mirrors and periods."""
    compiled = compile_text(text)
    blueprint, facts = compiled.blueprint, set()
    for name, domain in blueprint.domains.items():
        if domain.call == "space":
            turns = motions(blueprint.symmetries, blueprint.lookup, name).turns
            facts |= {name for turn in turns if np.linalg.det(turn) < 0}
    steps = (move.by for move in blueprint.moves if move.call == "translate")
    facts |= {by and round(abs(by[0]), 9) for by in steps}
    return compiled.group, frozenset(facts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="The folder of the public data sets.")
    parser.add_argument("--sets", nargs="*", choices=SETS, default=list(SETS))
    parser.add_argument("--no-worth", action="store_true")
    parser.add_argument("--plain", type=int, default=0, help="Tasks with no symmetry.")
    parser.add_argument("--planted", type=int, default=0, help="Tasks with a planted group.")
    parser.add_argument("--first", type=int, default=1000, help="The first task's seed.")
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        for name in options.sets if options.data else ():
            spec, make = SETS[name]
            path, start = (
                make(options.data, Path(folder), np.random.default_rng(0)),
                time.process_time(),
            )
            found = gdldsl.discover(SPECS / f"{spec}.gdl", path, worth=not options.no_worth)
            print(f"== {name}: {time.process_time() - start:.0f} s\n{found.render()}\n", flush=True)
        for planted, count in ((False, options.plain), (True, options.planted)):
            right, start = 0, time.process_time()
            for seed in range(options.first, options.first + count):
                task, found, is_right = judge(seed, planted, Path(folder))
                right += is_right
                if not is_right:
                    print(
                        f"== seed {seed}, {task.kind}: {task.lines}\n{found.render()}\n", flush=True
                    )
            if count:
                what = "get just their group" if planted else 'get no "holds"'
                seconds = (time.process_time() - start) / count
                print(f"{right} of {count} tasks {what}; {seconds:.1f} s each", flush=True)


if __name__ == "__main__":
    main()
