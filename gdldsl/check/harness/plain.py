"""A module's plain twin: the same objects, of classes that were loaded without gdlc's kernels."""

import copy
import linecache
import os
import sys
from types import FunctionType, ModuleType
from unittest import mock

from torch import nn

from gdldsl import loading

SWITCH = "GDLC_KERNELS"


def has_kernels(module: nn.Module) -> bool:
    return os.environ.get(SWITCH) != "0" and bool(_generated_sources(module))


def plain_twin(module: nn.Module) -> nn.Module:
    """A deep copy, so it keeps its hooks, and whatever was put around or into generated parts."""
    replaced: dict[int, object] = {}
    for source, (text, name) in _generated_sources(module).items():
        with mock.patch.dict(os.environ, {SWITCH: "0"}):
            plain = sys.modules[loading.model_class(f"{text}\n# {SWITCH}=0\n", name).__module__]
        for key, value in vars(source).items():
            if isinstance(value, type | FunctionType) and value.__module__ == source.__name__:
                replaced[id(value)] = getattr(plain, key)
    # `deepcopy` looks an object's class up in its memo, as it does everything else.
    return copy.deepcopy(module, replaced)


def _generated_sources(module: nn.Module) -> dict[ModuleType, tuple[str, str]]:
    """The generated files that its classes are from, each with its text and one such class."""
    found = {}
    for kind in dict.fromkeys(base for part in module.modules() for base in type(part).__mro__):
        source = sys.modules.get(kind.__module__)
        names = vars(source) if source else {}
        # The mark has a `_` in front if the spec uses its name.
        for mark in (names.get("tuned"), names.get("_tuned")):
            if source and isinstance(mark, FunctionType) and mark.__globals__ is names:
                text = "".join(linecache.getlines(mark.__code__.co_filename))
                if SWITCH in text and kind.__name__ in names:
                    found[source] = text, kind.__name__
    return found
