"""Builds products and functions, and chooses the type of a trainable operand within them."""

from collections.abc import Callable
from typing import NamedTuple

from gdldsl.analysis.calls import Bound
from gdldsl.analysis.registry import CALLS
from gdldsl.analysis.stages import StageBuilder, Target, calls
from gdldsl.blueprint import signs
from gdldsl.blueprint.arithmetic import Function, Product, scales
from gdldsl.blueprint.networks import Network
from gdldsl.blueprint.parts import Site, Typed
from gdldsl.syntax import tree

Project = Callable[[tree.Expression, Target], str]


class Outline(NamedTuple):
    """What an expression is when no type is asked of it."""

    site: Site  # that of its finest part
    is_learned: bool  # it holds learned features
    is_open: bool  # it holds those, or is arithmetic on some that can be given a type
    typed: Typed | None = None  # its type, if that is a scalar's


class Factors:
    """With a `target`, a method builds what an output is, and else what any stage may read."""

    def __init__(self, builder: StageBuilder, project: Project) -> None:
        self.builder, self.context, self.project = builder, builder.context, project
        self._outlines: dict[tree.Expression, Outline] = {}
        builder.factors = self.build

    def build(self, expression: tree.Expression, target: Target | None = None) -> str:
        if self.builder.is_sum(expression):
            return self.builder.combine(expression, lambda term: self._number(term, None))
        if isinstance(expression, tree.Binary):
            return self._product(expression, target)
        if target is None:
            return self._number(expression, None)
        return self._function(expression, lambda x: self._typed(x, target))

    def _function(self, call: tree.Expression, build: Callable[[tree.Expression], str]) -> str:
        assert isinstance(call, tree.Call)
        (function,), x = CALLS["operation"][call.function.text], self.builder.operand_of(call)
        operation = function.model_validate({"x": build(x)})
        return self.builder.add(Bound(operation, call.span, {"x": x.span}))

    def _product(self, product: tree.Binary, target: Target | None) -> str:
        sides = product.left, product.right
        left, right = map(self._outline, sides)
        free = int((right.is_learned, right.is_open) >= (left.is_learned, left.is_open))
        own, other = (left, right)[free], (left, right)[1 - free]
        if other.is_learned or not own.is_open:
            names = [self.builder.build(side) for side in sides]
        else:
            finer = self.context.domains.repeats(other.site, own.site)
            site = target.site if target else own.site if finer else other.site
            fixed = self._number(sides[1 - free], site)
            names = [fixed, self._beside(fixed, sides[free], site, target)][:: 1 if free else -1]
        x, y = self.builder.aligned(names, product.span)
        spans = {"x": product.left.span, "y": product.right.span}
        return self.builder.add(Bound(Product(x=x, y=y), product.span, spans))

    def _beside(
        self, fixed: str, factor: tree.Expression, site: Site, target: Target | None
    ) -> str:
        """One invariant scalar, unless `fixed` is a scalar that leaves more of the type to it."""
        contents = self.context.parts[fixed][0].contents
        typed = contents[0]
        if target and typed != target.typed and scales(contents, (target.typed,)):
            assert isinstance(typed, Typed)
            if rest := signs.times(typed, target.typed):  # a sign is its own inverse
                return self._typed(factor, target._replace(typed=rest))
        is_weight = signs.is_invariant(typed) and scales(contents, ())
        is_named = not any(calls(each, Network) for each in tree.walk(factor))
        if not target and is_weight and is_named and self._outline(factor).is_learned:
            return self.builder.build(factor)  # the features of a stage, each times the weight
        return self._number(factor, site)

    def _number(
        self, expression: tree.Expression, site: Site | None, typed: Typed = signs.NUMBER
    ) -> str:
        """Learned features in it become `typed`, or what the other terms of their sum are."""
        if calls(expression, Function):
            return self._function(expression, lambda x: self._number(x, site, typed))
        outline = self._outline(expression)
        site = site or outline.site
        if self.builder.is_sum(expression) and outline.is_open:
            terms = (self._outline(term) for _, term in self.builder.terms(expression))
            typed = next((term.typed for term in terms if term.typed and not term.is_open), typed)
            return self.builder.combine(expression, lambda term: self._number(term, site, typed))
        if not outline.is_learned:
            return self.builder.build(expression)
        return self._typed(expression, Target(self.builder.statement, site, typed))

    def _typed(self, expression: tree.Expression, target: Target) -> str:
        """One that is on fewer domains than `target` stays there, and is repeated later."""
        outline = self._outline(expression)
        if not outline.is_open:
            return self.builder.build(expression)
        axes = (flip.axis for flip in target.typed.flips if flip.axis)
        is_above = self.context.domains.repeats(outline.site, target.site)
        if is_above and all(axis in outline.site.axes for axis in axes):
            target = target._replace(site=outline.site)
        return self.project(expression, target)

    def _outline(self, expression: tree.Expression) -> Outline:
        """Each is found once, or nested calls would be built exponentially often."""
        if expression not in self._outlines:
            self._outlines[expression] = self._tried(expression)
        return self._outlines[expression]

    def _tried(self, expression: tree.Expression) -> Outline:
        builder = self.builder
        if builder.is_sum(expression):
            terms = [self._outline(term) for _, term in builder.terms(expression)]
            sites, learned, opened, types = zip(*terms, strict=True)
            return Outline(self._finest(sites), any(learned), any(opened), types[0])
        if isinstance(expression, tree.Call) and calls(expression, Function):
            return self._outline(builder.operand_of(expression))._replace(is_learned=False)
        before = len(builder.stages)
        name = builder.build(expression)
        sites = tuple(part.site for part in self.context.parts[name])
        is_learned = self.context.is_learned(name)
        content = self.context.parts[name][0].contents[0]
        typed = content if isinstance(content, Typed) and signs.is_scalar(content) else None
        builder.forget_after(before)
        factors = (expression.left, expression.right) if isinstance(expression, tree.Binary) else ()
        is_open = is_learned or any(self._outline(each).is_open for each in factors)
        return Outline(self._finest(sites), is_learned, is_open, typed)

    def _finest(self, sites: tuple[Site, ...]) -> Site:
        """A stage's result is on its sets, though it also has parts on the edges between them."""
        domains = self.context.domains

        def fineness(site: Site) -> tuple[int, bool, int]:
            return len(domains.lineage(site.rows)), not domains.edges(site.rows), len(site.axes)

        return max(sites, key=fineness)
