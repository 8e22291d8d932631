"""A compiled model is one graph for all sizes, and learns what the eager one does."""

import pytest
import torch
from torch._dynamo.backends.debugging import aot_eager

import gdldsl
from tests.training import cases


@pytest.fixture
def graphs(monkeypatch):
    """All that torch.compile captures. They are run as traced, which needs no C++ compiler."""
    found, original = [], torch.compile

    def backend(graph, inputs):
        found.append(graph)
        return aot_eager(graph, inputs)

    monkeypatch.setattr(torch, "compile", lambda f, **kw: original(f, **kw | {"backend": backend}))
    return found


def test_training_on_forces_takes_one_graph_and_gives_the_eager_weights(tmp_path, graphs):
    spec = cases.FORCES.replace("local(near, depth=1, width=8)", "linear(near)")
    options = {"epochs": 1, "precision": 64, "device": "cpu"}
    eager, compiled = (
        gdldsl.train(spec, cases.molecules(12), tmp_path / str(flag), compile=flag, **options)
        for flag in (False, True)
    )
    assert len(graphs) == 1
    torch.testing.assert_close(list(compiled.model.parameters()), list(eager.model.parameters()))
