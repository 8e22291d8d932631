"""Scalings by orbit, against the checker, which shares no mathematics with them."""

import pytest
import torch

import gdldsl
from gdldsl.runtime.entries import entry_orbits

SPACE = "domain s = space(3)  domain l = labels(4)"

# The moves, the type, and how many orbits it has, and how many of its entries can be shifted.
CASES = [
    ("", "scalar[2] on l", 4, 4),
    ("symmetry cycle(l, [0, 1, 2])", "scalar on l, l", 6, 16),
    ("symmetry permute(l)", "scalar on l, l", 2, 16),
    ("symmetry cycle(l, [0, 1]) & negate(x, y)", "scalar on l", 3, 2),
    ("symmetry cycle(l, [0, 1]) & mirror(s, axis=1)", "pseudovector(s)[2] on l", 9, 8),
    ("symmetry rotate(s, plane=[0, 1])", "vector(s)", 2, 1),
    ("symmetry rotate(s, order=3, plane=[0, 1])", "tensor(s, 2)", 4, 1),
    ("symmetry rotate(s)  symmetry cycle(l, [0, 1])", "vector(s) on l", 3, 0),
    ("symmetry mirror(s)", "tensor(s, 2, symmetric=true) on l", 4, 0),
    ("domain g = grid(3, 3)  symmetry rotate(g)", "vector(g) on g", 5, 16),
    ("domain g = grid(dims=2)  symmetry shift(g)  symmetry mirror(g)", "vector(g) on g, l", 8, 4),
]


@pytest.mark.parametrize(("moves", "kind", "orbits", "shifted"), CASES)
def test_any_scale_and_shift_for_each_orbit_keeps_the_symmetry(moves, kind, orbits, shifted):
    spec = f"model M {{ {SPACE}  {moves}  input x: {kind}  output y: {kind} = linear(x) }}"
    torch.manual_seed(0)
    model = gdldsl.load(spec)()
    for scaling in (model.y.standardize_x, model.y.rescale):
        orbit, sign = entry_orbits(scaling.orbits.entries)
        assert (orbit.max() + 1, sign.count_nonzero()) == (orbits, shifted)
        shape = len(scaling.scale), orbits
        scaling.load_state_dict({name: torch.rand(shape) + 0.5 for name in ("scale", "shift")})
    gdldsl.assert_symmetric(model, spec)


def test_weights_without_orbits_replace_those_with():
    build = gdldsl.load(
        f"model M {{ {SPACE}  input x: scalar on l  output y: scalar = linear(x) }}"
    )
    plain, fitted, x = build(), build(), torch.randn(3, 4)
    names = "scale", "shift", "remainder"
    fitted.y.standardize_x.load_state_dict({name: torch.rand(1, 4) for name in names})
    fitted.load_state_dict(plain.state_dict())
    assert torch.equal(fitted(x), plain(x))
    with pytest.raises(RuntimeError, match="size mismatch"):
        fitted.y.standardize_x.load_state_dict({name: torch.rand(1, 3) for name in names})
