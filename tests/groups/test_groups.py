"""The group's name, and that a model has what is declared and no more."""

import pytest
import torch
from torch.autograd.functional import jacobian

from gdldsl.check.harness.measuring import measure
from gdldsl.check.harness.preparation import prepare
from gdldsl.check.harness.weights import Redraw
from gdldsl.check.isolation import one_thread, seeded
from gdldsl.check.symmetry.schedule import TrialSchedule
from gdldsl.compiler import analyse_text, compile_text
from gdldsl.verify import check_model
from tests.groups.test_dimensions import RUBIK
from tests.support import SPECS, build, randn, spec

CUBE = "domain G = grid(2, 2, 2)  symmetry rotate(G)  "
GOLDEN = (1 + 5**0.5) / 2
FIVE_FOLD = [[1 / GOLDEN, -GOLDEN, 1], [GOLDEN, 1, 1 / GOLDEN], [-1, 1 / GOLDEN, GOLDEN]]
ICOSAHEDRAL = f"""
    domain S = space(3)  symmetry matrix(S, [[0, 0, 1], [1, 0, 0], [0, 1, 0]])
    symmetry rotate(S, order=2)  symmetry matrix(S, {[[x / 2 for x in row] for row in FIVE_FOLD]})
"""


def labels(size, *lines):
    return f"domain L = labels({size})  " + "  ".join(f"symmetry {line}" for line in lines)


@pytest.mark.parametrize(
    ("declarations", "name"),
    [
        ("", "none"),
        (labels(6, "shift(L)"), "C6, of order 6"),
        (labels(6, "shift(L, by=2)"), "C3, of order 3"),
        (labels(6, "cycle(L, [0, 1])", "cycle(L, [2, 3, 4, 5])"), "C4 x C2, of order 8"),
        (labels(5, "shift(L)", "cycle(L, [1, 4], [2, 3])"), "D5, of order 10"),
        (labels(4, "cycle(L, [0, 1, 2])", "cycle(L, [1, 2, 3])"), "A4, of order 12"),
        (labels(9, "shift(L)", "cycle(L, [0, 1, 2])"), "A9, of order 181,440"),
        (labels(20, "permute(L)"), "S20, of order 2,432,902,008,176,640,000"),
        (labels(3, "permute(L)", "cycle(L, [0, 1]) & negate(x)"), "S3 x C2, of order 12"),
        (labels(2, "permute(L) & negate(x)"), "C2, of order 2"),
        (CUBE, "S4, of order 24"),
        (CUBE + "symmetry mirror(G)", "S4 x C2, of order 48"),
        ("domain G = grid(4, 6, wrap=true)  symmetry shift(G)", "C12 x C2, of order 24"),
        (ICOSAHEDRAL, "A5, of order 60"),
        (RUBIK, "a finite group, of order 43,252,003,274,489,856,000"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_name_and_order(declarations, name):
    assert compile_text(spec(declarations + "\ninput x: scalar  output y: scalar")).group == name


def example(name):
    text = (SPECS / f"{name}.gdl").read_text()
    return text[text.index("{") + 1 : text.rindex("}")]


SQUARE = "domain G = grid(3, 3)  input x: scalar on G  output y: scalar  "
RING = "input x: scalar on L  output y: scalar  "
WHOLE = "locality whole = everywhere(L)  "
VECTORS = "domain S = space(2)  input u: vector(S)[2]  output y: scalar  "
UNDECLARED = {
    "tictactoe": (example("tictactoe").replace("3, 3", "3, 3, wrap=true"), "shift(board)"),
    "poker ranks": (
        example("poker").replace("range(1, 14)", "ranks") + "domain ranks = labels(13)",
        "shift(ranks)",
    ),
    "periodic step": (example("periodic"), "translate(line, by=[1.5])"),
    "periodic mirror": (example("periodic"), "mirror(line)"),
    "quadruped front": (example("quadruped"), 'cycle(legs, ["LF", "LH"], ["RF", "RH"])'),
    "quadruped body": (example("quadruped"), "mirror(body, axis=1)"),
    "board without a locality": (SQUARE + "symmetry rotate(G)", "mirror(G)"),
    "ring without a locality": (labels(7, "shift(L) ") + RING, "cycle(L, [1, 6], [2, 5], [3, 4])"),
    "long ring": (labels(130, "shift(L) ") + RING + WHOLE, "cycle(L, [0, 1])"),
    "even permutations": (
        labels(6, "cycle(L, [0, 1, 2])", "cycle(L, range(1, 6)) ") + RING + WHOLE,
        "cycle(L, [0, 1])",
    ),
    "Rubik": (RUBIK + "\n" + RING + WHOLE, "cycle(L, [0, 3])"),
    "handedness": (VECTORS + "symmetry rotate(S, order=6)", "mirror(S)"),
    "finer turn": (VECTORS + "symmetry rotate(S, order=3)", "rotate(S, order=6)"),
    "joint swap": (labels(2, "permute(L) & negate(x) ") + RING, "negate(x)"),
    "joint move": (labels(2, "shift(L) & negate(x) ") + RING, "negate(x)"),
}


@pytest.mark.parametrize("case", UNDECLARED)
def test_declared_moves_hold_and_others_do_not(case):
    body, move = UNDECLARED[case]
    compiled = compile_text(spec(body))
    report = check_model(compiled.blueprint, compiled.model_class())
    assert report.passed, report.render()
    more = analyse_text(spec(f"{body}\nsymmetry {move}"))
    with one_thread(), seeded(0):
        model = prepare(more, compiled.model_class())
        measure(model, {})
        findings = TrialSchedule(model, Redraw(model.module), None, {}).run(training=False)
    assert max(each.error or 0 for each in findings if each.property == "symmetry") > 1e-9


@pytest.mark.parametrize(
    "body",
    [
        ICOSAHEDRAL + "input u: vector(S)[2]  output t: tensor(S, 2, symmetric=true)",
        CUBE + "input u: pseudovector(G) on G  locality all = everywhere(G)  output v: vector(G)",
        labels(6, "permute(L)", "negate(x, y, at=[0]) ")
        + "input x: scalar on L  output y: scalar on L",
        labels(6, "permute(L) ") + "input x: scalar on L, L  output y: category(L)",
        "domain G = grid(12, 12, wrap=true)  symmetry shift(G)  symmetry rotate(G)  "
        "input v: vector(G) on G  output w: vector(G) on G = local(v, within=everywhere(G))",
        labels(3, "shift(L) ") + "domain S = space(2)  symmetry translate(S, by=[1, 0])  "
        "symmetry rotate(S, order=6)  input p: point(S) on L  output centre: point(S)",
    ],
    ids=["icosahedral", "cube", "signed permutations", "pairs", "torus", "hexagonal lattice"],
)
def test_larger_groups_pass_the_check(body):
    compiled = compile_text(spec(body))
    report = check_model(compiled.blueprint, compiled.model_class())
    assert report.passed, report.render()


@pytest.mark.parametrize("message", ["mlp", "attention"])
def test_a_fixed_graph_is_the_reach_of_a_layer(message):
    stage = f'local(x, within=along(L, [[0, 1], [1, 2], [2, 3]]), depth=1, message="{message}")'
    model = build(
        labels(4, "cycle(L, [0, 3], [1, 2]) ")
        + f"input x: scalar on L  output y: scalar on L = {stage}"
    )
    heard = jacobian(lambda x: model(x[None])[0], randn(4)) != 0
    assert heard.tolist() == [[abs(i - j) <= 1 for j in range(4)] for i in range(4)]


@pytest.mark.parametrize(
    ("where", "shape"),
    [
        ("[2]", (1, 2, 1)),
        (" on L  locality near = everywhere(L)", (1, 2, 1)),
        (" on a  locality near = everywhere(a)", (2, 1)),
        (" on a  domain e = edges(a)  locality near = along(e)", (2, 1)),
    ],
)
def test_moving_one_of_two_points_by_a_period_is_not_a_symmetry(where, shape):
    model = build(f"""
        domain S = space(1)  domain L = labels(2)  domain a = set()  symmetry translate(S, by=[3])
        input x: point(S){where}  output y: scalar
    """)
    edges = [torch.tensor([[0], [1]])] * ("edges" in where)
    x, one = randn(*shape), torch.tensor([3.0, 0.0]).view(shape)
    torch.testing.assert_close(model(x + 300, *edges), model(x, *edges))
    assert abs(model(x + one, *edges) - model(x, *edges)) > 1e-6


def test_a_periodic_model_is_continuous_at_the_cells_border():
    model = build(example("periodic"))
    below, above = model(torch.tensor([[3 - 1e-9], [3 + 1e-9]], dtype=torch.float64))
    assert (below - above).abs().max() < 1e-7


def test_max_ranks_directions_by_norm_and_averages_ties():
    model = build("""
        domain S = space(2)  domain a = set()  symmetry rotate(S, order=6)
        input v: vector(S) on a  output y: vector(S) = pool(v, over=a, by="max")
    """)
    v = torch.tensor([[1.0, 0.0], [0.0, 1.0], [0.5, 0.0], [-3.0, 0.0], [1.0, 1.0]]).double()
    assert model(v, a_batch=torch.tensor([0, 0, 0, 1, 1])).tolist() == [[0.5, 0.5], [-3, 0]]


def test_two_vectors_give_their_dot_product():
    model = build(VECTORS + "symmetry rotate(S, order=4)  symmetry mirror(S)").float()
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(150):
        u = torch.randn(64, 2, 2)
        loss = (model(u) - (u[:, 0] * u[:, 1]).sum(1)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert loss < 0.3  # the best constant has 2


def test_constants_survive_a_trip_through_float32():
    compiled = compile_text(spec(VECTORS + "symmetry rotate(S, order=7)"))
    assert (
        check_model(compiled.blueprint, lambda: compiled.model_class()().float()).worst_error
        < 1e-13
    )
