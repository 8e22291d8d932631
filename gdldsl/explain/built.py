"""A spec with all that the compiler made of it: the lowering's records, the IR and the model."""

from collections import defaultdict
from collections.abc import Mapping

from torch import Tensor, nn

from gdldsl import ir
from gdldsl.blueprint.names import attribute
from gdldsl.check.harness.weights import load
from gdldsl.check.isolation import seeded
from gdldsl.compiler import Compiled
from gdldsl.diagnostics import Span
from gdldsl.lowering.model import lower_program
from gdldsl.lowering.program import Program
from gdldsl.passes import optimized


class Placeholder(nn.Module):
    """Stands for an `external` block. It reads all of its input, and adds to no count."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, x: Tensor) -> Tensor:
        return x.sin().mean(-1, keepdim=True).repeat(1, self.width)


class Built:
    """`model` has a placeholder for each `external` block. `stages` are those that are computed.

    `modules` has each stage's submodule, and `members` all within it, by their paths there.
    Arithmetic and derivatives have neither.
    """

    def __init__(self, compiled: Compiled, weights: Mapping[str, Tensor] | None = None) -> None:
        self.compiled, self.blueprint, self.weights = compiled, compiled.blueprint, weights
        self.program = Program(self.blueprint)
        self.lowered = optimized(lower_program(self.program))
        self.stages = [stage for stage in self.blueprint.stages if stage.built]
        with seeded(0):
            self.model = self._instance()
        children = dict(self.model.named_children())
        names = {attribute(stage.name): stage.name for stage in self.stages}
        self.modules = {names[key]: child for key, child in children.items() if key in names}
        self.members = defaultdict[str, list[tuple[str, ir.Function, ir.Member]]](list)
        for path, function, member in self.lowered.members():
            self.members[function.stage].append((path.partition(".")[2], function, member))
        if weights is not None:
            own = {k: v for k, v in weights.items() if not k.startswith(self._block_prefixes())}
            load(self.model, own, Span(self.blueprint.name))

    def _instance(self) -> nn.Module:
        blocks = {name: Placeholder(width) for name, (_, width) in self.lowered.blocks.items()}
        model = self.compiled.model_class()(**blocks).eval().requires_grad_(False)
        for module in model.modules():
            if hasattr(module, "_checks_bound"):  # the graphs here serve only to draw
                vars(module)["_checks_bound"] = False
        return model

    def _block_prefixes(self) -> tuple[str, ...]:
        named = self.model.named_modules(remove_duplicate=False)
        return tuple(f"{path}." for path, each in named if isinstance(each, Placeholder))
