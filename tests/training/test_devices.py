"""Steps that never wait for a device, and the batches that stay on it."""

from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks import accelerator
from gdldsl.compiler import compile_text
from gdldsl.data.splits.folds import make_folds
from gdldsl.data.torch_data import opened
from gdldsl.training import batch as batches
from gdldsl.training import feed
from gdldsl.training.loop import Trainer
from gdldsl.training.team import Team
from tests.forks import python
from tests.support import SPECS
from tests.training import cases

CPU, META = torch.device("cpu"), torch.device("meta")
ON_NODES = cases.GRAPHS.replace("output total: scalar = pool(h, over=nodes)", "")


def trainer_for(spec, data, *settings, device=CPU, resumed=None, **blocks):
    compiled = compile_text(spec, settings)
    with opened(data, compiled.blueprint, "data", bound=(), keep_order=False) as (dataset, _):
        (fold,), _ = make_folds(dataset)
    return Trainer(lambda: compiled.model_class()(**blocks), fold, 0, resumed, team=Team(device))


class NoMixing(TorchDispatchMode):
    """The meta device lets many operations take a tensor of the host, which CUDA would refuse."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = filter(torch.is_tensor, torch.utils._pytree.tree_leaves((args, kwargs)))
        if len({x.device for x in tensors if x.dim()}) > 1:
            raise RuntimeError(f"{operation} mixes devices")
        return operation(*args, **kwargs or {})


def steps_on_meta(spec, data, *settings, **blocks):
    """Resumed there, since calibration reads values. A meta tensor has none, so any read raises."""
    state = trainer_for(spec, data, *settings, **blocks).state() | {"generators": []}
    with pytest.warns(UserWarning, match="to a meta parameter"):
        trainer = trainer_for(spec, data, *settings, device=META, resumed=state, **blocks)
    assert trainer.schedule.steps_per_epoch > 2
    with NoMixing():
        assert [trainer.advance(), trainer.advance()] == [None, None]
    assert all(weight.grad.is_meta for weight in trainer.model.parameters())


@pytest.mark.parametrize("optimizer", ["adam", "soap"])
def test_a_whole_step_reads_no_value(optimizer):
    settings = f'optimizer="{optimizer}"', "dropout=0.1", "penalty=0.01"
    steps_on_meta(cases.GRAPHS, cases.graphs(16), *settings)


class Stray(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).index_select(1, torch.arange(4))


@pytest.mark.parametrize(
    ("block", "cause"), [(cases.Branches(), "cannot be called on meta"), (Stray(1, 4), "mixes")]
)
def test_a_step_that_reads_or_mixes_is_caught(block, cause):
    with pytest.raises(RuntimeError, match=cause):
        steps_on_meta(cases.BLOCK, [(x, x * x) for x in np.linspace(-2, 2, 12)], mine=block)


SIMULATED = """
from benchmarks import accelerator
options = ["--device", "simulated", "--epochs", "2", "--only", "float32", "--"]
accelerator.main([*options, "graphs.gdl"])
# In so few steps the forces' loss falls by less than it varies with the division into batches.
accelerator.SETTINGS["batch_size"] = accelerator.SAMPLES
accelerator.main([*options, "forces.gdl"])
accelerator.WAITING.clear()
assert accelerator.main([*options, "forces.gdl"]) == 1
assert accelerator.main(["--no-float64", *options, "forces.gdl", "graphs.gdl"]) == 0
"""


def test_on_a_simulated_device_only_a_search_waits_or_needs_float64(tmp_path, monkeypatch):
    (tmp_path / "forces.gdl").write_text(cases.FORCES)
    (tmp_path / "graphs.gdl").write_text(cases.GRAPHS)
    monkeypatch.chdir(tmp_path)
    done = python(SIMULATED)  # in a process of its own, since the device cannot be removed
    assert done.returncode == 0, done.stderr
    rows = [line for line in done.stdout.splitlines() if line.startswith(("| forces", "| graphs"))]
    assert [("FAILED" in row, "search" in row) for row in rows[:3]] == [(0, 0), (0, 1), (1, 0)]
    assert ["refused" in row for row in rows[3:]] == [True, False]
    assert "called a synchronizing operation" in done.stderr


def test_the_command_for_accelerators_runs_on_the_cpu(capsys):
    assert accelerator.main([str(SPECS / "deep_set.gdl"), "--device", "cpu", "--epochs", "3"]) == 0
    assert "passes" in capsys.readouterr().out


def work_in_the_second_epoch(trainer, monkeypatch):
    """How many batches are gathered, and how many edge lists the model has to prepare."""
    done, load, epochs = Counter(), feed.Feed.load, []
    monkeypatch.setattr(feed.Feed, "load", lambda *given: done.update(["load"]) or load(*given))
    trainer.model.register_forward_pre_hook(
        lambda _, __, given: done.update(["list"] * torch.is_tensor(given["links"])),
        with_kwargs=True,
    )
    while len(epochs) < 2:
        if trainer.advance():
            epochs.append((done.pop("load", 0), done.pop("list", 0)))
    return epochs[1]


@pytest.mark.parametrize(
    ("data", "batch_size", "expected"),
    [
        (cases.graphs(1, nodes=(40, 41)), 1, (0, 0)),
        (cases.graphs(10), 10, (0, 0)),
        (cases.graphs(10), 1, (0, 0)),
        (cases.graphs(10), 4, (2, 2)),  # only validation comes again
    ],
)
def test_a_batch_that_comes_again_is_prepared_once(data, batch_size, expected, monkeypatch):
    trainer = trainer_for(ON_NODES, data, f"batch_size={batch_size}")
    assert work_in_the_second_epoch(trainer, monkeypatch) == expected


def test_the_roles_of_one_graph_share_all_but_their_targets():
    trainer = trainer_for(ON_NODES, cases.graphs(1, nodes=(40, 41)))
    train, valid = (each.batch(each.samples) for each in (trainer.train, trainer.held_out.valid))
    assert train.arguments["x"] is valid.arguments["x"]
    assert train.graphs is valid.graphs
    known = [batch.targets["side"] >= 0 for batch in (train, valid)]
    assert known[1].any()
    assert not (known[0] & known[1]).any()


def test_a_full_cache_changes_only_the_work(monkeypatch):
    found = []
    for room in (batches.CACHE_BYTES, 4 * batches.BATCH_BYTES):
        monkeypatch.setattr(batches, "CACHE_BYTES", room)
        trainer = trainer_for(cases.GRAPHS, cases.graphs(10), "batch_size=1")
        with monkeypatch.context() as patches:
            loads = work_in_the_second_epoch(trainer, patches)[0]
        found.append((loads, trainer.model.state_dict()))
    assert 0 == found[0][0] < found[1][0] < len(trainer.train.samples)
    torch.testing.assert_close(found[0][1], found[1][1], rtol=0, atol=0)


def test_a_kept_batch_that_was_written_to_is_gathered_again():
    train = trainer_for(ON_NODES, cases.graphs(1, nodes=(40, 41))).train
    x = train.batch(train.samples).arguments["x"]
    before = x.clone()
    x.relu_()
    assert torch.equal(train.batch(train.samples).arguments["x"], before)
