"""Finds the values that are computed row by row, and the largest regions of them."""

from collections import defaultdict

from gdldsl import ir
from gdldsl.ir import Value
from gdldsl.passes.hops import extents


def rows_of(value: Value) -> ir.Size | None:
    """The rows that it is on or counts, if the data gives their number and no other size."""
    match value.type:
        case ir.Several((ir.TensorType(shape), *_)) | ir.TensorType(shape):
            sizes = shape
        case ir.Structure("int", sizes):
            pass
        case _:
            return None
    return sizes[0] if sizes and not _are_fixed(sizes[:1]) and _are_fixed(sizes[1:]) else None


def _are_fixed(sizes: tuple[ir.Size, ...]) -> bool:
    return all(isinstance(size, int) for size in sizes)


class Rows:
    """Sorts the values of a function.

    The `constants` depend on the weights alone. Each of `rowwise` is computed from constants and
    from values on its own rows, one row at a time. All the others are barriers.
    """

    def __init__(self, function: ir.Function) -> None:
        self.function, self.values = function, function.values()
        self.constants: set[Value] = set()
        self.rowwise: dict[Value, ir.Size] = {}
        for value in self.values:
            if self._is_constant(value):
                self.constants.add(value)
            elif (rows := rows_of(value)) and self._keeps_apart(value, rows):
                self.rowwise[value] = rows

    def _is_constant(self, value: Value) -> bool:
        if value.op.has_effect or not self.constants.issuperset(value.operands):
            return False
        reads_numbers = any(isinstance(x.type, ir.TensorType) for x in value.operands)
        return value.op.is_rowwise or not reads_numbers

    def _keeps_apart(self, value: Value, rows: ir.Size) -> bool:
        if isinstance(value.op, ir.Item):
            return value.operands[0] in self.rowwise
        # A convolution is row-wise too, but no kernel of a whole row would match its own.
        if not value.op.is_rowwise or _convolves(value):
            return False
        return all(x in self.constants or _is_on(x, rows) for x in value.operands)

    @property
    def is_whole(self) -> bool:
        """Whether the function itself is row-wise."""
        parameters, results = self.function.parameters, self.function.results
        tensors = [x for x in parameters if isinstance(x.type, ir.TensorType)]
        if not tensors or not (rows := rows_of(tensors[0])):
            return False
        has_barrier = len(self.constants) + len(self.rowwise) < len(self.values)
        return not has_barrier and all(_is_on(x, rows) for x in (*parameters, *results))

    def regions(self) -> list[list[Value]]:
        """As few as can each run at once, from the first to the last.

        A region has the values on the same rows with equally many barriers after them. So each
        value is as late as it can be, and few are held across a barrier.
        """
        later = dict.fromkeys([*self.function.parameters, *self.values], 0)
        for value in reversed(self.values):
            for operand in value.operands:
                ends_region = operand in self.rowwise and value not in self.rowwise
                later[operand] = max(later[operand], later[value] + ends_region)
        regions, needed = defaultdict(list), set(ir.in_order(self.function.results))
        extent = extents(self.function)
        for value in filter(needed.__contains__, self.rowwise):
            # The results of one call cannot be parted.
            whole = value.operands[0] if isinstance(value.op, ir.Item) else value
            regions[later[whole], self.rowwise[value], extent[value]].append(value)
        return [regions[key] for key in sorted(regions, key=lambda key: -key[0])]


def _convolves(value: Value) -> bool:
    kinds = (x.type.kind for x in value.operands if isinstance(x.type, ir.Structure))
    return bool(value.maps) and "Shape" in kinds


def _is_on(value: Value, rows: ir.Size) -> bool:
    is_count = value.type == ir.Structure("Argument") and value.hint == "num_samples"
    return (ir.rows_of(None) if is_count else rows_of(value)) == rows
