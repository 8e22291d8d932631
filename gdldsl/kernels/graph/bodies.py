"""What each row brings to a reduction, as the first part of a program."""

from typing import NamedTuple

from gdldsl.kernels.programs.activations import Activation
from gdldsl.kernels.programs.builder import Builder, Value
from gdldsl.kernels.programs.program import OWN, SHARED, Matrix, Place
from gdldsl.kernels.programs.rows import SOURCE, TARGET


def loaded(builder: Builder, width: int, index: int) -> Value:
    """The whole row of a new operand."""
    return builder.load(Place(builder.operand([width], index)), width)


class Copy(NamedTuple):
    """The row of x that `by` finds; times one number of a second operand, if an index finds it."""

    width: int
    by: int = SOURCE
    factor_by: int | None = None

    def value(self, builder: Builder) -> Value:
        x = loaded(builder, self.width, self.by)
        return x if self.factor_by is None else x * loaded(builder, 1, self.factor_by)


class Message(NamedTuple):
    """activation(source_j + t_e + target_i) on the edge j -> i.

    The operands are source and target; then the edges' `features`, if they have any; and then the
    weight [width, features] that makes t_e of them, if they `are_mapped`.
    """

    width: int
    activation: Activation
    features: int = 0
    are_mapped: bool = False

    def sent_and_value(self, builder: Builder) -> tuple[Value, Value]:
        """The first is source_j + t_e."""
        sent, own = loaded(builder, self.width, SOURCE), loaded(builder, self.width, TARGET)
        if self.features:
            term = loaded(builder, self.features, OWN)
            if self.are_mapped:
                weight = builder.operand([self.width, self.features], SHARED)
                term = builder.dense(term, Matrix(weight, 0, 1, self.features), self.width)
            sent += term
        return sent, self.activation(sent + own)

    def value(self, builder: Builder) -> Value:
        return self.sent_and_value(builder)[1]


# Its `value` declares its operands to the builder. Programs are kept by it.
Body = Copy | Message
