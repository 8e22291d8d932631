"""The names of a spec: what each declares, in which order, and the errors found so far."""

import builtins
import graphlib
import keyword
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from gdldsl import limits
from gdldsl.analysis.registry import a, kind_of
from gdldsl.blueprint.base import is_name
from gdldsl.blueprint.names import RESERVED_SUFFIXES
from gdldsl.diagnostics import Code, Diagnostic, GdlError, error, suggest
from gdldsl.syntax import tree

Value = TypeVar("Value")


class AlreadyReported(Exception):
    """Something refers to a declaration that failed. It stops errors from cascading."""


def defined(values: Mapping[str, Value], name: str) -> Value:
    if name not in values:
        raise AlreadyReported
    return values[name]


class Scope:
    def __init__(self, model: tree.Model) -> None:
        self.diagnostics: list[Diagnostic] = []
        self.declarations: dict[str, tree.Declaration] = {}
        self.used: set[str] = set()
        with self.recovering():
            _check_model_name(model.name)
        for declaration in model.declarations:
            with self.recovering():
                check_once(declaration.name, self.declarations)
                self.declarations[declaration.name.text] = declaration
                _check_name(declaration)
        if not all(map(is_name, self.declarations)):
            self.stop_on_errors()  # no blueprint can hold such a name
        self._order = self._sorted()

    @contextmanager
    def recovering(self) -> Iterator[None]:
        """Notes an error in the block, and goes on."""
        try:
            yield
        except GdlError as failure:
            self.diagnostics += failure.diagnostics
        except AlreadyReported:
            pass

    def stop_on_errors(self) -> None:
        errors = [d for d in dict.fromkeys(self.diagnostics) if d.is_error]
        if errors:
            errors.sort(key=lambda d: (d.span.path, d.span.line, d.span.column))
            raise GdlError(*errors[: limits.SHOWN_ERRORS])

    def written(self, *keywords: str) -> list[tree.Declaration]:
        """The declarations of these kinds, in the order of the text."""
        return [d for d in self.declarations.values() if d.keyword in keywords]

    def ordered(self, *keywords: str) -> list[tree.Declaration]:
        """The declarations of these kinds, each after those that it refers to."""
        return [d for name in self._order if (d := self.declarations[name]).keyword in keywords]

    def resolve(self, name: tree.Name, keywords: Collection[str], wanted: str) -> tree.Declaration:
        declaration = self.declarations.get(name.text)
        if declaration is None:
            if len(self.diagnostics) >= limits.SHOWN_ERRORS:
                raise AlreadyReported  # no more will be shown, and suggestions take time
            choices = [d.name.text for d in self.written(*keywords)]
            remedy = suggest(name.text, choices) or f"declare it with `{next(iter(keywords))}`"
            if kind_of(name.text):
                remedy = f"`{name.text}` is a call; write `{name.text}(...)`"
            elif "const" in keywords:
                quoted = f'if you mean text, write "{name.text}"'
                remedy = suggest(name.text, [*choices, "true", "false"], quoted)
            raise error(Code.UNKNOWN_NAME, f"`{name.text}` is not declared", name.span, remedy)
        if declaration.keyword not in keywords:
            raise self.wrong_kind(name, a(declaration.keyword), wanted, keywords)
        self.used.add(name.text)
        return declaration

    def wrong_kind(
        self, name: tree.Name, found: str, wanted: str, keywords: Collection[str] = ()
    ) -> GdlError:
        choices = [d.name.text for d in self.written(*keywords)]
        return GdlError(
            Diagnostic(
                Code.WRONG_KIND,
                f"expected {wanted}, but `{name.text}` is {found}",
                name.span,
                suggest("", choices) or f"give {wanted} here",
                ((self.declarations[name.text].name.span, "declared here"),),
            )
        )

    def _sorted(self) -> list[str]:
        """Declarations on a cycle are reported and left out."""
        needs = {
            name: [
                node.text
                for node in (tree.walk(declaration.value) if declaration.value else ())
                if isinstance(node, tree.Name) and node.text in self.declarations
            ]
            for name, declaration in self.declarations.items()
        }
        while True:
            try:
                graphlib.TopologicalSorter(needs).prepare()
                return _in_written_order(needs)
            except graphlib.CycleError as failure:
                cycle = failure.args[1][::-1]
            self.diagnostics.append(
                Diagnostic(
                    Code.CYCLE,
                    f"`{cycle[0]}` depends on itself: {' -> '.join(cycle[:12])}",
                    self.declarations[cycle[0]].name.span,
                    "remove one of these references; `depth=` repeats a layer",
                )
            )
            needs = {
                name: [other for other in others if other not in cycle]
                for name, others in needs.items()
                if name not in cycle
            }


def _in_written_order(needs: dict[str, list[str]]) -> list[str]:
    """The order of the text, with each name preceded by those that it needs."""
    done: dict[str, None] = {}
    pending = list(reversed(needs))
    while pending:
        missing = [other for other in needs[pending[-1]] if other not in done]
        if missing:
            pending += reversed(missing)
        else:
            done[pending.pop()] = None
    return list(done)


def check_once(name: tree.Name, earlier: dict[str, tree.Declaration]) -> None:
    if name.text in earlier:
        raise GdlError(
            Diagnostic(
                Code.DUPLICATE,
                f"`{name.text}` is given twice",
                name.span,
                "rename or remove one of them",
                ((earlier[name.text].name.span, "first given here"),),
            )
        )


def _reserved(name: tree.Name, reason: str) -> GdlError:
    message = f"`{name.text[: limits.NAME_LENGTH]}` cannot be a name here: {reason}"
    return error(Code.RESERVED_NAME, message, name.span, "choose another name")


def _check_spelling(name: tree.Name) -> None:
    if len(name.text) > limits.NAME_LENGTH:
        raise _reserved(name, f"a name has at most {limits.NAME_LENGTH} characters")
    if not is_name(name.text):
        raise _reserved(name, "Python does not allow its characters in a name")
    if name.text.startswith("_"):
        raise _reserved(name, "names that start with `_` are reserved")


def _check_model_name(name: tree.Name) -> None:
    _check_spelling(name)
    if keyword.iskeyword(name.text) or hasattr(builtins, name.text):
        raise _reserved(name, "the model becomes a class, and Python already uses this name")


def check_argument_name(name: tree.Name) -> None:
    if keyword.iskeyword(name.text) or name.text in ("self", "num_samples"):
        raise _reserved(name, "it would be a Python argument or result, where this name is taken")


def _check_name(declaration: tree.Declaration) -> None:
    name = declaration.name
    _check_spelling(name)
    if name.text in ("true", "false"):
        raise _reserved(name, "it is a value")
    for suffix in RESERVED_SUFFIXES:
        if name.text.endswith(suffix):
            raise _reserved(name, f"names that end in `{suffix}` are reserved")
    value = declaration.value
    is_pairs = isinstance(value, tree.Call) and value.function.text in ("edges", "queries")
    if declaration.signature or is_pairs:
        check_argument_name(name)
