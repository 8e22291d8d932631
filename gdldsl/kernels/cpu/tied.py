"""Products with a tied matrix. Each block of coordinates is read once for several of its places."""

import hashlib
from collections import defaultdict

from gdldsl.kernels.cpu.assembly import Code, Int, Vector
from gdldsl.kernels.cpu.matrices import Strided
from gdldsl.kernels.programs.program import Tied

_UNROLLED = 8


def multiply(
    code: Code, c: Strided, a: Strided, coordinates: str, tied: Tied, rows: str, n: int
) -> None:
    """c = a b, for the matrix b [k, n] that is `tied` to the `coordinates`."""
    target = code.target
    vectors = min(-(-tied.width // target.lanes), target.registers // 4)
    with code.loop(0, rows) as row:
        code.fill(c.at(code, row, 0).pointer, n, 0)
    for places, table in _groups(tied, min(4, 3 * target.registers // 4 // vectors)).items():

        def write(code: Code, *arguments: str, places: int = places) -> None:
            _add_groups(code, tied, places, vectors * target.lanes, *arguments)

        name = code.module.function(f"tied.{tied.height}.{tied.width}.{places}", "pipippii", write)
        matrices = c.pointer, c.down, a.pointer, a.down, coordinates
        code.call(name, "pipippii", *matrices, _constant(code, table), len(table), rows)


def _groups(tied: Tied, most: int) -> dict[int, list[int]]:
    """Groups by their size: a block, then where each of its places reads and writes, and sign."""
    places = defaultdict(list)
    groups: dict[int, list[int]] = defaultdict(list)
    for read, written, block, sign in tied.terms:
        places[block].append((read * tied.height, written * tied.width, sign))
    for block, each in sorted(places.items()):
        for first in range(0, len(each), most):
            group = each[first : first + most]
            groups[len(group)] += [block * tied.height * tied.width, *sum(group, ())]
    return groups


def _constant(code: Code, table: list[int]) -> str:
    numbers = ", ".join(f"i32 {number}" for number in table)
    name = f"@table.{hashlib.sha256(numbers.encode()).hexdigest()}"
    code.module.parts[name] = f"{name} = private constant [{len(table)} x i32] [{numbers}]"
    return name


def _add_groups(code: Code, tied: Tied, places: int, chunk: int, *arguments: str) -> None:
    c, c_down, a, a_down, coordinates, table, length, rows = arguments
    with code.loop(0, length, 1 + 3 * places) as start:
        group = code.at(table, start, "i32")
        block, *numbers = (code.get_index(group, i) for i in range(1 + 3 * places))
        signs = [code.let(f"sitofp i64 {sign} to {code.real}") for sign in numbers[2::3]]
        signs = [code.let(f"bitcast {code.real} {sign} to {code.kind(1)}") for sign in signs]
        with code.loop(0, rows) as row:
            xs = [code.at(code.row(a, row, a_down), read) for read in numbers[::3]]
            ys = [code.at(code.row(c, row, c_down), written) for written in numbers[1::3]]
            for j, lanes in code.chunks(tied.width, chunk):
                columns = code.at(code.at(coordinates, block), j)
                for (place, k), total in _sums(code, xs, columns, tied, lanes).items():
                    pointer = code.at(code.at(ys[place], j), k)
                    sign = code.spread(Vector(signs[place], 1), total.lanes)
                    before = code.load(pointer, total.lanes)
                    code.store(pointer, code.function("fmuladd", sign, total, before))


def _sums(
    code: Code, xs: list[str], columns: str, tied: Tied, n: int
) -> dict[tuple[int, int], Vector]:
    """Each of `xs` times `n` columns of a block, by the place and the first lane."""
    step = code.target.lanes
    widths = {j: min(step, n - j) for j in range(0, n, step)}
    sums = {
        (place, j): code.variable(code.kind(lanes), "zeroinitializer")
        for place in range(len(xs))
        for j, lanes in widths.items()
    }

    def current(place: int, j: int) -> Vector:
        return Vector(code.get(code.kind(widths[j]), sums[place, j]), widths[j])

    def add(i: Int) -> None:
        line = code.row(columns, i, tied.width)
        factors = [code.load(code.at(x, i), 1) for x in xs]
        for j, lanes in widths.items():
            y = code.load(code.at(line, j), lanes)
            for place, x in enumerate(factors):
                total = code.function("fmuladd", code.spread(x, lanes), y, current(place, j))
                code.put(code.kind(lanes), sums[place, j], total.name)

    if tied.height <= _UNROLLED:
        for i in range(tied.height):
            add(i)
    else:
        with code.loop(0, tied.height) as line:
            add(line)
    return {key: current(*key) for key in sums}
