"""The linear maps of a built model, and what each would be if the group tied no weights.

A generated module holds its own copy of the runtime, so a map is known by its attributes.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from torch import nn

from gdldsl.blueprint.names import attribute
from gdldsl.explain.built import Built
from gdldsl.lowering.maps.modules import Pairs
from gdldsl.runtime.layouts import Layout
from gdldsl.runtime.sharing import Sharing
from gdldsl.runtime.spectral.response import is_filter


class LinearMap(NamedTuple):
    """It writes `outputs` numbers for an element, each from `fan_in` on average, with a bias."""

    path: str
    module: Any
    fan_in: Fraction | int
    outputs: int

    @property
    def is_tied(self) -> bool:
        return hasattr(self.module, "tying")

    @property
    def is_convolution(self) -> bool:
        return hasattr(self.module, "window")


def parameters(module: nn.Module) -> int:
    return sum(each.numel() for each in module.parameters())


def linear_maps(built: Built, name: str, stage: nn.Module) -> Iterator[LinearMap]:
    """Those that lowering made for a stage. An `external` block is not looked into."""
    paths = {module: path for path, module in stage.named_modules()}
    members = {path: member for path, _, member in built.lowered.members()}
    for path, held in stage.named_modules(prefix=attribute(name)):
        if (member := members.get(path)) is None or member.name == "block":
            continue
        # A filter, and a window with a kernel for each cell, hold their maps one level down.
        inner = [*held.maps] if is_filter(held) else [getattr(held, "linear", None)]
        for module in (held, *inner):
            if isinstance(module, nn.Embedding):
                yield LinearMap(paths[module], module, *module.weight.shape)
            elif isinstance(module, nn.Linear):
                fan_in = module.in_features + (module.bias is not None)
                yield LinearMap(paths[module], module, fan_in, module.out_features)
            elif member.map and hasattr(module, "tying"):
                yield _tied(paths[module], module, member.map.across, member.map.graphs)


def _tied(path: str, module: Any, across: Sequence[str], graphs: Mapping[str, Pairs]) -> LinearMap:
    source, target = Layout(*module.source), Layout(*module.target)
    fan_in = Fraction(math.prod(index.size for index in source.indices))
    for here, _ in Sharing(source, target, {*across, *graphs}, False).pairs:
        fan_in /= source.axes[here].size
    for name, pairs in graphs.items():
        fan_in *= _joined_share(name, pairs, source, target)
    if window := getattr(module, "window", None):
        fan_in *= window.width**window.vectors.size
    outputs = math.prod(index.size for index in target.indices)
    return LinearMap(path, module, fan_in + (module.bias is not None), outputs)


def _joined_share(name: str, pairs: Pairs, source: Layout, target: Layout) -> Fraction:
    """The share of entries in which each label that is read is near one that is written."""
    read, written = ([a.size for a in side.axes if a.name == name] for side in (source, target))
    near = [{label} for label in range(read[0])]
    for a, b in pairs:
        near[a].add(b)
        near[b].add(a)
    heard = (set().union(*each) for each in itertools.product(near, repeat=len(written)))
    return Fraction(sum(len(each) ** len(read) for each in heard), math.prod(read + written))
