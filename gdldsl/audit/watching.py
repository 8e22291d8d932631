"""Ways to watch the aten operations of a forward pass."""

from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode


class Watcher(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # to skip it, torch imports it, which takes seconds


class Written(Watcher):
    """Counts the numbers that operations produce. Unlike a clock, that repeats with the seed."""

    numbers = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.numbers += result.numel() if isinstance(result, Tensor) and not func.is_view else 0
        return result
