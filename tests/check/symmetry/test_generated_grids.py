"""The checker on the compiler's own models on grids."""

import pytest
import torch

from gdldsl.check.symmetry import rebuilding
from gdldsl.compiler import compile_text, model_of
from gdldsl.verify import check_model

PYRAMID = """model Pyramid {{
  domain g = grid({shape})
  domain takes = labels(2)
  symmetry shift(g, by={by})
  symmetry rotate(g)
  symmetry permute(takes)
  input x: scalar on takes, g
  stage fine = local(x, within=window(g, 3), depth=1, width=8)
  stage blocks = coarsen(fine, by=2)
  stage coarse = local(blocks, within=window(g, 3), depth=1, width=8)
  output y: scalar = local(pool(coarse, over=[g, takes]), width=8)
}}"""


def with_ramp(model, stage):
    class Planted(model):
        def __init__(self):
            super().__init__()
            getattr(self, stage).register_forward_hook(
                lambda _, __, h: h * (1 + 1e-4 * torch.arange(h.shape[1]))[:, None, None]
            )

    return Planted


@pytest.mark.parametrize(
    ("shape", "by", "stage"),
    [
        ("dims=2", 2, None),
        ("dims=2", 2, "fine"),
        ("dims=2", 1, None),
        ("dims=2", 1, "coarse"),
        ("6, 6", 2, None),
        ("6, 6", 2, "blocks"),
    ],
)
def test_a_fault_is_found_in_its_stage_on_grid_and_canvas(shape, by, stage):
    blueprint = compile_text(PYRAMID.format(shape=shape, by=by)).blueprint

    def resize(blueprint):
        return with_ramp(model_of(blueprint), stage) if stage else model_of(blueprint)

    sizes = {"g": [(7, 8)]} if blueprint.any_size_grids else None
    report = check_model(blueprint, resize(blueprint), resize=resize, sizes=sizes)
    assert not report.inconclusive
    stages = {finding.move.partition("(")[0]: finding.stage for finding in report.failures}
    assert stages == dict.fromkeys(
        ["shift", "rotate", "products of the moves"] * bool(stage), stage
    )


def test_a_large_grid_is_checked_in_miniature_and_at_full_size(monkeypatch):
    monkeypatch.setattr(rebuilding, "COSTLY", 0)
    monkeypatch.setattr(rebuilding, "REDUCTIONS", ())
    blueprint = compile_text(PYRAMID.format(shape="45, 45", by=2)).blueprint
    model = model_of(blueprint)

    report = check_model(blueprint, model, resize=model_of)
    assert report.passed and "a copy with grids of 33 x 33" in report.render()
    report = check_model(blueprint, with_ramp(model, "coarse"), resize=model_of)
    assert {finding.stage for finding in report.failures} == {"coarse"}
    report = check_model(blueprint, model, resize=lambda b: with_ramp(model_of(b), "fine"))
    assert {finding.stage for finding in report.failures} == {"fine"}


def test_weights_that_depend_on_the_size_get_no_miniature(monkeypatch):
    monkeypatch.setattr(rebuilding, "COSTLY", 0)
    monkeypatch.setattr(rebuilding, "REDUCTIONS", ())
    blueprint = compile_text("""model Board {
      domain g = grid(40, 2) symmetry mirror(g) input x: scalar on g
      output y: scalar on g = linear(x, within=everywhere(g))
    }""").blueprint
    report = check_model(blueprint, model_of(blueprint), resize=model_of)
    assert report.passed and not report.reduced


def test_cells_that_a_joined_shift_takes_round_the_end_are_not_compared():
    compiled = compile_text(
        "model M { domain G = grid(dims=1) symmetry shift(G, by=2) & negate(x) "
        "input x: scalar on G output y: scalar on G }"
    )
    assert check_model(compiled.blueprint, compiled.model_class(), resize=model_of).passed
