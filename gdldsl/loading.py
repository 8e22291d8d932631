"""Runs a generated module's text, without a file."""

import hashlib
import linecache
import sys
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import nn


def model_class(code: str, class_name: str) -> "type[nn.Module]":
    """The class that `code` defines. The same text gives the same class, so models pickle."""
    name = f"gdl_{hashlib.sha256(code.encode()).hexdigest()[:16]}"
    if name not in sys.modules:
        module, filename = ModuleType(name), f"<{name}>"
        # Tracebacks and torch.compile look for the source here.
        linecache.cache[filename] = (len(code), None, code.splitlines(keepends=True), filename)
        exec(compile(code, filename, "exec"), module.__dict__)
        sys.modules[name] = module
    return getattr(sys.modules[name], class_name)
