"""A function of the IR while it is being written."""

from collections.abc import Sequence

from gdldsl import ir
from gdldsl.algebra.permutations import Cells
from gdldsl.blueprint.axes import Scale
from gdldsl.blueprint.operation import Port
from gdldsl.ir.terms import Attribute, Term, apply
from gdldsl.lowering.boundary import classes_of
from gdldsl.lowering.program import Positions, Program

INDICATED_CLASSES = 64  # up to so many, a product with the indicators is as fast as a lookup


class Scope:
    """It may read any statement of the functions that call it, which then becomes a parameter.

    It works on each grid at the scale of the `fields`, by default the finest.
    """

    def __init__(self, program: Program, function: ir.Function, fields: Sequence[str] = ()) -> None:
        self.program, self.function, self.arguments = program, function, program.arguments
        self._scales = program.context.scales(fields)

    def let(self, hint: str, value: ir.Value) -> ir.Value:
        return self.function.let(hint, value)

    def member(self, hint: str, constructor: Term, map: ir.LinearMap | None = None) -> ir.Member:
        return self.function.add(ir.Member(hint, constructor, map))

    def note(self, text: str) -> None:
        """Logs a choice that `gdlc explain` should tell."""
        self.program.module.note("lower", self.function.stage, text)

    def scale(self, grid: str) -> Scale:
        return self._scales.get(grid, ())

    def shape(self, grid: str, scale: Scale | None = None) -> ir.Value:
        return self.arguments.shape(grid, self.scale(grid) if scale is None else scale)

    def cells(self, grid: str, scale: Scale | None = None) -> ir.Size:
        """The number of cells that are held."""
        return ir.product(ir.sizes_of(self.shape(grid, scale).type, "Shape"))

    def gather(self, x: ir.Value, source: str | None, target: str | None) -> ir.Value:
        """Values on the rows `source`, given to the rows `target` within them."""
        return x if source == target else ir.gather(x, self.arguments.owners(target, source))

    def numbers(self, port: Port) -> ir.Value:
        """The port's features. A category's positions become indicators."""
        x = self.program.value(port.name, port.site)
        if not (isinstance(x.type, ir.TensorType) and x.type.is_index):
            return x
        typed = port.part.typed
        classes = classes_of(self.program.domains, typed)
        found = self.indicators(port.name, x, classes, bool(typed.channels))
        # A state holds a copy of labels that are permuted freely, and so has their size anyway.
        fibre = self.program.contents(port)[0].layout.fibre
        is_listed = not any(index.free or isinstance(index, Cells) for index in fibre)
        if is_listed and isinstance(classes, int) and classes > INDICATED_CLASSES:
            positions = x if typed.channels else ir.unsqueeze(x, -1)
            self.program.positions[found] = Positions(positions, classes)
        return found

    def indicators(self, name: str, x: ir.Value, classes: ir.Size, has_channels: bool) -> ir.Value:
        member = self.member(f"indicate_{name}", apply("OneHot"))
        term = apply(member, x, self.arguments.extent(classes))
        indicators = ir.runtime(term, ir.TensorType((*x.shape, classes)))
        return ir.flatten(indicators) if has_channels else indicators

    def ones(self, count: int | ir.Value) -> ir.Value:
        """[count, 1], in the model's dtype and on its device."""
        one = self.member("one", apply("nn.Buffer", apply("torch.ones", 1), persistent=False))
        rows = count if isinstance(count, int) else ir.sizes_of(count.type, "int")[0]
        return ir.runtime(apply(Attribute(one, "expand"), count, 1), ir.TensorType((rows, 1)), 0)

    def dropout(self, rate: float) -> "Dropout":
        return Dropout(self.member("dropout", apply("nn.Dropout", rate)) if rate else None)


class Dropout:
    def __init__(self, member: ir.Member | None) -> None:
        self.member = member

    def __call__(self, x: ir.Value) -> ir.Value:
        return ir.runtime(apply(self.member, x), x.type) if self.member else x
