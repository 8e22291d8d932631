"""Writes the text of LLVM functions: integers, vectors of floats, memory and loops.

Integers are `i64`, and given as a register's name or a number. A vector knows its lanes, and LLVM
splits or widens it to the processor's registers.
"""

import ctypes
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

Int = str | int


class Target(NamedTuple):
    """The bytes of a number, and the size and count of the vector registers."""

    itemsize: int
    register_bytes: int
    registers: int

    @property
    def lanes(self) -> int:
        return self.register_bytes // self.itemsize

    @property
    def real(self) -> str:
        return "float" if self.itemsize == 4 else "double"


class Vector(NamedTuple):
    name: str
    lanes: int


class Module:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.parts: dict[str, str] = {}

    def __str__(self) -> str:
        return "\n".join(self.parts.values())

    def function(self, name: str, parameters: str, write: Callable[..., None]) -> str:
        """Defines `name` once, by `write(code, *parameters)`. A `p` is a pointer, an `i` an i64."""
        if name not in self.parts:
            code, names = Code(self), [f"%a{i}" for i in range(len(parameters))]
            write(code, *names)
            head = ", ".join(map(typed, parameters, names))
            bits = 8 * self.target.register_bytes
            options = f'nounwind "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
            body = "\n".join(["entry:", *code.variables, *code.lines, "ret void"])
            self.parts[name] = f"define void @{name}({head}) {options} {{\n{body}\n}}"
        return name


def typed(kind: str, value: Int) -> str:
    return f"{'ptr' if kind == 'p' else 'i64'} {value}"


class Code:
    """The body of one function."""

    def __init__(self, module: Module) -> None:
        self.module, self.target, self.real = module, module.target, module.target.real
        self.variables: list[str] = []
        self.lines: list[str] = []

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def let(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def call(self, name: str, parameters: str, *arguments: Int) -> None:
        self.do(f"call void @{name}({', '.join(map(typed, parameters, arguments))})")

    def intrinsic(
        self, name: str, result: str, *arguments: tuple[str, Int], flags: str = ""
    ) -> str:
        kinds = ", ".join(kind for kind, _ in arguments)
        self.module.parts.setdefault(name, f"declare {result} @{name}({kinds})")
        listed = ", ".join(f"{kind} {value}" for kind, value in arguments)
        call = f"call {flags} {result} @{name}({listed})"
        if result != "void":
            return self.let(call)
        self.do(call)
        return ""

    # Integers and control

    def integer(self, op: str, a: Int, b: Int) -> str:
        """`op` is `add`, `sub`, `mul`, `sdiv`, or a test such as `icmp slt`."""
        return self.let(f"{op} i64 {a}, {b}")

    def choose(self, condition: str, a: Int, b: Int, kind: str = "i64") -> str:
        return self.let(f"select i1 {condition}, {kind} {a}, {kind} {b}")

    def least(self, a: Int, b: Int) -> str:
        return self.choose(self.integer("icmp slt", a, b), a, b)

    def variable(self, kind: str, start: Int) -> str:
        name = f"%m{len(self.variables)}"
        self.variables.append(f"{name} = alloca {kind}")
        self.put(kind, name, start)
        return name

    def get(self, kind: str, pointer: str, at: Int = 0) -> str:
        return self.let(f"load {kind}, ptr {self.at(pointer, at, kind)}")

    def put(self, kind: str, pointer: str, value: Int, at: Int = 0) -> None:
        self.do(f"store {kind} {value}, ptr {self.at(pointer, at, kind)}")

    def get_index(self, pointer: str, at: Int) -> str:
        """Of an int32 array."""
        return self.let(f"sext i32 {self.get('i32', pointer, at)} to i64")

    def at(self, pointer: str, offset: Int, kind: str = "") -> str:
        if offset == 0:
            return pointer
        return self.let(f"getelementptr {kind or self.real}, ptr {pointer}, i64 {offset}")

    def row(self, pointer: str, row: Int, stride: Int) -> str:
        return self.at(pointer, self.integer("mul", row, stride)) if stride else pointer

    @contextmanager
    def while_(self, condition: Callable[[], str]) -> Iterator[None]:
        label = f"loop{len(self.lines)}"
        self.do(f"br label %{label}\n{label}:")
        self.do(f"br i1 {condition()}, label %{label}.body, label %{label}.end\n{label}.body:")
        yield
        self.do(f"br label %{label}\n{label}.end:")

    @contextmanager
    def if_(self, condition: str) -> Iterator[None]:
        label = f"if{len(self.lines)}"
        self.do(f"br i1 {condition}, label %{label}, label %{label}.end\n{label}:")
        yield
        self.do(f"br label %{label}.end\n{label}.end:")

    @contextmanager
    def loop(self, start: Int, stop: Int, step: Int = 1) -> Iterator[str]:
        """Over `range(start, stop, step)`."""
        counter = self.variable("i64", start)
        with self.while_(lambda: self.integer("icmp slt", self.get("i64", counter), stop)):
            value = self.get("i64", counter)
            yield value
            self.put("i64", counter, self.integer("add", value, step))

    def hidden(self, counter: str) -> str:
        """The same number, which LLVM no longer knows as a loop's counter.

        It would otherwise give each address in a long body a counter of its own, slowly.
        """
        return self.let(f'call i64 asm "", "=r,0"(i64 {counter}) nounwind memory(none)')

    def chunks(self, width: int, chunk: int) -> Iterator[tuple[Int, int]]:
        """The start and the lanes of each chunk: once within a loop, and once for the rest."""
        whole = width - width % chunk
        if whole > chunk:
            with self.loop(0, whole, chunk) as start:
                yield self.hidden(start), chunk
        elif whole:
            yield 0, chunk
        if whole < width:
            yield whole, width - whole

    # Vectors

    def kind(self, lanes: int) -> str:
        return f"<{lanes} x {self.real}>"

    def suffix(self, lanes: int) -> str:
        return f"v{lanes}f{8 * self.target.itemsize}"

    def of(self, x: Vector) -> str:
        return f"<{x.lanes} x {self.real}> {x.name}"

    def constant(self, number: float, lanes: int) -> Vector:
        if self.target.itemsize == 4:
            number = ctypes.c_float(number).value
        return Vector(f"splat ({self.real} 0x{struct.pack('>d', number).hex().upper()})", lanes)

    def arithmetic(self, op: str, a: Vector, b: Vector | float) -> Vector:
        """`add`, `sub`, `mul` or `div`. A product and a sum may become one instruction."""
        b = b if isinstance(b, Vector) else self.constant(b, a.lanes)
        return Vector(self.let(f"f{op} contract {self.of(a)}, {b.name}"), a.lanes)

    def function(self, name: str, *xs: Vector) -> Vector:
        """One of LLVM's own, such as `sqrt` or `fmuladd`."""
        lanes = xs[0].lanes
        arguments = [(self.kind(lanes), x.name) for x in xs]
        name = f"llvm.{name}.{self.suffix(lanes)}"
        return Vector(self.intrinsic(name, self.kind(lanes), *arguments), lanes)

    def if_less(self, a: Vector, b: Vector, x: Vector, y: Vector) -> Vector:
        less = self.let(f"fcmp olt {self.of(a)}, {b.name}")
        return Vector(
            self.let(f"select <{a.lanes} x i1> {less}, {self.of(x)}, {self.of(y)}"), a.lanes
        )

    def shuffle(self, a: Vector, b: Vector | None, lanes: Sequence[int | None]) -> Vector:
        """Those lanes of `a` and then `b`. None is any number."""
        mask = ", ".join(f"i32 {'poison' if lane is None else lane}" for lane in lanes)
        other = self.of(b or Vector("poison", a.lanes))
        shuffled = self.let(f"shufflevector {self.of(a)}, {other}, <{len(lanes)} x i32> <{mask}>")
        return Vector(shuffled, len(lanes))

    def spread(self, x: Vector, lanes: int) -> Vector:
        return self.shuffle(x, None, [0] * lanes)

    def total(self, x: Vector) -> Vector:
        name = f"llvm.vector.reduce.fadd.{self.suffix(x.lanes)}"
        arguments = (self.real, "-0.0"), (self.kind(x.lanes), x.name)
        total = self.intrinsic(name, self.real, *arguments, flags="reassoc")
        return Vector(self.let(f"bitcast {self.real} {total} to {self.kind(1)}"), 1)

    def load(self, pointer: str, lanes: int, step: int = 1) -> Vector:
        if step == 1 or lanes == 1:
            align = self.target.itemsize
            return Vector(self.let(f"load {self.kind(lanes)}, ptr {pointer}, align {align}"), lanes)
        x = Vector("poison", lanes)
        for lane in range(lanes):
            number = self.get(self.real, pointer, lane * step)
            x = Vector(
                self.let(f"insertelement {self.of(x)}, {self.real} {number}, i32 {lane}"), lanes
            )
        return x

    def store(self, pointer: str, x: Vector, step: int = 1) -> None:
        if step == 1 or x.lanes == 1:
            self.do(f"store {self.of(x)}, ptr {pointer}, align {self.target.itemsize}")
            return
        for lane in range(x.lanes):
            number = self.let(f"extractelement {self.of(x)}, i32 {lane}")
            self.put(self.real, pointer, number, lane * step)

    def add_to(self, pointer: str, x: Vector, step: int = 1) -> None:
        self.store(pointer, self.arithmetic("add", self.load(pointer, x.lanes, step), x), step)

    def fill(self, pointer: str, count: int, number: float) -> None:
        for start, lanes in self.chunks(count, 4 * self.target.lanes):
            self.store(self.at(pointer, start), self.constant(number, lanes))

    def add_arrays(self, total: str, term: str, count: int) -> None:
        for start, lanes in self.chunks(count, 4 * self.target.lanes):
            self.add_to(self.at(total, start), self.load(self.at(term, start), lanes))

    def prefetch(self, pointer: str, count: int) -> None:
        for offset in range(0, count, 64 // self.target.itemsize):
            hints = ("i32", 0), ("i32", 3), ("i32", 1)  # to read, into all caches, as data
            self.intrinsic("llvm.prefetch.p0", "void", ("ptr", self.at(pointer, offset)), *hints)
