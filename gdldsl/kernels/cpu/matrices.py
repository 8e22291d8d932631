"""Matrix products on a block of rows, by tiles that stay in the registers."""

from typing import NamedTuple

from gdldsl.kernels.cpu.assembly import Code, Int, Vector


class Strided(NamedTuple):
    """The entry (i, j) is at `pointer + i * down + j * across`."""

    pointer: str
    down: int
    across: int = 1

    @property
    def transposed(self) -> "Strided":
        return Strided(self.pointer, self.across, self.down)

    def at(self, code: Code, i: Int, j: Int) -> "Strided":
        return self._replace(pointer=code.row(code.row(self.pointer, i, self.down), j, self.across))


def multiply(code: Code, c: Strided, a: Strided, b: Strided, rows: str, k: int, n: int) -> None:
    """c = a b, for a [rows, k] and b [k, n]. A row's result does not depend on its tile."""

    def write(code: Code, *arguments: str) -> None:
        *pointers, rows = arguments
        z, x, y = (each._replace(pointer=p) for each, p in zip((c, a, b), pointers, strict=True))
        height, width = _tile_size(code, n)
        tiled = code.integer("sub", rows, code.integer("srem", rows, height))
        for j, lanes in code.chunks(n, width):
            with code.loop(0, tiled, height) as i:
                _tile(code, z.at(code, i, j), x.at(code, i, 0), y.at(code, 0, j), height, k, lanes)
        # A lone row has the registers to itself, and needs as many sums to keep busy.
        with code.loop(tiled, rows) as i:
            for j, lanes in code.chunks(n, code.target.registers // 2 * code.target.lanes):
                _tile(code, z.at(code, i, j), x.at(code, i, 0), y.at(code, 0, j), 1, k, lanes)

    name = code.module.function(_name("multiply", (c, a, b), k, n), "pppi", write)
    code.call(name, "pppi", c.pointer, a.pointer, b.pointer, rows)


def add_outer(code: Code, c: Strided, a: Strided, b: Strided, rows: str, m: int, n: int) -> None:
    """c += a^T b, for a [rows, m] and b [rows, n]."""
    if (c.down == 1 and c.across != 1) or n == 1:
        c, a, b, m, n = c.transposed, b, a, n, m

    def write(code: Code, *arguments: str) -> None:
        *pointers, rows = arguments
        z, x, y = (each._replace(pointer=p) for each, p in zip((c, a, b), pointers, strict=True))
        height, width = _tile_size(code, n)
        height = -(-m // -(-m // height))  # tiles of about the same height
        for j, lanes in code.chunks(n, width):
            for i, count in code.chunks(m, height):
                factors = x.transposed.at(code, i, 0), y.at(code, 0, j)
                _tile(code, z.at(code, i, j), *factors, count, rows, lanes, adds=True)

    name = code.module.function(_name("add_outer", (c, a, b), m, n), "pppi", write)
    code.call(name, "pppi", c.pointer, a.pointer, b.pointer, rows)


def pack(code: Code, packed: Strided, b: Strided, k: int, n: int) -> None:
    """Copies b [k, n] so that its rows are contiguous."""

    def write(code: Code, *pointers: str) -> None:
        to, source = (
            each._replace(pointer=p) for each, p in zip((packed, b), pointers, strict=True)
        )
        side = min(code.target.lanes, 8) if b.down == 1 else 1
        for j, width in code.chunks(n, side):
            for i, height in code.chunks(k, side):
                here, there = source.at(code, i, j).pointer, to.at(code, i, j).pointer
                if width == height == side:
                    xs = [code.load(code.at(here, r * b.across), side) for r in range(side)]
                    for r, x in enumerate(_transposed(code, xs)):
                        code.store(code.at(there, r * to.down), x)
                    continue
                with code.loop(0, height) as row:
                    x = code.load(code.row(here, row, b.down), width, b.across)
                    code.store(code.row(there, row, to.down), x)

    name = code.module.function(_name("pack", (packed, b), k, n), "pp", write)
    code.call(name, "pp", packed.pointer, b.pointer)


def _name(kind: str, matrices: tuple[Strided, ...], *sizes: int) -> str:
    return ".".join(map(str, [kind, *sizes, *(step for each in matrices for step in each[1:])]))


def _tile_size(code: Code, n: int) -> tuple[int, int]:
    """Rows, which divide a block, and lanes. Up to three quarters of the registers hold sums."""
    registers, lanes = code.target.registers, code.target.lanes
    across = min(-(-n // lanes), registers // 8)
    return 12 if 3 * registers // 4 // across >= 12 else 6, across * lanes


def _tile(
    code: Code, c: Strided, a: Strided, b: Strided, height: int, k: Int, n: int, adds: bool = False
) -> None:
    step = code.target.lanes
    columns = [(j, min(step, n - j)) for j in range(0, n, step)]
    sums = {
        (i, j): code.variable(code.kind(lanes), "zeroinitializer")
        for i in range(height)
        for j, lanes in columns
    }
    with code.loop(0, k) as inner:
        left, right = a.at(code, 0, inner).pointer, b.at(code, inner, 0).pointer
        ys = [code.load(code.at(right, j * b.across), lanes, b.across) for j, lanes in columns]
        for i in range(height):
            x = code.load(code.at(left, i * a.down), 1)
            spread = {lanes: code.spread(x, lanes) for lanes in dict(columns).values()}
            for (j, lanes), y in zip(columns, ys, strict=True):
                total = Vector(code.get(code.kind(lanes), sums[i, j]), lanes)
                total = code.function("fmuladd", spread[lanes], y, total)
                code.put(code.kind(lanes), sums[i, j], total.name)
    for i in range(height):
        for j, lanes in columns:
            total = Vector(code.get(code.kind(lanes), sums[i, j]), lanes)
            place = code.at(c.pointer, i * c.down + j * c.across)
            (code.add_to if adds else code.store)(place, total, c.across)


def _transposed(code: Code, xs: list[Vector]) -> list[Vector]:
    """Of a square whose side is a power of 2: so many perfect shuffles transpose it."""
    side, half = len(xs), len(xs) // 2
    for _ in range(side.bit_length() - 1):
        xs = [
            code.shuffle(xs[i], xs[i + half], [first + j // 2 + j % 2 * side for j in range(side)])
            for i in range(half)
            for first in (0, half)
        ]
    return xs
