"""Heat diffusion, learned on a coarse mesh alone and then asked of a fine one of the same shape."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from benchmarks.checkout import SPECS, gdlc
from benchmarks.report import positive, print_table
from gdldsl.data.arrays import Array
from gdldsl.data.formats.meshes.cotangents import cotangents
from gdldsl.data.formats.meshes.polygons import triangles
from gdldsl.data.formats.meshes.reader import read_mesh

SURFACE = SPECS / "surface.gdl"
# Eight hops of the coarse mesh reach well beyond the spread of the heat.
MESSAGES = """model Messages {
  domain vertices = set()
  domain links = edges(vertices)
  input signal: scalar[3] on vertices
  input conductance: scalar on links
  output filtered: scalar[3] on vertices = local(
    signal, conductance, within=along(links), aggregate="mean", depth=8, width=16,
  )
}"""
SAMPLES = {"train": 16, "valid": 2, "test": 4}
SPREAD = 0.04  # of the heat along an axis, as a share of the root of the area
WAVES, STEPS = 16, 64


class Surface:
    def __init__(self, path: Path) -> None:
        mesh = read_mesh(path)
        self.positions = mesh.positions
        self.edges, self.weights, self.areas = cotangents(mesh.positions, triangles(mesh))

    def diffused(self, signals: Array, time: float) -> Array:
        """exp(-time L) of [vertices, k], by second-order backward differences."""
        size = len(self.areas)
        adjacency = sparse.csc_array((self.weights, tuple(self.edges)), (size, size))
        stiffness = (sparse.diags_array(adjacency.sum(1)) - adjacency) * (time / STEPS)
        mass = sparse.diags_array(self.areas)
        earlier, now = signals, splu((mass + stiffness).tocsc()).solve(mass @ signals)
        solve = splu((1.5 * mass + stiffness).tocsc()).solve
        for _ in range(STEPS - 1):
            earlier, now = now, solve(mass @ (2 * now - earlier / 2))
        return now

    def task(self, count: int, spread: float, seed: list[int]) -> dict[str, Array]:
        """Sums of plane waves in space, the same for every mesh, before and after diffusion."""
        rng, size = np.random.default_rng(seed), len(self.areas)
        frequencies = rng.normal(size=(3, 3 * count * WAVES)) / spread
        waves = np.cos(self.positions @ frequencies + rng.uniform(0, 2 * np.pi, 3 * count * WAVES))
        signals = waves.reshape(size, 3 * count, WAVES).sum(2) / np.sqrt(WAVES / 2)
        both = {"signal": signals, "filtered": self.diffused(signals, spread**2 / 2)}
        return {name: np.vstack(np.hsplit(values, count)) for name, values in both.items()} | {
            "area": np.tile(self.areas, count),
            "conductance": np.tile(self.weights, count),
            "links": np.hstack([self.edges + size * sample for sample in range(count)]),
            "vertices_batch": np.arange(count).repeat(size),
        }


def relative_error(predicted: Array, task: dict[str, Array]) -> str:
    wrong, whole = (
        task["area"] @ np.square(values).sum(1)
        for values in (predicted - task["filtered"], task["filtered"])
    )
    return f"{np.sqrt(wrong / whole):.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coarse", type=Path, help="the mesh to train on")
    parser.add_argument("fine", type=Path, help="another mesh of the same surface, in its units")
    parser.add_argument("--epochs", type=positive, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder for the data and the runs")
    options = parser.parse_args()
    coarse, fine = Surface(options.coarse), Surface(options.fine)
    spread = SPREAD * np.sqrt(coarse.areas.sum())
    seeds = {role: [options.seed, number] for number, role in enumerate(SAMPLES)}
    tasks = {role: coarse.task(count, spread, seeds[role]) for role, count in SAMPLES.items()}
    tasks["fine"] = fine.task(SAMPLES["test"], spread, seeds["test"])
    judged = ("test", "fine")
    rows = [["the signal itself", *(relative_error(tasks[r]["signal"], tasks[r]) for r in judged)]]
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        files = {role: folder / f"{role}.npz" for role in tasks}
        for role, task in tasks.items():
            np.savez(files[role], **task)  # type: ignore[arg-type]
        (folder / "messages.gdl").write_text(MESSAGES)
        for spec in (SURFACE, folder / "messages.gdl"):
            run, out = folder / spec.stem, folder / "predicted.npz"
            data = ["--data", files["train"], "--valid", files["valid"], "--test", files["test"]]
            schedule = ["--set", "batch_size=1", "--set", "learning_rate=0.01"]
            schedule += ["--epochs", str(options.epochs), "--seed", str(options.seed)]
            gdlc("train", spec, *data, *schedule, "--out", run, "--overwrite")
            rows.append([spec.stem])
            for role in judged:
                gdlc("predict", run, "--data", files[role], "-o", out)
                rows[-1].append(relative_error(np.load(out)["filtered"], tasks[role]))
    print_table(["Model", *(f"{len(each.areas):,} vertices" for each in (coarse, fine))], rows)


if __name__ == "__main__":
    main()
