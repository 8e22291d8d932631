"""Exported files are run by onnxruntime and torch, on inputs that the export never saw."""

import io
import shutil

import numpy as np
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

import gdldsl
from gdldsl import GdlError
from gdldsl.cli.app import app
from gdldsl.compiler import compile_text
from gdldsl.diagnostics import Code, Refusal
from gdldsl.export import exporter
from gdldsl.export.exporter import export_model
from gdldsl.export.formats import FORMATS
from tests.forks import python
from tests.support import ROOT, spec, undirected

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

FIXTURES = ROOT / "tests" / "fixtures"
GRIDS = FIXTURES / "format-1-grids"
BOTH = pytest.mark.parametrize("format_name", FORMATS)


def gdlc(*arguments):
    return CliRunner().invoke(app, ["export", *map(str, arguments)], catch_exceptions=False)


def exported(body, format_name, blocks=None, **options):
    compiled = compile_text(spec(body))
    torch.manual_seed(0)
    model = compiled.model_class()(**blocks or {}).eval().requires_grad_(False)
    return model, export_model(compiled.blueprint, model, format_name, blocks=blocks, **options)


def run(format_name, content, **given):
    return FORMATS[format_name].read(content)(given)


def close(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4, check_dtype=False)


def test_a_stored_run_predicts_from_onnx_what_it_did(tmp_path):
    result = gdlc(GRIDS / "run", "-o", tmp_path / "m.ONNX", "--data", GRIDS / "data.npz")
    assert "input  wind: float32[num_samples, 2, pixels_0, pixels_1]" in result.output
    onnx.checker.check_model(tmp_path / "m.ONNX")
    session = onnxruntime.InferenceSession(tmp_path / "m.ONNX")
    assert session.get_inputs()[0].shape == ["num_samples", 2, "pixels_0", "pixels_1"]
    data, expected = np.load(GRIDS / "data.npz"), np.load(GRIDS / "predictions.npz")
    found = session.run(["push", "heat"], {name: data[name] for name in ("wind", "piece")})
    np.testing.assert_allclose(found[0], expected["push"], atol=1e-4)
    np.testing.assert_allclose(found[1], expected["heat"], atol=1e-4)


ALONE = """
import sys, numpy as np, torch
sys.modules["gdldsl"] = None
model, data, expected = torch.export.load(sys.argv[1]).module(), *map(np.load, sys.argv[2:])
names = "push", "team", "length", "links", "nodes_batch"
given = {name: torch.from_numpy(data[name]) for name in names}
found = model(**given, num_samples=len(expected["winner"]))
for name in ("twist", "strain"):
    np.testing.assert_allclose(found[name], expected[name], atol=1e-4)
"""


def test_a_program_runs_without_gdlc(tmp_path):
    stored = FIXTURES / "format-1-graph"
    shutil.copytree(stored / "run", tmp_path / "run")
    gdlc(tmp_path / "run")
    files = tmp_path / "run.pt2", stored / "data.npz", stored / "predictions.npz"
    done = python(ALONE, *files)
    assert done.returncode == 0, done.stderr


# The names are also those of operations in a graph.
TIED = """
domain ring = labels(5)
symmetry shift(ring)
input input: scalar[2] on ring
input mm: scalar on ring
output add: scalar[3] on ring = linear(input, mm, within=everywhere(ring))
"""


@BOTH
def test_shared_weights_become_plain_matrices(format_name):
    model, (content, *_) = exported(TIED, format_name)
    if format_name == "onnx":
        graph = onnx.load_from_string(content).graph
        operations, shapes = {n.op_type for n in graph.node}, [w.dims for w in graph.initializer]
    else:
        program = torch.export.load(io.BytesIO(content))
        operations = {str(node.target) for node in program.graph.nodes}
        shapes = [weight.shape for weight in program.state_dict.values()]
    assert not [name for name in operations if "index" in name or "Gather" in name]
    assert [10, 15] in map(list, shapes)
    assert max(weight.numel() for weight in model.parameters()) == 30
    # With strides that the trace did not have.
    given = {"input": torch.randn(2, 5, 7).permute(2, 1, 0), "mm": torch.randn(7, 5)}
    close(run(format_name, content, **given)["add"], model(**given))


GRAPH = """
domain nodes = set()
domain links = edges(nodes)
stage state = local(within=along(links), depth=1, width=4{})
output y: scalar = pool(state, over=nodes, by="max")
"""


@pytest.mark.parametrize(("format_name", "option"), [("onnx", ""), ("pt2", ", order=2")])
def test_every_size_is_open(format_name, option):
    model, (content, *_) = exported(GRAPH.format(option), format_name)
    read = FORMATS[format_name].read(content)
    for owners, pairs, samples in [([0], [], 1), ([], [], 2), ([2, 0, 2, 0], [0, 2, 3, 1], 5)]:
        links, batch = torch.tensor(pairs).long().view(-1, 2).T, torch.tensor(owners).long()
        given = {"links": links, "nodes_batch": batch, "num_samples": samples}
        close(read(given)["y"], model(**given))


def test_one_file_coarsens_every_size():
    body = """
    domain line = grid(dims=1)
    symmetry mirror(line)
    symmetry shift(line, by=3)
    input x: scalar on line
    stage mean = coarsen(x, by=3, aggregate="mean")
    stage most = coarsen(x, by=3, aggregate="max")
    stage weighed = coarsen(x, by=3, aggregate="attention")
    output y: scalar on line = linear(refine(linear(mean, most, weighed, width=1)))
    """
    model, (content, *_) = exported(body, "pt2")
    read = FORMATS["pt2"].read(content)
    for x in (torch.randn(1, length) for length in range(1, 14)):
        close(read({"x": x})["y"], model(x))


def test_the_reported_truncation_is_that_of_so_many_steps():
    body = """
    domain nodes = set()
    domain links = edges(nodes)
    input x: scalar on nodes
    output y: scalar on nodes = linear(x, within=spectrum(links, filter="rational", degree=1))
    """
    (model, rough), (_, fine) = (exported(body, "pt2", iterations=n) for n in (2, 10))
    links, x = undirected([(i, i + 1) for i in range(29)]), torch.randn(30)
    given = {"x": x, "links": links, "nodes_batch": torch.zeros(30).long(), "num_samples": 1}
    for each in (rough, fine):
        error = (run("pt2", each.content, **given)["y"] - model(**given)).abs().max()
        assert 0.03 < error / model(**given).abs().max() / each.truncation < 30
    assert fine.truncation < 5e-2 < 1e-1 < rough.truncation


CHECKED = """
domain nodes = set()
domain links = edges(nodes)
input kind: category(3) on nodes
input weight: scalar on links
input mass: scalar on nodes
output y: scalar on nodes =
  linear(kind, within=spectrum(links, weights=weight, mass=mass, degree=1, bound=50))
"""


@BOTH
def test_values_that_the_model_refuses_give_nan(format_name):
    model, (content, *_) = exported(CHECKED, format_name)
    read = FORMATS[format_name].read(content)
    good = {
        "kind": torch.tensor([0, 2, 1]),
        "weight": torch.ones(2),
        "mass": torch.ones(3),
        "links": torch.tensor([[0, 1], [1, 0]]),
        "nodes_batch": torch.tensor([0, 0, 1]),
        "num_samples": 2,
    }
    close(read(good)["y"], model(**good))
    faults = [
        ("links", [[0, 2], [2, 0]]),
        ("links", [[0, 0], [1, 1]]),
        ("weight", [1.0, 1.01]),
        ("weight", [-1.0, -1.0]),
        ("mass", [1.0, 1.0, -1.0]),
    ]
    if format_name == "onnx":  # torch raises an error for these
        faults += [("kind", [0, -1, 1]), ("links", [[0, -2], [-2, 0]])]
    for name, values in faults:
        bad = good | {name: torch.tensor(values)}
        with pytest.raises(ValueError, match=f"{name}|links"):
            model(**bad)
        assert read(bad)["y"].isnan().all()


def test_a_torus_takes_only_sides_that_the_strides_divide():
    body = """
    domain ring = grid(dims=1, wrap=true)
    symmetry shift(ring, by=2)
    input x: scalar on ring
    output y: scalar = linear(pool(coarsen(x, by=2, aggregate="max"), over=ring))
    """
    model, (content, *_) = exported(body, "onnx")
    even, odd = torch.randn(1, 6), torch.randn(1, 7)
    close(run("onnx", content, x=even)["y"], model(even))
    assert run("onnx", content, x=odd)["y"].isnan().all()


EXTERNAL = """
input x: scalar[2]
stage mine = external("block", x, width=2)
output y: scalar = mine
"""


class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


class Sized(nn.Module):
    """A trace sees only the first branch."""

    def forward(self, x):
        return x if x.shape[0] > 1 else 1.01 * x


def test_a_block_is_exported_with_its_weights():
    model, (content, *_) = exported(EXTERNAL, "pt2", {"block": nn.Linear(2, 2)})
    x = torch.randn(4, 2)
    close(run("pt2", content, x=x)["y"], model(x))


@pytest.mark.parametrize(
    ("block", "about", "message"),
    [(Branching, "mine", "the stage `mine` cannot be traced"), (Sized, "y", "the smallest sample")],
)
def test_what_a_trace_cannot_hold_is_refused(block, about, message):
    with pytest.raises(Refusal, match=message) as caught:
        exported(EXTERNAL, "pt2", {"block": block()})
    assert (caught.value.code, caught.value.about) == (Code.EXPORT, about)


@pytest.fixture(scope="module")
def small_run(tmp_path_factory):
    text, out = spec("input x: scalar\noutput y: scalar = linear(x)"), tmp_path_factory.mktemp("x")
    gdldsl.train(text, [(x, 2 * x) for x in np.linspace(-1, 1, 12)], out / "run", epochs=1)
    return out / "run"


def test_a_failure_keeps_the_old_file(small_run, tmp_path, monkeypatch):
    def with_other_weights(blueprint, model, *others):
        return traceable(blueprint, type(model)(), *others)

    traceable, out = exporter.Traceable, tmp_path / "m.pt2"
    monkeypatch.setattr(exporter, "Traceable", with_other_weights)
    out.write_text("old")
    with pytest.raises(GdlError, match="already exists"):
        gdlc(small_run, "-o", out)
    with pytest.raises(GdlError, match=r"spec.gdl:3:8: error.E407.: the exported `y` is off"):
        gdlc(small_run, "-o", out, "--overwrite")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--format", "onx"], "did you mean `onnx`"),
        (["-o", "m.bin"], "tells no format"),
        (["-o", "m.pt2", "--format", "ONNX"], "ends in `.pt2`"),
        ([], "not a run"),
    ],
)
def test_bad_arguments(arguments, message, tmp_path):
    with pytest.raises(GdlError, match=message):
        gdlc(tmp_path / "missing", *arguments)


def test_a_folder_is_no_destination(small_run, tmp_path):
    with pytest.raises(GdlError, match="would replace this folder"):
        gdlc(small_run, "-o", tmp_path, "--format", "pt2")


def test_onnx_takes_absences_and_undirected_edges_and_gives_nan_for_a_lone_one():
    body = """domain n = set() domain e = edges(n, undirected=true)
    input x: scalar on n input w: scalar(missing=true) on e
    output y: scalar on e = linear(source(x, e), w)"""
    model, (content, *_) = exported(body, "onnx")
    given = {"x": torch.arange(3.0), "w": torch.tensor([torch.nan, 1]).repeat(2)}
    given |= {"e": undirected([[0, 1], [1, 2]]), "n_batch": torch.zeros(3, dtype=torch.int64)}
    close(run("onnx", content, **given, num_samples=1)["y"], model(**given))
    lone = given | {"e": torch.tensor([[0, 1, 1, 2], [1, 2, 0, 0]])}
    assert run("onnx", content, **lone, num_samples=1)["y"].isnan().all()
