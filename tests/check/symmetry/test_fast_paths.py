"""A generated model's caches and tuned kernels, with faults planted in them."""

import pytest
import torch
from torch import nn

from gdldsl.check.harness.replay import replay
from gdldsl.check.symmetry import bulk, shrinking, thorough
from gdldsl.check.symmetry.history import CHANGES, QUIET_CHANGES
from gdldsl.verify import check_model, save_counterexample
from tests.check.catalogue import LABELS
from tests.check.symmetry.support import failed, spec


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


class Chunked(nn.Module):
    """Takes many rows a chunk at a time, and has a `fault` in the second of them."""

    def __init__(self, fault):
        super().__init__()
        self.fault, self.gain = fault, nn.Parameter(torch.randn(()))

    def forward(self, x):
        chunks = [(self.gain * chunk).tanh() for chunk in x.split(600)]
        chunks[1:2] = [self.fault(y, self.training) for y in chunks[1:2]]
        return torch.cat(chunks)


def overwritten(y):
    result = y.exp()
    result.detach().add_(0)
    return y + (result - result.detach())


FAULTS = {
    "none": (lambda y, _: y, None),
    "results": (lambda y, _: y.flip(0), ("batch independence", "evaluation")),
    "training": (lambda y, trains: y + 1e-3 * trains, ("batch independence", "training")),
    "crash": (lambda y, trains: y[: 0 if trains else None], ("finite output", "training")),
    "gradient": (lambda y, _: y.detach(), ("right derivatives", "training")),
    "backward crash": (lambda y, _: overwritten(y), ("right derivatives", "training")),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_in_one_chunk_is_found(name):
    fault, expected = FAULTS[name]
    report = check_as_generated(lambda: Chunked(fault))
    found = [*report.failures, *report.warnings]
    assert [(each.property, each.mode) for each in found] == [expected] * bool(expected)
    assert all(bulk.NAME in (each.move, each.sample) for each in found)
