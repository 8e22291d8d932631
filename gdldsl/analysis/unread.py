"""Refuses a field or locality that the spec gives to a stage, and that cannot reach its result."""

from collections.abc import Iterator, Sequence

from gdldsl import limits
from gdldsl.analysis.analyser import Analysed
from gdldsl.analysis.liveness import Ignored, needed_sites
from gdldsl.analysis.stages import Mention
from gdldsl.blueprint.derivatives import Derivative
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.localities import Locality, Search
from gdldsl.blueprint.model import Output, Stage
from gdldsl.blueprint.networks import Affine, External, Local, Wired, working_site
from gdldsl.blueprint.operation import Port
from gdldsl.blueprint.parts import Part, Site, Typed, sites_in_words
from gdldsl.diagnostics import Code, Diagnostic

Diagnostics = tuple[Diagnostic, ...]

COMPARE = "add a locality that compares the points, such as `radius`, `nearest` or `everywhere`"


def unread_operands(analysed: Analysed, ignored: Ignored) -> tuple[Diagnostics, Diagnostics]:
    """The errors, and warnings of inputs that only a stage which the spec implies leaves unread.

    `ignored` is what lowering found. A stage that no output needs has a warning already.
    """
    reach = _Reach(analysed, ignored)
    errors = [each for stage in analysed.blueprint.stages for each in reach.unread(stage)]
    errors = errors or list(reach.zero_derivatives())
    return tuple(errors[: limits.SHOWN_ERRORS]), tuple(reach.unused_inputs())


class _Reach:
    def __init__(self, analysed: Analysed, ignored: Ignored) -> None:
        self.analysed, self.ignored, self.blueprint = analysed, ignored, analysed.blueprint
        self.context = self.blueprint.context()
        self.needed = self._needed(self.blueprint.outputs)

    def _needed(self, outputs: Sequence[Output], *ports: Port) -> dict[str, set[Site]]:
        stages = self.blueprint.stages
        return needed_sites(self.context, stages, outputs, *ports, ignored=self.ignored)

    def unread(self, stage: Stage) -> list[Diagnostic]:
        wanted = [part for part in stage.parts if part.site in self.needed.get(stage.name, ())]
        mentions = self.analysed.mentions[stage.name]
        if not wanted or not mentions:
            return []
        taken = stage.operation.reads(self.context, wanted)
        read = {port.name for port in taken if port not in self.ignored.get(stage.name, ())}
        fields = [
            self._unread_field(stage, wanted, each, any(p.name == each.given for p in taken))
            for each in mentions
            if isinstance(each.given, str)
            and each.given not in read
            and not self._is_anchor(stage, each.given)
        ]
        return fields or [
            _unread_locality(wanted, each)
            for each in mentions
            if not isinstance(each.given, str) and not self._acts(stage, wanted, taken, each.given)
        ]

    def _is_anchor(self, stage: Stage, name: str) -> bool:
        """Whether all that the stage serves is a step from these points, which so reach it."""
        anchors = self.analysed.anchors
        others = [output for output in self.blueprint.outputs if anchors.get(output.name) != name]
        return name in anchors.values() and stage.name not in self._needed(others)

    def _acts(self, stage: Stage, wanted: list[Part], taken: list[Port], where: Locality) -> bool:
        """Whether the locality is on any domain that the result is computed on or from."""
        operation, context = stage.operation, self.context
        assert isinstance(operation, Wired)
        wiring, sites = operation.wiring(context, wanted), list(map(working_site, wanted))
        depth = operation.depth if isinstance(operation, Local) else 0
        sites += [*wiring.schedule(sites, depth)[0], *(port.site for port in taken)]
        if isinstance(where, Search):
            return any(context.parts[where.points][0].site.rows == site.rows for site in sites)
        names = list(where.domains)
        names += [end for n in names if (edges := context.domains.edges(n)) for end in edges.ends]
        contents = (c for part in (*wanted, *(port.part for port in taken)) for c in part.contents)
        kinds = (content.type for content in contents if isinstance(content, Typed))
        classes = {kind.domain for kind in kinds if isinstance(kind, Category)}
        domains = {name for site in sites for name in site.domains} | classes
        return any(wiring.at_scale(name) in domains for name in names)

    def _unread_field(
        self, stage: Stage, wanted: list[Part], mention: Mention, is_taken: bool
    ) -> Diagnostic:
        assert isinstance(mention.given, str)
        operation, parts = stage.operation, self.context.parts[mention.given]
        rows = parts[0].site.rows
        reason = f"it is on {_sites(parts)}, and only the result on {_sites(wanted)} is used"
        remedy = "connect the domains with a locality and enough `depth`, or `pool` it first"
        if is_taken and any(self.context.is_affine(c) for part in parts for c in part.contents):
            reason = "under `translate` only the steps between points count, and it reads none"
            remedy = COMPARE
            if isinstance(operation, External):
                remedy = (
                    "a block sees each element alone: give it a difference of two points, or what "
                    "`local(..., within=radius(...))` makes of them"
                )
        elif is_taken and isinstance(operation, Affine):
            reason = "the symmetry allows no linear map from one to the other"
            remedy = "use `local`, which can multiply fields with each other"
        elif is_taken:
            reason = "the symmetry lets this stage make nothing of it"
            remedy = "give the stage a field or a locality to compare it with"
        elif self.context.domains.edges(rows) and isinstance(operation, External):
            remedy = f"carry it to the elements first, with `local(..., within=along({rows}))`"
        elif self.context.domains.edges(rows):
            remedy = f"only messages carry a field on edges: add `along({rows})` to `within`"
        message = f"{mention.label} cannot reach the result of {_title(stage)}: {reason}"
        return Diagnostic(Code.UNREAD, message, mention.span, f"{remedy}; or remove it")

    def zero_derivatives(self) -> Iterator[Diagnostic]:
        for stage in self.blueprint.stages:
            if isinstance(stage.operation, Derivative) and stage.name in self.needed:
                scalar, variable, *_ = self.context.ports(stage.operation.operands)
                if variable.name not in self._needed((), scalar):
                    reason, remedy = self._why_hidden(variable.name)
                    message = f"`{scalar.name}` does not depend on `{variable.name}`, {reason}"
                    span = self.analysed.spans[stage.name]
                    yield Diagnostic(Code.FORCED_ZERO, message, span, remedy)

    def unused_inputs(self) -> Iterator[Diagnostic]:
        """Those that analysis alone took to be used."""
        taken = needed_sites(self.context, self.blueprint.stages, self.blueprint.outputs)
        for name in (field.name for field in self.blueprint.inputs):
            if name in taken and name not in self.needed:
                reason, remedy = self._why_hidden(name)
                message = f"no output depends on `{name}`, {reason}"
                yield Diagnostic(Code.UNUSED_INPUT, message, self.analysed.spans[name], remedy)

    def _why_hidden(self, name: str) -> tuple[str, str]:
        """The reason, and a remedy."""
        if self.context.is_affine(self.context.parts[name][0].contents[0]):
            return "since `translate` hides where one point is", COMPARE
        return "since the symmetry hides it from its stages", "give it to `local` beside others"


def _unread_locality(wanted: Sequence[Part], mention: Mention) -> Diagnostic:
    return Diagnostic(
        Code.UNREAD,
        f"{mention.label} cannot reach its stage's result: that is used on {_sites(wanted)}, "
        "which receives nothing from the locality's domains",
        mention.span,
        "give it to a stage on those domains, before any `pool`; or remove it",
    )


def _title(stage: Stage) -> str:
    if stage.operation.call == "readout":
        return f"the linear readout of `{stage.projects_to}`"
    return f"this `{stage.operation.call}`"


def _sites(parts: Sequence[Part]) -> str:
    return sites_in_words(part.site for part in parts)
