"""Lists from other libraries give what the model's own search does."""

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from gdldsl.compiler import compile_text
from gdldsl.export.exporter import export_model
from gdldsl.export.formats import FORMATS
from gdldsl.export.traceable import Traceable
from tests.support import spec

POINTS = """
domain atoms = set()
domain world = space(3)
symmetry translate(world)
symmetry rotate(world)
symmetry mirror(world)
input positions: point(world) on atoms
"""
CRYSTAL = """
input cell: vector(world)[3]
stage state = local(within=radius(positions, 3.0, cell=cell), depth=1, width=2, degree=1)
output energy: scalar = pool(linear(state), over=atoms)
output forces: vector(world) on atoms = -gradient(energy, positions)
output stress: tensor(world, 2, symmetric=true) = stress(energy, positions, cell)
"""


def compiled_model(body):
    compiled = compile_text(spec(POINTS + body))
    torch.manual_seed(0)
    return compiled.blueprint, compiled.model_class()().eval().requires_grad_(False)


def test_forces_and_stress_from_a_list_by_ase():
    ase = pytest.importorskip("ase")
    pytest.importorskip("onnxruntime")
    from ase.neighborlist import neighbor_list

    blueprint, model = compiled_model(CRYSTAL)
    run = FORMATS["onnx"].read(export_model(blueprint, model, "onnx").content)
    cell = [[2.1, 0, 0], [0.9, 2.6, 0], [0.3, -0.5, 3.4]]
    positions = np.random.default_rng(0).normal(size=(3, 3)) * 4  # some lie outside the cell
    i, j, shifts = neighbor_list("ijS", ase.Atoms("C3", positions, cell=cell, pbc=True), 3.5)
    given = {
        "positions": torch.tensor(positions).float(),
        "cell": torch.tensor([cell]),
        "atoms_batch": torch.zeros(3, dtype=torch.int64),
    }
    found = run({**given, "neighbours": np.stack([j, i]), "shifts": shifts})
    for name, expected in model(**given)._asdict().items():
        assert expected.abs().max() > 1e-4
        torch.testing.assert_close(found[name].float(), expected, atol=1e-5, rtol=1e-4)
    assert found["energy"].dtype == torch.float64


@pytest.mark.parametrize("spread", [0.0, 1.0], ids=["ties", "cloud"])
def test_one_list_serves_two_searches(spread):
    blueprint, model = compiled_model("""
    stage near = local(within=nearest(positions, 3), depth=1, width=2)
    output y: vector(world) on atoms = local(near, within=radius(positions, 1.2), depth=1, width=2)
    """)
    points = torch.cartesian_prod(*[torch.arange(3.0)] * 3) + spread * torch.randn(27, 3)
    found = torch.from_numpy(KDTree(points).query(points, 12)[1])  # each point is its own first
    pairs = torch.stack([found.flatten(), torch.arange(27).repeat_interleave(12)])
    given = {"positions": points, "neighbours": pairs[:, torch.randperm(27 * 12)]}
    given["atoms_batch"] = torch.zeros(27, dtype=torch.int64)
    torch.testing.assert_close(Traceable(blueprint, model, {}, 1)(given)["y"], model(points))


def test_the_same_points_in_two_cells_get_a_list_for_each():
    blueprint, model = compiled_model("""
    input small: vector(world)[3]
    input large: vector(world)[3]
    output y: scalar on atoms = local(
      within=[radius(positions, 1.5, cell=small), radius(positions, 2.5, cell=large)],
      depth=1, width=2, degree=0)
    """)
    given = {"positions": torch.zeros(1, 3), "atoms_batch": torch.zeros(1, dtype=torch.int64)}
    given |= {"small": 1.2 * torch.eye(3)[None], "large": torch.tensor([[2.0, 0, 0]]).diag_embed()}
    axes = torch.cat([torch.eye(3), -torch.eye(3)]).long()
    lists = {}
    for cell, shifts in (("small", axes), ("large", axes[::3])):
        lists[f"positions_{cell}_neighbours"] = torch.zeros(2, len(shifts), dtype=torch.int64)
        lists[f"positions_{cell}_shifts"] = shifts
    found = Traceable(blueprint, model, {}, 1)(given | lists)
    torch.testing.assert_close(found["y"], model(**given))
