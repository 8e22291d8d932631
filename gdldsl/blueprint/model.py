"""The blueprint: a checked spec, with every stage derived and named."""

import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from gdldsl.blueprint import arithmetic
from gdldsl.blueprint.base import Name, Node
from gdldsl.blueprint.derivatives import Derivative, Gradient, Stress
from gdldsl.blueprint.domains import Domain, Edges, Grid, Queries, Set
from gdldsl.blueprint.ends import Source, Target
from gdldsl.blueprint.localities import Locality, Past, Search, Spectrum
from gdldsl.blueprint.migration import from_version_1, with_earlier_layers
from gdldsl.blueprint.moves import Move, Symmetry, translated_spaces
from gdldsl.blueprint.networks import External, Linear, Local, Readout, Width, Wired
from gdldsl.blueprint.operation import Context
from gdldsl.blueprint.parts import Domains, Part, Site, Typed
from gdldsl.blueprint.priors import Binding, Prior, Repulsion
from gdldsl.blueprint.scales import Anchor, Coarsen, Pool, Refine
from gdldsl.blueprint.settings import TrainOptions
from gdldsl.blueprint.sources import DataSource
from gdldsl.blueprint.sums import Combination

FORMAT_VERSION = 2

AnyOperation = Annotated[
    Local
    | Linear
    | Readout
    | External
    | Pool
    | Coarsen
    | Refine
    | Anchor
    | Source
    | Target
    | Combination
    | arithmetic.Product
    | arithmetic.Dot
    | arithmetic.Norm
    | arithmetic.Channels
    | arithmetic.Exp
    | arithmetic.Log
    | arithmetic.Softplus
    | arithmetic.Sigmoid
    | arithmetic.Tanh
    | arithmetic.Logits
    | Gradient
    | Stress
    | Repulsion
    | Binding,
    Field(discriminator="call"),
]


class Input(Node):
    name: Name
    site: Site
    typed: Typed

    @property
    def part(self) -> Part:
        return Part(site=self.site.canonical, contents=(self.typed.as_read,))


class Output(Node):
    """`source` is the stage, or input, whose part on the same domains is this output."""

    name: Name
    site: Site
    typed: Typed
    source: Name


class Stage(Node):
    """One operation and its parts. `built` has the sites of those that an output depends on.

    A stage with any is the submodule `names.attribute(name)` of the generated model, unless it is
    a `Combination` or `Derivative`. That returns one tensor `[rows, size of each axis...,
    features]` for each built site (a grid is one axis, row-major), as a tuple when there are
    several. `projects_to` names the output whose projection is the stage's last map.
    """

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    name: Name
    operation: AnyOperation
    parts: tuple[Part, ...]
    built: tuple[Site, ...] = ()
    projects_to: Name | None = Field(
        default=None, validation_alias="lands_in", serialization_alias="lands_in"
    )

    @property
    def built_parts(self) -> list[Part]:
        return [part for part in self.parts if part.site in self.built]


class ChosenWidth(Node):
    """What the compiler took in place of the `usual` width, for a stage that gives none."""

    width: Width
    usual: int
    reason: str

    def __str__(self) -> str:
        return f"width {self.width} in place of {self.usual}, since {self.reason}"


class Blueprint(Node):
    """Stages stand in an order in which they can run.

    `widths` has the stages that were narrowed for their cost. It is None until they are chosen.
    Unless it `orients`, no `local` does, whatever its `orient` says.
    """

    version: Literal[2] = 2
    name: Name
    domains: dict[Name, Domain]
    symmetries: tuple[Symmetry, ...]
    inputs: tuple[Input, ...]
    stages: tuple[Stage, ...]
    outputs: tuple[Output, ...]
    data: dict[Name, DataSource]
    train: TrainOptions
    widths: dict[Name, ChosenWidth] | None = None
    orients: bool = True

    @property
    def lookup(self) -> Domains:
        return Domains(self.domains)

    @property
    def fields(self) -> list[Input | Output]:
        return [*self.inputs, *self.outputs]

    @property
    def operations(self) -> dict[str, AnyOperation]:
        """That of each stage."""
        return {stage.name: stage.operation for stage in self.stages}

    @property
    def built_operations(self) -> list[AnyOperation]:
        """Those that some output depends on."""
        return [stage.operation for stage in self.stages if stage.built]

    def input(self, name: str) -> Input:
        return {field.name: field for field in self.inputs}[name]

    def output(self, name: str) -> Output:
        return {field.name: field for field in self.outputs}[name]

    @property
    def sets(self) -> dict[str, Set]:
        """The sets, each after its parent."""
        return {name: d for name, d in self.domains.items() if isinstance(d, Set)}

    @property
    def edges(self) -> dict[str, Edges]:
        """All lists of pairs, queries among them."""
        return {name: edges for name in self.domains if (edges := self.lookup.edges(name))}

    @property
    def queries(self) -> dict[str, str]:
        """The edges that each domain of queries asks about."""
        return {name: d.edges for name, d in self.domains.items() if isinstance(d, Queries)}

    @property
    def any_size_grids(self) -> dict[str, Grid]:
        return {n: d for n, d in self.domains.items() if isinstance(d, Grid) and not d.shape}

    @property
    def moves(self) -> list[Move]:
        return [move for line in self.symmetries for move in line.moves]

    @property
    def localities(self) -> list[Locality]:
        wired = (each for each in self.operations.values() if isinstance(each, Wired | Prior))
        return list(dict.fromkeys(where for each in wired for where in each.within))

    @property
    def message_edges(self) -> list[str]:
        """The edges that are in some locality."""
        declared = (where for where in self.localities if not isinstance(where, Search))
        named = {name for where in declared for name in where.domains}
        return [name for name in self.edges if name in named]

    @property
    def searches(self) -> list[Search]:
        return [where for where in self.localities if isinstance(where, Search)]

    @property
    def spectra(self) -> list[Spectrum]:
        return [where for where in self.localities if isinstance(where, Spectrum)]

    def causal_axes(self, grid: str) -> tuple[int, ...]:
        """Those along which some stage that is built reads the `past`."""
        wired = (each for each in self.built_operations if isinstance(each, Wired))
        within = (where for each in wired for where in each.within)
        return tuple(sorted({w.axis for w in within if isinstance(w, Past) and w.domain == grid}))

    @property
    def has_derivatives(self) -> bool:
        return any(isinstance(stage.operation, Derivative) for stage in self.stages)

    @property
    def paired_sets(self) -> list[str]:
        """The sets on whose pairs of elements some stage holds states."""
        context, operations = self.context(), self.built_operations
        found = (each.paired_sets(context) for each in operations if isinstance(each, Local))
        return list(dict.fromkeys(name for names in found for name in names))

    def width(self, stage: Stage) -> int | None:
        """The one that a network gives, or that was chosen for it. None is the usual one."""
        assert isinstance(stage.operation, Wired | External)
        chosen = (self.widths or {}).get(stage.name)
        return stage.operation.width or (chosen.width if chosen else None)

    def with_widths_of(self, stored: "Blueprint") -> "Blueprint":
        """If `stored` is of the same spec, its weights need the layers that were chosen for it."""
        chosen = self.model_copy(update={"widths": stored.widths, "orients": stored.orients})
        is_same = stored.model_copy(update={"train": self.train, "data": self.data}) == chosen
        return chosen if is_same else self

    def sized(self, shapes: Mapping[str, Sequence[int]]) -> "Blueprint":
        """The same model with these shapes for its grids."""
        grids = {name: self.lookup.grid(name).sized(shape) for name, shape in shapes.items()}
        return self.model_copy(update={"domains": self.domains | grids})

    def context(self) -> Context:
        parts: dict[str, tuple[Part, ...]] = {field.name: (field.part,) for field in self.inputs}
        return Context(
            self.lookup,
            parts | {stage.name: stage.parts for stage in self.stages},
            translated_spaces(self.symmetries),
            [field.name for field in self.inputs],
        )

    def to_json(self) -> str:
        return self.model_dump_json(indent=2) + "\n"

    @classmethod
    def from_json(cls, text: str) -> "Blueprint":
        """Raises ValueError for text that is no blueprint, or one of a newer format."""
        document = json.loads(text)
        version = document.get("version") if isinstance(document, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise ValueError(
                f"the blueprint has format {version}, and this gdlc reads up to {FORMAT_VERSION}"
            )
        if version == 1:
            text = json.dumps(document | {"version": 2})
        blueprint = with_earlier_layers(cls.model_validate_json(text))
        return from_version_1(blueprint) if version == 1 else blueprint
