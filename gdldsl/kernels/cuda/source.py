"""One pass of a program as the text of a Triton kernel. Only numbers enter it.

A value is a tile [rows, lanes], or [1, lanes], [rows, 1] or [1, 1] where it is the same along an
axis. Lanes past its width and rows that are not `live` hold anything, and never reach a sum.

Without an owner, a tile is consecutive rows. With one, each row of the tile takes a *run* of one
owner's rows, one after another, and keeps their sums in registers. An owner's first run writes its
result. The rest of a hub's rows is cut at the multiples of `span` into further runs, each of which
writes a slot, and a second kernel adds the slots in their order. So sums need no atomics.
"""

import math

from gdldsl.kernels.cuda.layout import LEAST_DOT, Layout, Target, padded
from gdldsl.kernels.programs.program import OWN, SHARED, Matrix, Node, Place

_FORMULAS = {
    "neg": "-{0}",
    "exp": "tl.exp({0})",
    "sqrt": "tl.sqrt({0})",
    "erf": "tl.erf({0})",
    "sigmoid": "1 / (1 + tl.exp(-{0}))",
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "if_less": "tl.where({0} < {1}, {2}, {3})",
}
# tanh(x) / x in powers of x^2, and by the item size, the x^2 up to which that is exact to rounding.
_TANH_SERIES = (1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925)
_TANH_REACH = {4: 0.125, 8: 0.005}

_RUNS = """\
is_first = tile < owners
cut = (tile - owners) * span
is_later = (tile >= owners) & (tile - owners < slots)
owner = tl.where(is_first, tile, tl.load(index{owner} + cut, is_later, 0))
first = tl.load(starts + owner)
last = tl.load(starts + owner + 1)
border = (first + 2 * span - 1) // span * span
is_later = is_later & (cut >= border)
at = tl.where(is_first, first, cut)
last = tl.minimum(last, tl.where(is_first, border, cut + span))
is_run = is_first | is_later
last = tl.where(is_run, last, at)
left = tl.max(last - at)
row{owner} = owner.to(tl.int64)
slot = (tile - owners).to(tl.int64)"""

SLOT_ROWS, SLOT_LANES = 4, 128


def kernel_source(layout: Layout) -> str:
    """Its parameters are named as `launch` knows them."""
    return _Printer(layout).source()


def slots_source(layout: Layout) -> str:
    """The second kernel. Its grid is the slots, by the widest result's chunks of `SLOT_LANES`."""
    sizes = {n: layout.program.results[n].size for n in layout.owned}
    real, tile = f"tl.float{8 * layout.itemsize}", (SLOT_ROWS, SLOT_LANES)
    arrays = ", ".join(f"y{n}, slots{n}" for n in sizes)
    lines = [
        f"def kernel({arrays}, index{layout.owner}, starts, span):",
        "    slot = tl.program_id(0)",
        f"    owner = tl.load(index{layout.owner} + slot * span).to(tl.int64)",
        "    if slot == (tl.load(starts + owner) + 2 * span - 1) // span:",
        "        last = (tl.load(starts + owner + 1) + span - 1) // span",
        f"        lane = tl.program_id(1) * {SLOT_LANES} + tl.arange(0, {SLOT_LANES})",
        *(f"        sum{n} = tl.full({tile}, 0, {real})" for n in sizes),
        "        while slot < last:",
        f"            at = (slot + tl.arange(0, {SLOT_ROWS})[:, None]).to(tl.int64)",
        "            live = at < last",
        *(
            f"            sum{n} += tl.load(slots{n} + at * {k} + lane, live & (lane < {k}), 0)"
            for n, k in sizes.items()
        ),
        f"            slot += {SLOT_ROWS}",
    ]
    for n, k in sizes.items():
        lines.append(f"        to{n} = y{n} + owner * {k} + lane")
        total = f"tl.load(to{n}, lane < {k}) + tl.sum(sum{n}, 0)"
        lines.append(f"        tl.store(to{n}, {total}, lane < {k})")
    return "\n".join(lines) + "\n"


def _number(x: float) -> str:
    return repr(float(x)) if math.isfinite(x) else f'float("{float(x)}")'


class _Printer:
    def __init__(self, layout: Layout) -> None:
        self.layout, self.program, self.rows = layout, layout.program, layout.rows
        self.real = f"tl.float{8 * layout.itemsize}"
        self.parameters: dict[str, None] = {}
        # What is the same for all rows, what is done for each, and what comes after a run.
        self.before: dict[str, str] = {}
        self.body: list[str] = []
        self.after: list[str] = []
        self.known: dict[str, str] = {}
        self.names: list[str] = []
        self.sums: dict[Target, str] = {}

    def source(self) -> str:
        owner, rows = self.layout.owner, self.rows
        for number, node in enumerate(self.program.nodes):
            self.names.append(self._node(number, node))
        for target, name in self.sums.items():
            if self.layout.is_carried(target):
                self._write(self.after, target, name, "is_run")
        for target, number in self.layout.states.items():
            self._write(self.after, target, f"state{number}", "is_run")
        lines = [f"tile = tl.program_id(0) * {rows} + tl.arange(0, {rows})[:, None]"]
        if owner:
            sizes = [f"index{owner}", "starts", "owners", "slots", "span"]
            lines += _RUNS.format(owner=owner).splitlines()
            steps = ["live = at < last", *self.body, "at += 1", "left -= 1"]
            loop = ["while left > 0:", *(f"    {line}" for line in steps)]
        else:
            sizes = ["count"]
            loop = ["at = tile", "live = at < count", *self.body]
        lines += [*(f"{name} = {text}" for name, text in self.before.items()), *loop, *self.after]
        head = f"def kernel({', '.join(self.parameters | dict.fromkeys(sizes))}):"
        return "\n    ".join([head, *lines]) + "\n"

    def _parameter(self, name: str) -> str:
        self.parameters[name] = None
        return name

    def _let(self, text: str, name: str = "") -> str:
        """The name of a value that is computed once for each row."""
        if text not in self.known:
            self.known[text] = name or f"v{len(self.known)}"
            self.body.append(f"{self.known[text]} = {text}")
        return self.known[text]

    def _full(self, number: float, rows: int = 1, width: int = 1) -> str:
        return f"tl.full(({rows}, {padded(width)}), {_number(number)}, {self.real})"

    def _lanes(self, width: int) -> str:
        self.before[name := f"lane{padded(width)}"] = f"tl.arange(0, {padded(width)})[None, :]"
        return name

    def _mask(self, width: int, *others: str) -> str:
        own = [f"({self._lanes(width)} < {width})"] if width < padded(width) else []
        return " & ".join([*others, *own])

    def _whole(self, x: str, width: int) -> str:
        """`x` as a full tile, with zeros in the lanes past its width."""
        if mask := self._mask(width):
            x = f"tl.where({mask}, {x}, 0)"
        return self._let(f"tl.broadcast_to({x}, ({self.rows}, {padded(width)}))")

    def _row(self, index: int) -> str:
        """For each row of the tile, its row in arrays of that index: 0 where it is not live."""
        if index == self.layout.owner != OWN:
            return f"row{index}"
        if index == OWN and not self.layout.owner:
            return self._let("tl.where(live, at, 0).to(tl.int64)", "row0")
        found = f"tl.load({self._parameter(f'index{index}')} + at, live, 0).to(tl.int64)"
        return self._let(found, f"row{index}")

    def _address(self, start: str, place: Place, width: int, row: tuple[int, ...] = ()) -> str:
        for number in row:
            start = self._let(f"{start} + {self.names[number]}.to(tl.int64) * {place.stride}")
        return f"{start} + {self._lanes(width)} * {place.step} + {place.offset}"

    def _node(self, number: int, node: Node) -> str:
        op, args, width, data = node
        xs = [self.names[arg] for arg in args]
        match op:
            case "constant":
                return self._let(self._full(data))
            case "spread" | "detach":
                return xs[0]
            case "load":
                return self._load(node)
            case "current":
                start = self.program.results[data.array].start
                self.before[f"state{number}"] = self._full(start, self.rows, width)
                return self._let(f"state{number}")
            case "set":
                self.body.append(f"state{args[1]} = tl.where(live, {xs[0]}, state{args[1]})")
                return ""
            case "add_to":
                self._add_to(number, node)
                return ""
            case "total":
                whole = self._whole(xs[0], self.program.nodes[args[0]].width)
                return self._let(f"tl.sum({whole}, 1)[:, None]")
            case "part":
                return self._moved(args[0], data, width)
            case "join":
                return self._joined(node)
            case "row":  # a NaN fails the test, and gives 0
                above = f"tl.where({xs[0]} > 0, {xs[0]}, 0)"
                # The count itself may have no float of its own, so the last bound is on integers.
                whole = f"tl.minimum({above}, {_number(2**30)}).to(tl.int32)"
                return self._let(f"tl.minimum({whole}, {data - 1}).to({self.real})")
            case "dense":
                return self._dense(xs[0], data, self.program.nodes[args[0]].width, width)
            case "tanh":
                return self._tanh(xs[0])
        return self._let(_FORMULAS[op].format(*xs))

    def _load(self, node: Node) -> str:
        _, row, width, place = node
        array, start = self.program.operands[place.array], self._parameter(f"x{place.array}")
        if array.index != SHARED:
            start = self._let(f"{start} + {self._row(array.index)} * {array.size}")
        address, mask = self._address(start, place, width, row), self._mask(width)
        return self._let(f"tl.load({address}, {mask}, 0)" if mask else f"tl.load({address})")

    def _moved(self, number: int, offset: int, width: int) -> str:
        """Lane i is lane i + `offset` of that node, where it has one."""
        x, whole = self.names[number], self.program.nodes[number].width
        if whole == 1:
            return x
        lanes = f"tl.minimum(tl.maximum({self._lanes(width)} + {offset}, 0), {whole - 1})"
        lanes = f"tl.broadcast_to({lanes}, ({self.rows}, {padded(width)}))"
        return self._let(f"tl.gather({self._whole(x, padded(whole))}, {lanes}, 1)")

    def _joined(self, node: Node) -> str:
        joined, at = "", 0
        for arg in node.args:
            x, lanes = self._moved(arg, -at, node.width), self._lanes(node.width)
            joined = self._let(f"tl.where({lanes} < {at}, {joined}, {x})") if at else x
            at += self.program.nodes[arg].width
        return joined

    def _dense(self, x: str, matrix: Matrix, height: int, width: int) -> str:
        start, lanes = self._parameter(f"x{matrix.array}"), self._lanes(width)
        down = self._lanes(height) if width == 1 else f"tl.arange(0, {padded(height)})[:, None]"
        across = "" if width == 1 else f" + {lanes} * {matrix.across}"
        address = f"{start} + ({matrix.offset} + {down} * {matrix.down}{across})"
        mask = self._mask(width, *([f"({down} < {height})"] if height < padded(height) else []))
        weights = self._let(f"tl.load({address}, {mask}, 0)" if mask else f"tl.load({address})")
        if height == 1:
            return self._let(f"{x} * {weights}")
        x = self._whole(x, height)
        if width == 1:
            return self._let(f"tl.sum({x} * {weights}, 1)[:, None]")
        if padded(height) < LEAST_DOT:
            return self._let(f"tl.sum({x}[:, :, None] * {weights}[None, :, :], 1)")
        return self._let(f'tl.dot({x}, {weights}, input_precision="ieee", out_dtype={self.real})')

    def _tanh(self, x: str) -> str:
        """Near 0 by its series, where the quotient would lose its digits."""
        square, series = self._let(f"{x} * {x}"), self._full(_TANH_SERIES[-1])
        for coefficient in _TANH_SERIES[-2::-1]:
            series = self._let(f"{series} * {square} + {self._full(coefficient)}")
        is_small = f"{square} < {_TANH_REACH[self.layout.itemsize]}"
        return self._let(f"tl.where({is_small}, {x} * {series}, 1 - 2 / (tl.exp(2 * {x}) + 1))")

    def _add_to(self, number: int, node: Node) -> None:
        _, args, width, place = node
        x, target = self.names[args[0]], Target(place, width)
        if len(args) > 1:
            address = self._address(self._parameter(f"y{place.array}"), place, width, args[1:])
            address = f"tl.broadcast_to({address}, ({self.rows}, {padded(width)}))"
            mask = self._mask(width, "live")
            self.body.append(f'tl.atomic_add({address}, {x}, {mask}, sem="relaxed")')
            return
        if target in self.sums:
            x = self._let(f"{self.sums[target]} + {x}")
        self.sums[target] = x
        if number != self.layout.writers[target][-1]:
            return
        if self.layout.is_carried(target):
            self.sums[target] = total = f"sum{number}"
            self.before[total] = self._full(0, self.rows, width)
            self.body.append(f"{total} += tl.where(live, {x}, 0)")
        else:
            self._write(self.body, target, x, "live")

    def _write(self, lines: list[str], target: Target, x: str, live: str) -> None:
        (place, width), number = target, target.place.array
        array, mask = self.program.results[number], self._mask(width, live)
        if array.index == SHARED:  # each tile has a sum of its own
            stride, partials = self._parameter("stride"), self._parameter(f"partials{number}")
            start = f"{partials} + tl.program_id(0).to(tl.int64) * {stride} * 16"
            x, mask = f"tl.sum(tl.where({live}, {x}, 0), 0)[None, :]", self._mask(width)
        elif array.index == OWN:
            start = self._let(f"{self._parameter(f'y{number}')} + {self._row(OWN)} * {array.size}")
        else:
            start = f"{self._parameter(f'y{number}')} + row{array.index} * {array.size}"
            if not self.layout.states:
                slot = f"{self._parameter(f'slots{number}')} + slot * {array.size}"
                start = f"tl.where(is_first, {start}, {slot})"
            self.before[f"to{number}"], start = start, f"to{number}"
        arguments = f"{self._address(start, place, width)}, {x}, {mask or None}"
        if number in self.layout.added:
            # No other tile writes here, and the barrier fixes the order.
            lines += ["tl.debug_barrier()", f'tl.atomic_add({arguments}, sem="relaxed")']
        else:
            lines.append(f"tl.store({arguments})")
