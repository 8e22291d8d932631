"""The typed SSA form between a blueprint and a module. docs/architecture.md describes it."""

from gdldsl.ir.costs import Cost, summed
from gdldsl.ir.dense import (
    Activate,
    Activation,
    Add,
    Concatenate,
    Convolve,
    Embed,
    FilterModes,
    Linear,
    Multiply,
    Norm,
    Pointwise,
    Reduce,
    Scale,
    Shrink,
    Standardize,
    add,
    joined,
    mean,
    multiply,
    scale,
    subtract,
)
from gdldsl.ir.derivatives import Derivative
from gdldsl.ir.drawn import Hop, InHop, ToFullDegree
from gdldsl.ir.fused import AddScaled, ConvolveTogether, Messages, Neighbours
from gdldsl.ir.module import DERIVATIVES, Argument, Content, Module, Rewrite, State
from gdldsl.ir.products import Interaction, Product, Route
from gdldsl.ir.sizes import Polynomial, Size, Symbol, evaluate, monomials, product, rows_of, unknown
from gdldsl.ir.sparse import (
    SIDES,
    Aggregate,
    End,
    Filter,
    Gather,
    Search,
    SegmentReduce,
    SegmentSoftmax,
    Side,
    at_end,
    gather,
    into_targets,
    segment,
)
from gdldsl.ir.structure import (
    Call,
    Item,
    Parameter,
    Runtime,
    close,
    cost_of,
    integer,
    items,
    like,
    runtime,
)
from gdldsl.ir.types import IllTyped, Several, Structure, TensorType, Type, sizes_of, tensor
from gdldsl.ir.validation import members_of, validate
from gdldsl.ir.values import Applied, Function, LinearMap, Member, Namer, Op, Value, in_order
from gdldsl.ir.views import (
    Expand,
    Flatten,
    MoveAxes,
    OverCells,
    Permute,
    Reshape,
    Slice,
    Subscript,
    Unflatten,
    View,
    first_of,
    flatten,
    moved,
    resized,
    unflatten,
    unsqueeze,
)
