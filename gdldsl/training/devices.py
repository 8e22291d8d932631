"""Choosing a device, and what cannot run on one without float64, such as Apple's GPUs."""

import torch
from torch import nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.offsets import offset_kinds
from gdldsl.data.dataset import Dataset
from gdldsl.data.precision import lost_in_float32
from gdldsl.diagnostics import Code, Span, error

WITHOUT_FLOAT64 = {"mps"}


def choose_device(name: str | None, option: str = "--device") -> torch.device:
    """The device called `name`; by default CUDA when present, else the CPU."""
    if name in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    offered = ["cpu"]
    if torch.cuda.is_available():
        offered += ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if torch.backends.mps.is_available():
        offered.append("mps")
    if name is None or name not in offered:
        message = f"there is no device `{name}` here"
        raise error(Code.ARGUMENT, message, Span(option), f"choose from {', '.join(offered)}")
    return torch.device(name)


def check_device(
    device: torch.device, model: nn.Module, blueprint: Blueprint, dataset: Dataset | None = None
) -> None:
    """Refuses a `device` that lacks a float64 which the model or the data needs."""
    if device.type in WITHOUT_FLOAT64 and (need := _need(model, blueprint, dataset)):
        message = f"`{device.type}` has no float64, and {need}"
        raise error(Code.ARGUMENT, message, Span("--device"), "use `--device cpu`")


def _need(model: nn.Module, blueprint: Blueprint, dataset: Dataset | None) -> str | None:
    if any(weight.dtype == torch.float64 for weight in model.parameters()):
        return "the weights are in it"
    if blueprint.searches:
        return f"the neighbours in `{blueprint.searches[0].points}` are searched in it"
    if offsets := list(offset_kinds(blueprint)):
        return f"the offsets of `{offsets[0]}` are added in it"
    if any(name.endswith((".remainder", "_wide_inputs.places")) for name in model.state_dict()):
        return "the model was trained on numbers that lie too far from 0 for float32"
    if dataset is not None and (blurred := lost_in_float32(dataset)):
        return f"`{blurred[0]}` lies too far from 0 for float32"
    return None
