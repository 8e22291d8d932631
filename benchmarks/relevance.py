"""What the most relevant third of a molecule keeps, and how relevance moves with its input."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import ase.io
import numpy as np
import pandas as pd
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

import gdldsl
from benchmarks.checkout import SPECS
from benchmarks.report import positive, print_table
from gdldsl.check.orbits.samples import Samples
from gdldsl.compiler import compile_file
from gdldsl.data.reading import read_dataset

Item = dict[str, Tensor]
# A moved sample, and for each of its arrays the flat place that each number had before.
Moved = tuple[object, dict[str, np.ndarray]]
DRAWS = 50  # of the replaced elements, and of random thirds


def molecules(folder: Path) -> list[Item]:
    dataset = read_dataset(folder, compile_file(SPECS / "mutag.gdl").blueprint)
    batch = Samples(dataset).batch(np.arange(dataset.num_samples), targets=True)
    return [each.fields | each.edges for each in batch.samples()]


def trained(name: str, data: list, out: Path, seed: int, epochs: int | None = None) -> gdldsl.Run:
    """Goes on from an earlier call with the same `out`. It tests on the first fifth."""
    if (out / name / "metrics.json").exists():
        return gdldsl.open_run(out / name)
    test, rest = data[: len(data) // 5], data[len(data) // 5 :]
    spec, folder = SPECS / f"{name}.gdl", out / name
    return gdldsl.train(spec, rest, folder, test=test, epochs=epochs, seed=seed, device="cpu")


@torch.no_grad()
def change(run: gdldsl.Run, item: Item, atoms: Tensor, bonds: Tensor, elements: Tensor) -> float:
    """Of the probability, where just these `atoms` and `bonds` stay, and have these `elements`."""
    whole = run.model(item["element"], item["bond_kind"], item["bonds"])
    bonds = bonds & atoms[item["bonds"]].all(0)
    pairs = (atoms.cumsum(0) - 1)[item["bonds"][:, bonds]]
    part = run.model(elements[atoms], item["bond_kind"][bonds], pairs)
    return float((whole.softmax(1) - part.softmax(1))[0, 0].abs())


def third(scores: Tensor) -> Tensor:
    """Ties are broken at random."""
    order = torch.randperm(len(scores))
    return order[scores[order].argsort(descending=True)].argsort() < round(len(scores) / 3)


def changes(run: gdldsl.Run, item: Item, by_atom: Tensor, by_bond: Tensor, pool: Tensor) -> list:
    """For three ways to keep a third."""
    element, (source, target) = item["element"], item["bonds"]
    atoms, bonds = torch.ones_like(by_atom).bool(), torch.ones_like(by_bond).bool()
    others = pool[torch.randint(len(pool), element.shape)]
    is_kept, is_first = (
        torch.zeros(2, len(element), len(element), dtype=torch.bool)[0],
        source < target,
    )
    is_kept[source[is_first], target[is_first]] = third(by_bond[is_first])
    with_bonds = by_atom.index_add(0, target, by_bond / 2)
    return [
        change(run, item, atoms, bonds, element.where(third(by_atom), others)),
        change(run, item, atoms, (is_kept | is_kept.T)[source, target], element),
        change(run, item, third(with_bonds), bonds, element),
    ]


def thirds(run: gdldsl.Run, items: list[Item], seed: int) -> None:
    found, pool = run.relevance(items, seed=seed), torch.cat([item["element"] for item in items])
    by_atom = found["element"].split([len(item["element"]) for item in items])
    by_bond = found["bonds"].split([len(item["bond_kind"]) for item in items])
    relevant, random = (
        np.array(
            [
                np.mean([changes(run, item, scale * a, scale * b, pool) for _ in range(DRAWS)], 0)
                for item, a, b in zip(items, by_atom, by_bond, strict=True)
            ]
        )
        for scale in (1, 0)
    )
    ways = "atoms; the others get random elements", "bonds; the others go", "atoms; the others go"
    rows = [
        [way, f"{a.mean():.3f}", f"{b.mean():.3f}", f"{(b - a).std(ddof=1) / len(a) ** 0.5:.3f}"]
        for way, a, b in zip(ways, relevant.T, random.T, strict=True)
    ]
    print(f"The mean change of the probability, on {len(items)} held-out molecules")
    print_table(["A third of the", "Most relevant", "Random", "Standard error of the gap"], rows)


def turned(item: Item, random: np.random.Generator, mirrors: bool) -> Moved:
    """Its first field is a square grid."""
    (name, values), *rest = item.items()
    places = np.rot90(
        np.arange(values.numel()).reshape(values.shape), random.integers(1, 4), (-2, -1)
    )
    places = np.flip(places, -1) if mirrors and random.integers(2) else places
    return {name: values.flatten()[places.copy()], **dict(rest)}, {name: places.ravel()}


def renumbered(item: Item, random: np.random.Generator) -> Moved:
    atoms, bonds = (random.permutation(len(item[name])) for name in ("element", "bond_kind"))
    pairs = torch.from_numpy(atoms.argsort())[item["bonds"][:, bonds]]
    fields = {"element": item["element"][atoms], "bond_kind": item["bond_kind"][bonds]}
    return fields | {"bonds": pairs}, {"element": atoms, "bond_kind": bonds, "bonds": bonds}


def displaced(frame: ase.Atoms, random: np.random.Generator) -> Moved:
    """Renumbered, turned, perhaps mirrored, moved, and rounded as in an XYZ file."""
    order = random.permutation(len(frame))
    matrix = Rotation.random(random_state=random).as_matrix() * random.choice([-1, 1])
    positions = (frame.positions[order] @ matrix + random.normal(size=3) * 5).round(8)
    return ase.Atoms(frame.numbers[order], positions), {"species": order, "positions": order}


def agreement(
    name: str, run: gdldsl.Run, items: list, move: Callable, count: int, seed: int
) -> list[str]:
    """Each of the `items` gets a move of its own, also those that only give replacements."""
    random, first = np.random.default_rng(seed), range(count)
    moved, places = zip(*(move(item, random) for item in items), strict=True)
    start = time.process_time()
    found = [
        run.relevance(data, samples=first, seed=s)
        for data, s in ((items, seed), (moved, seed), (items, seed + 1))
    ]
    seconds = (time.process_time() - start) / (3 * count)
    moves, seeds = [], []
    for field in places[0]:
        sizes = [len(each[field]) for each in places]
        own, after, again = (each[field].flatten().split(sizes) for each in found)
        moves += [(own[i][places[i][field].copy()] - after[i]).abs() for i in first]
        seeds += [(own[i] - again[i]).abs() for i in first]
    figures = torch.cat(moves).max(), torch.cat(seeds).mean(), torch.cat(seeds).max()
    return [name, *(f"{x:.3f}" for x in figures), f"{seconds:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mutag", type=Path, help="the TU folder")
    parser.add_argument("--boards", type=Path, help="tic-tac-toe.data")
    parser.add_argument("--digits", type=Path, help="a table of 784 pixels and a label")
    parser.add_argument("--ethanol", type=Path, help="frames with `energy` and `forces`")
    parser.add_argument("--out", type=Path, required=True, help="a folder for the runs")
    parser.add_argument("--samples", type=positive, default=5, help="to move, of each kind")
    parser.add_argument("--seed", type=int, default=1)
    args, cases = parser.parse_args(), []
    random = np.random.default_rng(args.seed)
    torch.manual_seed(args.seed)

    def case(title: str, name: str, items: list, move: Callable, epochs: int | None) -> None:
        items = [items[i] for i in random.permutation(len(items))[:1500]]
        run = trained(name, items, args.out, args.seed, epochs)
        cases.append((title, run, items[: len(items) // 5], move))

    if args.mutag:
        case("graph", "mutag", molecules(args.mutag), renumbered, None)
        thirds(*cases[0][1:3], args.seed)
    if args.boards:
        table = pd.read_csv(args.boards, header=None).to_numpy()
        marks = torch.from_numpy((table[:, :9] == "o") + 2 * (table[:, :9] == "b")).view(-1, 3, 3)
        items = [
            {"mark": x, "x_wins": int(y == "positive")}
            for x, y in zip(marks, table[:, 9], strict=True)
        ]
        case("board", "tictactoe", items, lambda *given: turned(*given, mirrors=True), 30)
    if args.digits:
        table = torch.from_numpy(np.loadtxt(args.digits, delimiter=",", dtype=np.float32))
        items = [{"ink": row[:-1].view(1, 28, 28), "digit": row[-1].long()} for row in table]
        case("image", "digits", items, lambda *given: turned(*given, mirrors=False), 3)
    if args.ethanol:
        case("molecule", "potential", ase.io.read(args.ethanol, ":200"), displaced, 5)
    rows = [agreement(*each, args.samples, args.seed) for each in cases]
    header = ["Under a move, largest", "With another seed, mean", "largest", "Seconds a sample"]
    print_table(["Difference", *header], rows)


if __name__ == "__main__":
    main()
