"""The statements of a `forward`, and the variables that hold their values."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from gdldsl import ir
from gdldsl.codegen.expressions import Expressions
from gdldsl.codegen.formulas import formula
from gdldsl.codegen.layout import INDENT, Code, code, statement
from gdldsl.codegen.packing import packed_in
from gdldsl.ir import Value, terms


class _Statement(NamedTuple):
    """Each of `targets` has the values that one variable stands for, which may be none."""

    value: Value
    targets: list[list[Value]]


class Body:
    """A variable is used again by a value of the same name, once nothing reads the one before.

    The parameters of the model have the very names that they suggest, and its results go by name.
    """

    def __init__(
        self,
        function: ir.Function,
        expressions: Expressions,
        reserved: Collection[str],
        is_model: bool,
    ) -> None:
        self.function, self.expressions = function, expressions
        self.terms = {value: formula(value) for value in function.values()}
        self.returned = function.results
        self.packed = set[Value]()  # calls, and their items, which get no variables
        for whole, items, reader, term in () if is_model else packed_in(function):
            self.packed.update([whole, *items])
            if reader:
                self.terms[reader] = term
            else:
                self.returned = [whole]
        read = (x for term in self.terms.values() for x in terms.leaves(term))
        names = {expressions.name(x.text).split(".")[0] for x in read if isinstance(x, terms.Name)}
        self.namer = ir.Namer([*names, *reserved, "self", "layer"])
        self.parameters = {
            p: p.hint if is_model else self.namer.fresh(p.hint) for p in function.parameters
        }
        self.namer.taken.update(self.parameters.values())
        self.statements = list(self._statements())
        self.last_read = self._last_reads()
        self._held = {value: code(name) for value, name in self.parameters.items()}
        self._holders = {name: [value] for value, name in self.parameters.items()}

    def lines(self, indent: str, opening: Collection[Value]) -> Iterator[str]:
        """All but the `return`. An empty line follows the `opening`."""
        ends = [at for at, each in enumerate(self.statements) if each.value in opening][-1:]
        for at, (value, targets) in enumerate(self.statements):
            if _is_loop(value):
                yield from self._loop(at, indent)
            else:
                computed = self._computed(value)
                names = [self._variable(each, at) for each in targets] if any(targets) else []
                comment = ", ".join(filter(None, (each[0].comment for each in targets if each)))
                yield from statement(names, " = " if names else "", [computed], indent, comment)
            if at in ends:
                yield ""

    def results(self) -> list[Code]:
        """After `lines`."""
        return [self._read(value) for value in self.returned]

    def _statements(self) -> Iterator[_Statement]:
        """Those of the IR, and one for whatever else would be computed twice."""
        function, values = self.function, self.function.values()
        last = function.body[-1:] == function.results and function.body[-1]
        copies, items = Counter(self.returned), dict[tuple[Value, int], list[Value]]()
        stated = set()
        for value in reversed(values):
            is_named = value.owner is not None and (value is not last or bool(value.comment))
            if isinstance(value.op, ir.Item) and _is_several(whole := value.operands[0]):
                items.setdefault((whole, value.op.place), []).append(value)
                continue
            is_repeated = copies[value] > 1 and not _is_free(value)
            is_held = _is_several(value) and value not in self.returned
            if is_named or is_repeated or is_held or _is_loop(value):
                stated.add(value)
            for operand in value.operands:
                copies[operand] += 1 if value in stated else copies[value]
        for value in filter(stated.__contains__, values):
            if value in self.packed:
                yield _Statement(value, [[value]])
            elif isinstance(value.type, ir.Several) and _is_several(value):
                places = range(len(value.type.items))
                yield _Statement(value, [items.get((value, place), []) for place in places])
            else:
                yield _Statement(value, [[value] if copies[value] else []])

    def _last_reads(self) -> dict[Value, int]:
        """The place of the last statement that reads each variable. The `return` is the last."""
        held = {x for each in self.statements for target in each.targets for x in target}
        readers = [*(each.value.operands for each in self.statements), self.returned]
        found = {}
        for at, operands in enumerate(readers):
            stack = list(operands)
            while stack:
                found[value := stack.pop()] = at
                stack += [] if value in held else value.operands
        return found

    def _variable(self, values: list[Value], at: int, among: Collection[str] | None = None) -> str:
        """For what statement `at` computes. It may be one `among` those that are free by then."""
        if not values:
            return "_"
        hint = next((value.hint for value in values if value.hint), "value")
        free = (
            name
            for name, holders in self._holders.items()
            if holders[0].hint == hint and (among is None or name in among)
            if among is not None or _may_replace(values[0], holders[0])
            if all(self.last_read.get(holder, at) <= at for holder in holders)
        )
        name = next(free, None) or self.namer.fresh(hint)
        self._holders[name] = values
        self._held |= dict.fromkeys(values, code(name))
        return name

    def _loop(self, at: int, indent: str) -> Iterator[str]:
        """Each result that the next layer reads takes the variable of that argument."""
        value, targets = self.statements[at]
        assert isinstance(value.op, ir.Call)
        arguments, names = [self._read(operand) for operand in value.operands], []
        for target, place in zip(targets, value.op.carried, strict=True):
            if place is None:
                names.append(self._variable(target, at, among=()))
                continue
            first = arguments[place]
            names.append(self._variable(target or [value], at, among=[first.text]))
            if names[-1] != first.text:
                yield from statement(names[-1:], " = ", [first], indent)
            arguments[place] = code(names[-1])
        yield f"{indent}for layer in self.{value.op.member.name}:"
        call = self.expressions(terms.apply(code("layer"), *arguments))
        yield from statement(names, " = ", [call], indent + INDENT)

    def _computed(self, value: Value) -> Code:
        return self.expressions(self._term(value, self._codes(value.operands)))

    def _read(self, value: Value) -> Code:
        return self._codes([value])[value]

    def _codes(self, values: Sequence[Value]) -> dict[Value, Code]:
        """From the variables up, since a sum of many terms is too deep for a recursion."""
        codes = dict(self._held)
        for value in ir.in_order(values, self._held):
            codes[value] = self.expressions(self._term(value, codes))
        return codes

    def _term(self, value: Value, codes: Mapping[Value, Code]) -> terms.Term:
        return terms.mapped(self.terms[value], lambda x: codes[x] if isinstance(x, Value) else x)


def _may_replace(new: Value, old: Value) -> bool:
    """A variable keeps its Python type, but for an argument that gives way to its checked form."""
    match new.type, old.type:
        case ir.Structure(kind), ir.Structure(before):
            return before in (kind, "Argument")
    return isinstance(new.type, ir.TensorType) and isinstance(old.type, ir.TensorType)


def _is_loop(value: Value) -> bool:
    return isinstance(value.op, ir.Call) and value.op.member.count > 0


def _is_several(value: Value) -> bool:
    return isinstance(value.type, ir.Several) and len(value.type.items) > 1


def _is_free(value: Value) -> bool:
    """Whether it only looks something up, or views it in another way."""
    if isinstance(value.op, ir.Runtime):
        return not isinstance(value.op.term, terms.Apply)
    return isinstance(value.op, ir.End | ir.Item | ir.View) and not isinstance(value.op, ir.Reshape)
