import itertools

import numpy as np
import pytest
import torch

from benchmarks import charged_bodies
from gdldsl.check.audit.auditor import examine
from gdldsl.compiler import analyse_text
from gdldsl.data.reading import read_dataset
from gdldsl.kernels.geometry import batched
from gdldsl.runtime.geometry.all_pairs import all_pairs
from gdldsl.runtime.geometry.lists import listed_all_pairs
from gdldsl.runtime.segments import Segments
from tests.check.audit.support import generated
from tests.explain.support import explained
from tests.support import build, randn, spec

BODY = """domain a = set()  domain s = space(2)  symmetry translate(s)  symmetry rotate(s)
input x: point(s) on a
output y: vector(s) on a = local(within=all_pairs(x), depth=1, width=2, degree=1)"""


def test_each_point_has_all_others_of_its_sample_however_far():
    owners = torch.tensor([3, 0, 3, 1, 0, 3])
    points = randn(6, 2) * torch.tensor([1, 1e-3, 1e20, 1, 1, 0])[:, None]
    expected = [(j, i) for j, i in itertools.permutations(range(6), 2) if owners[i] == owners[j]]
    listed = listed_all_pairs(torch.tensor(expected).T, points)
    for near in all_pairs("x", points, Segments(owners, 5)), listed:
        kept = near.fade[:, 0] > 0
        source, target = near.graph.source.index[kept], near.graph.target.index[kept]
        assert sorted(zip(source.tolist(), target.tolist(), strict=True)) == expected
        assert near.fade[kept].eq(1).all()
        assert torch.equal(near.steps[kept], points[source] - points[target])


def test_the_cell_list_of_other_devices_needs_no_cutoff(monkeypatch):
    monkeypatch.setattr(batched, "_all_pairs_are_cheap", lambda _: False)
    ends = batched.open_pairs("x", 1e9 * randn(7, 3), torch.arange(7) % 2, 2, torch.inf, 1)
    assert (ends[0] != ends[1]).sum() == 4 * 3 + 3 * 2


def test_a_far_body_counts_and_a_sample_past_the_limit_is_refused():
    model, points = build(BODY), torch.tensor([[0, 0], [1e6, 0]], dtype=torch.float64)
    found = model(points)
    assert found[0, 0].abs() > 1e-3
    torch.testing.assert_close(found[0], -found[1])
    assert model(randn(1026, 2), a_batch=torch.arange(1026) // 2).isfinite().all()
    with pytest.raises(ValueError, match="at most 1,024 points, got 1,025"):
        model(randn(1025, 2))


def test_the_audit_and_explain_know_its_reach():
    assert examine(generated(BODY), "continuity", 0).verdict == "holds"
    (stage,) = explained(BODY)[1].stages
    assert [str(step) for step in stage.reach] == ["all of `a`"]


def test_the_simulator_follows_coulombs_law(monkeypatch):
    monkeypatch.setattr(charged_bodies, "START", 1)
    monkeypatch.setattr(charged_bodies, "AHEAD", 1)
    found = charged_bodies.simulate(3, np.random.default_rng(0))
    charge, position, velocity, later = found.values()
    apart = position[:, :, None] - position[:, None]
    cubes = np.linalg.norm(apart, axis=3, keepdims=True) ** 3 + np.eye(5)[..., None]
    force = charge[..., None] * (charge[:, None, :, None] * apart / cubes).sum(2)
    np.testing.assert_allclose((later - position - 1e-3 * velocity) / 1e-6, force, atol=1e-8)


def test_a_batch_is_sized_by_its_pairs(tmp_path):
    np.savez(tmp_path / "data.npz", x=randn(200, 2), y=randn(200, 2), a_batch=np.arange(200) // 100)
    data = read_dataset(tmp_path / "data.npz", analyse_text(spec(BODY)))
    assert data.elements.tolist() == [100**2] * 2
