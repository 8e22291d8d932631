"""A whole model: its functions, what each stage holds, and what was done to it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.parts import Site, Typed
from gdldsl.diagnostics import Refusal
from gdldsl.ir.structure import Parameter
from gdldsl.ir.terms import Name, Term
from gdldsl.ir.types import Type
from gdldsl.ir.values import Function, Member, Value
from gdldsl.runtime.layouts import Index, Layout

# What a model that `takes_derivatives` holds them in, within its `forward`.
DERIVATIVES = Name("_derivatives")


class Content(NamedTuple):
    """One of the things that stand side by side in a tensor's features."""

    layout: Layout
    typed: Typed | None = None  # None for learned features
    summed: bool = False

    @property
    def extra(self) -> int:
        """The classes that follow those of `layout` in each channel."""
        kind = self.typed and self.typed.type
        return len(kind.extra) if isinstance(kind, Category) else 0

    @property
    def channels(self) -> int:
        return (self.typed.channels or 1) if self.typed else self.layout.channels

    @property
    def features(self) -> int:
        return self.layout.features + self.channels * self.extra


class State(NamedTuple):
    """What a `local` holds between its layers, once for each of `copies` group elements."""

    layouts: dict[Site, tuple[Layout, ...]]  # the scalars', then each kind's that a flow moves
    copies: int = 1


class Rewrite(NamedTuple):
    """One entry of the log: `step` is a pass, or `lower` for a choice that lowering made."""

    step: str
    stage: str
    text: str


class Argument(NamedTuple):
    """A parameter of the model's `forward`. One that is `optional` is given by keyword."""

    annotation: Term
    optional: bool = False


@dataclass(eq=False)
class Module:
    """`model` is the class that users call. Its `opening` statements check and prepare.

    `contents` and `values` have each part of each input and stage. `listed` has the indices whose
    images only the model works out. `blocks` has each `external` block's features and width.
    """

    name: str
    model: Function
    group: str = ""
    details: tuple[str, ...] = ()  # of the docstring; one that starts with a space is a list item
    arguments: dict[str, Argument] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)  # each one's shape, in words
    opening: set[Value] = field(default_factory=set)
    takes_derivatives: bool = False
    fanout: tuple[int | None, ...] = ()  # as the `train` block has it
    blocks: dict[str, tuple[int, int]] = field(default_factory=dict)
    listed: dict[Index, Term] = field(default_factory=dict)
    contents: dict[tuple[str, Site], tuple[Content, ...]] = field(default_factory=dict)
    values: dict[tuple[str, Site], Value] = field(default_factory=dict)
    states: dict[str, State] = field(default_factory=dict)
    log: list[Rewrite] = field(default_factory=list)
    warnings: list[Refusal] = field(default_factory=list)

    def note(self, step: str, stage: str, text: str) -> None:
        if (entry := Rewrite(step, stage, text)) not in self.log:
            self.log.append(entry)

    def take(self, name: str, declared: Type, argument: Argument) -> Value:
        """Gives the model's `forward` one more parameter."""
        self.model.parameters.append(Value(Parameter(declared), (), declared, name, self.model))
        self.arguments[name] = argument
        return self.model.parameters[-1]

    def members(self) -> Iterator[tuple[str, Function, Member]]:
        """Each member of each instance, with its path in the `state_dict` and its function."""
        return _members(self.model, "")


def _members(function: Function, prefix: str) -> Iterator[tuple[str, Function, Member]]:
    for member in function.members:
        yield prefix + member.name, function, member
        if member.callee:
            for step in [f".{index}." for index in range(member.count)] or ["."]:
                yield from _members(member.callee, prefix + member.name + step)
