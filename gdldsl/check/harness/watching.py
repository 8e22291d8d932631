"""Ways to watch the aten operations of a forward pass."""

from collections import Counter
from typing import Any

from torch import Tensor

from gdldsl.torch_internals import Watcher, aten


class Written(Watcher):
    """Counts the results of each size, and the multiplications within matrix products.

    Unlike a clock, that repeats with the seed.
    """

    def __init__(self) -> None:
        super().__init__()
        self.sizes: Counter[int] = Counter()
        self.multiplications = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and not func.is_view:
            self.sizes[result.numel()] += 1
            if func.overloadpacket in (aten.mm, aten.addmm, aten.bmm, aten.baddbmm):
                self.multiplications += result.numel() * args[-1].shape[-2]
            elif func.overloadpacket is aten.convolution:
                self.multiplications += result.numel() * args[1].shape[1:].numel()
        return result
