"""Other versions, encodings, number formats and launchers. Each is emulated on the CPU."""

import os
import runpy
import tomllib
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from packaging.requirements import Requirement
from torch.backends import cuda, cudnn
from typer.testing import CliRunner

import gdldsl
from gdldsl.cli.app import app
from gdldsl.torch_internals import Watcher
from gdldsl.training.launch import assemble
from tests.faults.support import gdlc, refusal, train, write
from tests.released.support import blocks_of
from tests.support import ROOT, SPECS, build
from tests.training import cases

aten = torch.ops.aten


def test_ci_pins_each_package_to_the_lowest_version_that_users_may_have(capsys):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = (project["optional-dependencies"][name] for name in ("atoms", "lsp", "onnx"))
    runpy.run_path(str(ROOT / ".ci" / "floors.py"))
    pins = dict(line.split("==") for line in capsys.readouterr().out.split())
    for needed in map(Requirement, sum(extras, project["dependencies"])):
        assert [(s.operator, s.version) for s in needed.specifier] == [(">=", pins[needed.name])]


def test_each_command_has_its_help():
    status, text = gdlc("gdlc --help")
    commands = [line.split()[0] for line in text.partition("Commands:")[2].strip().splitlines()]
    assert status == 0
    assert "train" in commands
    for command in commands:
        status, text = gdlc(f"gdlc {command} --help")
        assert (status, text.split()[2]) == (0, command)


@pytest.mark.parametrize(
    ("encoding", "product", "name"),
    [("cp1252", "\\u2297", "\\u6a21é"), ("utf-8", "⊗", "模é")],
)
def test_commands_print_in_any_encoding(encoding, product, name):
    def printed(*arguments):
        result = CliRunner(charset=encoding).invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0
        return result.stdout

    assert product in printed("explain", str(SPECS / "quadruped.gdl"))
    assert name in printed("new", "set", "模é.gdl")
    assert name in printed("compile", "--no-check", "模é.gdl")


class RoundsEachAddition(Watcher):
    """Sums by index as CUDA does. `narrow` lists those that repeat an index in under 32 bits."""

    def __init__(self, emulates=True):
        super().__init__()
        self.emulates, self.narrow = emulates, []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kind = operation.overloadpacket.__name__.removesuffix("_")
        if kind not in ("scatter_add", "index_add") or args[0].element_size() >= 4:
            return operation(*args, **kwargs or {})
        total, axis, index, terms = args
        along = axis if kind == "scatter_add" else 0
        if (index.sort(along)[0].diff(dim=along) == 0).any():
            self.narrow.append(operation)
        if not self.emulates:
            return operation(*args)
        for at in range(index.shape[along]):
            total = operation(total, axis, index.narrow(along, at, 1), terms.narrow(axis, at, 1))
        return total


@pytest.mark.parametrize("rows", [100, 1024])
@pytest.mark.parametrize("by", ["sum", "mean"])
def test_a_long_sum_in_bfloat16_is_rounded_once(by, rows):
    model = build(f"""
        domain items = set()
        input x: scalar on items
        output y: scalar = pool(x, over=items, by="{by}")
    """).bfloat16()
    with RoundsEachAddition():
        y = model(x=torch.ones(rows, dtype=torch.bfloat16))
    assert y.dtype == torch.bfloat16
    assert y.item() == (rows if by == "sum" else 1)


@pytest.mark.parametrize("rows", [100, 1024])
def test_the_gradient_of_a_shared_value_in_bfloat16_is_rounded_once(rows):
    model = build("""
        domain items = set()
        input shared: scalar
        input x: scalar on items
        output y: scalar on items = linear(x, shared)
    """).bfloat16()

    def slope(count):
        shared = torch.ones(1, dtype=torch.bfloat16, requires_grad=True)
        with RoundsEachAddition():
            y = model(shared=shared, x=torch.ones(count, dtype=torch.bfloat16))
            return torch.autograd.grad(y.sum(), shared)[0].item()

    assert slope(rows) == pytest.approx(rows * slope(1), rel=0.01)


@pytest.mark.parametrize("name", ["average", "handedness", "mutag"])
def test_no_sum_by_index_is_in_bfloat16(name):
    folder = ROOT / "tests" / "fixtures" / "released" / "models" / name
    with np.load(folder / "tensors.npz") as arrays:
        given = {k[7:]: torch.from_numpy(arrays[k]) for k in arrays if k.startswith("inputs/")}
    given = {k: x.float() if x.is_floating_point() else x for k, x in given.items()}
    model_class = gdldsl.load(folder / "spec.gdl")
    model = model_class(**blocks_of(model_class))
    with RoundsEachAddition(emulates=False) as watcher:
        with torch.autocast("cpu", torch.bfloat16):
            results = model(**given)
        results = results if isinstance(results, tuple) else [results]
        sum(each.float().tanh().sum() for each in results).backward()
    assert not watcher.narrow


class Largest(Watcher):
    numbers = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        if torch.is_tensor(result):
            self.numbers = max(self.numbers, result.numel())
        return result


ATTENTION = """
    domain items = set()
    input x: scalar on items
    output y: scalar on items = local(
        x, within=everywhere(items), message="attention", depth=1, width=4
    )
"""


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_attention_without_the_tuned_kernel_costs_what_its_samples_do(device):
    model = build(ATTENTION).float().to(device)

    def largest(samples):
        owners = torch.arange(20 * samples, device=device) % samples
        with torch.autocast("cpu", torch.bfloat16), Largest() as watcher:
            x = torch.ones(len(owners), device=device)
            model(x=x, items_batch=owners, num_samples=samples).sum().backward()
        return watcher.numbers

    assert largest(100) < 5 * largest(25)


def test_compiled_attention_costs_what_its_samples_do():
    model, watchers = build(ATTENTION), []

    def backend(graph, _):
        def run(*arguments):
            watchers.append(Largest())
            with watchers[-1]:
                return graph(*arguments)

        return run

    compiled = torch.compile(model, backend=backend, dynamic=True, fullgraph=True)
    for sizes in ([100] + [5] * 80, [100] + [5] * 380):
        owners = torch.repeat_interleave(torch.tensor(sizes))[torch.randperm(sum(sizes))]
        given = {"x": torch.randn(len(owners)).double(), "items_batch": owners}
        torch.testing.assert_close(compiled(**given), model(**given))
    assert watchers[1].numbers < 4 * watchers[0].numbers


def tensor_cores():
    return cuda.matmul.fp32_precision == "tf32", cudnn.conv.fp32_precision == "tf32"


class Flags(torch.nn.Linear):
    seen = frozenset()

    def forward(self, x):
        Flags.seen |= {tensor_cores()}
        return super().forward(x)


@pytest.mark.parametrize("older", [True, False], ids=["allow_tf32", "fp32_precision"])
@pytest.mark.parametrize("precision", [32, "tf32"])
def test_float32_is_not_rounded_to_tf32_unless_asked(precision, older):
    data = [(x, x * x) for x in np.linspace(-2, 2, 12)]
    setattr(cuda.matmul, *(("allow_tf32", True) if older else ("fp32_precision", "tf32")))
    try:
        Flags.seen = frozenset()
        run = train(cases.BLOCK, data, blocks={"mine": Flags(1, 4)}, precision=precision)
        found, Flags.seen = Flags.seen, frozenset()
        run.predict(data)
        assert found == {(precision == "tf32",) * 2}
        assert Flags.seen == {(False, False)}
        assert tensor_cores() == (True, True)
        assert not older or (cuda.matmul.allow_tf32 and cudnn.allow_tf32)
    finally:
        cuda.matmul.allow_tf32 = False


def test_what_needs_float64_is_refused_on_mps_before_anything_is_written(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    text = refusal(train, cases.FORCES, cases.molecules(12), device="mps")
    assert "`mps` has no float64, and the neighbours in `x`" in text
    spec = "model M { input time: scalar  output y: scalar = linear(time) }"
    write("times.csv", "time,y\n" + "".join(f"{1_700_000_000 + i},{i}\n" for i in range(30)))
    assert "`time` lies too far from 0" in refusal(train, spec, "times.csv", device="mps")
    assert not Path("run").exists()
    train(spec, "times.csv")
    status, text = gdlc("gdlc predict run --data times.csv -o y.csv --device mps")
    assert (status, "has no float64" in text) == (2, True)


@pytest.fixture
def second_of_four_tasks(monkeypatch):
    """Returns a stand-in for `torch.distributed`, so that nothing connects."""
    slurm = {"NTASKS": "4", "NNODES": "1", "NODEID": "0", "PROCID": "1", "LOCALID": "1"}
    monkeypatch.setattr(os, "environ", {f"SLURM_{name}": value for name, value in slurm.items()})
    import lightning_fabric  # noqa: F401  # before CUDA seems to be there

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 0))
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    calls = mock.Mock(**{"get_backend.return_value": "nccl"})
    for name in ("init_process_group", "new_group", "all_reduce", "barrier", "get_world_size"):
        monkeypatch.setattr(torch.distributed, name, getattr(calls, name))
    monkeypatch.setattr(torch.distributed, "get_backend", calls.get_backend)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: calls.new_group.called)
    return calls


@pytest.mark.parametrize(("visible", "index"), [(1, 0), (4, 1)])
def test_a_task_of_srun_takes_its_own_gpu(second_of_four_tasks, monkeypatch, visible, index):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: visible)
    team = assemble()
    assert (team.device, team.rank, team.size) == (torch.device("cuda", index), 1, 4)
    joined = second_of_four_tasks.init_process_group.call_args
    assert (joined.args, joined.kwargs["rank"], joined.kwargs["world_size"]) == (("nccl",), 1, 4)
    assert ("NCCL_P2P_DISABLE" in os.environ) == (visible == 1)


def test_gradients_are_added_without_a_barrier(second_of_four_tasks, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    second_of_four_tasks.all_reduce.side_effect = lambda x, **_: x.mul_(4)
    team, gradients = assemble(), [torch.ones(2, 3), torch.full((), 2.0)]
    monkeypatch.setattr(torch.Tensor, "to", lambda x, *_, **__: x)  # there is no GPU to go to
    team.all_reduce(gradients)
    assert [each.sum() for each in gradients] == [24, 8]
    assert not second_of_four_tasks.barrier.called
