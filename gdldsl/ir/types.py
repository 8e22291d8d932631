"""The types of values: tensors, the structures that index them, and several at once."""

from dataclasses import dataclass
from typing import Literal

from gdldsl.ir.sizes import Size, product
from gdldsl.runtime.layouts import Layout


class IllTyped(Exception):
    """A fault of the compiler, never of the spec."""


@dataclass(frozen=True)
class TensorType:
    """`shape` is [rows, axes..., features]. A grid's cells are one axis, counted at their scale.

    `layout` says how the group acts on the features, where a linear map has settled that.
    """

    shape: tuple[Size, ...]
    layout: Layout | None = None
    is_index: bool = False

    @property
    def numbers(self) -> Size:
        return product(self.shape)

    def __str__(self) -> str:
        fibre = "".join(f" {index.name}" for index in self.layout.fibre) if self.layout else ""
        sizes = ", ".join(map(str, self.shape))
        return f"{'index' if self.is_index else 'real'}[{sizes}]" + (
            f" with{fibre}" if fibre else ""
        )


Kind = Literal[
    "int",  # its value
    "Shape",  # the sides
    "Segments",  # the rows, their owners
    "Graph",  # the edges, the sources, the targets; likewise the next two
    "Neighbourhood",
    "EdgeEmbedding",
    "Laplacian",  # the edges, the nodes
    "Harmonics",  # the rows and the columns of their sphere
    "NodePairs",  # the pairs, the elements, the triples
    "Argument",  # of the model, before it is checked
]


@dataclass(frozen=True)
class Structure:
    """An instance of the runtime's class `kind`, which has the `sizes` that `Kind` lists."""

    kind: Kind
    sizes: tuple[Size, ...] = ()

    def __str__(self) -> str:
        return f"{self.kind}({', '.join(map(str, self.sizes))})"


@dataclass(frozen=True)
class Several:
    items: tuple["Type", ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.items))})"


Type = TensorType | Structure | Several


def require(condition: object, message: str) -> None:
    if not condition:
        raise IllTyped(message)


def tensor(found: Type) -> TensorType:
    if not isinstance(found, TensorType):
        raise IllTyped(f"expected a tensor, found {found}")
    return found


def real(found: Type) -> TensorType:
    if tensor(found).is_index:
        raise IllTyped(f"expected numbers, found {found}")
    return tensor(found)


def sizes_of(found: Type, kind: Kind) -> tuple[Size, ...]:
    if not (isinstance(found, Structure) and found.kind == kind):
        raise IllTyped(f"expected {kind}, found {found}")
    return found.sizes


def fits(found: Type, wanted: Type) -> bool:
    """Whether they are equal, but for a layout that only one of them knows."""
    if isinstance(found, TensorType) and isinstance(wanted, TensorType):
        layouts = {found.layout, wanted.layout} - {None}
        return (found.shape, found.is_index) == (wanted.shape, wanted.is_index) and len(layouts) < 2
    return found == wanted
