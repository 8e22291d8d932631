"""Where float64 inputs meet the model's dtype: only once what is large in them has cancelled."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


class PartOfTurn(nn.Module):
    """`turns` modulo 1, in the model's dtype."""

    def __init__(self) -> None:
        super().__init__()
        self.like = nn.Buffer(torch.zeros(0), persistent=False)

    def forward(self, turns: Tensor) -> Tensor:
        return (turns - turns.floor()).to(self.like.dtype)


class WideInputs(nn.Module):
    """The `places` of the inputs that float32 would blur, if `gdlc train` has found any."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("places", None)
        self.register_load_state_dict_pre_hook(WideInputs._make_room)

    def _make_room(self, state: Mapping[str, Tensor], prefix: str, *_: object) -> None:
        places = state.get(f"{prefix}places")
        self.places = None if places is None else torch.zeros_like(places)
