"""Features in combinations that no example has, against facts from outside the compiler."""

import math

import pytest
import torch
from torch.autograd.functional import jacobian

from gdldsl import GdlError
from gdldsl.compiler import compile_text, model_of
from gdldsl.verify import check_model
from tests.support import build, parameters, randn, spec, undirected

SLIDING = "domain S = space(2)  symmetry translate(S)  symmetry rotate(S, order=4)\n"
AGENTS = SLIDING + "domain a = set()  domain e = edges(a)  domain L = labels(3)\n"
PATH = undirected([(0, 1), (1, 2)])


def assert_exact(body):
    compiled = compile_text(spec(body))
    report = check_model(compiled.blueprint, compiled.model_class(), resize=model_of)
    assert report.passed, report.render()


def without_weights(model):
    for each in model.parameters():
        each.detach().zero_()
    return model


@pytest.mark.parametrize(
    ("given", "shape", "wanted", "start"),
    [
        ("point(S) on a", (3, 2), "point(S)[4] on a", lambda x: x[:, None].expand(3, 4, 2)),
        ("point(S)[4] on a", (3, 4, 2), "point(S) on a", lambda x: x.mean(1)),
        ("point(S) on a", (3, 2), "point(S) on a, L", lambda x: x[:, None].expand(3, 3, 2)),
        (
            "point(S) on a, L, L",
            (3, 3, 3, 2),
            "point(S) on a, L",
            lambda x: x.mean((1, 2))[:, None],
        ),
        (
            "point(S) on a, L",
            (3, 3, 2),
            "point(S) on a, L, L",
            lambda x: (x[:, None] + x[:, :, None]) / 2,
        ),
        ("point(S) on a", (3, 2), "point(S) on e", lambda x: x[PATH].mean(0)),
        ("point(S)", (1, 2), "point(S) on a", lambda x: x.expand(3, 2)),
    ],
)
def test_a_point_starts_from_the_centre_of_the_nearest_input_points(given, shape, wanted, start):
    fields = f"input x: {given}  input v: vector(S) on a  output y: {wanted}"
    model, x = without_weights(build(AGENTS + fields + " locality n = along(e)")), randn(*shape)
    found = model(x, randn(3, 2), PATH)
    torch.testing.assert_close(found, start(x).expand_as(found))


def test_points_of_other_shapes_than_the_input_move_with_it():
    assert_exact(
        SLIDING
        + "domain p = set()  domain a = set(within=p)  domain L = labels(2)  symmetry shift(L)"
        " input x: point(S)[2] on p  input z: scalar on a, L"
        " output y: point(S)[3] on a, L = local(x, z, width=8)"
    )


def test_a_set_gives_the_sample_no_point_to_start_from():
    with pytest.raises(GdlError, match="the set may be empty"):
        build(AGENTS + "input x: point(S) on a  locality n = along(e)  output y: point(S)")


def test_a_sum_repeats_a_term_that_is_on_fewer_domains():
    model = build("""
      domain a = set()  domain L = labels(4)  domain G = grid(dims=1)
      input x: scalar on a, L, G  input level: scalar on L  input offset: scalar
      output y: scalar on a, L, G = offset + x - pool(x, over=G, by="mean") + 2 * level
    """)
    x, level, offset = randn(3, 4, 5), randn(1, 4), randn(1)
    expected = offset + x - x.mean(2, keepdim=True) + 2 * level[..., None]
    torch.testing.assert_close(model(x, level, offset), expected)


def test_a_sum_does_not_guess_at_which_label_of_a_pair_a_term_lies():
    with pytest.raises(GdlError, match="cannot add fields on"):
        build("""
          domain L = labels(3)  input x: scalar on L, L  input z: scalar on L
          stage s = x + z  output y: scalar on L, L = s
        """)


def test_scalars_are_added_to_a_state_that_also_has_vectors():
    body = """
      domain S = space(3)  symmetry rotate(S)  input x: scalar  input v: vector(S)
      stage plain = local(x, width=4)
      stage full = local(x, v, width=4, depth=1)
      stage both = plain - 2 * full
      output y: vector(S) = local(both, width=4, depth=1)
    """
    model, seen = build(body), []
    for stage in (model.plain, model.full):
        stage.register_forward_hook(lambda _, __, result: seen.append(result))
    model.y.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    model(randn(2), randn(2, 3))
    plain, full, both = seen
    torch.testing.assert_close(both, torch.nn.functional.pad(plain, (0, 12)) - 2 * full)
    assert_exact(body)


@pytest.mark.parametrize("options", ["", ', message="attention"', ', aggregate="max"'])
def test_an_average_over_a_finite_group_takes_searched_neighbours(options):
    stage = f'local(within=radius(at, 2), method="average", depth=1, width=4{options})'
    assert_exact(
        SLIDING + f"domain a = set()  input at: point(S) on a  output y: vector(S) on a = {stage}"
    )


def test_a_linear_filter_treats_each_cell_of_a_grid_alone():
    model = build("""
      domain a = set()  domain e = edges(a)  domain G = grid(dims=1)  domain L = labels(2)
      symmetry shift(G)  input x: scalar on a, L, G
      output y: scalar on a, L, G = linear(x, within=spectrum(e, degree=2), bias=false)
    """)
    assert parameters(model) == 3 * 2  # for each function of the Laplacian and each label
    x = randn(3, 2, 4)
    alone = torch.cat([model(column, PATH) for column in x.split(1, -1)], -1)
    torch.testing.assert_close(model(x, PATH), alone)


def test_a_cap_holds_for_the_logits_of_cells_and_of_an_extra_class():
    model = build("""
      domain G = grid(3, 3)  symmetry mirror(G)  input x: scalar on G
      output y: category(G, extra=["none"]) = local(x, within=window(G, 3), lipschitz=2, width=4)
    """)
    optimizer, x = torch.optim.Adam(model.parameters(), 0.3), randn(1, 3, 3)
    for _ in range(30):
        slope = torch.linalg.matrix_norm(jacobian(model, x, create_graph=True).reshape(10, 9), 2)
        assert slope <= 2
        optimizer.zero_grad()
        (-slope).backward()
        optimizer.step()
    assert slope > 0.2


def test_a_state_of_one_channel_still_gives_logits_that_vary():
    model = build(SLIDING + "input v: vector(S)  output y: category(3) = local(v, width=4)")
    assert model(randn(8, 2)).std(0).min() > 1e-6


def test_a_gradient_by_a_point_that_translations_hide_is_refused():
    with pytest.raises(GdlError, match="`translate` hides where one point is"):
        compile_text(
            spec(
                SLIDING + "input x: scalar  input at: point(S)  output e: scalar"
                " output force: vector(S) = gradient(e, at)"
            )
        )


@pytest.mark.parametrize(("size", "name", "share"), [(54, "S54", 1), (53, "A53", 2)])
def test_a_shift_and_a_three_cycle_give_all_even_permutations(size, name, share):
    group = compile_text(
        spec(
            f"domain L = labels({size})  symmetry shift(L)  symmetry cycle(L, [0, 1, 2])"
            " input x: scalar on L  output y: scalar"
        )
    ).group
    assert group == f"{name}, of order {math.factorial(size) // share:,}"


def test_a_locality_cannot_bring_in_a_grid_whose_size_nothing_gives():
    with pytest.raises(GdlError, match="nothing gives its size"):
        build("""
          domain G = grid(dims=1)  input x: scalar
          output y: scalar = pool(local(x, within=window(G, 3)), over=G)
        """)


@pytest.mark.parametrize(
    ("domain", "largest", "given"),
    [
        ("set()", 'pool(x, over=D, by="max")', [0.1 + 0.2, 0.3, 0.0, 0.2]),
        ("labels(4)", 'pool(x, over=D, by="max")', [[0.1 + 0.2, 0.3, 0.0, 0.2]]),
        ("grid(4)", 'pool(coarsen(x, by=4, aggregate="max"), over=D)', [[0.3, 0.3, 0.0, 0.2]]),
    ],
)
def test_ties_share_the_derivative_of_a_maximum_whatever_their_rounding(domain, largest, given):
    model = build(
        f"domain D = {domain}  input x: scalar on D  output top: scalar = linear({largest})"
        " output slope: scalar on D = gradient(top, x)"
    )
    slope = model(torch.tensor(given, dtype=torch.float64)).slope.flatten()
    assert (slope / slope.sum()).tolist() == pytest.approx([0.5, 0.5, 0, 0])


def test_a_derivative_reaches_twice_as_far_on_a_shifted_grid():
    assert_exact(
        "domain G = grid(dims=1)  symmetry shift(G)  input x: scalar on G"
        " output energy: scalar on G = local(x, within=window(G, 5), depth=1, width=4)"
        " output slope: scalar on G = gradient(energy, x)"
    )


def test_a_kernel_of_one_channel_mixes_labels_on_a_grid_that_turns_approximately():
    assert_exact(
        "domain L = labels(3)  domain G = grid(4, 4, wrap=true)  symmetry permute(L)"
        " symmetry shift(G)  symmetry approx(rotate(G, order=8))  input x: scalar[2] on L, G"
        " output y: scalar[2] on L, G = local(x, within=window(G, 3), width=6, depth=1)"
    )
