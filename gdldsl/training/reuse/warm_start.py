"""Putting an earlier run's weights into a new model, and freezing stages of it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from gdldsl.data.arrays import Array
from gdldsl.data.counterparts import NEW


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

    def load(self, model: nn.Module) -> None:
        """Calibration leaves the scalings of these stages alone from here on."""
        for name, weights in self.weights.items():
            load_taken(module := model.get_submodule(name), weights)
            vars(module)["is_taken"] = True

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
