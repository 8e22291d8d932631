"""A generated model's caches and tuned kernels, with faults planted in them."""

import pytest
import torch
from torch import nn

from gdldsl.compiler import compile_text, model_of
from gdldsl.verify import bulk, check_model, costs, draws, save_counterexample, shrinking, thorough
from gdldsl.verify.history import CHANGES, QUIET_CHANGES
from gdldsl.verify.preparation import prepare
from gdldsl.verify.replay import replay
from tests.verify.catalogue import LABELS
from tests.verify.support import failed, spec

GRAPH = """model Graph {
  domain nodes = set() domain links = edges(nodes) input x: scalar[2] on nodes
  output y: scalar on nodes = local(x, within=along(links), depth=1, width=32)
}"""


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(shrinking, "TRIES", (4, 4))
    monkeypatch.setattr(thorough, "SAMPLES", 4)


class Expanding(nn.Module):
    """Keeps its expanded weights while `key` stays, until it is trained or loaded."""

    def __init__(self, key, detaches=False):
        super().__init__()
        self.key, self.detaches, self.kept = key, detaches, None
        self.pair = nn.Parameter(torch.randn(2))
        self.register_load_state_dict_post_hook(lambda own, _: setattr(own, "kept", None))

    def train(self, mode=True):
        self.kept = None
        return super().train(mode)

    def forward(self, x):
        matrix = self.pair[0] * torch.eye(4, dtype=x.dtype) + self.pair[1]
        if self.training or (torch.is_grad_enabled() and not self.detaches):
            return x @ matrix
        if self.kept is None or self.kept[0] != self.key(self.pair):
            self.kept = self.key(self.pair), matrix.detach()
        return x @ self.kept[1]


def whole_key(weight):
    return weight.data_ptr(), weight._version


def check_as_generated(build):
    return check_model(spec(LABELS), build, resize=lambda _: build, thorough=True)


@pytest.mark.parametrize(
    ("key", "missed"), [(torch.Tensor.data_ptr, "edited"), (lambda w: w._version, "swapped")]
)
def test_half_a_key_leaves_stale_weights(key, missed, tmp_path):
    report = check_as_generated(lambda: Expanding(key))
    assert f"history independence: {QUIET_CHANGES[missed]}" in failed(report)
    assert not any(name in title for title in failed(report) for name in CHANGES.values())
    save_counterexample(report, tmp_path)
    assert not replay(lambda: Expanding(key), tmp_path / "case.safetensors")
    assert replay(lambda: Expanding(whole_key), tmp_path / "case.safetensors")


@pytest.mark.parametrize("detaches", [False, True])
def test_kept_weights_must_keep_their_gradient(detaches):
    report = check_as_generated(lambda: Expanding(whole_key, detaches))
    assert report.passed, report.render()
    warnings = [(each.property, each.mode) for each in report.warnings]
    assert warnings == [("right derivatives", "evaluation")] * detaches


@pytest.mark.parametrize("fault", ["forward", "backward"])
def test_a_fault_in_the_chunked_kernel_is_found(fault, monkeypatch):
    compiled = compile_text(GRAPH)
    model = compiled.model_class()
    names = model.forward.__globals__
    kernel = names["_ChunkedReduction"].apply

    class Planted:
        def apply(*arguments):
            y = kernel(*arguments)
            return y + 0.01 * (y if fault == "forward" else y - y.detach())

    monkeypatch.setitem(names, "_ChunkedReduction", Planted)
    report = check_model(compiled.blueprint, model, resize=model_of, thorough=True)
    about = "batch independence" if fault == "forward" else "right derivatives"
    titles = [each.title() for each in (*report.failures, *report.warnings)]
    assert titles == [f"{about}: {bulk.NAME}"]


def test_growth_leaves_out_what_does_not_grow():
    class Wide(nn.Module):
        def forward(self, x):
            return x + (x[..., None] + torch.ones(10_000).view(100, -1).sum(0)).sum(2)

    subject = prepare(spec(LABELS), Wide)
    growth = costs.growth(subject, draws.draw_batch(subject.blueprint, draws.ORDINARY, 1))
    assert growth.numbers == 4 * 100
    assert 400 <= growth.work / costs.WORK_A_NUMBER < 500
