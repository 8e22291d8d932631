"""The check with the model on another device, which is simulated."""

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from gdldsl.check.symmetry import shrinking
from gdldsl.torch_internals import Watcher
from gdldsl.verify import check_model
from tests.check.symmetry.support import SET, DeepSet, spec

FAR = torch.device("meta")


class Remote(torch.Tensor):
    """Has real numbers, and says that it is on `FAR`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        like = {"strides": held.stride(), "dtype": held.dtype, "device": FAR}
        remote = cls._make_wrapper_subclass(cls, held.shape, **like)
        remote.held = held
        return remote

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise RuntimeError("used outside the simulation")


class Simulation(Watcher):
    """Refuses to mix devices, as CUDA does."""

    operations = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        is_far = any(isinstance(x, Remote) for x in tensors)
        mixes = is_far and any(x.ndim and not isinstance(x, Remote) for x in tensors)
        assert not mixes or func is torch.ops.aten.copy_.default, f"{func} mixes devices"
        self.operations += is_far
        if kwargs and kwargs.get("device"):
            is_far, kwargs = kwargs["device"] == FAR, kwargs | {"device": torch.device("cpu")}
        held, named = tree_map_only(Remote, lambda x: x.held, (args, kwargs or {}))
        result = func(*held, **named)
        if func._schema.is_mutable:
            return None if result is None else args[0]
        return tree_map_only(torch.Tensor, Remote, result) if is_far else result


class Pooled(DeepSet):
    def forward(self, x, items_batch, num_samples):
        return super().forward(x, items_batch=items_batch, num_samples=num_samples)


class Ordered(Pooled):
    def pool(self, h, batch, samples):
        return super().pool(h.cumsum(0), batch, samples)


@pytest.mark.filterwarnings("ignore:.*to a meta parameter")
@pytest.mark.parametrize("build", [Pooled, Ordered])
def test_the_report_is_that_of_the_cpu(build, monkeypatch):
    monkeypatch.setattr(shrinking, "TRIES", (4, 4))
    with Simulation() as simulation:
        far = check_model(spec(SET), build, thorough=True, device=FAR)
    assert simulation.operations
    assert far.passed == (build is Pooled)
    assert far.render() == check_model(spec(SET), build, thorough=True).render()
