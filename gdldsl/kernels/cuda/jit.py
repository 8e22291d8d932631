"""Hands the text of a kernel to Triton, which keeps what it builds on disk, by content."""

import functools
import hashlib
import inspect
import linecache
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

_SIZES = ("count", "owners", "slots", "span", "stride")


class Function:
    """The function `kernel` of `text`. It is built at its first launch, once for all sizes."""

    def __init__(self, text: str, itemsize: int, warps: int) -> None:
        self.text, self.itemsize = text, itemsize
        self.options = {"num_warps": warps, "num_stages": 1}
        # Triton reads a function's source as a traceback does.
        file = f"gdlc-{hashlib.sha256(text.encode()).hexdigest()}.py"
        linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
        names: dict[str, Any] = {"tl": tl, "__name__": __name__}
        exec(compile(text, file, "exec"), names)
        self.python = names["kernel"]
        self.parameters = list(inspect.signature(self.python).parameters)

    @functools.cached_property
    def jitted(self) -> Any:
        return triton.jit(self.python, do_not_specialize=_SIZES)

    def __call__(self, grid: tuple[int, ...], arguments: dict[str, Any]) -> None:
        self.jitted[grid](*[arguments[name] for name in self.parameters], **self.options)

    def built_for(self, capability: int) -> Any:
        """What a launch on such a device would build. It needs none."""
        kinds = dict.fromkeys(self.parameters, f"*fp{8 * self.itemsize}")
        kinds |= {name: "*i32" for name in kinds if name.startswith(("index", "starts"))}
        kinds |= {name: "i32" for name in kinds if name in _SIZES}
        pointers = [k for k, kind in enumerate(kinds.values()) if kind != "i32"]
        aligned = {(k,): [["tt.divisibility", 16]] for k in pointers}
        source = triton.compiler.ASTSource(self.jitted, kinds, attrs=aligned)
        return triton.compile(source, GPUTarget("cuda", capability, 32), self.options)
