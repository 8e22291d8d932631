"""Filters are held against a dense eigendecomposition, which the product never makes."""

import numpy as np
import pytest
import scipy.linalg
import torch

from gdldsl.runtime.spectral.response import filter_response, is_filter
from tests.support import build, randn, undirected

GRAPH = """
domain a = set()  domain e = edges(a)
input x: scalar[3] on a  input w: scalar on e  input m: scalar on a
"""
NORMALIZED, COMBINATORIAL = "weights=w", "weights=w, mass=m"
RATIONAL = 'filter="rational", degree=3'
FILTERS = [
    f"{NORMALIZED}, degree=5",
    f"{NORMALIZED}, {RATIONAL}",
    f"{COMBINATORIAL}, degree=4, bound=60",
    f"{COMBINATORIAL}, {RATIONAL}",
    f"{COMBINATORIAL}, {RATIONAL}, bound=10, iterations=400",
]


def filtering(options, operation="linear", more=", bias=false"):
    stage = f"{operation}(x, within=spectrum(e, {options}){more})"
    return build(f"{GRAPH} output y: scalar[2] on a = {stage}")


def graph(nodes=12, seed=0):
    """With a self-loop, a doubled edge and an isolated node."""
    torch.manual_seed(seed)
    pairs = [*torch.randint(nodes - 1, (2 * nodes, 2)).tolist(), [0, 0], [1, 2], [1, 2]]
    weights = 0.1 + torch.rand(len(pairs), dtype=torch.float64)
    mass = 0.5 + torch.rand(nodes, dtype=torch.float64)
    return {"x": randn(nodes, 3), "w": weights.repeat(2), "m": mass, "e": undirected(pairs)}


def eigenpairs(given, normalized):
    """The eigenvalues, and the maps from and to their coefficients."""
    nodes = len(given["x"])
    weights = np.zeros((nodes, nodes))
    np.add.at(weights, tuple(given["e"].numpy()), given["w"].numpy())
    degree = weights.sum(1)
    stiffness, mass = np.diag(degree) - weights, np.diag(given["m"].numpy())
    if normalized:
        root = np.linalg.pinv(np.diag(degree**0.5))
        stiffness, mass = root @ stiffness @ root, np.eye(nodes)
    values, vectors = scipy.linalg.eigh(stiffness, mass)
    return map(torch.from_numpy, (values, vectors, vectors.T @ mass))


def filters_of(model):
    return [module for module in model.modules() if is_filter(module)]


def apply(responses, vectors, inverse, x):
    return vectors @ torch.einsum("noi,ni->no", responses, inverse @ x)


@pytest.mark.parametrize("options", FILTERS)
def test_a_filter_is_its_function_of_the_eigenvalues(options):
    model, given = filtering(options), graph()
    values, *basis = eigenpairs(given, "mass" not in options)
    (module,) = filters_of(model)
    if "rational" in options:
        shifts = (module.bound or 1) * 100 ** -(torch.arange(0.5, 3).double() / 3)
        functions = torch.cat([values[:, None] ** 0, shifts / (values[:, None] + shifts)], 1)
    else:
        angles = (2 * values / module.bound - 1).clamp(-1, 1).acos()
        functions = (angles[:, None] * torch.arange(len(module.maps))).cos()
    responses = torch.einsum("nk,koi->noi", functions, torch.stack([m.weight for m in module.maps]))
    torch.testing.assert_close(filter_response(module, values), responses, rtol=0, atol=1e-12)
    expected = apply(responses, *basis, given["x"])
    torch.testing.assert_close(model(**given), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("options", FILTERS[:4])
def test_a_stack_is_filters_and_activations(options):
    model, given = filtering(options, "local", ', width=4, activation="relu"'), graph()
    values, *basis = eigenpairs(given, "mass" not in options)
    state = model.y.embed_x(given["x"])
    for module in filters_of(model):
        state = apply(filter_response(module, values), *basis, state).relu()
    torch.testing.assert_close(model(**given), model.y.head(state), rtol=0, atol=1e-10)


@pytest.mark.parametrize("options", FILTERS[:4])
def test_first_and_second_derivatives_match_finite_differences(options):
    model, given = filtering(options), graph(5)
    model.y.filter_x.requires_grad_(False)
    name, parameter = next(reversed(dict(model.named_parameters()).items()))
    name, parameter = ("y.filter_x.poles", randn(3)) if "rational" in options else (name, parameter)
    leaves = given["x"], parameter, given["w"].chunk(2)[0], given["m"]

    def run(x, parameter, half=leaves[2], m=leaves[3]):
        fields = given | {"x": x, "w": half.repeat(2), "m": m}
        return torch.func.functional_call(model, {name: parameter}, (), fields)

    for count in (2, 4):  # with fixed weights and masses, the tuned kernels run
        inputs = [each.clone().requires_grad_() for each in leaves[:count]]
        assert torch.autograd.gradcheck(run, inputs, fast_mode=True)
        assert torch.autograd.gradgradcheck(run, inputs, fast_mode=True)


def test_a_solve_compiles_with_its_gradient_into_one_graph_for_all_sizes():
    model = filtering(FILTERS[3])
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for nodes, stance in ((12, "default"), (19, "fail_on_recompile")):
        with torch.compiler.set_stance(stance):
            results = [each(**graph(nodes)) for each in (compiled, model)]
        gradients = [torch.autograd.grad(y.sin().sum(), model.parameters()) for y in results]
        torch.testing.assert_close(*zip(results, gradients, strict=True))


@pytest.mark.parametrize("options", FILTERS)
def test_a_sample_ignores_a_much_stiffer_one_in_its_batch(options):
    model, first, second = filtering(options), graph(), graph(30, seed=1)
    stiffness = 1 if "bound=60" in options else 1e3  # a polynomial refuses graphs past its bound
    second |= {"w": second["w"] * stiffness, "x": second["x"] * 1e6, "e": second["e"] + 12}
    both = {name: torch.cat([first[name], second[name]], -(name == "e")) for name in first}
    found = model(**both, a_batch=(torch.arange(42) >= 12).long())[:12]
    torch.testing.assert_close(found, model(**first), rtol=0, atol=1e-13)


def test_float32_solves_reach_their_precision_for_tiny_and_huge_signals():
    model, given = filtering(FILTERS[3]), graph(200)
    expected = model(**given)
    single = {name: x if name == "e" else x.float() for name, x in given.items()}
    for size in (1e-25, 1, 1e25):
        found = model.float()(**single | {"x": single["x"] * size}).double() / size
        assert (found - expected).abs().max() < 2e-5 * expected.abs().max()


@pytest.mark.parametrize("options", FILTERS[2:4])
def test_weights_and_masses_edited_in_place_are_noticed(options):
    model, given = filtering(options), graph()
    with torch.inference_mode():
        model(**given)
    model(**given).sum().backward()
    for name in ("w", "m"):
        before = model(**given)
        given[name] *= 1.5
        assert torch.equal(model(**given), filtering(options)(**given))
        assert not torch.allclose(model(**given), before)


@pytest.mark.parametrize(
    ("name", "row", "value", "message"),
    [
        ("w", 3, -1.0, "w: .* 0 or more, got -1 in row 3"),
        ("w", 3, torch.nan, "w: .*finite"),
        ("m", 2, 0.0, "m: .* above 0, got 0 in row 2"),
        ("w", -1, 7.0, "e: .*undirected.* 1 -> 2 weighs"),
        ("e", (0, -1), 11, "e: .*undirected"),
    ],
)
def test_what_has_no_real_spectrum_is_refused(name, row, value, message):
    model, given = filtering(FILTERS[3]), graph()
    model(**given)
    given[name][row] = value
    with pytest.raises(ValueError, match=message):
        model(**given)


def test_a_coarsened_field_is_filtered_on_the_coarse_graph():
    nested = GRAPH.replace("a = set()", "p = set() domain a = set(within=p)")
    where = f"spectrum(e, {FILTERS[3]})"
    coarse = build(
        f"{nested} output y: scalar[2] on p = linear(coarsen(x, to=p), within={where}, bias=false)"
    )
    given, owners = graph(), torch.arange(12) // 3
    by_hand = {"x": given["x"].view(4, 3, 3).mean(1), "m": given["m"].view(4, 3).sum(1)}
    expected = filtering(FILTERS[3])(**given | by_hand | {"e": owners[given["e"]]})
    found = coarse(**given, a_batch=owners, p_batch=torch.zeros(5, dtype=torch.int64))
    torch.testing.assert_close(found[:4], expected)
    assert not found[4].any()  # a parent without elements


def test_a_solve_holds_on_a_long_path_of_very_uneven_weights_and_masses():
    """Here an eigendecomposition is itself too rough, so the reference is a dense solve."""
    model, edges = filtering(FILTERS[3]), undirected([[i, i + 1] for i in range(399)])
    w, m, x = (3 * randn(399)).exp().repeat(2), (3 * randn(400)).exp(), randn(400, 3)
    weights = torch.zeros(400, 400, dtype=torch.float64).index_put_(tuple(edges), w)
    (module,), stiffness = filters_of(model), weights.sum(1).diag() - weights
    solved = (
        torch.linalg.solve(stiffness + (s * m).diag(), s * m[:, None] * x) for s in module.shifts(m)
    )
    expected = sum(each(y) for each, y in zip(module.maps, [x, *solved], strict=True))
    torch.testing.assert_close(model(x, w, m, edges), expected, rtol=0, atol=1e-9)
