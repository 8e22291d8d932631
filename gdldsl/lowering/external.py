"""Lowers `external`: the user's block on each element, averaged where its features move."""

from gdldsl.algebra.permutations import is_flowing, unmoved
from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.networks import External, working_site
from gdldsl.diagnostics import Code, Refusal
from gdldsl.lowering import hidden
from gdldsl.lowering.averaging import Averaging
from gdldsl.lowering.cells import listed
from gdldsl.lowering.operands import Piece, broadcast, placements
from gdldsl.lowering.plan import call, joined, quoted
from gdldsl.lowering.program import Content, Program, Value
from gdldsl.lowering.stage import NetworkStage
from gdldsl.runtime.layouts import Layout, learned


class ExternalStage(NetworkStage):
    def __init__(self, program: Program, stage: Stage, external: External) -> None:
        super().__init__(program, stage)
        self.external, (self.part,) = external, self.parts
        self.site = working_site(self.part)

    def _pieces(self) -> list[Piece]:
        axes, pieces = self.group.axes(self.site), []
        for piece in (piece for port in self.ports for piece in self.operands.pieces(port)):
            piece = self.operands.marked(piece, self.site)
            piece = piece._replace(code=self.unit.spread(piece.code, piece.rows, self.site.rows))
            found = placements(piece.layout.axes, axes)
            pieces += [broadcast(self.unit, piece, axes, at) for at in found]
        return pieces

    def lower(self) -> list[tuple[str, Value]]:
        pieces, lands = self._pieces(), bool(self.stage.lands_in)
        if not pieces:
            message = "a point alone gives a block nothing that a translation leaves unchanged"
            raise Refusal(Code.FORCED_ZERO, message, "pass it through `local`, with a locality")
        layouts = [piece.layout for piece in pieces] + (self.heads(self.part) if lands else [])
        if is_flowing(*layouts):
            message = (
                "a block cannot be averaged over the continuous group that moves these features"
            )
            remedy = "give it invariants, as `local(..., degree=0)` makes them"
            raise Refusal(Code.INFINITE_GROUP, message, remedy)
        signed = {axis.name for layout in layouts for axis in layout.axes if axis.signs}

        def elementwise(layout: Layout) -> Layout:
            """The block treats all elements alike, so only a sign makes their order matter."""
            axes = tuple(axis if axis.name in signed else unmoved(axis) for axis in layout.axes)
            return listed(self.program, self.unit, layout._replace(axes=axes))

        read = [elementwise(piece.layout) for piece in pieces]
        target = layouts[-1] if lands else self._hidden_layout(read)
        width = target.features if lands else self.external.width
        assert width is not None
        averaging = Averaging(self.program, self.unit, [*read, elementwise(target)])
        codes = [piece.code for piece in pieces]
        if averaging.order > 1:
            codes = [averaging.copies(p.name, p.code, r) for p, r in zip(pieces, read, strict=True)]
        code = self._block(codes, sum(layout.features for layout in read), width)
        if width < target.features:
            # The numbers go to the first place of the fibre, and the average fills the others.
            code = f"F.pad({target.features // width} * {code}, (0, {target.features - width}))"
        if averaging.order > 1:
            code = averaging.mean(code, elementwise(target))
        return [self.landed(self.part, [code]) if lands else (code, Value((Content(target),)))]

    def _hidden_layout(self, read: list[Layout]) -> Layout:
        width = self.external.width
        assert width is not None
        layout = self.hidden_layout(self.site, width)
        if not self.is_added:
            fibre = hidden.free_copies([each._replace(axes=()) for each in read], ())
            fibre += hidden.generated_fibre(self.group, read)
            layout = learned(layout.axes, fibre, hidden.channels(width, fibre))
        return layout if layout.features == width else layout._replace(channels=width)

    def _block(self, codes: list[str], features: int, width: int) -> str:
        name = self.external.block
        if (sizes := self.program.blocks.setdefault(name, (features, width))) != (features, width):
            message = (
                f"the block `{name}` maps {sizes[0]} numbers to {sizes[1]} in another stage, "
                f"and {features} to {width} here"
            )
            raise Refusal(Code.MISMATCH, message, "give the two blocks different names")
        self.unit.constructor.append("block: nn.Module")
        return call(
            "per_element", quoted(name), self.unit.member("block", "block"), joined(codes), width
        )
