"""How one pass of a program lies on a device: the size of its tiles, and how it writes."""

from collections import Counter, defaultdict
from itertools import accumulate
from typing import NamedTuple

from gdldsl.kernels.programs.program import OWN, SHARED, Place, Program

# For values, of a thread's 255 registers. The rest holds addresses and the factors of products.
_REGISTERS = 96
# `tl.dot` sums over at least so many lanes.
LEAST_DOT = 16


def padded(width: int) -> int:
    return 1 << (width - 1).bit_length()


class Target(NamedTuple):
    """Numbers of a result that one or more nodes write."""

    place: Place
    width: int

    @property
    def numbers(self) -> list[int]:
        return [self.place.offset + lane * self.place.step for lane in range(self.width)]


class Layout:
    """For a program in pieces, on rows sorted by the index `owner`, or with 0 as they come.

    A value is a tile of `rows` by its padded width. The results among `added` must hold their
    start when the kernel begins, and it adds to them. It stores into all others, and leaves numbers
    out only in those `with_gaps`.
    """

    def __init__(self, program: Program, owner: int, itemsize: int) -> None:
        self.program, self.owner, self.itemsize = program, owner, itemsize
        self.writers: dict[Target, list[int]] = defaultdict(list)
        self.states: dict[Target, int] = {}
        self.tables: set[int] = set()  # results in which a `row` picks
        for number, (op, args, width, place) in enumerate(program.nodes):
            if op == "current":
                self.states[Target(place, width)] = number
            elif op == "add_to" and len(args) > 1:
                self.tables.add(place.array)
            elif op == "add_to":
                self.writers[Target(place, width)].append(number)
        counts: dict[int, Counter[int]] = defaultdict(Counter)
        for target in [*self.writers, *self.states]:
            counts[target.place.array].update(target.numbers)
        overlapping = {n for n, each in counts.items() if len(each) < each.total()}
        folded = {target.place.array for target in self.states}
        if folded & overlapping or any(program.results[n].index != owner for n in folded):
            raise ValueError("the states of a fold must lie apart, and have one owner")
        self.written = sorted(counts)
        started = {n for n in counts if program.results[n].start and not self.is_shared(n)}
        self.added = overlapping | (started - folded)
        self.with_gaps = {n for n in counts if len(counts[n]) < program.results[n].size}
        self.owned = [n for n in self.written if program.results[n].index > OWN]
        # A warp on its own waits for no other's longer run. More of them share a matrix or a sum.
        is_joint = any(node.op == "dense" for node in program.nodes)
        is_joint |= any(map(self.is_shared, self.written))
        self.widest = max(padded(node.width) for node in program.nodes)
        self.warps = 1 if owner and not is_joint and self.widest <= 128 else 4
        self.threads = 32 * self.warps
        self.rows = self._rows()

    def is_shared(self, result: int) -> bool:
        return self.program.results[result].index == SHARED

    def is_carried(self, target: Target) -> bool:
        """Whether its sum stays in registers while a tile goes through the rows of its owners."""
        return self.owner > OWN and self.program.results[target.place.array].index != OWN

    def _rows(self) -> int:
        """As many as give each thread a full vector to load, if the registers hold them."""
        nodes, widest = self.program.nodes, self.widest
        has_dots = any(n.op == "dense" and nodes[n.args[0]].width >= LEAST_DOT for n in nodes)
        # A product loads its matrix once for each tile, which more rows repay.
        each = (8 if has_dots else 4) * 4 // self.itemsize
        rows = max(1, min(self.threads, each * self.threads // widest))
        while rows * widest > self.threads and rows > 1 and self._registers(rows) > _REGISTERS:
            rows //= 2
        return rows

    def _share(self, rows: int, width: int) -> int:
        """The numbers of a tile that each thread holds."""
        return max(1, rows * padded(width) // self.threads)

    def _registers(self, rows: int) -> int:
        nodes = self.program.nodes
        ends = {arg: number for number, node in enumerate(nodes) for arg in node.args}
        changes = [0] * (len(nodes) + 1)
        for number, end in ends.items():
            if nodes[number].op not in ("constant", "spread"):
                changes[number] += self._share(rows, nodes[number].width)
                changes[end] -= self._share(rows, nodes[number].width)
        carried = sum(self._share(rows, x.width) for x in self.writers if self.is_carried(x))
        return (max(accumulate(changes)) + carried) * self.itemsize // 4

    def build_seconds(self) -> float:
        """An estimate, fitted to builds by Triton 3.6.

        To choose the layout of each access, Triton walks the whole kernel once for each operation.
        And a product is unrolled.
        """
        nodes = self.program.nodes
        accesses = sum(node.op in ("load", "dense", "add_to") for node in nodes)
        unrolled = sum(
            self._share(self.rows, width) * (padded(nodes[args[0]].width) if op == "dense" else 1)
            for op, args, width, _ in nodes
        )
        return 6e-8 * accesses * len(nodes) ** 2 + 1e-3 * unrolled
