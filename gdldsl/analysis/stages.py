"""Turns expressions into named stages of one operation each."""

from collections.abc import Callable, Mapping, Sequence
from keyword import iskeyword
from typing import NamedTuple

from gdldsl import limits
from gdldsl.analysis.calls import Binder, Bound
from gdldsl.analysis.registry import CALLS
from gdldsl.analysis.scope import defined
from gdldsl.blueprint.arithmetic import Function
from gdldsl.blueprint.axes import Scale
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.localities import Locality
from gdldsl.blueprint.model import AnyOperation, Stage
from gdldsl.blueprint.networks import External, Network, Readout, Wired
from gdldsl.blueprint.operation import Context
from gdldsl.blueprint.origins import follows
from gdldsl.blueprint.parts import Domains, Part, Site, Typed
from gdldsl.blueprint.priors import Prior
from gdldsl.blueprint.scales import Refine
from gdldsl.blueprint.sums import Combination, Term
from gdldsl.diagnostics import Code, Span, error
from gdldsl.syntax import tree


class Target(NamedTuple):
    """What the output `name` needs on one site."""

    name: str
    site: Site
    typed: Typed


class Mention(NamedTuple):
    """A field or locality that the spec gives to a network. `label` names it in a message."""

    given: str | Locality
    label: str
    span: Span


def calls(expression: tree.Expression, kind: type) -> bool:
    """Whether `expression` is a call of an operation of this kind."""
    name = expression.function.text if isinstance(expression, tree.Call) else ""
    return any(issubclass(form, kind) for form in CALLS["operation"].get(name, ()))


class StageBuilder:
    factors: Callable[[tree.Expression], str]  # builds products and functions; `Factors` sets it

    def __init__(self, binder: Binder, translated: frozenset[str]) -> None:
        self.binder, self.scope = binder, binder.scope
        self.parts: dict[str, tuple[Part, ...]] = {}
        self.inputs: list[str] = []
        self.context = Context(Domains(binder.domains), self.parts, translated, self.inputs)
        self.stages: dict[str, Stage] = {}
        self.spans: dict[str, Span] = {}
        self.mentions: dict[str, list[Mention]] = {}  # of each stage
        self.anchors: dict[str, str] = {}  # the input that each predicted point starts from
        self.meaning: dict[str, str] = {}  # the input or stage that each declared name stands for
        self.statement = ""  # anonymous stages are named after it
        binder.resolvers["field"] = lambda expression: [self.build(expression)]

    def add_input(self, name: str, part: Part) -> None:
        self.parts[name], self.meaning[name] = (part,), name
        self.inputs.append(name)

    def finish(self, result: str) -> str:
        """Binds the statement's name to `result`; a stage made for it alone takes that name."""
        name = self.statement
        if result == next(reversed(self.stages), None) and result not in self.meaning.values():
            self.stages[name] = self.stages.pop(result).model_copy(update={"name": name})
            self.parts[name], self.spans[name] = self.parts.pop(result), self.spans.pop(result)
            self.mentions[name] = self.mentions.pop(result)
            result = name
        self.meaning[name] = result
        return result

    def build(self, expression: tree.Expression) -> str:
        """The name of the input or stage that holds the value of `expression`."""
        if isinstance(expression, tree.Name):
            self.scope.resolve(expression, ("input", "stage", "output"), "a field or stage")
            return defined(self.meaning, expression.text)
        if (
            self.is_product(expression)
            or calls(expression, Function)
            or self._adds_prior(expression)
        ):
            return self.factors(expression)
        if isinstance(expression, tree.Binary):
            return self.combine(expression, self.build)
        if not isinstance(expression, tree.Call):
            remedy = "name an input or stage, without quotes or brackets"
            raise error(Code.WRONG_KIND, "expected a field or stage", expression.span, remedy)
        return self.add(self.binder.bind(expression, "operation"))

    def _adds_prior(self, expression: tree.Expression) -> bool:
        """Whether it is a sum with a prior among its terms, so that all are energies."""
        terms = [term for _, term in self.terms(expression)] if self.is_sum(expression) else []
        named = (self.meaning.get(term.text, "") for term in terms if isinstance(term, tree.Name))
        return any(calls(term, Prior) for term in terms) or any(
            follows(self.stages.values(), name, Prior) for name in named
        )

    def derive(self, operation: AnyOperation, span: Span, target: Target | None = None) -> str:
        """Adds a stage that the spec implies."""
        return self.add(Bound(operation, span, {}), target)

    def read_out(self, operation: Network, span: Span, target: Target) -> str:
        """Adds an output's implied last stage, whose first field is the expression at `span`."""
        return self.add(Bound(operation, span, {}, [(operation.fields[0], span)]), target)

    def add(self, bound: Bound, target: Target | None = None, name: str = "") -> str:
        operation: AnyOperation = bound.value
        mentions = []
        if isinstance(operation, Network):
            scales = self.context.scales(operation.fields)
            kind = target.typed.type if target else None
            if isinstance(kind, Category) and kind.domain and scales.get(kind.domain):
                # Each of the finest cells needs a logit.
                scales[kind.domain] = ()
                if not isinstance(operation, Readout):
                    operation = Readout(fields=(self.add(bound),))
            fields = tuple(self.at_scales(each, scales, bound.span) for each in operation.fields)
            mentions = self._mentions(bound, operation, fields)
            operation = operation.model_copy(update={"fields": fields})
        with bound.locating():
            if target is None:
                parts = operation.parts(self.context)
            else:
                assert isinstance(operation, Network)
                parts = (operation.output_part(self.context, target.site, target.typed),)
        if isinstance(operation, External):
            self._check_external(operation, bound, is_output=target is not None)
        if sum(len(part.contents) for part in parts) > limits.CONTENTS:
            message = f"a stage holds at most {limits.CONTENTS} fields side by side"
            raise error(Code.LIMIT, message, bound.span, "join some of them with `local`")
        name = self._fresh(name or f"{self.statement}_{operation.call}")
        projects_to = target.name if target else None
        self.stages[name] = Stage(
            name=name, operation=operation, parts=parts, projects_to=projects_to
        )
        self.parts[name], self.spans[name] = parts, bound.span
        self.mentions[name] = mentions
        return name

    def _mentions(self, bound: Bound, operation: Network, refined: Sequence[str]) -> list[Mention]:
        """`refined` has the names under which the stage reads the operation's fields."""
        spans, mentions = dict(reversed(bound.items)), []
        for field, name in zip(operation.fields, refined, strict=True):
            if field in spans:
                label = f"`{field}`" if field in self.meaning else "this field"
                mentions.append(Mention(name, label, spans[field]))
        for where in operation.within if isinstance(operation, Wired) else ():
            if where in spans:
                mentions.append(Mention(where, f"this `{where.call}`", spans[where]))
        return mentions

    def _check_external(self, operation: External, bound: Bound, is_output: bool) -> None:
        block, span = operation.block, bound.spans["block"]
        if iskeyword(block) or block.startswith("_") or block in ("self", "super"):
            message = f"`{block}` cannot name a block: it would be an argument of the constructor"
            raise error(Code.RESERVED_NAME, message, span, "choose another name")
        if operation.width is None and not is_output:
            message = "`external` needs `width` here, since no output's type gives it"
            raise error(Code.CALL_ARGUMENTS, message, bound.span, "add `width=`, as the block has")

    def _fresh(self, base: str) -> str:
        name, count = base, 1
        while name in self.parts or name in self.scope.declarations:
            count += 1
            name = f"{base}_{count}"
        return name

    def forget_after(self, count: int) -> None:
        """Takes back all but the first `count` stages."""
        while len(self.stages) > count:
            name, _ = self.stages.popitem()
            del self.parts[name], self.spans[name], self.mentions[name]

    def coarser_site(self, name: str, site: Site) -> Site | None:
        """Where `name` is, if its only part is on a parent of `site` or on the sample."""
        (part, *others), domains = self.parts[name], self.context.domains
        above = part.site.rows in domains.lineage(site.rows)[1:] and not domains.edges(site.rows)
        return part.site if above and not others and part.site.axes == site.axes else None

    def refined(self, name: str, site: Site, span: Span) -> str:
        """Gives a coarser field to the elements of `site`; any other stays as it is."""
        if self.coarser_site(name, site) is None:
            return name
        return self.derive(Refine(x=name, to=site.rows), span)

    def at_scales(self, name: str, scales: Mapping[str, Scale], span: Span) -> str:
        """Refines a field until it is on each of these grids at the given scale."""
        for grid, scale in scales.items():
            while len(self.context.scales([name]).get(grid, ())) > len(scale):
                name = self.derive(Refine(x=name, to=grid), span)
        return name

    def operand_of(self, call: tree.Call) -> tree.Expression:
        """The argument `x` of an operation that has one."""
        return self.binder.arguments(call, CALLS["operation"][call.function.text][0])["x"][0]

    def is_product(self, expression: tree.Expression) -> bool:
        """Whether it multiplies two fields."""
        if not isinstance(expression, tree.Binary) or expression.operator != "*":
            return False
        return not any(map(self.binder.constants.holds, (expression.left, expression.right)))

    def is_sum(self, expression: tree.Expression) -> bool:
        """Whether it is a sum of fields, or a constant multiple of one."""
        return isinstance(expression, tree.Binary) and not self.is_product(expression)

    def aligned(self, names: Sequence[str], span: Span) -> list[str]:
        """The same fields, refined to the finest rows and the finest scale among them."""
        sites = [{part.site for part in self.parts[name]} for name in names]
        if not set.intersection(*sites):
            everywhere = (part.site for name in names for part in self.parts[name])
            finest = max(everywhere, key=lambda site: len(self.context.domains.lineage(site.rows)))
            names = [self.refined(name, finest, span) for name in names]
        scales = self.context.scales(names)
        return [self.at_scales(name, scales, span) for name in names]

    def combine(self, expression: tree.Expression, build: Callable[[tree.Expression], str]) -> str:
        found = self.terms(expression)
        names = self.aligned([build(term) for _, term in found], expression.span)
        terms = (Term(coefficient=c, field=n) for (c, _), n in zip(found, names, strict=True))
        constants, summands = self.binder.constants, self.summands(expression)
        constant = sum((c * constants.number(e) for c, e in summands if constants.holds(e)), 0.0)
        return self.derive(Combination(terms=tuple(terms), constant=constant), expression.span)

    def terms(self, expression: tree.Expression) -> list[tuple[float, tree.Expression]]:
        """The fields of a sum, each with its coefficient."""
        holds = self.binder.constants.holds
        if holds(expression):
            remedy = "numbers can only be added to fields, or multiply them"
            raise error(
                Code.WRONG_KIND, "expected a field, not a constant", expression.span, remedy
            )
        return [(c, term) for c, term in self.summands(expression) if not holds(term)]

    def summands(
        self, expression: tree.Expression, coefficient: float = 1.0
    ) -> list[tuple[float, tree.Expression]]:
        """Likewise, with its constants."""
        constants = self.binder.constants
        if abs(coefficient) > limits.NUMBER:
            message = f"a factor is at most {limits.NUMBER:g}"
            raise error(Code.LIMIT, message, expression.span, "use smaller units")
        if constants.holds(expression) or not self.is_sum(expression):
            return [(coefficient, expression)]
        assert isinstance(expression, tree.Binary)
        left, symbol, right, span = expression
        if symbol in "+-":
            sign = 1 if symbol == "+" else -1
            return self.summands(left, coefficient) + self.summands(right, sign * coefficient)
        if symbol == "*" and constants.holds(left):
            left, right = right, left
        if not constants.holds(right):
            for operand in (left, right):
                if not constants.holds(operand):
                    self.build(operand)  # a misspelt constant gets its own error
            remedy = "for a positive `b`, write `a * exp(-log(b))`; `local(a, b)` can learn a ratio"
            raise error(Code.MISMATCH, "a field can be divided only by a constant", span, remedy)
        factor = constants.number(right)
        if symbol == "/" and factor == 0:
            raise error(Code.BAD_VALUE, "division by zero", right.span, "change this value")
        return self.summands(left, coefficient * factor if symbol == "*" else coefficient / factor)
