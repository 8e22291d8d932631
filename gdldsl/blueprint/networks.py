"""The trainable operations."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from gdldsl import limits
from gdldsl.blueprint.base import Name, Takes, Variadic
from gdldsl.blueprint.field_types import Category, Tensor
from gdldsl.blueprint.localities import Locality
from gdldsl.blueprint.operation import Context, Operation, Port
from gdldsl.blueprint.parts import Hidden, Part, Site, Typed, sites_in_words
from gdldsl.blueprint.wiring import Wiring
from gdldsl.diagnostics import Code, Refusal, listing

Fields = Annotated[tuple[Name, ...], Takes(("field",), many=True), Variadic()]
Within = Annotated[tuple[Locality, ...], Takes(("locality",), many=True)]
Width = Annotated[int, Field(ge=1, le=limits.WIDTH)]


def working_site(part: Part) -> Site:
    """The site that a part is computed on: for logits read off `D`, its own site and `D`."""
    if not part.by_element:
        return part.site
    kind = part.typed.type
    assert isinstance(kind, Category) and kind.domain
    return Site(rows=part.site.rows, axes=(*part.site.axes, kind.domain)).canonical


def missing_part(context: Context, have: Collection[Site], want: Site) -> Refusal:
    """The error for an output on `want`, of an expression with parts on `have`."""
    wanted = {*context.domains.lineage(want.rows), *want.axes}
    on_elements = [site for site in have if not context.domains.edges(site.rows)] or have
    lineages = ((*context.domains.lineage(site.rows), *site.axes) for site in on_elements)
    surplus = list(dict.fromkeys(n for names in lineages for n in names if n and n not in wanted))
    over = surplus[0] if len(surplus) == 1 else f"[{', '.join(surplus)}]"
    return Refusal(
        Code.NO_PART,
        f"the output is on {want}, but this is on {sites_in_words(have)}",
        f"remove {listing(surplus)} with `pool(..., over={over})`, or connect the domains with a "
        "locality"
        if surplus
        else "declare the output on the domains that the expression is on",
    )


def _of_laplacians(context: Context, wiring: Wiring, sites: Iterable[Site]) -> list[Port]:
    """The weights and masses of the spectra that filter these sites."""
    spectra = (each.spectrum for site in sites for each in wiring.filters_into(site))
    return context.ports(name for spectrum in spectra for name in spectrum.inputs)


class Network(Operation):
    """An operation whose last weights can give an output's type."""

    fields: Fields = ()

    @property
    def operands(self) -> tuple[str, ...]:
        return self.fields

    def output_part(self, context: Context, site: Site, typed: Typed) -> Part:
        """The typing rule for the last trainable operation of an output."""
        sites = [part.site for part in self.parts(context)]
        if isinstance(typed.type, Category) and typed.type.domain:
            scale = context.scale(self.fields, site)
            part = Part(site=site, contents=(typed,), scale=scale, by_element=True)
            on_classes = any(typed.type.domain in other.axes for other in sites)
            working = working_site(part)
            if working in sites or (on_classes and self.reaches_elements(context, working)):
                return part
        if site not in sites and not self.reaches(context, site):
            raise missing_part(context, sites, site)
        return Part(site=site, contents=(typed,), scale=context.scale(self.fields, site))

    def reaches(self, context: Context, site: Site) -> bool:
        """Whether it can compute values on a site that none of its parts is on."""
        return False

    def reaches_elements(self, context: Context, site: Site) -> bool:
        """Whether it should read logits off the elements of such a site."""
        return False


class Wired(Network):
    """A network in which each element aggregates a neighbourhood."""

    within: Within = ()
    width: Width | None = None

    def wiring(self, context: Context, wanted: Collection[Part] = ()) -> Wiring:
        return Wiring(context, self.fields, self.within, [working_site(part) for part in wanted])

    def parts(self, context: Context) -> tuple[Part, ...]:
        wiring = self.wiring(context)
        if not wiring.sites:
            raise Refusal(
                Code.CALL_ARGUMENTS,
                "this has neither a field nor a locality to read",
                "name a field, or give `within=` to read the structure alone",
            )
        parts = []
        for site in wiring.sites:
            own = [port.part for port in wiring.ports if port.site.rows == site.rows]
            parts.append(
                Part(
                    site=site,
                    contents=(Hidden(width=self.width),),
                    finer=max((part.finer for part in own), key=len, default=()),
                    scale=context.scale(self.fields, site),
                    from_ends=bool(wiring.ends(site)) and all(part.from_ends for part in own),
                )
            )
        return tuple(parts)

    def reaches(self, context: Context, site: Site) -> bool:
        wiring = Wiring(context, self.fields, self.within, [site])
        senders = [other for other in wiring.senders(site) if other != site]
        return bool(wiring.feeds(site) or wiring.ends(site) or senders)


class Local(Wired):
    """A nonlinear network of `depth` layers, each reaching one neighbourhood.

    Every element runs the same layers and aggregates its neighbours' messages symmetrically, so
    permuting a set permutes the result. Finite moves permute the numbers of a hidden state, with
    which elementwise nonlinearities commute, and each linear map is equivariant.

    `order=2` adds states on pairs, which are as strong as 3-WL. `lipschitz` caps the Euclidean norm
    of a change of the result by that multiple of the change of the fields, for any weights.

    Under a continuous group, each layer couples up to `bodies` points: for 4, an element and three
    of its neighbours.

    Where these layers would keep a larger group than was declared, it also reads the orientation of
    what it holds, unless `orient` is false.
    """

    call: Literal["local"] = "local"
    depth: Annotated[int, Field(ge=1, le=limits.DEPTH)] = 2
    message: Literal["mlp", "linear", "attention"] = "mlp"
    aggregate: Literal["sum", "mean", "max"] | None = None
    activation: Literal["silu", "relu", "leaky_relu", "gelu", "tanh"] | None = None
    norm: Literal["layer", "rms", "none"] | None = None
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    method: Literal["share", "average"] = "share"
    degree: Annotated[int, Field(ge=0, le=limits.DEGREE)] | None = None
    bodies: Annotated[int, Field(ge=2, le=limits.BODIES)] | None = None
    order: Annotated[int, Field(ge=1, le=2)] = 1
    lipschitz: Annotated[float, Field(gt=0)] | None = None
    orient: bool = True

    def parts(self, context: Context) -> tuple[Part, ...]:
        if self.message == "attention" and self.aggregate:
            raise Refusal(
                Code.CALL_ARGUMENTS,
                "attention weighs the neighbours itself, so `aggregate` has no meaning here",
                "remove `aggregate`, or choose another `message`",
                about="aggregate",
            )
        wiring = self.wiring(context)
        if self.aggregate and wiring.attended and len(self.within) == 1:
            message = "`past` without `k` is attention, so `aggregate` has no meaning here"
            remedy = "remove `aggregate`, or give `past` a `k`"
            raise Refusal(Code.CALL_ARGUMENTS, message, remedy, about="aggregate")
        for relation in (each for each in wiring.relations if each.search):
            if wiring.at_scale(relation.sender) != relation.sender:
                message = f"these fields were coarsened, and only `{relation.sender}` has points"
                remedy = "give the coarser set points of its own, as an input"
                raise Refusal(Code.BAD_LOCALITY, message, remedy, about="within")
        if self.order == 2:
            self._check_pairs(context, wiring)
        return super().parts(context)

    def paired_sets(self, context: Context) -> list[str]:
        """With `order=2`, the sets that `within` names, or else all that the fields are on."""
        wiring = self.wiring(context)
        sites = [site for site in wiring.sites if not context.domains.edges(site.rows)]
        named = [site for site in sites if site.rows in wiring.sending_sets(site)]
        sets = dict.fromkeys(site.rows for site in named or sites)
        return [name for name in sets if name and self.order == 2]

    def _check_pairs(self, context: Context, wiring: Wiring) -> None:
        for relation in wiring.relations:
            if relation.sender != relation.receiver:
                message = f"`order=2` pairs the elements of one set, and `{relation.edges}` has two"
                remedy = "put both kinds of element in one set, with a category that tells which"
                raise Refusal(Code.BAD_LOCALITY, message, remedy, about="within")
        if wiring.filters:
            edges = wiring.filters[0].spectrum.edges
            message = "`order=2` takes edges from `within`, and `spectrum` gives a filter instead"
            remedy = f"write `along({edges})`, and filter in a stage of its own"
            raise Refusal(Code.BAD_LOCALITY, message, remedy, about="within")
        if not self.paired_sets(context):
            message = "`order=2` pairs the elements of a set, and this stage is on none"
            remedy = "for pairs of labels, declare a field `on L, L`"
            raise Refusal(Code.BAD_DOMAINS, message, remedy, about="order")

    def reaches_elements(self, context: Context, site: Site) -> bool:
        on_pairs = any(site.axes.count(grid) > 1 for grid in self.wiring(context).convolved)
        return not on_pairs and self.reaches(context, site)

    def reads(self, context: Context, wanted: Collection[Part]) -> list[Port]:
        wiring = self.wiring(context, wanted)
        sites = [working_site(part) for part in wanted]
        first, second, *_ = wiring.schedule(sites, self.depth)
        receiving = first if self.order == 2 else second
        relations = [relation for site in receiving for relation in wiring.relations_into(site)]
        read = {port for site in (*first, *sites) for port in wiring.feeds(site)}
        read |= {port for relation in relations for port in wiring.edge_fields(relation)}
        searched = context.ports(name for r in relations if r.search for name in r.search.inputs)
        own = (port for port in wiring.ports if port in read)
        return list(dict.fromkeys([*own, *searched, *_of_laplacians(context, wiring, second)]))


class Affine(Wired):
    """What `linear` and an output's readout have in common."""

    bias: bool = True

    def own(self, wiring: Wiring, part: Part) -> list[Port]:
        """The operands in an element's own row, or above it, that `part` is a map of."""
        site, is_output = working_site(part), isinstance(part.contents[0], Typed)
        ports = []
        for port in wiring.ports:
            # A stage reads a whole axis where a locality says so; an output that lacks it, always.
            lacked = set(Counter(port.site.axes) - Counter(site.axes)) - wiring.whole_axes
            if port.site.rows in wiring.domains.lineage(site.rows) and (is_output or not lacked):
                ports.append(port)
        return [port for port in ports if not (port.part.from_ends and wiring.ends(site))]

    def reaches(self, context: Context, site: Site) -> bool:
        rows = context.domains.lineage(site.rows)
        return super().reaches(context, site) or any(
            port.site.rows in rows for port in context.ports(self.fields)
        )

    def reads(self, context: Context, wanted: Collection[Part]) -> list[Port]:
        wiring = self.wiring(context, wanted)
        read = set()
        for part in wanted:
            site = working_site(part)
            relations = wiring.relations_into(site)
            rows = {*wiring.sending_sets(site), *(end.rows for _, end in wiring.ends(site))}
            read |= {*self.own(wiring, part), *(p for p in wiring.ports if p.site.rows in rows)}
            read |= {port for relation in relations for port in wiring.edge_fields(relation)}
        own, sites = (port for port in wiring.ports if port in read), map(working_site, wanted)
        return list(dict.fromkeys([*own, *_of_laplacians(context, wiring, sites)]))


class Linear(Affine):
    """One affine map, with exactly one parameter for each dimension of the equivariant ones.

    On sets and edges, these are all maps of an element and of the sum of its neighbours. Within
    a `spectrum`, they are all filters of its kind and degree.
    """

    call: Literal["linear"] = "linear"

    def parts(self, context: Context) -> tuple[Part, ...]:
        if searches := self.wiring(context).searches:
            call = searches[0].call
            message = f"the neighbours of `{call}` depend on the points, so this is not linear"
            raise Refusal(Code.BAD_LOCALITY, message, "use `local`", about="within")
        for grid in self.wiring(context).attended:
            message = "`past` without `k` is attention, which is not linear"
            remedy = f"write `past({grid}, k)` for the last `k` cells, or use `local`"
            raise Refusal(Code.BAD_LOCALITY, message, remedy, about="within")
        for port in context.ports(self.fields):
            if any(map(context.is_affine, port.part.contents)):
                raise Refusal(
                    Code.BROKEN_SYMMETRY,
                    f"a linear map of the point `{port.name}` would change under `translate`",
                    "use `local`, which reads the steps between points, or subtract two points",
                    about="fields",
                )
        return super().parts(context)


class Readout(Affine):
    """The affine map that takes a bare stage's part on an output's domains to the output's type."""

    call: Literal["readout"] = "readout"

    def own(self, wiring: Wiring, part: Part) -> list[Port]:
        return [port for port in wiring.ports if port.site == working_site(part)]

    def reaches(self, context: Context, site: Site) -> bool:
        return False

    def reads(self, context: Context, wanted: Collection[Part]) -> list[Port]:
        return [port for part in wanted for port in self.own(self.wiring(context), part)]


class External(Network):
    """The user's own block, passed to the model's constructor as `block`.

    It maps each element's features `[n, features]` to `[n, width]`. Nothing it does to invariant
    features can break the symmetry; on others it is run once for each element of a finite group.
    """

    leading: ClassVar[tuple[str, ...]] = ("block",)
    positional: ClassVar[int] = 2
    call: Literal["external"] = "external"
    block: Name
    width: Width | None = None

    def reads(self, context: Context, wanted: Collection[Part]) -> list[Port]:
        ports = [port for port in context.ports(self.fields) if not port.part.from_ends]
        return [port for port in ports if not context.domains.edges(port.site.rows)] or ports

    def fits_output(self, context: Context, site: Site, typed: Typed) -> bool:
        """Whether the block's numbers can be the output's, with no readout after it."""
        kind, numbers = typed.type, typed.channels or 1
        if not self.output_part(context, site, typed).by_element:
            numbers *= math.prod(context.domains.components(kind))
        elaborate = (isinstance(kind, Category) and kind.extra) or (
            isinstance(kind, Tensor) and kind.symmetric
        )
        return self.width in (None, numbers) and not elaborate

    def parts(self, context: Context) -> tuple[Part, ...]:
        ports = self.reads(context, ())
        for port in ports:
            if all(context.domains.broadcasts(other.site, port.site) for other in ports):
                hidden = Hidden(width=self.width)
                finer, scale = port.part.finer, port.part.scale
                return (Part(site=port.site, contents=(hidden,), finer=finer, scale=scale),)
        raise Refusal(
            Code.BAD_DOMAINS,
            "`external` acts on the elements of one domain, but its fields are on "
            + (sites_in_words(dict.fromkeys(port.site for port in ports)) or "none"),
            "give it fields on one domain; `pool` removes the others",
        )
