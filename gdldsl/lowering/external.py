"""Lowers `external`: the user's block on each element, averaged where its features move."""

from gdldsl import ir
from gdldsl.algebra.permutations import has_continuous_action, unmoved
from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.networks import External, working_site
from gdldsl.diagnostics import Code, Refusal
from gdldsl.ir.terms import Name, apply
from gdldsl.lowering.maps import hidden
from gdldsl.lowering.maps.averaging import Averaging
from gdldsl.lowering.maps.cells import listed
from gdldsl.lowering.network import NetworkStage, Result
from gdldsl.lowering.operands import Piece, broadcast, placements
from gdldsl.lowering.scope import Scope
from gdldsl.runtime.layouts import Layout, learned


class ExternalStage(NetworkStage):
    def __init__(self, scope: Scope, stage: Stage, external: External) -> None:
        super().__init__(scope, stage)
        self.external, (self.part,) = external, self.parts
        self.site = working_site(self.part)

    def _pieces(self) -> list[Piece]:
        axes, pieces = self.group.axes(self.site), []
        for piece in (piece for port in self.ports for piece in self.operands.pieces(port)):
            piece = self.operands.marked(piece, self.site)
            piece = piece._replace(value=self.scope.gather(piece.value, piece.rows, self.site.rows))
            found = placements(piece.layout.axes, axes)
            pieces += [broadcast(self.scope, piece, axes, at) for at in found]
        return pieces

    def lower(self) -> list[Result]:
        pieces, is_output = self._pieces(), bool(self.stage.projects_to)
        if not pieces:
            message = "a point alone gives a block nothing that a translation leaves unchanged"
            raise Refusal(Code.FORCED_ZERO, message, "pass it through `local`, with a locality")
        layouts = [piece.layout for piece in pieces] + (self.heads(self.part) if is_output else [])
        if has_continuous_action(*layouts):
            message = (
                "a block cannot be averaged over the continuous group that moves these features"
            )
            remedy = "give it invariants, as `local(..., degree=0)` makes them"
            raise Refusal(Code.INFINITE_GROUP, message, remedy)
        signed = {axis.name for layout in layouts for axis in layout.axes if axis.signs}

        def elementwise(layout: Layout) -> Layout:
            """The block treats all elements alike, so only a sign makes their order matter."""
            axes = tuple(axis if axis.name in signed else unmoved(axis) for axis in layout.axes)
            return listed(self.scope, layout._replace(axes=axes))

        read = [elementwise(piece.layout) for piece in pieces]
        target = layouts[-1] if is_output else self._hidden_layout(read)
        width = target.features if is_output else self.external.width
        assert width is not None
        averaging = Averaging(self.scope, [*read, elementwise(target)])
        values = [piece.value for piece in pieces]
        if averaging.order > 1:
            values = [
                averaging.copies(p.name, p.value, r) for p, r in zip(pieces, read, strict=True)
            ]
        y = self._block(ir.joined(values), sum(layout.features for layout in read), width)
        if width < target.features:
            # The numbers go to the first place of the fibre, and the average fills the others.
            term = apply(
                "F.pad", ir.scale(target.features // width, y), (0, target.features - width)
            )
            y = ir.runtime(term, ir.TensorType((*y.shape[:-1], target.features)), 0)
        if averaging.order > 1:
            y = averaging.mean(y, elementwise(target))
        return [self.projected(self.part, [y]) if is_output else Result(y, (ir.Content(target),))]

    def _hidden_layout(self, read: list[Layout]) -> Layout:
        width = self.external.width
        assert width is not None
        layout = self.hidden_layout(self.site, width)
        if not self.is_added:
            fibre = hidden.free_copies([each._replace(axes=()) for each in read], ())
            fibre += hidden.generated_fibre(self.group, read)
            layout = learned(layout.axes, fibre, hidden.channels(width, fibre))
        return layout if layout.features == width else layout._replace(channels=width)

    def _block(self, x: ir.Value, features: int, width: int) -> ir.Value:
        name, blocks = self.external.block, self.program.module.blocks
        if (sizes := blocks.setdefault(name, (features, width))) != (features, width):
            message = (
                f"the block `{name}` maps {sizes[0]} numbers to {sizes[1]} in another stage, "
                f"and {features} to {width} here"
            )
            raise Refusal(Code.MISMATCH, message, "give the two blocks different names")
        self.scope.function.block = name
        term = apply("per_element", name, self.scope.member("block", Name("block")), x, width)
        return ir.runtime(term, ir.TensorType((*x.shape[:-1], width)), 0)
