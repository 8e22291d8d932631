"""`lipschitz=` is held against exact Jacobians, at weights that are trained to break it."""

import math

import pytest
import torch

from gdldsl import GdlError
from tests.support import build, randn, undirected

GRAPH = "domain a = set() domain e = edges(a) input x: scalar[2] on a "
STAR = torch.tensor([[0] * 8 + list(range(1, 9)), list(range(1, 9)) + [0] * 8])
BOARD = "domain G = grid(4, 4) symmetry rotate(G) "
CAP = "lipschitz=2, width=8"
CASES = {
    "plain": (f"input x: scalar[3] output y: scalar[2] = local(x, {CAP})", {"x": (1, 3)}),
    "smooth": (
        f'input x: scalar[3] output y: scalar = local(x, activation="silu", norm="rms", {CAP})',
        {"x": (1, 3)},
    ),
    "edges": (
        GRAPH + f"input w: scalar on e output y: scalar on a = local(x, w, within=along(e), {CAP})",
        {"x": (9, 2), "w": (16,), "e": STAR},
    ),
    "set": (
        GRAPH + f"output y: scalar on a = local(x, within=everywhere(a), {CAP})",
        {"x": (9, 2), "e": STAR},
    ),
    "spectrum": (
        GRAPH + f"output y: scalar on a = local(x, within=spectrum(e, degree=3), {CAP})",
        {"x": (9, 2), "e": STAR},
    ),
    "free labels": (
        "domain L = labels(3) symmetry permute(L) input x: scalar on L input s: scalar "
        f"output y: scalar on L, L = local(x, s, within=everywhere(L), {CAP})",
        {"x": (1, 3), "s": (1,)},
    ),
    "cycle": (
        "domain L = labels(4) symmetry shift(L) input x: scalar on L "
        f"output y: category(L) = local(x, within=everywhere(L), {CAP})",
        {"x": (1, 4)},
    ),
    "window": (
        BOARD + "input x: vector(G) on G input s: scalar "
        f"output y: vector(G) on G = local(x, s, within=window(G, 3), {CAP})",
        {"x": (1, 2, 4, 4), "s": (1,)},
    ),
}


def slope(model, shapes):
    real = {name: randn(*shape) for name, shape in shapes.items() if isinstance(shape, tuple)}

    def run(*values):
        return model(**shapes | dict(zip(real, values, strict=True))).flatten()

    blocks = torch.autograd.functional.jacobian(run, tuple(real.values()), True, vectorize=True)
    return torch.linalg.matrix_norm(torch.cat([block.flatten(1) for block in blocks], 1), 2)


def steepest(model, shapes, enough=math.inf):
    for name, buffer in model.named_buffers():
        if name.endswith("scale"):
            buffer.uniform_(0.2, 5)
    optimizer, found = torch.optim.Adam(model.parameters(), 0.4), []
    for _ in range(12):
        optimizer.zero_grad()
        found.append(slope(model, shapes))
        if found[-1] > enough:
            break
        (-found[-1].log()).backward()
        optimizer.step()
    return max(found).item()


@pytest.mark.parametrize("case", CASES)
def test_no_weights_exceed_the_cap(case):
    body, shapes = CASES[case]
    assert 0.1 < steepest(build(body), shapes) <= 2
    assert steepest(build(body.replace("lipschitz=2, ", "")), shapes, enough=2) > 2


def test_training_can_use_the_whole_cap():
    model, x = (
        build("input x: scalar output y: scalar = local(x, lipschitz=3, width=16)"),
        randn(64),
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(200):
        optimizer.zero_grad()
        loss = (model(x) - 2.8 * x.abs()).square().mean()
        loss.backward()
        optimizer.step()
    assert loss < 0.01


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ('local(x, within=along(e), aggregate="sum", lipschitz=1)', "in full"),
        ('local(x, within=along(e), aggregate="mean", lipschitz=1)', "in full"),
        ('local(x, within=along(e), message="attention", lipschitz=1)', "multiplies"),
        ("local(x, within=along(e), order=2, lipschitz=1)", "pairs"),
        ("local(x, s, lipschitz=1)", "`s` reaches all of `a`"),
        ("local(x, within=radius(p, 1), lipschitz=1)", "features of points"),
        ("local(x, within=spectrum(e, bound=1), lipschitz=1)", "above `bound`"),
    ],
)
def test_a_cap_that_cannot_hold_is_refused(body, reason):
    fields = GRAPH + "domain S = space(2) input s: scalar input p: point(S) on a "
    with pytest.raises(GdlError, match=rf"E204.*{reason}"):
        build(f"{fields} output y: scalar on a = {body}")


def test_a_field_on_edges_reaches_no_further_than_the_depth():
    model = build(CASES["edges"][0].replace(CAP, f"{CAP}, depth=1"))
    path, x, w = undirected([[0, 1], [1, 2]]), randn(3, 2), randn(4)
    moved = model(x, w + torch.tensor([1, 0, 0, 0]), path) != model(x, w, path)
    assert moved.tolist() == [False, True, False]
