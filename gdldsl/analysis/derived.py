"""The blueprint of an output with no `=`: `local`, `pool` over what the output lacks, `local`."""

from collections import Counter
from collections.abc import Sequence

from gdldsl.analysis.calls import Bound
from gdldsl.analysis.stages import StageBuilder, Target
from gdldsl.blueprint.field_types import Category, frame_of
from gdldsl.blueprint.localities import Everywhere, GridSpectrum, Locality, Radius, Spectrum
from gdldsl.blueprint.networks import Local, working_site
from gdldsl.blueprint.parts import Part, Site
from gdldsl.blueprint.scales import Pool
from gdldsl.diagnostics import Code, Span, error

DEPTH_WITH_LOCALITY = 3


class DerivedBlueprint:
    """All such outputs share the first `local`. The spheres that are `rotated` have no north."""

    def __init__(
        self,
        builder: StageBuilder,
        inputs: Sequence[str],
        localities: Sequence[Locality],
        rotated: Sequence[str],
    ) -> None:
        self.builder, self.domains = builder, builder.context.domains
        self.rotated = rotated
        # Other lattice vectors can give the same crystal, and other weights and masses the same
        # surface, so these are no features.
        hidden = {where.cell for where in localities if isinstance(where, Radius)}
        hidden |= {n for where in localities if isinstance(where, Spectrum) for n in where.inputs}
        self.first = Local(
            fields=tuple(name for name in inputs if name not in hidden),
            within=tuple(dict.fromkeys(localities)),
        )
        if localities:
            self.first = self.first.model_copy(update={"depth": DEPTH_WITH_LOCALITY})
        self.features: str | None = None

    def derive(self, target: Target, span: Span) -> str:
        builder = self.builder
        if not self.first.fields and not self.first.within:
            message = "there is nothing to derive this output from"
            raise error(Code.NO_PART, message, span, "declare an input or a locality")
        if self.features is None:
            self.features = builder.add(Bound(self.first, span, {}), name="features")
        sites = [part.site for part in builder.parts[self.features] if not self._is_spent(part)]
        wanted = self._working_site(target, sites)
        axes = tuple(dict.fromkeys(a for s in sites for a in s.axes if a not in wanted.axes))
        # Pooling would remove both axes of a field on pairs, where the output keeps one.
        doubled = (Counter(site.axes) - Counter(wanted.axes) for site in sites)
        halved = tuple(dict.fromkeys(a for more in doubled for a in more if a in wanted.axes))
        within: tuple[Locality, ...] = (Everywhere(domains=halved),) if halved else ()

        fields: tuple[str, ...] = (self.features,)
        levels = self._levels(sites, wanted) or [()]
        for count, level in enumerate(levels, 1):
            state = fields[0] if count == 1 else builder.derive(Local(fields=fields), span)
            fields = (state,)
            if over := level + (axes if count == len(levels) else ()):
                fields = (state, builder.derive(Pool(x=state, over=over), span))
        if len(fields) > 1 and not wanted.domains:
            fields = fields[1:]  # pooling keeps the sample's own part
        if self.domains.edges(wanted.rows):
            # No state holds a point that translations move, and an edge needs the step along it.
            points = builder.context.ports(self.first.fields)
            fields += tuple(p.name for p in points if builder.context.is_affine(p.part.contents[0]))
        if (sphere := frame_of(target.typed.type)) in self.rotated:
            # There a state holds scalars, so directions come from a spectrum or from the inputs.
            ports = builder.context.ports(self.first.fields)
            own = (p for p in ports if self.domains.broadcasts(p.site, wanted))
            fields += tuple(p.name for p in own if frame_of(p.part.typed.type) == sphere)
            spectra = (where for where in self.first.within if isinstance(where, GridSpectrum))
            within += tuple(where for where in spectra if where.domain == sphere)
        return builder.derive(Local(fields=fields, within=within), span, target)

    def _is_spent(self, part: Part) -> bool:
        """Whether `part` is on edges whose fields the messages have carried."""
        wiring, rows = self.first.wiring(self.builder.context), part.site.rows
        is_filtered = part.from_ends and any(f.spectrum.edges == rows for f in wiring.filters)
        return is_filtered or any(relation.edges == rows for relation in wiring.relations)

    def _working_site(self, target: Target, sites: list[Site]) -> Site:
        kind = target.typed.type
        if isinstance(kind, Category) and kind.domain:
            site = working_site(Part(site=target.site, contents=(target.typed,), by_element=True))
            if any(not Counter(site.axes) - Counter(other.axes) for other in sites):
                return site
        return target.site

    def _levels(self, sites: list[Site], wanted: Site) -> list[tuple[str, ...]]:
        """The sets and edges to pool over, the most deeply nested first."""
        edges = self.domains.edges(wanted.rows)
        own = [wanted.rows, *(edges.ends if edges else ())]
        kept = {name for rows in own for name in self.domains.lineage(rows)}
        by_depth: dict[int, dict[str, None]] = {}
        for site in sites:
            for name in self.domains.lineage(site.rows):
                if name and name not in kept:
                    by_depth.setdefault(len(self.domains.lineage(name)), {})[name] = None
        return [tuple(by_depth[depth]) for depth in sorted(by_depth, reverse=True)]
