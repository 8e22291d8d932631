"""The checker on the compiler's own models: their stages, dropout and `external` blocks."""

import pytest

from gdldsl.compiler import compile_text
from gdldsl.verify import check_model

GRAPH = """model Graph {
  domain groups = set()
  domain nodes = set(within=groups)
  domain links = edges(nodes)
  input x: scalar[2] on nodes
  stage near = local(x, within=along(links), width=8, dropout=0.2)
  stage own = external("block", near, width=4)
  stage grouped = pool(own, over=nodes)
  output y: scalar on groups = local(grouped, width=8)
}"""


def test_a_generated_model_passes():
    compiled = compile_text(GRAPH)
    report = check_model(compiled.blueprint, compiled.model_class())
    assert report.passed, report.render()
    assert "symmetry in distribution" in report.render()


@pytest.mark.parametrize("stage", ["near", "own", "grouped", "y"])
def test_a_fault_planted_in_a_stage_is_found_there(stage):
    compiled = compile_text(GRAPH)

    class Planted(compiled.model_class()):
        def __init__(self, **blocks):
            super().__init__(**blocks)
            getattr(self, stage).register_forward_hook(lambda _, __, h: h + 1e-6 * h.roll(1, 0))

    report = check_model(compiled.blueprint, Planted)
    assert {finding.stage for finding in report.failures} == {stage}
    assert "no earlier stage" not in report.render()


@pytest.mark.parametrize("stage", ["near", "whole", "y"])
def test_a_fault_in_hidden_features_under_a_finite_group(stage):
    compiled = compile_text("""model Board {
      domain board = grid(3, 3)
      symmetry rotate(board)
      input x: scalar on board
      stage near = local(x, within=everywhere(board), width=8)
      stage whole = local(pool(near, over=board), width=8)
      output y: vector(board) = local(whole, width=8)
    }""")

    class Planted(compiled.model_class()):
        def __init__(self):
            super().__init__()
            getattr(self, stage).register_forward_hook(lambda _, __, h: h.cumsum(-1))

    assert check_model(compiled.blueprint, compiled.model_class()).passed
    report = check_model(compiled.blueprint, Planted)
    assert {finding.stage for finding in report.failures} == {stage}
