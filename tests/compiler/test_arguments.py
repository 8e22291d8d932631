"""The generated `forward`: its layout, and what it refuses."""

import inspect

import pytest
import torch

from tests.support import build, randn

GRAPH = """
    domain a = set()  domain e = edges(a)
    input x: scalar[2] on a  input kind: category(3) on e  input heat: scalar
    locality near = along(e)
    output y: scalar
"""


def arguments():
    return {
        "x": randn(4, 2),
        "kind": torch.tensor([0, 2]),
        "heat": randn(2),
        "e": torch.tensor([[0, 2], [1, 3]]),
        "a_batch": torch.tensor([0, 0, 1, 1]),
    }


def test_signature():
    found = inspect.signature(build(GRAPH).forward).parameters
    assert list(found) == ["x", "kind", "heat", "e", "a_batch", "num_samples"]
    assert [p.kind is p.KEYWORD_ONLY for p in found.values()] == [False] * 4 + [True] * 2


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("x", randn(4, 3)),
        ("x", randn(4, 2).float()),
        ("x", [[0.0, 1.0]] * 4),
        ("kind", torch.tensor([0, 3])),
        ("kind", torch.tensor([0, -1])),
        ("kind", torch.tensor([0, 1, 2])),
        ("kind", torch.tensor([0.0, 1.0])),
        ("heat", randn(2, 1)),
        ("heat", randn(())),
        ("e", torch.tensor([[0, 2], [1, 4]])),
        ("e", torch.tensor([[0, 2], [1, 3]], dtype=torch.int32)),
        ("e", torch.tensor([[0, 2], [1, 0]])),
        ("a_batch", torch.tensor([0, 0, 1])),
        ("a_batch", torch.tensor([0, 0, 2, 2])),
        ("a_batch", None),
    ],
)
def test_a_wrong_argument_is_named(field, value):
    model = build(GRAPH)
    assert model(**arguments()).shape == (2,)
    with pytest.raises(ValueError, match=rf"^{field}\b"):
        model(**arguments() | {field: value})


def test_batch_is_required_where_no_input_gives_the_size():
    model = build(
        "domain a = set()  domain e = edges(a)  output y: scalar on a = local(within=along(e))"
    )
    edges = torch.tensor([[0], [1]])
    assert model(edges, a_batch=torch.zeros(3, dtype=torch.int64)).shape == (3,)
    with pytest.raises(ValueError, match="a_batch is required"):
        model(edges)


def test_layout_is_rows_labels_channels_components_grid():
    body = """
        domain z = labels(2)  domain b = labels(3)  domain G = grid(4, 5)  domain S = space(2)
        input x: vector(S)[6] on z, G, b
        output same: vector(S)[6] on b, z, G = -x
        output logits: category(7)[2] on z, G = linear(x)
        output cell: category(G, extra=["pass"]) = local(pool(x, over=[z, b]), width=4)
    """
    x = randn(1, 2, 3, 6, 2, 4, 5)
    result = build(body)(x)
    assert torch.equal(result.same, -x.transpose(1, 2))
    assert result.logits.shape == (1, 2, 2, 7, 4, 5)
    assert result.cell.shape == (1, 21)


def test_masked_classes_get_the_lowest_logit():
    body = """
        domain G = grid(2, 2)  symmetry rotate(G)
        input x: scalar on G  input legal: scalar on G
        output move: category(G, extra=["pass"], mask=legal) = local(x)
    """
    logits = build(body)(randn(1, 2, 2), torch.tensor([[[1.0, 0.0], [2.0, 1.0]]]).double())
    assert (logits[0] == torch.finfo(torch.float64).min).tolist() == [
        False,
        True,
        False,
        False,
        False,
    ]


def test_runs_on_a_device_whose_values_cannot_be_read():
    model = build(GRAPH).to("meta")
    result = model(**{name: value.to("meta") for name, value in arguments().items()}, num_samples=2)
    result.sum().backward()
    assert all(p.grad is not None for p in model.parameters())


def test_an_edited_graph_is_never_stale():
    model, given = build(GRAPH), arguments()
    before = model(**given)
    given["e"][:, 0] = torch.tensor([1, 0])
    assert torch.equal(model(**given), build(GRAPH)(**given))
    assert not torch.equal(model(**given), before)
