"""Putting an earlier run's weights into a new model, and freezing stages of it."""

from collections.abc import Collection, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, cast

import torch
from torch import Tensor, nn

from gdldsl.data.arrays import Array
from gdldsl.data.counterparts import NEW

OTHER_SCALE = 10  # the factor between two scales of an output from which they are in other units
OTHER_LEVEL = 4  # likewise between its shifts, in its scale


@dataclass(frozen=True)
class Taken:
    """A stored tensor. Along some axes, `places` has where each of the new entries is in it."""

    values: Tensor
    places: Mapping[int, Array] = field(default_factory=dict)

    def over(self, fresh: Tensor) -> Tensor:
        """The stored entries in their new order, and those of `fresh` for new values."""
        values, is_new = self.values, torch.zeros(fresh.shape, dtype=torch.bool)
        for axis, own in self.places.items():
            places = torch.from_numpy(own)
            values = values.index_select(axis, places.clamp(min=0))
            is_new.movedim(axis, 0)[places == NEW] = True
        return torch.where(is_new, fresh.cpu(), values.to(fresh.dtype))


@dataclass(frozen=True)
class WarmStart:
    """`weights` has a `state_dict` for some of the model's attributes. Some are `frozen`."""

    weights: Mapping[str, Mapping[str, Taken]]
    frozen: Collection[str] = ()

    @property
    def whole(self) -> list[str]:
        """The attributes in which nothing starts afresh."""
        return [
            name
            for name, weights in self.weights.items()
            if not any(NEW in own for each in weights.values() for own in each.places.values())
        ]

    def load(self, model: nn.Module) -> list[str]:
        """Into a calibrated model. Calibration then leaves what was taken alone. Returns notes."""
        notes = []
        for name, weights in self.weights.items():
            stage = model.get_submodule(name)
            rescale = getattr(stage, "rescale", None)
            fitted = deepcopy(rescale)
            load_taken(stage, weights)
            for module in stage.modules():
                vars(module)["is_taken"] = True
            if rescale and name not in self.frozen and _are_far_apart(rescale, fitted):
                rescale.load_state_dict(cast(nn.Module, fitted).state_dict())
                rescale.is_taken = False
                notes.append(
                    f"the targets are far from those of the run, so `{name}` gets a new scale"
                )
        return notes

    def freeze(self, model: nn.Module) -> None:
        """No optimizer gets these weights, and no offsets among them are fitted again."""
        for module in map(model.get_submodule, self.frozen):
            vars(module.requires_grad_(False))["is_frozen"] = True


def load_taken(module: nn.Module, weights: Mapping[str, Taken]) -> None:
    """Raises RuntimeError if they do not fit."""
    fresh = module.state_dict()
    module.load_state_dict(
        {key: t.over(fresh[key]) if t.places else t.values for key, t in weights.items()}
    )


def _are_far_apart(stored: Any, fitted: Any) -> bool:
    """Whether the weights would spend their training on a change of units."""
    before, after = (each.scale.abs().mean(1) for each in (stored, fitted))
    is_far = (after > OTHER_SCALE * before) | (before > OTHER_SCALE * after)
    if stored.shift is not None and fitted.shift is not None:
        is_far |= (stored.shift.mean(1) - fitted.shift.mean(1)).abs() > OTHER_LEVEL * before
    return bool(is_far.any())
