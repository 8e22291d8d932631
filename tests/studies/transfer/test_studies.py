import json
import sys

import networkx as nx
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from gdldsl.cli import main
from gdldsl.compiler import compile_text
from gdldsl.data.reading import read_dataset
from gdldsl.runtime.spectral.filters import RationalFilter
from gdldsl.runtime.spectral.response import filter_response
from gdldsl.studies.transfer.demand import Demand
from gdldsl.studies.transfer.filters import Profile
from gdldsl.studies.transfer.graph_model import GraphModel
from gdldsl.studies.transfer.graphs import SampledGraph
from gdldsl.studies.transfer.perturbation import Changes
from gdldsl.studies.transfer.sampling import space_family
from gdldsl.studies.transfer.studies import measure_transfer
from tests.support import SPECS, spec

GRAPH = "domain n = set()  domain e = edges(n)  input x: scalar[2] on n\n"
RATIONAL = 'spectrum(e, weights=w, mass=m, filter="rational")'
UNSCALED = 'spectrum(e, laplacian="combinatorial", bound=2)'
MESH = GRAPH + "input m: scalar on n  input w: scalar on e\n"
STACKS = {
    "rational": f"{MESH}output y: scalar on n = local(x, within={RATIONAL}, width=4)",
    "polynomial": GRAPH + "output y: category(3) on n = local(x, within=spectrum(e), width=4)",
    "linear": GRAPH + "output y: scalar on n = linear(x, within=spectrum(e, degree=3))",
}


def measure(body, spaces=("circle",), nodes=256, **options):
    return measure_transfer(compile_text(spec(body)), spaces=spaces, nodes=nodes, **options)


@pytest.mark.parametrize("body", STACKS.values(), ids=STACKS)
def test_filters_transfer_within_the_bound_and_the_control_does_not(body):
    report = measure(body, ("circle", "sphere", "torus"), 512, graphons=True)
    assert len(report.studies) == 5 and not report.size_dependence
    for study in report.studies:
        assert study.falls == {"filter": True, "model": True}
        assert study.rows[-1]["control_error"] > max(0.3, 3 * study.rows[-1]["filter_error"])
        for row in study.rows:
            assert 0 < row["filter_error"] < row["filter_bound"]
            assert 0 < row["model_error"] < row["model_bound"]


def test_a_filter_that_differs_from_its_response_exceeds_the_bound(monkeypatch):
    compiled = compile_text(spec(STACKS["linear"]))
    kind = sys.modules[compiled.model_class().__module__].ChebyshevFilter
    forward = kind.forward
    monkeypatch.setattr(kind, "forward", lambda *given: 2 * forward(*given))
    report = measure_transfer(compiled, spaces=["circle"])
    assert report.studies[0].exceeded == ["filter", "model"]
    assert not report.passed and "EXCEEDS" in report.render()


def test_the_exact_filter_on_a_circle_is_that_of_fourier():
    compiled = compile_text(spec(f"{MESH}output y: scalar on n = linear(x, within={RATIONAL})"))
    subject = GraphModel(compiled.blueprint, compiled.model_class()())
    space = space_family("circle", Demand(compiled.blueprint.spectra[0], 4.0), 64, None).space
    x = np.column_stack([space.modes[:, 5], 0 * space.measure])  # three waves round the circle
    given = {"x": x, "m": space.measure, "w": np.zeros(0), "e": np.zeros((2, 0), int)}
    (call,) = subject.run(given | {"n_batch": np.zeros(len(x), int)}, space).calls
    gain = filter_response(call.module, torch.tensor([9.0], dtype=torch.float64))[0].detach()
    assert call.result.numpy() == pytest.approx((call.x @ gain.T).numpy())


def test_a_profile_has_the_slope_and_size_of_a_known_filter():
    """g = 3 / (1 + 2 eigenvalue): a pole at -0.5, which starts at a tenth of the bound."""
    maps = [torch.nn.Linear(1, 1, bias=False) for _ in range(2)]
    for each, weight in zip(maps, (0, 3), strict=True):
        torch.nn.init.constant_(each.weight, weight)
    profile = Profile(RationalFilter(maps, (1,), bound=5).double(), 1e4)
    assert (profile.slope, profile.size) == pytest.approx((6, 3), rel=1e-3)
    assert profile.slopes_from(np.array([1.0])) == pytest.approx([2], rel=1e-2)


@pytest.mark.parametrize(
    ("output", "note"),
    [
        ('scalar on n = local(x, within=spectrum(e), norm="layer")', "normalizes its states"),
        ('scalar = pool(linear(x, within=spectrum(e)), over=n, by="mean")', "is not a stack"),
        ('scalar on n = local(x, within=along(e), aggregate="mean")', "passes messages"),
    ],
)
def test_a_network_without_a_bound_says_why_and_still_transfers(output, note):
    report = measure(f"{GRAPH}output y: {output}", nodes=1024)
    (study,) = report.studies
    assert "model_bound" not in study.columns and note in study.notes[-1]
    assert study.falls["model"] and not report.size_dependence


@pytest.mark.parametrize(
    ("output", "terms"),
    [
        ("scalar on n = local(x, within=along(e))", "neighbours"),
        ("scalar = pool(local(x, within=spectrum(e)), over=n)", "all `n`"),
        (f"scalar on n = local(x, within={UNSCALED})", "D - W"),
    ],
)
def test_a_sum_is_named_and_seen_to_grow(output, terms):
    report = measure(f"{GRAPH}output y: {output}", nodes=1024)
    (sentence,) = report.size_dependence
    assert terms in sentence
    assert report.studies[0].growth > 10 and "does not transfer" in report.render()


def test_a_capped_stage_sums_only_edge_fields():
    capped = "output y: scalar on n = local({}, within=[along(e), everywhere(n)], lipschitz=1)"
    report = measure(GRAPH + capped.format("x"), nodes=1024)
    assert report.studies[0].falls["model"] and not report.size_dependence
    (sentence,) = measure(MESH + capped.format("x, w")).size_dependence
    assert "in place of `lipschitz`" in sentence


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_gradient_is_compared_without_a_warning():
    energy = 'output u: scalar = pool(local(x, within=spectrum(e), width=4), over=n, by="mean")\n'
    report = measure(f"{GRAPH}{energy}output f: scalar[2] on n = gradient(u, x)")
    assert report.studies[0].rows[-1]["model_error"] > 0
    assert "is a derivative" in report.studies[0].notes[-1]


def test_changes_keep_graphs_apart_undirected_and_simple():
    pairs = np.array(nx.disjoint_union(nx.cycle_graph(30), nx.cycle_graph(70)).edges).T
    edges, batch = np.hstack([pairs, pairs[::-1]]), np.repeat([0, 1], [30, 70])
    changes = Changes(edges, batch, np.random.default_rng(0))
    for change, count in ((changes.drop_edges(0.1), 180), (changes.add_edges(0.1), 220)):
        found = set(map(tuple, change.edges.T.tolist()))
        assert len(found) == len(change.rows) == count
        assert all((b, a) in found and a != b and batch[a] == batch[b] for a, b in found)
    fewer = changes.drop_nodes(0.1)
    assert len(fewer.nodes) == 90 and np.isin(fewer.edges, fewer.nodes).all()


def test_eigenvectors_are_those_of_the_largest_part():
    edges = np.array([[0, 1, 2, 3, 3, 4], [1, 0, 3, 2, 4, 3]])
    values, modes = SampledGraph(edges, np.ones(6), np.ones(5)).lowest_modes(9, np.ones(5))
    assert values == pytest.approx([0, 1, 3], abs=1e-12) and not modes[:2].any()


@pytest.mark.parametrize(
    ("graph", "second"),
    [(nx.cycle_graph(6000), 2 - 2 * np.cos(2 * np.pi / 6000)), (nx.complete_graph(450), 450)],
)
def test_large_graphs_have_their_known_eigenvalues(graph, second):
    edges, ones = np.array(graph.to_directed().edges).T, np.ones(len(graph))
    values, _ = SampledGraph(edges, np.ones(edges.shape[1]), ones).lowest_modes(2, ones)
    assert values == pytest.approx([0, second], rel=1e-6, abs=1e-9)


@pytest.fixture
def gdlc(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["gdlc", "transfer", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return run


def test_the_command_perturbs_a_graph_with_given_weights(gdlc, tmp_path):
    text, rng = spec(STACKS["polynomial"]), np.random.default_rng(0)
    (tmp_path / "m.gdl").write_text(text)
    pairs = np.array(nx.connected_watts_strogatz_graph(200, 6, 0.1, seed=0).edges).T
    np.savez(tmp_path / "g.npz", x=rng.normal(size=(200, 2)), e=np.hstack([pairs, pairs[::-1]]))
    command = [tmp_path / "m.gdl", "--perturb", "--data", tmp_path / "g.npz", "--json"]
    code, out, _ = gdlc(*command, "--plot", tmp_path / "errors.png")
    assert code == 0 and (tmp_path / "errors.png").read_bytes().startswith(b"\x89PNG")
    rows = json.loads(out)["studies"][0]["rows"]
    for kind in ("drop edges", "add edges", "drop nodes"):
        errors = [row["model_error"] for row in rows if row["change"] == kind]
        assert 0 < errors[0] < errors[-1] / 2
    assert all(row["filter_error"] < row["filter_bound"] for row in rows)

    state = compile_text(text).model_class()().state_dict()
    deaf = {key: value * ("head.weight" not in key) for key, value in state.items()}
    save_file(deaf, tmp_path / "deaf.safetensors")
    _, out, _ = gdlc(*command, "--weights", tmp_path / "deaf.safetensors")
    assert {row["model_error"] for row in json.loads(out)["studies"][0]["rows"]} == {0}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cora.gdl", "--perturb"], "--data"),
        (["cora.gdl", "--plot", "errors.txt"], ".png"),
        (["cora.gdl", "--weights", "absent.safetensors"], "no such file"),
        (["deep_set.gdl"], "one edges domain"),
    ],
)
def test_the_command_refuses_with_a_remedy(gdlc, arguments, message):
    code, _, err = gdlc(SPECS / arguments[0], *arguments[1:])
    assert code == 2 and message in err


def test_a_laplacian_of_zeros_exceeds_no_bound(tmp_path):
    (tmp_path / "nodes.csv").write_text("id,m,a,b\n0,1,1,2\n1,1,2,1\n2,1,0,0\n")
    (tmp_path / "edges.csv").write_text("0,1,0\n1,2,0\n")
    compiled = compile_text(spec(STACKS["rational"]))
    dataset = read_dataset(tmp_path, compiled.blueprint, targets=False)
    assert measure_transfer(compiled, perturbed=dataset).passed
