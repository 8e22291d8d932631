"""Checks localities, whether declared or written in place."""

from gdldsl.analysis import spheres
from gdldsl.analysis.axes import check_window, checked_past
from gdldsl.analysis.calls import Binder
from gdldsl.analysis.moves import check_labels
from gdldsl.analysis.scope import AlreadyReported, defined
from gdldsl.analysis.spectra import check_modes
from gdldsl.analysis.symmetries import Symmetries
from gdldsl.blueprint.field_types import Scalar
from gdldsl.blueprint.inputs import check_cell, input_of, points_of
from gdldsl.blueprint.localities import (
    AllPairs,
    Along,
    Everywhere,
    GridSpectrum,
    Locality,
    Nearest,
    Past,
    Radius,
    Search,
    Spectrum,
    Window,
)
from gdldsl.blueprint.operation import Context
from gdldsl.blueprint.parts import Domains, Site
from gdldsl.diagnostics import Code, Refusal
from gdldsl.syntax import tree


class Localities:
    def __init__(self, binder: Binder, symmetries: Symmetries, context: Context) -> None:
        self.binder, self.symmetries, self.context = binder, symmetries, context
        self.declared: dict[str, list[Locality]] = {}
        binder.resolvers["locality"] = self.resolve
        for declaration in binder.scope.ordered("locality"):
            assert declaration.value is not None
            with binder.scope.recovering():
                self.declared[declaration.name.text] = self.resolve(declaration.value)

    def resolve(self, expression: tree.Expression) -> list[Locality]:
        if isinstance(expression, tree.Name):
            self.binder.scope.resolve(expression, ("locality",), "a locality")
            return defined(self.declared, expression.text)
        bound = self.binder.bind(expression, "locality")
        locality, domains = bound.value, self.symmetries.domains
        with bound.locating():
            spheres.check_locality(locality, domains, self.symmetries.rotated)
            match locality:
                case Everywhere():
                    _check_everywhere(locality, domains)
                case Window():
                    check_window(bound, self.symmetries)
                case Past():
                    locality = checked_past(bound, self.symmetries)
                case Radius() | Nearest() | AllPairs():
                    self._check_search(locality)
                case Spectrum():
                    self._check_spectrum(locality)
                case GridSpectrum() if not domains.sphere(locality.domain):
                    check_modes(locality, self.symmetries)
                case Along():
                    _check_along(locality, domains)
                    if locality.pairs:
                        self.symmetries.check_preserved(bound)
        return [locality]

    def _require_inputs(self, where: Search | Spectrum) -> None:
        declared = [each.name.text for each in self.binder.scope.written("input")]
        if any(name in declared and name not in self.context.inputs for name in where.inputs):
            raise AlreadyReported

    def _check_spectrum(self, where: Spectrum) -> None:
        self._require_inputs(where)
        edges = self.context.domains.edges(where.edges)
        assert edges is not None
        nodes, other = edges.ends
        if nodes != other:
            message = f"a Laplacian acts on one set, and `{where.edges}` joins two"
            raise Refusal(Code.BAD_LOCALITY, message, f"use `along({where.edges})`", "edges")
        for about, name, rows in (
            ("weights", where.weights, where.edges),
            ("mass", where.mass, nodes),
        ):
            if name:
                site, typed = input_of(self.context, name, about)
                if (site, typed.type, typed.channels or 1) != (Site(rows=rows), Scalar(), 1):
                    message = f"`{about}` must give one number to each element of `{rows}`"
                    remedy = f"declare `{name}: scalar on {rows}`"
                    raise Refusal(Code.MISMATCH, message, remedy, about)
                if typed.flips:
                    message = f"`{name}` is negated, and a Laplacian takes no negative `{about}`"
                    raise Refusal(Code.BROKEN_SYMMETRY, message, "take it out of `negate`", about)
        _check_filter(where)

    def _check_search(self, where: Search) -> None:
        self._require_inputs(where)
        _, space = points_of(self.context, where.points)
        if isinstance(where, Radius) and where.cell:
            check_cell(self.context, where.cell, where.points)
        motions = self.symmetries.motions.get(space)
        if motions and not motions.keeps_lengths:
            raise Refusal(
                Code.BROKEN_SYMMETRY,
                f"the moves of `{space}` change distances, on which `{where.call}` rests",
                "use `everywhere`, or edges that come with the data",
                "points",
            )
        if input_of(self.context, where.points, "points")[1].flips:
            message = f"`{where.points}` is negated, and so cannot place neighbours"
            raise Refusal(
                Code.BAD_LOCALITY, message, f"use `mirror({space})` or `matrix`", "points"
            )


def _check_filter(where: Spectrum) -> None:
    is_normalized, is_polynomial = where.laplacian == "normalized", where.filter == "polynomial"
    if is_normalized and where.mass:
        message = "the normalized Laplacian has no masses: it divides by the degrees"
        raise Refusal(Code.CALL_ARGUMENTS, message, 'write `laplacian="combinatorial"`', "mass")
    if is_polynomial and where.iterations:
        message = "a polynomial filter solves nothing, so `iterations` has no meaning here"
        remedy = 'remove it, or write `filter="rational"`'
        raise Refusal(Code.CALL_ARGUMENTS, message, remedy, "iterations")
    if is_polynomial and not is_normalized and not where.bound:
        raise Refusal(
            Code.CALL_ARGUMENTS,
            "a polynomial needs `bound`, since the combinatorial Laplacian's eigenvalues have none",
            'give `bound=`, twice the largest degree over mass, or use `filter="rational"`',
        )


def _check_everywhere(where: Everywhere, domains: Domains) -> None:
    for name in where.domains:
        if where.within and where.within not in domains.lineage(name)[1:]:
            message = f"`{name}` is not a set within `{where.within}`"
            remedy = f"declare it as `set(within={where.within})`, or remove `within`"
            raise Refusal(Code.BAD_LOCALITY, message, remedy, "within")


def _check_along(where: Along, domains: Domains) -> None:
    labels = [name for name in where.domains if domains.is_axis(name)]
    if (labels or where.pairs is not None) and (
        where.pairs is None or len(where.domains) != 1 or not labels
    ):
        raise Refusal(
            Code.BAD_LOCALITY,
            "`along` takes `edges` domains, or one `labels` domain and its pairs",
            f"write `along({labels[0] if labels else 'LABELS'}, [[a, b], ...])` for a fixed graph",
        )
    if where.pairs:
        check_labels((label for pair in where.pairs for label in pair), labels[0], domains, "pairs")
