"""The symmetry error in the number formats that models are trained and served in."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from gdldsl.check import measures
from gdldsl.check.audit.findings import Precision
from gdldsl.check.audit.probe import Probe
from gdldsl.check.harness.cases import compared
from gdldsl.check.harness.model_under_test import CallFailed, ModelUnderTest, Outputs
from gdldsl.check.samples.actions import Action
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.generators import generators_and_product
from gdldsl.tensor_cores import float32_arithmetic
from gdldsl.torch_internals import Watcher

# The positions of the two factors of each product that tensor cores take.
FACTORS = {"mm": (0, 1), "bmm": (0, 1), "addmm": (1, 2), "baddbmm": (1, 2), "convolution": (0, 1)}


def to_tf32(values: Tensor) -> Tensor:
    """Rounds float32 to the nearest number with 10 of its 23 bits after the point."""
    if values.dtype != torch.float32 or values.layout != torch.strided:
        return values
    return ((values.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


class EmulatedTf32(Watcher):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        factors = FACTORS.get(func.overloadpacket.__name__.removesuffix("_"), ())
        rounded = (to_tf32(value) if i in factors else value for i, value in enumerate(args))
        return func(*rounded, **(kwargs or {}))


def symmetry_errors(probe: Probe, device: torch.device) -> Iterator[Precision]:
    """With the same weights, inputs and moves in each format. It uses the probe's module up."""
    batch = probe.draw(2)
    actions = generators_and_product(batch)
    is_cuda = device.type == "cuda"
    formats: dict[str, AbstractContextManager[object]] = {
        "float32": float32_arithmetic(),
        "TF32" if is_cuda else "TF32 (emulated)": float32_arithmetic(tf32=True)
        if is_cuda
        else EmulatedTf32(),
        "bfloat16 (autocast)": torch.autocast(device.type, torch.bfloat16),
    }
    module = probe.module.float().to(device).eval()
    images = [action.on_batch(batch) for action in actions]
    for name, context in formats.items():
        if not actions:
            yield Precision(name, str(device), None, "no declared move holds without a canvas")
            continue
        model = ModelUnderTest(probe.declared, module, device, torch.float32)
        model.cost, model.budget = probe.model.cost, probe.model.budget
        try:
            with context:
                before, *after = map(model, (batch, *images))
        except CallFailed as failure:
            yield Precision(name, str(device), None, str(failure))
            continue
        if model.is_promoted:
            yield Precision(name, str(device), None, "the module does not run in this format")
            continue
        if any(measures.non_finite(before[o.name], o.typed).any() for o in batch.blueprint.outputs):
            yield Precision(name, str(device), None, "the outputs are not finite")
            continue
        errors = [
            (_error(batch, action, before, found), action.name)
            for action, found in zip(actions, after, strict=True)
        ]
        error, move = max(errors, key=lambda case: case[0])
        yield Precision(name, str(device), error, f"worst under {move}" if error else "exact")


def _error(batch: Batch, action: Action, before: Outputs, after: Outputs) -> float:
    errors = []
    for output in batch.blueprint.outputs:
        pair = compared(batch, action, output, before[output.name], after[output.name])
        errors.append(measures.relative_error(*pair, measures.magnitude(before[output.name]))[0])
    return max(errors)
