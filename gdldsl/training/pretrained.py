"""The blocks and stages that have learned already, and the parts of them that are frozen."""

from collections.abc import Iterator
from typing import Any

from torch import nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.names import attribute
from gdldsl.blueprint.networks import External


def _external_stages(model: nn.Module, blueprint: Blueprint) -> Iterator[Any]:
    for stage in blueprint.stages:
        if isinstance(stage.operation, External) and stage.built:
            yield getattr(model, attribute(stage.name))


def _is_frozen(module: nn.Module) -> bool:
    return not any(weight.requires_grad for weight in module.parameters())


def note_pretrained(model: nn.Module, blueprint: Blueprint) -> None:
    """Remembers the blocks that came in evaluation mode, before anything changes the mode."""
    for stage in _external_stages(model, blueprint):
        stage.came_trained = not stage.block.training


def unscaled(model: nn.Module, blueprint: Blueprint) -> list[nn.Module]:
    """The scalings that stay as they are: those of an earlier run, and around a block with units.

    A pretrained block gets the data as it is, and a frozen last layer gives its result as it is.
    """
    kept = [module for module in model.modules() if getattr(module, "is_taken", False)]
    for stage in _external_stages(model, blueprint):
        block, children = stage.block, dict(stage.named_children())
        weights = list(block.parameters())
        counts = (b for name, b in block.named_buffers() if name.endswith("num_batches_tracked"))
        is_fixed = not weights or not all(weight.requires_grad for weight in weights)
        if is_fixed or any(counts) or getattr(stage, "came_trained", False):
            kept += [each for name, each in children.items() if name.startswith("standardize_")]
        if "rescale" in children and not (weights and weights[-1].requires_grad):
            kept.append(children["rescale"])
    return kept


def start_training(model: nn.Module, blueprint: Blueprint) -> None:
    """`model.train()`, but what is frozen keeps its batch statistics and drops nothing out."""
    model.train()
    for stage in _external_stages(model, blueprint):
        _hold_frozen(stage.block)
    for stage in model.children():
        if getattr(stage, "is_frozen", False):
            stage.eval()


def _hold_frozen(module: nn.Module) -> None:
    """A layer without weights, such as dropout, goes with the last one before it that has some."""
    if not list(module.parameters()):
        return
    if _is_frozen(module):
        module.eval()
        return
    weighted = [child for child in module.children() if list(child.parameters())]
    is_held = bool(weighted) and _is_frozen(weighted[0])
    for child in module.children():
        if child in weighted:
            is_held = _is_frozen(child)
            _hold_frozen(child)
        elif is_held:
            child.eval()
