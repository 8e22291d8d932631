"""Checks the declarations of domains, inputs and outputs."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from gdldsl import limits
from gdldsl.analysis.calls import Binder
from gdldsl.analysis.constants import show
from gdldsl.analysis.scope import defined
from gdldsl.blueprint.axes import check_per_axis
from gdldsl.blueprint.base import Label
from gdldsl.blueprint.domains import Edges, Grid, Labels, Set, Space, Sphere, domain_kind
from gdldsl.blueprint.field_types import Category, Scalar
from gdldsl.blueprint.inputs import unsized
from gdldsl.blueprint.parts import Domains, Site, Typed
from gdldsl.diagnostics import Code, Refusal, Span, error
from gdldsl.syntax import tree


class DeclaredField(NamedTuple):
    """An input or output. `site` has its axes in the declared order."""

    declaration: tree.Declaration
    site: Site
    typed: Typed
    spans: Mapping[str, Span]  # of the type's arguments

    @property
    def name(self) -> str:
        return self.declaration.name.text

    @property
    def is_input(self) -> bool:
        return self.declaration.keyword == "input"


def declare_domain(binder: Binder, declaration: tree.Declaration) -> None:
    assert declaration.value is not None
    bound = binder.bind(declaration.value, "domain")
    domain = bound.value
    if isinstance(domain, Labels) and isinstance(domain.values, tuple):
        _check_distinct(domain.values, bound.spans["values"])
    if isinstance(domain, Edges) and domain.undirected and len(set(domain.ends)) > 1:
        message = "an edge between two sets cannot be reversed, since its ends differ in kind"
        remedy = "remove `undirected`; `along` sends messages both ways between two sets anyway"
        raise error(Code.BAD_DOMAINS, message, bound.spans["undirected"], remedy)
    if isinstance(domain, Space) and domain.dimensions > limits.SPACE_DIMENSIONS:
        message = f"a space has at most {limits.SPACE_DIMENSIONS} dimensions"
        raise error(Code.LIMIT, message, bound.span, "make it smaller")
    if isinstance(domain, Sphere):
        with bound.locating():
            _check_sphere(domain)
    elif isinstance(domain, Grid) and bool(domain.shape) == bool(domain.dims):
        remedy = "write `grid(28, 28)` for a fixed size, or `grid(dims=2)` for any"
        raise error(Code.CALL_ARGUMENTS, "a grid takes its sizes or `dims`", bound.span, remedy)
    if isinstance(domain, Grid):
        with bound.locating():
            check_per_axis(domain.wrap, domain.dimensions, "wrap")
    if isinstance(domain, Grid) and domain.size > limits.CHANNELS:
        message = f"a grid has at most {limits.CHANNELS:,} cells"
        raise error(Code.LIMIT, message, bound.span, "`grid(dims=)` takes any size")
    if (
        isinstance(domain, Set)
        and len(Domains(binder.domains).lineage(domain.within)) > limits.SETS
    ):
        message = f"sets nest at most {limits.SETS} deep"
        raise error(Code.LIMIT, message, bound.span, "leave out some levels")
    binder.domains[declaration.name.text] = domain


def _check_sphere(sphere: Sphere) -> None:
    if len(sphere.shape) == 1:
        remedy = "write `sphere(96, 192)` for a fixed size, or `sphere()` for any"
        raise Refusal(Code.CALL_ARGUMENTS, "a sphere takes its rows and its columns", remedy)
    if sphere.shape[:1] == (1,) and sphere.latitudes == "poles":
        raise Refusal(Code.BAD_VALUE, "this spacing has a row for each pole", "give it more rows")
    if sphere.extent[0] > limits.SPHERE_ROWS or sphere.size > limits.CHANNELS:
        message = f"a sphere has at most {limits.SPHERE_ROWS:,} rows and {limits.CHANNELS:,} cells"
        raise Refusal(Code.LIMIT, message, "`sphere()` takes any size")


def _check_distinct(labels: Sequence[Label], span: Span) -> None:
    if not labels:
        raise error(Code.BAD_VALUE, "this list is empty", span, "list at least one value")
    # A table cannot tell 1 from "1".
    text, count = Counter(map(str, labels)).most_common(1)[0]
    if count > 1:
        raise error(Code.DUPLICATE, f"{show(text)} is listed twice", span, "list each value once")


def declare_field(binder: Binder, declaration: tree.Declaration) -> DeclaredField:
    signature = declaration.signature
    assert signature is not None
    written = signature.type
    call = tree.Call(written, (), written.span) if isinstance(written, tree.Name) else written
    bound = binder.bind(call, "type")
    channels = None
    if signature.channels is not None:
        channels = binder.constants.whole_number(signature.channels)
        if not 1 <= channels <= limits.CHANNELS:
            raise error(
                Code.BAD_VALUE if channels < 1 else Code.LIMIT,
                f"a field has 1 to {limits.CHANNELS:,} channels, not {channels}",
                signature.channels.span,
                "change this number",
            )
    typed = Typed(type=bound.value, channels=channels)
    field = DeclaredField(declaration, _site(binder, signature.domains), typed, bound.spans)
    domains = Domains(binder.domains)
    if field.is_input and domains.is_queries(field.site.rows):
        message = "a query may be any pair, such as a drawn one, so the data has no input for it"
        remedy = "put the input on the edges that are asked about, or on their ends"
        raise error(Code.BAD_DOMAINS, message, declaration.name.span, remedy)
    if math.prod(domains.shape(field.site, typed, logits=True)) > limits.FIELD_NUMBERS:
        message = f"one row of a field holds at most {limits.FIELD_NUMBERS:,} numbers"
        raise error(Code.LIMIT, message, declaration.name.span, "use fewer channels or labels")
    if isinstance(bound.value, Category):
        _check_category(field, bound.value, domains)
    return field


def _site(binder: Binder, names: Sequence[tree.Name]) -> Site:
    rows, axes, grids = list[str](), list[str](), list[str]()
    for name in names:
        binder.domain(name, ("set", "edges", "queries", "labels", "grid"))
        kind = domain_kind(binder.domains[name.text].call)
        {"labels": axes, "grid": grids}.get(kind, rows).append(name.text)
        if len(rows) > 1:
            message = "a field is on at most one set or `edges`"
            remedy = f"for values on pairs, declare `edges({rows[0]}, {rows[1]})` and use that"
            raise error(Code.BAD_DOMAINS, message, name.span, remedy)
        if len(grids) > 1:
            remedy = "declare one grid with all the axes, or use `labels` for one of them"
            raise error(Code.BAD_DOMAINS, "a field is on at most one grid", name.span, remedy)
        if len(axes) + len(grids) > limits.AXES:
            message = f"a field is on at most {limits.AXES} labels and grids"
            raise error(Code.LIMIT, message, name.span, "turn some of them into channels")
    return Site(rows=rows[0] if rows else None, axes=(*axes, *grids))


def _check_category(field: DeclaredField, category: Category, domains: Domains) -> None:
    spans = field.spans
    for option in ("extra", "mask"):
        if field.is_input and option in spans:
            message = f"only an output can have `{option}`"
            raise error(Code.CALL_ARGUMENTS, message, spans[option], f"remove `{option}`")
    if category.extra or isinstance(category.classes, tuple):
        _check_distinct(domains.classes(category), spans.get("extra", spans["classes"]))
    if domains.is_any_size(category.domain):
        if domains.grid_of(field.site):
            message = f"a cell holds a fixed number of values, and `{category.domain}` has any size"
            raise error(Code.BAD_DOMAINS, message, spans["classes"], "give the grid its sizes")
    elif not field.is_input and domains.components(category) < (2,):
        message = "an output with one class has nothing to predict"
        raise error(Code.BAD_VALUE, message, spans["classes"], "for yes or no, write `category(2)`")


def check_sized(field: DeclaredField, fields: dict[str, DeclaredField], domains: Domains) -> None:
    """A grid of any size takes its size from an input."""
    kind = field.typed.type
    for name in (domains.grid_of(field.site), kind.domain if isinstance(kind, Category) else None):
        is_given = any(other.is_input and name in other.site.axes for other in fields.values())
        if name and domains.is_any_size(name) and not is_given:
            raise unsized(name).at(field.declaration.name.span)


def check_mask(
    output: DeclaredField,
    fields: dict[str, DeclaredField],
    domains: Domains,
    moved: Collection[str],
) -> None:
    """A mask has one number for each class, and moves as the classes do."""
    category = output.typed.type
    if not isinstance(category, Category) or category.mask is None:
        return
    mask, span = defined(fields, category.mask), output.spans["mask"]
    kind = mask.typed.type
    plain = isinstance(kind, Scalar) or (isinstance(kind, Category) and kind.domain not in moved)
    if not mask.is_input or not plain:
        message = f"the mask `{mask.name}` must be an input of scalars or of fixed categories"
        raise error(Code.MISMATCH, message, span, "declare it as a `scalar` input")
    classes = domains.components(category)[0] - len(category.extra)
    further = list((Counter(mask.site.axes) - Counter(output.site.axes)).elements())
    counts = [*(domains.axis(name).size for name in further), mask.typed.channels or 1]
    fits = (
        mask.site.rows == output.site.rows
        and domains.broadcasts(output.site, mask.site)
        and counts == ([classes, 1] if further else [classes])
    )
    bound = {name for name in (*further, category.domain) if domains.is_any_size(name)} | {*moved}
    if not fits or (further != [category.domain] and {*further, category.domain} & bound):
        on = [*output.site.domains, *filter(None, [category.domain])]
        form = "scalar" + ("" if category.domain else f"[{classes}]")
        grids = [name for name in on if isinstance(domains.by_name[name], Grid)]
        advice = "; for two grids in one field, declare them as `labels`" if len(grids) > 1 else ""
        raise error(
            Code.MISMATCH,
            f"the mask `{mask.name}` needs one value for each class of `{output.name}`",
            span,
            f"declare `input {mask.name}: {form}{' on ' if on else ''}{', '.join(on)}`{advice}",
        )
