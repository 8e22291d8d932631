"""From a function that builds a module to the model under test."""

import copy
import sys
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.check.harness.binding import adapter
from gdldsl.check.harness.model_under_test import ModelUnderTest, describe
from gdldsl.check.harness.weights import Build, instantiate, load, move_origins_to_zero
from gdldsl.check.isolation import CPU
from gdldsl.check.samples.draws import ORDINARY, draw_batch
from gdldsl.check.samples.sizes import sized_blueprints
from gdldsl.diagnostics import Code, Span, error

LIBRARY_TOLERANCE = 1e-5
"""Where e3nn, escnn or the like has rounded its constants to float32, which no user can undo."""


def prepare(
    blueprint: Blueprint,
    build: Build,
    weights: Mapping[str, Tensor] | None = None,
    device: torch.device = CPU,
) -> ModelUnderTest:
    """In float64, and not yet called. Raises GdlError."""
    try:
        module = instantiate(build)
        if not isinstance(module, nn.Module):
            raise TypeError(f"it gives a `{type(module).__name__}`, not a `torch.nn.Module`")
        is_rounded = _has_rounded_constants(module)
        module.cpu().double().to(device)
    except (Exception, SystemExit) as failure:
        name = getattr(build, "__name__", "")
        where = Span(name if name.isidentifier() else blueprint.name)
        message = f"cannot build the model: {describe(failure)}"
        raise error(Code.ARGUMENT, message, where) from failure
    model = ModelUnderTest(blueprint, module, device)
    if is_rounded:
        model.tolerance = LIBRARY_TOLERANCE
    if any(map(nn.parameter.is_lazy, module.parameters())):
        # A copy learns the shapes, so that the module itself has still seen no input.
        shaped = ModelUnderTest(blueprint, copy.deepcopy(module).eval(), device)
        if unfit := shaped.failure(draw_batch(sized_blueprints(blueprint, {})[0], ORDINARY, 2)):
            raise error(Code.ARGUMENT, str(unfit), model.where, adapter(blueprint))
        module.load_state_dict(shaped.module.state_dict(), strict=False)
    if weights is not None:
        load(module, weights, model.where)
        move_origins_to_zero(module)
    return model


def _has_rounded_constants(module: nn.Module, is_installed: bool = False) -> bool:
    """Whether the layers of an installed package hold constants that were rounded to float32."""
    package = type(module).__module__.partition(".")[0]
    if package != "torch":
        folders = Path(getattr(sys.modules.get(package), "__file__", None) or "").parts
        is_installed = bool({"site-packages", "dist-packages"} & set(folders))
    buffers = module.named_buffers(recurse=False)
    constants = (b for name, b in buffers if b.is_floating_point() and "running" not in name)
    # Small multiples of a power of 2 are exact, and so is what needs the digits of float64.
    if is_installed and any((b == b.float()).all() and (256 * b).frac().any() for b in constants):
        return True
    return any(_has_rounded_constants(child, is_installed) for child in module.children())
