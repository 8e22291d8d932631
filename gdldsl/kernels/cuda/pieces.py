"""Cuts the values of a program into pieces, so that few lanes have to move between threads.

A tile of Triton cannot be sliced or joined in place. So a value is cut wherever a `join` made it or
a `part` will take it, and a product with a matrix becomes products with its blocks.
"""

from bisect import bisect_right
from itertools import pairwise

from gdldsl.kernels.programs.builder import Builder, Value, total_of
from gdldsl.kernels.programs.program import POINTWISE, Node, Program

# The most lanes of a piece in a program with matrices, whose blocks must fit the registers.
BLOCK = 64


def in_pieces(program: Program) -> Program:
    """The same function. `outer_to` must be gone."""
    cutter = _Cutter(program)
    for node, cuts in zip(program.nodes, _wanted_cuts(program), strict=True):
        cutter.add(node, cuts)
    return cutter.builder.finish()


def _wanted_cuts(program: Program) -> list[set[int]]:
    """For each node, the lanes at which its users would have it cut."""
    cuts = [{0, node.width} for node in program.nodes]
    for (op, args, _, data), own in zip(program.nodes[::-1], cuts[::-1], strict=True):
        shift = data if op == "part" else 0
        for arg in args if op in (*POINTWISE, "part", "join") else ():
            width = program.nodes[arg].width
            cuts[arg] |= {cut + shift for cut in own if 0 < cut + shift < width}
            shift -= width if op == "join" else 0
    return cuts


class _Cutter:
    def __init__(self, program: Program) -> None:
        self.builder = Builder(program.operands)
        self.builder.results += program.results
        self.has_matrices = any(node.op == "dense" for node in program.nodes)
        # For each node so far, its pieces by their first lanes.
        self.pieces: list[dict[int, Value]] = []

    def _lanes(self, number: int, first: int, last: int) -> Value:
        """They must lie within one piece."""
        starts = list(self.pieces[number])
        start = starts[bisect_right(starts, first) - 1]
        return self.pieces[number][start].part(first - start, last - first)

    def _joined(self, number: int) -> Value:
        return self.builder.join(list(self.pieces[number].values()))

    def _spans(self, cuts: set[int]) -> list[tuple[int, int]]:
        most = BLOCK if self.has_matrices else max(cuts)
        whole = pairwise(sorted(cuts))
        return [
            (at, min(at + most, last)) for first, last in whole for at in range(first, last, most)
        ]

    def _all(self, number: int) -> dict[int, Value]:
        cuts = {0, *(at + piece.width for at, piece in self.pieces[number].items())}
        return {first: self._lanes(number, first, last) for first, last in self._spans(cuts)}

    def add(self, node: Node, cuts: set[int]) -> None:
        builder, (op, args, width, data) = self.builder, node
        pieces: dict[int, Value] = {}
        if op in POINTWISE:
            for first, last in self._spans(cuts.union(*(self.pieces[arg] for arg in args))):
                pieces[first] = builder.pointwise(op, *(self._lanes(a, first, last) for a in args))
        elif op == "part":
            within = {at - data for at in self.pieces[args[0]] if data < at < data + width}
            for first, last in pairwise(sorted({0, width} | within)):
                pieces[first] = self._lanes(args[0], data + first, data + last)
        elif op == "join":
            at = 0
            for piece in (piece for arg in args for piece in self.pieces[arg].values()):
                pieces[at] = piece
                at += piece.width
        elif op == "total":
            pieces[0] = total_of(piece.total() for piece in self._all(args[0]).values())
        elif op == "dense":
            for first, last in self._spans(cuts):
                corner = data.offset + first * data.across
                pieces[first] = total_of(
                    builder.dense(x, data._replace(offset=corner + at * data.down), last - first)
                    for at, x in self._all(args[0]).items()
                )
        elif op == "add_to":
            row = [self.pieces[arg][0] for arg in args[1:]]
            for at, x in self._all(args[0]).items():
                builder.add_to(data._replace(offset=data.offset + at * data.step), x, *row)
        elif op == "current":
            for first, last in self._spans(cuts):
                place = data._replace(offset=data.offset + first * data.step)
                pieces[first] = builder.current(place, last - first)
        elif op == "set":
            whole = self._joined(args[0])
            for at, state in self.pieces[args[1]].items():
                builder.set(state, whole.part(at, state.width))
        else:
            pieces[0] = builder.add(op, [self._joined(arg) for arg in args], width, data)
        self.pieces.append(pieces)
