"""A training's state as one safetensors file, and when to write it."""

import hashlib
import json
import time
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

State = dict[str, Any]
"""Dicts and lists of numbers, text and tensors."""

TENSOR = "$tensor"  # in the JSON, {TENSOR: key} stands for that tensor of the file

SHORTEST_WAIT, LONGEST_WAIT = 1.0, 60.0  # seconds
SHARE_AT_RISK = 0.1  # of the time trained so far
SHARE_FOR_WRITING = 0.02


def on_host(tree: Any) -> Any:
    """A copy of a `State`, with tensors of its own."""
    if isinstance(tree, dict):
        return {key: on_host(value) for key, value in tree.items()}
    if isinstance(tree, list):
        return list(map(on_host, tree))
    if isinstance(tree, Tensor):
        return tree.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
    return tree


def packed(state: State) -> bytes:
    """`state` must be `on_host`."""
    tensors: dict[str, Tensor] = {}

    def reference(tensor: Tensor) -> dict[str, str]:
        tensors[key := str(len(tensors))] = tensor
        return {TENSOR: key}

    text = json.dumps(state, default=reference)
    return safetensors.torch.save(tensors, {"state": text, "checksum": _checksum(text, tensors)})


def unpacked(path: Path) -> State:
    """Raises ValueError if the file does not match its checksum. Format 1 has none."""
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
        tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118

    def resolved(entry: dict[str, Any]) -> Any:
        return tensors[entry[TENSOR]] if TENSOR in entry else entry

    state = json.loads(metadata["state"], object_hook=resolved)
    if state["version"] != 1 and metadata["checksum"] != _checksum(metadata["state"], tensors):
        raise ValueError("it does not match its checksum, so it is damaged or was changed")
    return state


def _checksum(text: str, tensors: dict[str, Tensor]) -> str:
    """SHA-256 of the text, and then of the bytes of the tensors `0`, `1`, ..."""
    total = hashlib.sha256(text.encode())
    for key in sorted(tensors, key=int):
        total.update(tensors[key].reshape(-1).view(torch.uint8).numpy().data)
    return total.hexdigest()


class CheckpointTimer:
    """Says when a checkpoint is due: `every` so many seconds, or as often as is cheap."""

    def __init__(self, every: float | None) -> None:
        self._every = every
        self._start = self._next = time.monotonic()

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next

    def written(self, began: float) -> None:
        """Notes a checkpoint whose writing `began` at that `time.monotonic()`."""
        now = time.monotonic()
        at_risk = min(SHARE_AT_RISK * (now - self._start), LONGEST_WAIT)
        wait = max(at_risk, SHORTEST_WAIT, (now - began) / SHARE_FOR_WRITING)
        self._next = now + (wait if self._every is None else self._every)
