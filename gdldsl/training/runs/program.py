"""A compiled spec, and the user's blocks that its model is built with."""

import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace

from torch import nn

from gdldsl.blueprint.model import Blueprint, Stage
from gdldsl.blueprint.networks import External
from gdldsl.codegen import emit
from gdldsl.diagnostics import Code, Span, error, listing
from gdldsl.loading import model_class
from gdldsl.lowering import lower
from gdldsl.passes import optimized
from gdldsl.syntax.parser import parse
from gdldsl.syntax.source import Source

Blocks = Mapping[str, nn.Module]
"""The user's modules, by the names that `external` gives them."""


@dataclass(frozen=True)
class ModelSource:
    """What the compiler made of a spec: its `text`, its `blueprint`, and the module's `code`."""

    text: str
    blueprint: Blueprint
    code: str

    @classmethod
    def of(cls, blueprint: Blueprint) -> "ModelSource":
        """Today's module for a stored blueprint, which holds names and numbers, and no code."""
        return cls("", blueprint, emit(optimized(lower(blueprint))))

    def with_widths_of(self, stored: Blueprint) -> "ModelSource":
        """A run of the same stages goes on with the widths that were chosen when it began."""
        blueprint = self.blueprint.with_widths_of(stored)
        return self if blueprint == self.blueprint else replace(self.of(blueprint), text=self.text)

    def stages_of(self, statement: str) -> list[str]:
        """Its own, and those of the calls within it, which are named `NAME_CALL`, `NAME_CALL_2`."""
        declared = {each.name.text for each in parse(Source(self.text, "<spec>")).declarations}

        def is_within(stage: Stage) -> bool:
            made_up = rf"{re.escape(statement)}_{stage.operation.call}(_\d+)?"
            return stage.name not in declared and bool(re.fullmatch(made_up, stage.name))

        return [s.name for s in self.blueprint.stages if s.name == statement or is_within(s)]

    def build(self, blocks: Blocks | None = None) -> nn.Module:
        """A new model, with copies of the `blocks`."""
        return model_class(self.code, self.blueprint.name)(**deepcopy(dict(blocks or {})))


def check_blocks(blueprint: Blueprint, blocks: Blocks | None, span: Span) -> None:
    """Raises GdlError unless `blocks` are those that the spec names."""
    operations = blueprint.operations.values()
    wanted = [operation.block for operation in operations if isinstance(operation, External)]
    if lacking := [b for b in wanted if not isinstance((blocks or {}).get(b), nn.Module)]:
        raise error(
            Code.NOT_SUPPORTED,
            f"the external block `{lacking[0]}` is your own code, which only Python can supply",
            span,
            f'pass `blocks={{"{lacking[0]}": module}}` to `gdldsl.train` and `gdldsl.open_run`',
        )
    if surplus := [block for block in blocks or {} if block not in wanted]:
        message = f"the spec has no external block `{surplus[0]}`"
        raise error(Code.ARGUMENT, message, span, f"it has {listing(wanted) or 'none'}")
