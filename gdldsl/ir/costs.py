"""What an operation costs, in the sizes that come with the data."""

from collections.abc import Iterable
from dataclasses import dataclass

from gdldsl.ir.sizes import Size


@dataclass(frozen=True)
class Cost:
    """That of the plain formula, without the expansion of tied weights.

    `multiply_adds` are those of matrix products and convolutions. `aggregated` are the numbers
    that are added or compared across rows. `other` estimates all remaining arithmetic.
    """

    multiply_adds: Size = 0
    aggregated: Size = 0
    other: Size = 0

    def __add__(self, more: "Cost") -> "Cost":
        return Cost(
            self.multiply_adds + more.multiply_adds,
            self.aggregated + more.aggregated,
            self.other + more.other,
        )

    def __mul__(self, times: Size) -> "Cost":
        return Cost(times * self.multiply_adds, times * self.aggregated, times * self.other)

    def __str__(self) -> str:
        counts = ((name.replace("_", "-"), size) for name, size in vars(self).items() if size)
        return "; ".join(f"{name}: {size}" for name, size in counts)


FREE = Cost()


def summed(costs: Iterable[Cost]) -> Cost:
    return sum(costs, FREE)
