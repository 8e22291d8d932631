"""The edges that a search finds, embedded once for all layers of a stage."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from gdldsl import ir
from gdldsl.algebra.couplings import Kind
from gdldsl.blueprint.field_types import Vector
from gdldsl.blueprint.inputs import points_of
from gdldsl.blueprint.localities import Radius
from gdldsl.blueprint.parts import Site, Typed
from gdldsl.blueprint.wiring import Relation
from gdldsl.ir.terms import Attribute, apply
from gdldsl.lowering.local.routes import coupling_constants
from gdldsl.lowering.local.stage import LocalStage
from gdldsl.lowering.operands import Piece
from gdldsl.runtime.layouts import RADIAL_WAVES, Layout

NEAREST_SCALE = 4.0  # in standardized steps, about as far as a neighbour lies
TEMPER = {"sum": 0.0, "attention": 0.0, "mean": 1.0}
LENGTHS = Layout((), RADIAL_WAVES)


class Found(NamedTuple):
    """Where no continuous group moves `space`, layers read the edges' `features` as fields."""

    embedding: ir.Value
    space: str
    features: list[Piece]


def embed_search(stage: LocalStage, relation: Relation, kinds: Sequence[Kind]) -> Found:
    search, scope, local = relation.search, stage.scope, stage.local
    assert search
    _, space = points_of(stage.program.context, search.points)
    near = scope.arguments.neighbours(relation)
    if not isinstance(search, Radius):
        standardize = scope.member("standardize_steps", apply("StandardizeSize", 1))
        steps = apply(standardize, Attribute(near, "steps"))
        near = ir.runtime(apply(Attribute(near, "_replace"), steps=steps), near.type)
    own = [kind for kind in kinds if kind.space == space]
    rungs = [(a, own[0], b) for a, b in itertools.pairwise(own)]
    constructor = apply(
        "EdgeEmbedder",
        search.r if isinstance(search, Radius) else NEAREST_SCALE,
        ladder=tuple(coupling_constants(rung, False)[0] for rung in rungs) or None,
        temper=TEMPER.get(local.aggregate or local.message),
    )
    sizes = ir.sizes_of(near.type, "Neighbourhood")
    term, gives = (
        apply(scope.member("surroundings", constructor), near),
        ir.Structure("EdgeEmbedding", sizes),
    )
    ladder = sum(math.prod(kind.components.size for kind in rung) for rung in rungs)
    cost = ir.Cost(ladder, aggregated=1, other=4 * RADIAL_WAVES) * sizes[0]
    embedding = scope.let("edges", ir.runtime(term, gives, cost))
    if space in stage.group.continuous:
        return Found(embedding, space, [])
    vectors = stage.group.layout(Site(), Typed(type=Vector(space=space)))
    pieces = (
        edge_piece(relation, embedding, *each)
        for each in (("lengths", LENGTHS), ("directions", vectors))
    )
    return Found(embedding, space, [stage.seen(stage.operands.named(p, "")) for p in pieces])


def graph_of(embedding: ir.Value) -> ir.Value:
    gives = ir.Structure("Graph", ir.sizes_of(embedding.type, "EdgeEmbedding"))
    return ir.runtime(Attribute(embedding, "graph"), gives)


def edge_piece(
    relation: Relation, embedding: ir.Value, name: str = "lengths", layout: Layout = LENGTHS
) -> Piece:
    edges = ir.sizes_of(embedding.type, "EdgeEmbedding")[0]
    field, gives = Attribute(embedding, name), ir.TensorType((edges, layout.features))
    value = ir.runtime(apply("radial_waves", field) if name == "lengths" else field, gives, 0)
    return Piece(name, value, relation.edges, layout)


def faded(by: str, x: ir.Value, embedding: ir.Value) -> ir.Value:
    """The `sum` or `max` over each point's edges, whose weights fall to 0 at the cutoff."""
    targets = ir.sizes_of(embedding.type, "EdgeEmbedding")[2]
    gives = ir.TensorType((targets, *x.shape[1:]))
    cost = ir.Cost(aggregated=1, other=1) * ir.product(x.shape)
    return ir.runtime(apply(f"faded_{by}", x, embedding), gives, cost)
