"""Where geometric models go wrong, each on its smallest input."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from gdldsl import GdlError
from gdldsl.compiler import compile_file, compile_text, model_of
from gdldsl.verify import check_model
from tests.support import SPECS, build, randn, spec

TURNS = "domain S = space(3)  symmetry rotate(S)  "
CLOUD = TURNS + "symmetry translate(S)  domain a = set()  input at: point(S) on a  "
MIRROR = "symmetry mirror(S)  "
ENERGY = "output u: scalar = pool(local(within=radius(at, 2)), over=a)  "
FLIP = torch.tensor([1.0, 1, -1], dtype=torch.float64)


def example(name):
    torch.manual_seed(0)
    return compile_file(SPECS / f"{name}.gdl").model_class()().double()


def rotation():
    a = randn(3, 3)
    return torch.linalg.matrix_exp(a - a.T)


def points(*rows):
    return torch.tensor(rows, dtype=torch.float64).view(-1, 3)


@pytest.fixture(scope="module")
def potential():
    return example("potential")


@pytest.fixture(scope="module")
def crystal():
    return example("crystal")


def run(potential, at, **named):
    return potential(torch.arange(len(at)) % 3, at, **named)


def fit(model, batch, loss, steps, rate=0.01):
    optimizer = torch.optim.Adam(model.parameters(), rate)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = rate * min(1, 2 - 2 * step / steps)
        *arguments, named, target = batch()
        optimizer.zero_grad()
        loss(model(*arguments, **named), target).backward()
        optimizer.step()


def test_a_vector_from_scalars_is_refused_with_the_reason():
    with pytest.raises(GdlError, match="forces `y` to zero: it turns"):
        build(TURNS + "input x: scalar[3]  output y: vector(S)")


def test_a_dot_product_is_learned():
    model = build(
        TURNS
        + MIRROR
        + "input u: vector(S)  input v: vector(S)  output y: scalar = local(u, v, width=16)"
    )

    def batch():
        u, v = randn(64, 3), randn(64, 3)
        return u, v, {}, (u * v).sum(1)

    fit(model, batch, F.mse_loss, 200)
    u, v, _, y = batch()
    assert F.mse_loss(model(u, v), y) < 0.02 * y.var()


def test_handedness():
    tetrahedron = points((0, 0, 0), (1, 0, 0), (0.2, 1.5, 0), (0.3, 0.4, 2))
    body = "stage h = local(within=radius(at, 4), width=8)  output y: {} = pool(local(h), over=a)"
    for moves, kind, sign in (
        (MIRROR, "scalar", 1),
        (MIRROR, "pseudoscalar(S)", -1),
        ("", "scalar", 0),
    ):
        model = build(CLOUD + moves + body.format(kind))
        y, mirrored = model(tetrahedron), model(tetrahedron * FLIP)
        assert y.abs() > 1e-7
        assert (mirrored - sign * y).abs() < 1e-12 if sign else (mirrored - y).abs() > 1e-7


@pytest.mark.parametrize("mirror", [False, True])
def test_a_chiral_task_is_learned_only_without_a_mirror(mirror):
    text = (SPECS / "handedness.gdl").read_text()
    text = text.replace("  input", "  symmetry mirror(world)\n  input", 1) if mirror else text
    torch.manual_seed(0)
    model = compile_text(text).model_class()().double()
    shape = points((0, 0, 0), (1, 0, 0), (0, 2, 0), (0, 0, 3))

    def batch():
        """Noisy copies of one shape, each with its mirror image."""
        right = shape + 0.1 * randn(8, 4, 3)
        both = torch.cat([right * FLIP, right]).view(-1, 3) @ rotation()
        return both, {"corners_batch": torch.arange(64) // 4}, torch.arange(16) // 8

    fit(model, batch, F.cross_entropy, 10 if mirror else 150)
    at, named, hands = batch()
    assert (model(at, **named).argmax(1) == hands).double().mean() == (0.5 if mirror else 1)


def test_without_a_mirror_four_momenta_have_a_handedness():
    model = build(
        "domain S = space(1, 3)  symmetry rotate(S)  symmetry boost(S)  input p: vector(S)[4]  "
        "output y: scalar = local(p, width=8)"
    )
    p = randn(3, 4, 4)
    assert (model(p) - model(p * p.new_tensor([1, 1, 1, -1]))).abs().min() > 1e-6


def test_a_derived_output_on_edges_reads_their_lengths():
    model, edges = (
        build(CLOUD + "domain e = edges(a)  output y: scalar on e"),
        torch.tensor([[0], [1]]),
    )
    assert model(points((0, 0, 0), (1, 0, 0)), edges) != model(points((0, 0, 0), (2, 0, 0)), edges)


def test_points_that_meet_no_other_get_a_warning():
    body = CLOUD + "input z: scalar on a  output y: scalar  "
    assert "hides where one point is" in compile_text(spec(body)).warnings[0].message
    assert not compile_text(spec(body + "locality all = everywhere(a)")).warnings


def test_ties_among_the_nearest_ignore_order_and_rotation():
    model = build(CLOUD + "output y: vector(S) on a = local(within=nearest(at, 3), width=8)")
    lattice = points(*((i, j, 0) for i, j in itertools.product(range(3), repeat=2)))
    order, turn = torch.randperm(9), rotation()
    assert model(lattice).abs().max() > 1e-3
    torch.testing.assert_close(
        model(lattice[order] @ turn), model(lattice)[order] @ turn, atol=1e-10, rtol=0
    )


def test_a_tie_in_a_maximum_of_vectors_is_averaged():
    model = build(
        TURNS + "domain a = set()  input v: vector(S) on a  "
        'output y: vector(S) = pool(v, over=a, by="max")'
    )
    turn = rotation()
    torch.testing.assert_close(
        model(points((1, 0, 0), (0, 1, 0)) @ turn), points(0.5, 0.5, 0) @ turn
    )


def test_every_point_within_the_radius_is_heard():
    model = build(CLOUD + "output y: scalar on a = local(within=radius(at, 5), depth=1, width=4)")
    jacobian = torch.autograd.functional.jacobian(model, torch.rand(40, 3, dtype=torch.float64))
    assert jacobian.any(2).sum() - 40 == 1560


def test_nothing_jumps_at_the_cutoff(potential):
    inside, outside = (run(potential, points((0, 0, 0), (r, 0, 0))) for r in (5 - 1e-5, 5 + 1e-5))
    assert (inside.energy - outside.energy).abs() < 1e-10 and inside.forces.abs().max() < 1e-6


def test_periodic_images(crystal):
    cell, atoms = 2 * torch.eye(3, dtype=torch.float64)[None], randn(2, 3)
    one = crystal(atoms[:1], cell)
    doubled = crystal(atoms[:1] + points((0, 0, 0), (2, 0, 0)), cell * points(2, 1, 1).T)
    torch.testing.assert_close(doubled.energy, 2 * one.energy)
    torch.testing.assert_close(doubled.stress, one.stress)
    assert (one.energy - crystal(atoms[:1], 0 * cell).energy).abs() > 1e-3
    torch.testing.assert_close(
        crystal(atoms + points((0, 0, 0), (6, 0, 0)), cell), crystal(atoms, cell)
    )


def test_forces_and_stress_are_finite_differences(crystal):
    cell, at, step = (
        3 * torch.eye(3, dtype=torch.float64)[None] + 0.4 * randn(1, 3, 3),
        randn(3, 3),
        1e-5,
    )
    with torch.no_grad():
        result, move, strain = crystal(at, cell), randn(3, 3), randn(3, 3)
        moved = [crystal(at + h * move, cell).energy for h in (step, -step)]
        strained = [
            crystal(at + h * at @ strain, cell + h * cell @ strain).energy for h in (step, -step)
        ]
    assert not result.force.requires_grad and torch.is_grad_enabled()
    slope = -(result.force * move).sum(), (result.stress * strain).sum() * cell.det().abs()
    for (after, before), expected in zip((moved, strained), slope, strict=True):
        assert ((after - before) / (2 * step)).item() == pytest.approx(expected.item(), rel=1e-6)


@pytest.mark.parametrize(
    "at",
    [
        points((0, 0, 0), (0, 0, 0), (1, 1, 0)),
        points((0, 0, 0), (0, 0, 1)),
        points(1, 2, 3),
        points(),
    ],
    ids=len,
)
def test_zero_lengths_give_finite_values_and_derivatives(potential, at):
    at = at.clone().requires_grad_()
    energy, forces = run(potential, at)
    gradients = torch.autograd.grad(
        energy.sum() + (forces - 1).square().sum(),
        [at, *potential.parameters()],
        materialize_grads=True,
    )
    assert all((each.abs() < 1e5).all() for each in (energy, forces, *gradients))


def test_far_from_the_origin_only_the_inputs_rounding_is_lost():
    model, far = example("potential"), (randn(6, 3) + 1000).float()
    exact = run(model, far.double() - 1000).forces
    assert (run(model.float(), far).forces - exact).abs().max() < 1e-4 * exact.abs().max()


def test_an_empty_sample_last_in_a_batch(potential):
    at, batch = randn(4, 3), torch.zeros(4, dtype=torch.int64)
    energies = run(potential, at, atoms_batch=batch, num_samples=2).energy
    torch.testing.assert_close(energies, F.pad(run(potential, at).energy, (0, 1)))


def test_constants_survive_float32():
    model, at, turn = example("potential").float().double(), randn(5, 3), rotation()
    forces = run(model, at).forces
    assert (run(model, at @ turn).forces - forces @ turn).abs().max() < 1e-13 * forces.abs().max()


def test_a_loss_on_forces_has_the_right_gradient():
    model = build(
        CLOUD + "domain e = edges(a)  output y: scalar on a = "
        "local(at, within=along(e), depth=1, width=4)  "
        "output pull: vector(S) on a = -gradient(y, at)"
    )
    at, edges = randn(3, 3), torch.tensor([[0, 1, 2, 0], [1, 2, 0, 2]])
    weights = dict(model.named_parameters())

    def loss(weights):
        return (
            torch.func.functional_call(model, weights, (at, edges), {"num_samples": 1})
            .pull.square()
            .sum()
        )

    eager = torch.autograd.grad(loss(weights), list(weights.values()), materialize_grads=True)
    moved = [
        loss({k: w + h * g for (k, w), g in zip(weights.items(), eager, strict=True)})
        for h in (1e-7, -1e-7)
    ]
    slope = sum(g.square().sum() for g in eager).item()
    assert ((moved[0] - moved[1]) / 2e-7).item() == pytest.approx(slope, rel=1e-4)


def test_dropout_has_one_mask_for_a_whole_vector():
    model = build(
        TURNS + "input v: vector(S)[2]  output y: vector(S) = local(v, dropout=0.5, width=8)"
    ).train()
    v, turn, results = randn(4, 2, 3) + points(5, 0, 0), rotation(), []
    for seed, x in ((1, v), (1, v @ turn), (2, v)):
        torch.manual_seed(seed)
        results.append(model(x))
    torch.testing.assert_close(results[0] @ turn, results[1])
    assert not torch.allclose(results[0], results[2])


def test_every_weight_of_a_potential_is_trained(potential):
    energy, forces = run(potential, randn(6, 3))
    gradients = torch.autograd.grad(
        energy.sum() + forces.square().sum(), list(potential.parameters())
    )
    assert all(each.any() for each in gradients)


@pytest.mark.parametrize(
    "body",
    [
        CLOUD
        + MIRROR
        + "output y: tensor(S, 3) on a = local(within=radius(at, 2), degree=3, width=4)",
        CLOUD + MIRROR + "input spin: pseudovector(S) on a  symmetry negate(spin, y)  "
        "output y: pseudovector(S) on a = local(spin, within=radius(at, 2), width=8)",
        CLOUD
        + "domain e = edges(a)  output y: point(S) on a = local(at, within=along(e), width=4)",
        CLOUD + "output y: vector(S) on a = "
        'local(within=radius(at, 2), width=4, message="attention")',
        CLOUD + 'output y: scalar on a = local(within=radius(at, 2), width=4, aggregate="max")',
        "domain S = space(1, 3)  symmetry boost(S)  domain a = set()  input p: vector(S) on a  "
        "output y: scalar on a = local(p, within=everywhere(a), width=4)  "
        "output slope: vector(S) on a = gradient(y, p)",
        "domain S = space(2)  symmetry translate(S)  symmetry rotate(S, order=4)  "
        "domain a = set()  input at: point(S) on a  "
        "output y: vector(S) on a = local(within=radius(at, 2), width=8)",
        "domain S = space(2)  symmetry flow(S, [[1, 0], [0, -1]])  input v: vector(S)[2]  "
        "output y: tensor(S, 2)",
    ],
)
def test_continuous_moves_combine_with_the_rest(body):
    compiled = compile_text(spec(body))
    report = check_model(compiled.blueprint, compiled.model_class(), resize=model_of)
    assert report.passed, report.render()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (CLOUD + "symmetry boost(S)  output y: scalar", "is Euclidean"),
        (
            CLOUD + "symmetry flow(S, [[1, 0, 0], [0, 1, 0], [0, 0, 1]])  "
            "output y: scalar on a = local(within=radius(at, 1))",
            "change distances",
        ),
        (CLOUD + "output y: scalar on a = linear(within=nearest(at, 2))", "not linear"),
        (
            CLOUD
            + "input c: vector(S)  output y: scalar on a = local(within=radius(at, 1, cell=c))",
            "3 lattice vectors",
        ),
        (CLOUD + "output y: vector(S) on a = local(at)", "to zero"),
        (CLOUD + ENERGY + "output y: scalar[3] on a = gradient(u, at)", "this is a vector"),
        (
            CLOUD + ENERGY + "input c: vector(S)[3]  output y: tensor(S, 2) = stress(u, at, c)",
            "cell=c",
        ),
        (CLOUD + "output y: vector(S) on a = gradient(at, at)", "only a `scalar`"),
        (TURNS + 'input v: vector(S)  output y: scalar = external("f", v)', "continuous group"),
        (
            TURNS + 'input v: vector(S)  output y: scalar = local(v, method="average")',
            "finite group",
        ),
        (
            TURNS + "symmetry translate(S, by=[1, 0, 0])  input at: point(S)  output y: scalar",
            "close to zero",
        ),
    ],
)
def test_what_cannot_be_exact_is_refused(body, message):
    with pytest.raises(GdlError, match=message):
        compile_text(spec(body))
