"""When each node of a program is computed on a block of rows, and where its value waits.

A block goes through levels. Each begins with matrix products on all its rows, and goes on with a
loop over the rows. Within that, even steps compute the narrow values, which fit a few registers,
and odd steps loop over chunks of the wide ones. A value that outlives its loop waits in a slot.
"""

import heapq
from collections import defaultdict
from typing import NamedTuple

from gdldsl.kernels.programs.program import OWN, WRITES, Node, Program

BLOCKWISE = ("dense", "tied", "outer_to")
_SLOW = ("exp", "sqrt", "tanh", "sigmoid", "erf")


class Home(NamedTuple):
    """The numbers from `offset` on, in the slot of the node `owner`."""

    owner: int
    offset: int = 0


class Slot(NamedTuple):
    """In the scratch memory. With a `stride` of 0, each row uses it in turn."""

    start: int
    stride: int


class Schedule:
    """`chunk` is the most lanes of a narrow value, and slots are multiples of `lanes`."""

    def __init__(self, program: Program, chunk: int, lanes: int) -> None:
        self.program, self.chunk, self.lanes = program, chunk, lanes
        self.nodes: list[Node] = []
        # Nodes that are never computed, but read or made wherever they are used.
        self.is_free: list[bool] = []
        # What each node waits for, and whether that one hands its lanes straight over.
        self.needs: list[dict[int, bool]] = []
        self.homes: dict[int, Home] = {}
        numbers: list[int] = []
        for node in program.nodes:
            numbers.append(self._lowered(node._replace(args=tuple(numbers[a] for a in node.args))))
        self.computed = [n for n, is_free in enumerate(self.is_free) if not is_free]
        self.users: dict[int, list[int]] = defaultdict(list)
        for number in self.computed:
            for needed in self.needs[number]:
                self.users[needed].append(number)
        self.levels = self._levels()
        self.steps = self._steps()

    def is_addressable(self, number: int) -> bool:
        """Whether a block's values of an operand lie in memory as a matrix."""
        op, args, _, place = self.nodes[number]
        is_own = op == "load" and self.program.operands[place.array].index == OWN
        return not self.program.has_indices and is_own and not args and place.step == 1

    def span(self, number: int) -> int:
        """The width of the loop that computes a node, or 0 if it is narrow."""
        node = self.nodes[number]
        width = self.nodes[node.args[0]].width if node.op == "total" else node.width
        return width if width > self.chunk else 0

    def _add(self, node: Node, is_free: bool = False) -> int:
        needs: dict[int, bool] = {}
        for arg in node.args:
            if self.is_free[arg]:
                needs |= dict.fromkeys(self.needs[arg], False)
            else:
                needs.setdefault(arg, self.nodes[arg].op != "total")
        self.nodes.append(node)
        self.is_free.append(is_free)
        self.needs.append(needs)
        return len(self.nodes) - 1

    def _copy(self, number: int) -> int:
        return self._add(Node("copy", (number,), self.nodes[number].width))

    def _in_memory(self, number: int) -> int:
        if number not in self.homes:
            number = self._copy(number) if self.is_free[number] else number
            self.homes[number] = Home(number)
        return number

    def _lowered(self, node: Node) -> int:
        op, args, width, data = node
        if op in BLOCKWISE:
            args = tuple(a if self.is_addressable(a) else self._in_memory(a) for a in args)
            number = self._add(node._replace(args=args))
            return self._in_memory(number) if op != "outer_to" else number
        if op == "part" and (self.nodes[args[0]].width > self.chunk or args[0] in self.homes):
            whole = self._in_memory(args[0])
            number = self._add(node._replace(args=(whole,)), is_free=True)
            self.homes[number] = Home(self.homes[whole].owner, self.homes[whole].offset + data)
            return number
        if op == "join" and width > self.chunk:
            pieces, offset = tuple(map(self._copy, args)), 0
            number = self._add(node._replace(args=pieces), is_free=True)
            for piece in pieces:
                self.homes[piece] = Home(number, offset)
                offset += self.nodes[piece].width
            self.homes[number] = Home(number)
            return number
        return self._add(node, is_free=op in ("constant", "load", "spread"))

    def _pauses(self) -> set[int]:
        """The sums over lanes that end a level, since a slow function waits for them.

        The processor overlaps the rows of two short loops better than those of one long chain.
        """
        is_state: dict[int, bool] = {}
        for n in self.computed:
            is_state[n] = self.nodes[n].op == "current" or any(map(is_state.get, self.needs[n]))
            if is_state[n] and self.nodes[n].op in ("total", "add_to", "outer_to"):
                return set()  # it would part a fold's reading from its writing
        is_awaited: dict[int, bool] = {}
        for n in reversed(self.computed):
            is_awaited[n] = self.nodes[n].op in _SLOW or any(map(is_awaited.get, self.users[n]))
        return {n for n in self.computed if self.nodes[n].op == "total" and is_awaited[n]}

    def _levels(self) -> dict[int, int]:
        """Writes come as early as they can, and all else as late, so that few values wait."""
        levels: dict[int, int] = {}
        pauses = self._pauses()

        def gap(needed: int, user: int) -> int:
            return int(self.nodes[user].op in BLOCKWISE or needed in pauses)

        for n in self.computed:
            first = int(self.nodes[n].op in BLOCKWISE)
            levels[n] = max((levels[m] + gap(m, n) for m in self.needs[n]), default=first)
        last = max(levels.values(), default=0)
        for n in reversed(self.computed):
            if self.nodes[n].op == "set":  # a fold reads and writes in one loop over the rows
                levels[n] = last
            elif self.nodes[n].op not in WRITES:
                levels[n] = min(levels[user] - gap(n, user) for user in self.users[n])
        return levels

    def _steps(self) -> dict[int, int]:
        rowwise = [n for n in self.computed if self.nodes[n].op not in BLOCKWISE]
        spans = {n: self.span(n) for n in rowwise}

        def gap(needed: int, user: int) -> int:
            if bool(spans[needed]) != bool(spans[user]):
                return 1
            return 2 if spans[user] and not self.needs[user][needed] else 0

        def beside(n: int, others: list[int] | dict[int, bool]) -> list[int]:
            return [m for m in others if m in spans and self.levels[m] == self.levels[n]]

        steps: dict[int, int] = {}
        for n in rowwise:
            after = (steps[m] + gap(m, n) for m in beside(n, self.needs[n]))
            steps[n] = max(after, default=int(spans[n] > 0))
        for n in reversed(rowwise):
            before = (steps[m] - gap(n, m) for m in beside(n, self.users[n]))
            # A sum over lanes stays with what it sums, which then need not wait in a slot.
            if self.nodes[n].op != "total":
                steps[n] = min(before, default=steps[n])
        return steps

    def slots(self, rows: int) -> tuple[dict[int, Slot], int]:
        """For blocks of so many `rows`: each owner's slot, and the numbers in all."""
        lives: dict[int, list[int]] = defaultdict(list)
        for n in self.computed:
            if n not in self.homes and any(not self._is_handed(n, user) for user in self.users[n]):
                self.homes[n] = Home(n)
            if n in self.homes:
                lives[self.homes[n].owner] += map(self._time, [n, *self.users[n]])
        slots, size = {}, 0
        taken: dict[int, list[tuple[int, int]]] = defaultdict(list)  # (last use, start), by size
        for owner, times in sorted(lives.items(), key=lambda item: min(item[1])):
            width = -(-self.nodes[owner].width // self.lanes) * self.lanes
            stride = 0 if min(times) == max(times) and min(times) % 2 == 0 else width
            alike = taken[rows * stride or width]
            if alike and alike[0][0] < min(times):
                start = heapq.heappop(alike)[1]
            else:
                start, size = size, size + (rows * stride or width)
            heapq.heappush(alike, (max(times), start))
            slots[owner] = Slot(start, stride)
        return slots, size

    def _time(self, number: int) -> int:
        return 2 * self.levels[number] - (self.nodes[number].op in BLOCKWISE)

    def _is_handed(self, number: int, user: int) -> bool:
        """Whether the value is still in a register when `user` needs it."""
        if self._time(number) != self._time(user):
            return False
        return self.nodes[number].width <= self.chunk or self.steps[number] == self.steps[user]
