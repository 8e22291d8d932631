"""Native routines on single numbers, written with Python's own operators.

A routine's function runs once, on symbols, and what it does to them becomes the machine code. So
Python's own loops and tests act while the code is written, and those of `Routine` when it runs.
Nothing checks an access to memory: that is the duty of each routine and its caller.
"""

import ctypes
import functools
import struct
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import torch
from torch import Tensor

from gdldsl.kernels.cpu.assembly import Code, Module

Operand: TypeAlias = "Number | float"

_KINDS = ("i1", "i64", "double")  # of two numbers, the later kind holds the result
_ELEMENTS = {torch.int32: "i32", torch.int64: "i64", torch.float64: "double"}
_CASTS = {
    ("i1", "i64"): "zext",
    ("i32", "i64"): "sext",
    ("i64", "i32"): "trunc",
    ("i64", "double"): "sitofp",
    ("double", "i64"): "fptosi",
}


def _operator(whole: str, real: str = "") -> Callable[["Number", Operand], "Number"]:
    """The operator that is this instruction on integers, and that one on floats."""

    def apply(self: "Number", other: Operand) -> "Number":
        a, b = self.alike(other)
        op = real if a.kind == "double" else whole
        name = self.code.let(f"{op} {a.kind} {a.name}, {b.name}")
        return Number(self.code, "i1" if "cmp" in op else a.kind, name)

    return apply


class Number:
    """A truth value, an int64 or a float64. `/` is for floats, `//` and `%` for integers >= 0."""

    def __init__(self, code: Code, kind: str, name: str) -> None:
        self.code, self.kind, self.name = code, kind, name

    __add__ = __radd__ = _operator("add", "fadd")
    __mul__ = __rmul__ = _operator("mul", "fmul")
    __sub__, __truediv__ = _operator("sub", "fsub"), _operator("", "fdiv")
    __floordiv__, __mod__ = _operator("udiv"), _operator("urem")
    __and__, __or__ = _operator("and"), _operator("or")
    __lt__, __le__ = _operator("icmp slt", "fcmp olt"), _operator("icmp sle", "fcmp ole")
    __gt__, __ge__ = _operator("icmp sgt", "fcmp ogt"), _operator("icmp sge", "fcmp oge")
    equals = _operator("icmp eq", "fcmp oeq")

    def __invert__(self) -> "Number":
        return Number(self.code, "i1", self.code.let(f"xor i1 {self.name}, true"))

    def __bool__(self) -> bool:
        raise TypeError("its value is not known yet; use `if_` or `where`")

    def to(self, kind: str) -> "Number":
        if kind == self.kind:
            return self
        cast = f"{_CASTS[self.kind, kind]} {self.kind} {self.name} to {kind}"
        return Number(self.code, kind, self.code.let(cast))

    def alike(self, other: Operand) -> tuple["Number", "Number"]:
        other = _number(self.code, other)
        kind = max(self.kind, other.kind, key=_KINDS.index)
        return self.to(kind), other.to(kind)

    def apply(self, function: str) -> "Number":
        """One of LLVM's own on a float, such as `floor`, `sqrt` or `fabs`."""
        name = self.code.intrinsic(f"llvm.{function}.f64", "double", ("double", self.name))
        return Number(self.code, "double", name)


def _number(code: Code, x: Operand) -> Number:
    if isinstance(x, Number):
        return x
    if isinstance(x, int):
        return Number(code, "i64", str(x))
    return Number(code, "double", f"0x{struct.pack('>d', x).hex().upper()}")


def where(condition: Number, x: Operand, y: Operand) -> Number:
    code = condition.code
    a, b = _number(code, x).alike(y)
    return Number(code, a.kind, code.choose(condition.name, a.name, b.name, a.kind))


def minimum(x: Number, y: Operand) -> Number:
    return where(x < y, x, y)


def maximum(x: Number, y: Operand) -> Number:
    return where(x > y, x, y)


class Memory:
    """A flat array. An int32 is read as an int64."""

    def __init__(self, code: Code, kind: str, pointer: str) -> None:
        self.code, self.kind, self.pointer = code, kind, pointer

    def __getitem__(self, at: Operand) -> Number:
        name = self.code.get(self.kind, self.pointer, _number(self.code, at).name)
        return Number(self.code, self.kind, name).to("i64" if self.kind == "i32" else self.kind)

    def __setitem__(self, at: Operand, x: Operand) -> None:
        value = _number(self.code, x).to(self.kind)
        self.code.put(self.kind, self.pointer, value.name, _number(self.code, at).name)

    def after(self, count: Operand) -> "Memory":
        """The array without its first `count` numbers."""
        pointer = self.code.at(self.pointer, _number(self.code, count).name, self.kind)
        return Memory(self.code, self.kind, pointer)

    def row(self, row: Operand, width: int) -> list[Number]:
        start = self.after(row * width)
        return [start[i] for i in range(width)]

    def set_row(self, row: Operand, numbers: list[Number]) -> None:
        start = self.after(row * len(numbers))
        for i, x in enumerate(numbers):
            start[i] = x


class Variable:
    """A number that changes as the routine runs. It keeps the kind that it starts with."""

    def __init__(self, code: Code, start: Number) -> None:
        self._memory = Memory(code, start.kind, code.variable(start.kind, start.name))

    @property
    def value(self) -> Number:
        return self._memory[0]

    @value.setter
    def value(self, x: Operand) -> None:
        self._memory[0] = x


class Routine:
    """The state and the control flow of one routine."""

    def __init__(self, code: Code) -> None:
        self._code = code

    def variable(self, start: Operand) -> Variable:
        return Variable(self._code, _number(self._code, start))

    def integers(self, count: int) -> Memory:
        """A small array, with no values yet."""
        return Memory(self._code, "i64", self._code.variable(f"[{count} x i64]", "undef"))

    def range(self, start: Operand, stop: Operand) -> Iterator[Number]:
        """For a `for` without `break`, whose body becomes that of the loop."""
        with self._code.loop(*(_number(self._code, x).name for x in (start, stop))) as counter:
            yield Number(self._code, "i64", counter)

    def if_(self, condition: Number) -> AbstractContextManager[None]:
        return self._code.if_(condition.name)

    def while_(self, condition: Callable[[], Number]) -> AbstractContextManager[None]:
        return self._code.while_(lambda: condition().name)


def routine(write: Callable[..., Number | None]) -> Callable[..., Any]:
    """Makes `write(Routine, *symbols, **constants)` a function of `(*arguments, **constants)`.

    The arguments are ints, floats and contiguous CPU tensors. The constants are part of the code.
    """

    @functools.cache
    def built(kinds: tuple[object, ...], **constants: object) -> Callable[..., Any]:
        return _built(functools.partial(write, **constants), kinds)

    @functools.wraps(write)
    def call(*arguments: Tensor | float, **constants: object) -> Any:
        kinds: Any = tuple([x.dtype if isinstance(x, Tensor) else type(x) for x in arguments])
        numbers = [_address(x) if isinstance(x, Tensor) else x for x in arguments]
        return built(kinds, **constants)(*numbers)

    return call


def _address(x: Tensor) -> int:
    if not (x.is_cpu and x.is_contiguous()):
        raise ValueError("a routine takes contiguous tensors on the CPU")
    return x.data_ptr()


def _built(write: Callable[..., Number | None], kinds: tuple[object, ...]) -> Callable[..., Any]:
    """The arguments travel in one array, whose first place brings back the result."""
    from gdldsl.kernels.cpu import jit  # which needs llvmlite

    results = []

    def body(code: Code, arguments: str) -> None:
        def symbol(place: int, kind: object) -> Number | Memory:
            if isinstance(kind, torch.dtype):
                return Memory(code, _ELEMENTS[kind], code.get("ptr", arguments, place))
            return Memory(code, "double" if kind is float else "i64", arguments)[place]

        result = write(Routine(code), *map(symbol, range(len(kinds)), kinds))
        if result is not None:
            results.append("d" if result.kind == "double" else "q")
            Memory(code, "double" if result.kind == "double" else "i64", arguments)[0] = result

    module = Module(jit.host(8))
    module.function("kernel", "p", body)
    compiled = jit.compiled(str(module), lambda: (str(module), None))
    pack = struct.Struct("".join("d" if kind is float else "q" for kind in kinds)).pack
    array = ctypes.c_char * (8 * len(kinds))

    def call(*numbers: float) -> Any:
        packed: Any = array.from_buffer_copy(pack(*numbers))
        compiled.call(packed)
        return struct.unpack_from(results[0], packed)[0] if results else None

    return call
