"""What each row brings to a reduction, as the first part of a program."""

from typing import NamedTuple

from gdldsl.kernels.programs.activations import Activation
from gdldsl.kernels.programs.builder import Builder, Value
from gdldsl.kernels.programs.program import SHARED, Matrix
from gdldsl.kernels.programs.rows import SOURCE, TARGET


class Copy(NamedTuple):
    """The row of x that `by` finds; times one number of a second operand, if an index finds it."""

    width: int
    by: int = SOURCE
    factor_by: int | None = None

    def value(self, builder: Builder) -> Value:
        x = builder.read(self.width, self.by)
        return x if self.factor_by is None else x * builder.read(1, self.factor_by)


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
        sent, own = builder.read(self.width, SOURCE), builder.read(self.width, TARGET)
        if self.features:
            term = builder.read(self.features)
            if self.are_mapped:
                weight = builder.operand([self.width, self.features], SHARED)
                term = builder.dense(term, Matrix(weight, 0, 1, self.features), self.width)
            sent += term
        return sent, self.activation(sent + own)

    def value(self, builder: Builder) -> Value:
        return self.sent_and_value(builder)[1]


# Its `value` declares its operands to the builder. Programs are kept by it.
Body = Copy | Message
