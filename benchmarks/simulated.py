"""A device that computes on the CPU, under the rules of CUDA that the CPU would let pass.

It refuses an operation on tensors of two devices and, on request, any that would make the host
wait. Its autocast is CUDA's. Unlike the meta device it has values, so searches, solves and whole
runs work on it. It says nothing of CUDA's own kernels, or of speed. Importing this registers it for
the whole process.
"""

import re
from functools import partial
from pathlib import Path

import torch
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map_only

from gdldsl.training.devices import WITHOUT_FLOAT64

NAME = "simulated"
aten = torch.ops.aten
# These get no tensor to dispatch on.
MAKERS = ("empty.memory_format", "empty_strided", "eye", "eye.m")
MAKERS += ("arange", "arange.start", "arange.start_step")
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
# These read a status, or a size, although torch does not tag them so.
WAITING = (aten._linalg_check_errors, aten._linalg_eigh, aten._linalg_svd, aten.masked_select)
WAITING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Backend(backend_registration._DummyBackendModule):
    """What `torch.get_device_module` gives, with the names of `torch.cuda`."""

    mode = "default"
    has_float64 = True

    def set_sync_debug_mode(self, mode):
        self.mode = mode

    def get_sync_debug_mode(self):
        return self.mode

    def get_amp_supported_dtype(self):
        return [torch.bfloat16]

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)

    def synchronize(self, device=None):
        _wait("synchronize")


BACKEND = Backend()
backend_registration._setup_privateuseone_for_python_backend(NAME, BACKEND)
torch.autograd.set_multithreading_enabled(False)  # the device's own thread would outlive Python
DEVICE = torch.device(NAME, 0)


def set_float64(is_there):
    """Without it, the device raises what MPS does, and gdlc treats it as it treats MPS."""
    BACKEND.has_float64 = is_there
    (WITHOUT_FLOAT64.discard if is_there else WITHOUT_FLOAT64.add)(NAME)


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        if values.dtype == torch.float64 and not BACKEND.has_float64:
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        layout = values.shape, values.stride(), values.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=DEVICE)
        tensor.on_host = values
        return tensor

    def __repr__(self):
        return f"OnDevice({self.on_host})"

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _run(operation, *args, **kwargs or {})


def _wait(cause):
    if BACKEND.mode == "error":
        raise RuntimeError(f"called a synchronizing operation: {cause}")


def _is_here(x):
    return x.device.type == NAME


def _check(operation, args, kwargs, stays):
    kind, tensors = operation.overloadpacket, _tensors(args, kwargs)
    if kind in (aten._to_copy, aten.copy_):
        is_copy = kind is aten.copy_
        source, lands = (args[1], _is_here(args[0])) if is_copy else (args[0], stays)
        is_queued = lands and (kwargs.get("non_blocking") or args[2:] == (True,))
        if torch.is_tensor(source) and _is_here(source) != lands and not is_queued:
            _wait(f"a copy {'to' if lands else 'from'} the device")
        return
    if kind in INDEXING and _is_here(args[0]):
        indices, tensors = _tensors(args[1]), _tensors(args[0], args[2:])
        if any(index.dtype == torch.bool or not _is_here(index) for index in indices):
            _wait("a mask, or a tensor of the host, as an index")
    elif kind in WAITING or (WAITING_TAGS & {*operation.tags} and "output_size" not in kwargs):
        _wait(operation)
    if any(map(_is_here, tensors)) and any(x.dim() and not _is_here(x) for x in tensors):
        raise RuntimeError(f"{operation} got tensors of both the host and the device")


def _tensors(*trees):
    return [leaf for leaf in tree_leaves(trees) if torch.is_tensor(leaf)]


def _run(operation, *args, **kwargs):
    stays = torch.device(kwargs.get("device") or DEVICE).type == NAME
    _check(operation, args, kwargs, stays)
    if "device" in kwargs:
        kwargs["device"] = "cpu"
    given = {id(getattr(x, "on_host", x)): x for x in _tensors(args, kwargs)}
    args, kwargs = tree_map_only(OnDevice, lambda x: x.on_host, (args, kwargs))
    result = operation(*args, **kwargs)

    def placed(values):
        if operation._schema.is_mutable and id(values) in given:
            return given[id(values)]
        return OnDevice(values) if stays else values

    return tree_map_only(torch.Tensor, placed, result)


def _copy(source, target, non_blocking=False):
    return _run(aten.copy_.default, target, source, non_blocking)


def _autocast(rule, operation, *args, **kwargs):
    def is_cast(x):
        return _is_here(x) and x.is_floating_point() and x.dtype != torch.float64

    is_narrow = all(x.dtype == torch.bfloat16 for x in filter(is_cast, _tensors(args, kwargs)))
    stays_narrow = rule == "LOWER_PRECISION_FP" or (rule == "PROMOTE" and is_narrow)
    dtype = torch.bfloat16 if stays_narrow else torch.float32
    with torch.autocast(NAME, enabled=False):
        if not kwargs.get("dtype"):
            args, kwargs = tree_map_only(
                torch.Tensor, lambda x: x.to(dtype) if is_cast(x) else x, (args, kwargs)
            )
        return operation(*args, **kwargs)


def _register(name, kernel, key):
    packet, _, overload = name.partition(".")
    operation = getattr(getattr(aten, packet), overload or "default")
    LIBRARY.impl(name, partial(kernel, operation), key)


LIBRARY, FALLBACKS = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
LIBRARY.impl("_copy_from", _copy, "PrivateUse1")  # within `torch.tensor`
for maker in MAKERS:
    _register(maker, _run, "PrivateUse1")

# CUDA casts other operations than the CPU does. Its lists are in a header that torch ships.
FALLBACKS.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
HEADER = Path(torch.__file__).with_name("include") / "ATen" / "autocast_mode.h"
for rule in ("LOWER_PRECISION_FP", "FP32", "FP32_SET_OPT_DTYPE", "PROMOTE"):
    listed = HEADER.read_text().split(f"#define AT_FORALL_{rule}(_)")[1].split("\n\n")[0]
    for entry in re.findall(r"_\((.*)\)", listed):
        _register(entry.replace(", ", "."), partial(_autocast, rule), "AutocastPrivateUse1")
