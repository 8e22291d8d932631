"""Whatever is done to a model after its kernel has run, it computes what the plain module does."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize, prune

from gdldsl.compiler import compile_text
from gdldsl.kernels import paths
from gdldsl.kernels.rowwise import methods
from tests.kernels.support import class_of
from tests.support import spec

CODE = compile_text(
    spec("""domain l = labels(2)  symmetry cycle(l, [0, 1])  input x: scalar on l
    output y: scalar on l = local(x, within=everywhere(l), depth=1, width=4)""")
).code
X = torch.tensor([[1.0, -2.0], [0.5, 3.0], [0.0, 1.0]])


def ran_fused(model, x=X):
    with paths.recorded() as taken, torch.no_grad():
        model(x)
    return taken[0].by == "generated"


def built(kernels):
    torch.manual_seed(0)
    return class_of(CODE, "M", kernels)().eval()


@pytest.fixture
def models():
    model = built(kernels=True)
    assert ran_fused(model)
    return model, built(kernels=False)


class Tripled(nn.Module):
    def forward(self, x):
        return 3 * x


def layer(model):
    return model.y.layers[0]


def edit_data(model, _):
    layer(model).out.weight.data.mul_(3)


def swap_data(model, _):
    weight = layer(model).out.weight
    weight.data = weight.data.mT


def replace_parameter(model, _):
    layer(model).out.weight = nn.Parameter(3 * layer(model).out.weight)


def make_parameter_an_attribute(model, _):
    out = layer(model).out
    weight = 3 * out.weight.detach()
    del out.weight
    out.weight = weight


def replace_table(model, _):
    basis = layer(model).across.tying.basis
    basis.places = 1 - basis.places


def load_new_buffer(model, _):
    model.load_state_dict(model.state_dict() | {"y.standardize_x.remainder": torch.ones(1, 1)})


def hook(model, _):
    layer(model).across.tying.register_forward_hook(lambda _, __, matrix: 3 * matrix)


def hook_all(model, request):
    out = layer(model).out
    triple = lambda module, _, y: 3 * y if module is out else y  # noqa: E731
    request.addfinalizer(nn.modules.module.register_module_forward_hook(triple).remove)


def prune_half(model, _):
    prune.l1_unstructured(layer(model).out, "weight", 0.5)


def add_parametrization(model, _):
    parametrize.register_parametrization(layer(model).out, "weight", Tripled())


def wrap(model, _):
    layer(model).out = nn.Sequential(layer(model).out, Tripled())


def append_layer(model, _):
    model.y.layers.append(copy.deepcopy(layer(model)))


def patch_forward(model, _):
    layer(model).out.forward = torch.tanh


def patch_method(model, _):
    layer(model).across.with_bias = torch.tanh


def patch_class(model, request):
    request.getfixturevalue("monkeypatch").setattr(type(layer(model)), "forward", Tripled.forward)


def swap_class(model, _):
    layer(model).__class__ = Tripled


@pytest.mark.parametrize(
    ("alter", "stays_fused"),
    [
        *[(each, True) for each in (edit_data, swap_data, replace_parameter, replace_table)],
        *[(each, True) for each in (load_new_buffer, append_layer)],
        *[(each, False) for each in (make_parameter_an_attribute, hook, hook_all, prune_half)],
        *[(each, False) for each in (add_parametrization, wrap, patch_forward, patch_method)],
        *[(each, False) for each in (patch_class, swap_class)],
    ],
)
@torch.no_grad()
def test_a_change_takes_effect(models, alter, stays_fused, request):
    model, plain = models
    before = plain(X)
    for each in models:
        alter(each, request)
    assert not torch.allclose(plain(X), before)
    torch.testing.assert_close(model(X), plain(X))
    assert ran_fused(model) == stays_fused


def test_the_kernel_returns_when_a_hook_goes(models):
    with layer(models[0]).register_forward_hook(lambda *_: None):
        assert [ran_fused(models[0]) for _ in range(2)] == [False, False]
    assert ran_fused(models[0])


@torch.no_grad()
def test_dtypes_may_change(models):
    for dtype, given in [(torch.float32, torch.float64), *[(torch.float64,) * 2] * 2]:
        torch.testing.assert_close(*(each.to(dtype)(X.to(given)) for each in models))
    assert ran_fused(models[0], X.double())
    with pytest.raises(ValueError, match=r"x: expected torch\.float64, as the model has"):
        models[0](X)


@torch.no_grad()
def test_a_weight_of_another_shape_is_refused(models):
    weight = layer(models[0]).out.weight
    weight.data = weight.data[..., :1].clone()
    with pytest.raises(RuntimeError):
        models[0](X)


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (X[:, :1], {}),
        (X[0], {}),
        (X[0, 0], {}),
        (X.long(), {}),
        (None, {}),
        (X, {"num_samples": 4}),
    ],
)
def test_bad_input_gets_the_plain_error(models, x, options):
    messages = []
    for model in models:
        with pytest.raises(ValueError, match="x: expected") as error:
            model(x, **options)
        messages.append(str(error.value))
    assert messages[0] == messages[1]


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model(X[:0]),
        lambda model: model(x=X.T.contiguous().T, num_samples=3),
        lambda model: torch.autocast("cpu")(model)(X),
        lambda model: torch.inference_mode()(model)(X),
        lambda model: torch.func.jacrev(model)(X),
        lambda model: torch.func.functional_call(
            model, {name: 2 * x for name, x in model.named_parameters()}, X
        ),
        lambda model: torch.export.export(model, (X,)).module()(X),
    ],
    ids=["no rows", "keywords", "autocast", "inference", "transform", "functional", "export"],
)
def test_each_way_to_call_gives_the_same(models, call):
    torch.testing.assert_close(*map(call, models))
    torch.testing.assert_close(*(model(X) for model in models))


def test_results_and_data_may_be_edited_before_the_pass_back(models):
    for model in models:
        data = X.numpy().copy()
        y = model(torch.from_numpy(data))
        data[:] = 7
        y.mul_(2).sum().backward()
    torch.testing.assert_close(*([x.grad for x in model.parameters()] for model in models))


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@torch.no_grad()
def test_a_copy_has_its_own_weights_and_the_same_trace(models, copied, monkeypatch):
    monkeypatch.delattr(methods, "traced")
    twin, plain = map(copied, models)
    for each in (twin, plain):
        edit_data(each, None)
    assert ran_fused(twin)
    torch.testing.assert_close(twin(X), plain(X))
    assert b"gdldsl.kernels" not in pickle.dumps(twin)


@torch.no_grad()
def test_a_replica_reads_its_own_members(models):
    """As `nn.DataParallel` makes them: a shallow copy, which is given other submodules."""
    replica, other = copy.copy(models[0]), copy.deepcopy(models[1])
    edit_data(other, None)
    vars(replica)["_modules"] = vars(replica)["_modules"] | {"y": other.y}
    torch.testing.assert_close(replica(X), other(X))


def test_a_model_is_freed_at_once():
    model = built(kernels=True)
    assert ran_fused(model)
    gc.disable()
    try:
        weight = weakref.ref(next(model.parameters()))
        del model
        assert weight() is None
    finally:
        gc.enable()


def test_threads_share_a_model():
    model, plain = built(kernels=True), built(kernels=False)
    batches = [torch.randn(rows, 2) for rows in range(1, 25)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(torch.no_grad()(model), batches))
    torch.testing.assert_close(found, list(map(plain, batches)))
