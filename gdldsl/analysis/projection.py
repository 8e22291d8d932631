"""Brings an output's expression into the declared type."""

from collections import Counter

from gdldsl.analysis.factors import Factors
from gdldsl.analysis.stages import StageBuilder, Target, calls
from gdldsl.blueprint.arithmetic import Arithmetic, Function, Logits, Sigmoid
from gdldsl.blueprint.derivatives import Derivative
from gdldsl.blueprint.ends import AtEnd
from gdldsl.blueprint.field_types import Category, Scalar, Tensor
from gdldsl.blueprint.networks import External, Linear, Local, Network, Readout, missing_part
from gdldsl.blueprint.operation import Operation
from gdldsl.blueprint.origins import follows, origins
from gdldsl.blueprint.parts import Part, Site, Typed, as_linear, contents_in_words
from gdldsl.blueprint.priors import Prior
from gdldsl.blueprint.scales import Anchor, Pool, Transport
from gdldsl.blueprint.sums import Combination, Term
from gdldsl.diagnostics import Code, GdlError, Refusal, Span, error
from gdldsl.syntax import tree


class OutputProjection:
    def __init__(self, builder: StageBuilder, inputs: dict[str, Part]) -> None:
        self.builder, self.inputs = builder, inputs
        self.context, self.factors = builder.context, Factors(builder, self.project)

    def project(self, expression: tree.Expression, target: Target) -> str:
        """A field that has `target`, whose last trainable operation gives its type."""
        builder = self.builder
        if self._is_binary(target.typed) and self._is_arithmetic(expression):
            return self._logits(expression, target)
        if builder.is_product(expression) or calls(expression, Function):
            return self.read_out(self.factors.build(expression, target), target, expression.span)
        if isinstance(expression, tree.Binary):
            name = builder.combine(expression, lambda term: self._term(term, target))
            has_site = any(part.site == target.site for part in self.context.parts[name])
            return name if has_site else self.read_out(name, target, expression.span)
        if not isinstance(expression, tree.Call):
            return self.read_out(builder.build(expression), target, expression.span)
        before = len(builder.stages)
        bound = builder.binder.bind(expression, "operation")
        if isinstance(bound.value, External):
            with bound.locating():
                is_direct = bound.value.fits_output(self.context, target.site, target.typed)
            if not is_direct:
                return self.read_out(builder.add(bound), target, expression.span)
        if isinstance(bound.value, Network):
            return builder.add(bound, target)
        name = builder.add(bound)
        if isinstance(bound.value, Derivative) and not self._has(name, target):
            (part,) = self.context.parts[name]
            message = f"this is a {part.typed} on {part.site}, which `{target.name}` is not"
            if (str(part.typed), part.site) == (str(target.typed), target.site):
                message = f"a symmetry acts differently on this and on `{target.name}`"
            remedy = "declare the output so, and `negate` it as the derivative is negated"
            raise error(Code.MISMATCH, message, expression.span, remedy)
        if not isinstance(bound.value, Transport):
            return self.read_out(name, target, expression.span)
        inner = self._inner_site(bound.value, target, expression)
        if inner is not None and not self._has(name, target):
            builder.forget_after(before)
            try:
                x = self.project(builder.operand_of(expression), target._replace(site=inner))
                name = builder.add(bound._replace(value=bound.value.model_copy(update={"x": x})))
                # With only one part left, `refine` may carry it elsewhere.
                if any(part.site == target.site for part in self.context.parts[name]):
                    return name
            except GdlError:
                pass
            builder.forget_after(before)
            name = builder.build(expression)
        return self.read_out(name, target, expression.span)

    def _is_binary(self, typed: Typed) -> bool:
        kind = typed.type
        if not isinstance(kind, Category) or kind.domain:
            return False
        return self.context.domains.components(kind) == (2,)

    def _is_arithmetic(self, expression: tree.Expression, at_ends: bool = False) -> bool:
        """Whether arithmetic on fields is among its last steps, and gives a number.

        A bare scalar counts only `at_ends` of edges. Elsewhere it gets a readout.
        """
        builder = self.builder
        if isinstance(expression, tree.Name):
            name = builder.build(expression)
            is_scalar = all(
                isinstance(content, Typed) and content.type == Scalar()
                for part in self.context.parts[name]
                for content in part.contents
            )
            return is_scalar and (
                at_ends or any(map(_computes, origins(builder.stages.values(), name)))
            )
        if builder.is_sum(expression):
            terms = builder.terms(expression)
            is_shifted = len(terms) < len(builder.summands(expression))
            return is_shifted or any(self._is_arithmetic(term, at_ends) for _, term in terms)
        if isinstance(expression, tree.Call) and calls(expression, Transport):
            at_ends |= calls(expression, AtEnd)
            return self._is_arithmetic(builder.operand_of(expression), at_ends)
        return builder.is_product(expression) or calls(expression, Arithmetic)

    def _logits(self, expression: tree.Expression, target: Target) -> str:
        number = Typed(type=Scalar(), channels=target.typed.channels)
        name = self.project(expression, target._replace(typed=number))
        if (stage := self.builder.stages.get(name)) and isinstance(stage.operation, Sigmoid):
            raise error(
                Code.MISMATCH,
                f"one number for `{target.name}` is the logit of its second class, which would "
                "always win, since a `sigmoid` is positive",
                expression.span,
                "remove `sigmoid`; predictions have the probabilities",
            )
        return self.builder.derive(Logits(x=name, of=target.typed), expression.span)

    def _follows(self, name: str, kind: type) -> bool:
        return follows(self.builder.stages.values(), name, kind)

    def _term(self, expression: tree.Expression, target: Target) -> str:
        """A term on fewer domains than the output is projected alone; the sum repeats it."""
        before = len(self.builder.stages)
        try:
            return self.project(expression, target)
        except GdlError as failure:
            if failure.diagnostics[0].code is not Code.NO_PART:
                raise
            self.builder.forget_after(before)
            name = self.builder.build(expression)
            site, *others = (part.site for part in self.context.parts[name])
            is_signed = any(flip.axis not in (None, *site.axes) for flip in target.typed.flips)
            if others or is_signed or not self.context.domains.repeats(site, target.site):
                raise
            return self.read_out(name, target._replace(site=site), expression.span)

    def _inner_site(self, transport: Transport, target: Target, call: tree.Call) -> Site | None:
        """Where to project before `transport`, or None if a readout should follow it."""
        arriving = transport.arrivals(self.context, target.site)
        how = transport.aggregation or "sum"
        # Under a sum, a readout's bias counts the elements, so it belongs before the sum.
        named = isinstance(self.builder.operand_of(call), tree.Name)
        if len(arriving) != 1 or how == "attention" or (named and how != "sum"):
            return None
        return arriving[0].site

    def _has(self, name: str, target: Target) -> bool:
        """Whether `name` is of the target's type already. Categories must be logits."""
        is_category = isinstance(target.typed.type, Category)
        return self._fits(name, target) and (not is_category or self._is_trained(name))

    def _fits(self, name: str, target: Target) -> bool:
        contents = [p.contents for p in self.context.parts[name] if p.site == target.site]
        fitting, kind = [target.typed], target.typed.type
        if isinstance(kind, Tensor):
            symmetric = kind.model_copy(update={"symmetric": True})
            fitting.append(target.typed.model_copy(update={"type": symmetric}))
        is_computed = self._follows(name, Arithmetic) or self._follows(name, Prior)
        if (target.typed.channels or 1) == 1 and is_computed:
            fitting = [
                each.model_copy(update={"channels": n}) for each in fitting for n in (None, 1)
            ]
        found = [tuple(map(as_linear, each)) for each in contents]
        return any(found == [(typed,)] for typed in fitting)

    def _is_trained(self, name: str) -> bool:
        """Whether its categories are logits, and none of them an input's indicators."""
        pending = {name}
        for stage in reversed(self.builder.stages.values()):
            if stage.name in pending and not isinstance(stage.operation, Network):
                ports = self.context.ports(stage.operation.operands)
                pending |= {port.name for port in ports if _has_categories(port.part)}
        return not pending & set(self.inputs)

    def read_out(self, name: str, target: Target, span: Span) -> str:
        if self._has(name, target):
            return name
        if coarser := self.builder.coarser_site(name, target.site):
            projected = self.read_out(name, target._replace(site=coarser), span)
            return self.builder.refined(projected, target.site, span)
        parts = self.context.parts[name]
        is_exact = self._follows(name, Function) or self._follows(name, Prior)
        if is_exact and not self.context.is_learned(name):
            raise self._unmapped(parts, target).at(span)
        if self.context.domains.edges(target.site.rows) and target.site not in (
            part.site for part in parts
        ):
            own = [field for field, p in self.inputs.items() if p.site.rows == target.site.rows]
            return self.builder.read_out(Local(fields=(name, *own), depth=1), span, target)
        if any(self.context.is_affine(content) for part in parts for content in part.contents):
            self.builder.derive(Linear(fields=(name,)), span)  # refuses, and says why
        return self.builder.read_out(Readout(fields=(name,)), span, target)

    def _unmapped(self, parts: tuple[Part, ...], target: Target) -> Refusal:
        """Weights after a function would undo what it is for, such as keeping a rate positive."""
        found = [part.contents for part in parts if part.site == target.site]
        if not found:
            return missing_part(self.context, [part.site for part in parts], target.site)
        given = contents_in_words(found[0])
        message = f"this is {given}, and `{target.name}` needs {target.typed}"
        if given == str(target.typed):
            message = f"a symmetry acts differently on this and on `{target.name}`"
        return Refusal(
            Code.MISMATCH,
            f"{message}: no weights follow a function or a prior unless the spec says so",
            "write the function in the output's own expression, or map it with `linear(...)`",
        )

    def anchored(self, name: str, target: Target, is_point: bool, span: Span) -> str:
        """Makes the result move under `translate` exactly if the output is a point."""
        (part,) = (part for part in self.context.parts[name] if part.site == target.site)
        if self.context.is_affine(part.contents[0]) == is_point:
            return name
        if not is_point:
            message = "this is a point, which a translation moves, but the output is a vector"
            raise error(Code.BROKEN_SYMMETRY, message, span, "subtract a point from it")
        terms = (Term(coefficient=1.0, field=each) for each in (self._anchor(target, span), name))
        return self.builder.derive(Combination(terms=tuple(terms)), span)

    def _anchor(self, target: Target, span: Span) -> str:
        """The input point that lies nearest to the target's elements, in the target's shape."""
        domains, site, channels = self.context.domains, target.site, target.typed.channels
        own, *above = domains.lineage(site.rows)
        edges = domains.edges(own)
        rows = [own, *(edges.ends if edges else ()), *above]

        def remoteness(name: str) -> tuple[int, ...]:
            part = self.inputs[name]
            lacked = (Counter(site.axes) - Counter(part.site.axes)).total()
            is_other = part.typed.channels != channels
            return rows.index(part.site.rows), lacked, is_other, len(part.site.axes)

        points = [
            name
            for name, part in self.inputs.items()
            if self.context.is_affine(part.typed)
            and as_linear(part.typed).type == target.typed.type
            and part.site.rows in rows
        ]
        if not points:
            raise error(
                Code.BROKEN_SYMMETRY,
                f"under `translate`, a point is a step from an input point, and {Site(rows=own)} "
                "has none: the points of a set give no centre, since the set may be empty",
                span,
                "add such an input, or declare the output as a `vector`",
            )
        name = self.builder.anchors[target.name] = min(points, key=remoteness)
        if surplus := tuple(Counter(self.inputs[name].site.axes) - Counter(site.axes)):
            name = self.builder.derive(Pool(x=name, over=surplus, by="mean"), span)
        if self._has(name, target):
            return name
        return self.builder.derive(Anchor(x=name, site=site, channels=channels), span)


def _computes(operation: Operation) -> bool:
    is_shifted = isinstance(operation, Combination) and bool(operation.constant)
    return is_shifted or isinstance(operation, Arithmetic | AtEnd)


def _has_categories(part: Part) -> bool:
    return any(isinstance(c, Typed) and isinstance(c.type, Category) for c in part.contents)
