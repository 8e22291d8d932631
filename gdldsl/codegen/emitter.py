"""Writes a module of the IR as classes, and links them with the runtime into one file."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from gdldsl import ir
from gdldsl.codegen import linker
from gdldsl.codegen.bodies import Body
from gdldsl.codegen.expressions import Expressions
from gdldsl.codegen.layout import INDENT, WIDTH, Code, brackets, code, lines, statement
from gdldsl.files.modules import with_header
from gdldsl.ir.terms import Infix, Keyed, Lookup, Name, Repeated, Term, apply

METHOD = 2 * INDENT
DERIVATIVES = "_derivatives"


class Class(NamedTuple):
    """Its `sections` are lists of lines, with an empty line between two."""

    name: str
    base: str
    sections: list[list[str]]


def emit(module: ir.Module) -> str:
    """The module's text. A helper that has the same name as something in the spec gets a `_`."""
    return _Emitter(module).text()


class _Emitter:
    def __init__(self, module: ir.Module) -> None:
        public = {module.name, *module.arguments, *module.outputs, *module.blocks}
        renamed = {name: f"_{name}" for name in public if linker.is_taken(name)}
        hints = {
            x.hint for each in module.model.functions() for x in (*each.parameters, *each.body)
        }
        self.module, self.namer = module, ir.Namer([*public, *hints], linker.is_taken)
        self.expressions = Expressions(module.listed, self.namer, renamed)
        self.classes: list[Class] = []
        self.class_of: dict[ir.Function, str] = {}

    def text(self) -> str:
        *callees, model = self.module.model.functions()
        distinct: list[tuple[str, list[list[str]]]] = []
        for function in callees:
            made = function.hint, self._sections(function)
            if made not in distinct:
                distinct.append(made)
                name = self.namer.fresh(function.hint)
                self.classes.append(Class(name, self.expressions.name("nn.Module"), made[1]))
            self.class_of[function] = self.classes[distinct.index(made)].name
        sections = self._sections(model)
        self.classes.append(Class(self.module.name, self.expressions.name("nn.Module"), sections))
        used = self.expressions
        definitions, imports = linker.link(used.globals, used.attributes, used.renamed)
        constants = [
            statement([name], " = ", [value], "") for name, value in used.constants.items()
        ]
        text = _templates().get_template("module.py.jinja")
        return with_header(
            text.render(
                name=self.module.name,
                imports=linker.import_lines(imports),
                library=_library(definitions),
                constants=[line for each in constants for line in each],
                classes=self.classes,
            )
        )

    def _sections(self, function: ir.Function) -> list[list[str]]:
        is_model = function is self.module.model
        sections = [
            _docstring(function.summary, self.module.details if is_model else ()),
            list(self._block_sizes()) if is_model else [],
            list(self._constructor(function)) if function.members else [],
            list(self._forward(function, is_model)),
        ]
        return [section for section in sections if section]

    def _block_sizes(self) -> Iterator[str]:
        blocks = self.module.blocks.items()
        for place, kind in enumerate(("features", "widths") if blocks else ()):
            target = f"external_{kind}: {self.expressions.name('ClassVar')}[dict[str, int]]"
            sizes = Keyed(tuple((name, sizes[place]) for name, sizes in blocks))
            yield from statement([target], " = ", [self.expressions(sizes)], INDENT)

    def _constructor(self, function: ir.Function) -> Iterator[str]:
        blocks = (
            self.module.blocks
            if function is self.module.model
            else ["block"][: bool(function.block)]
        )
        parameters = [code(f"{block}: {self.expressions.name('nn.Module')}") for block in blocks]
        yield from _signature("__init__", parameters, code("None"))
        yield f"{METHOD}super().__init__()"
        for member in function.members:
            built = self.expressions(self._built(member))
            yield from statement([f"self.{member.name}"], " = ", [built], METHOD)

    def _built(self, member: ir.Member) -> Term:
        if (callee := member.callee) is None:
            return member.constructor
        one = apply(code(self.class_of[callee]), *([code(callee.block)] if callee.block else []))
        return apply("nn.ModuleList", Repeated(one, member.count)) if member.count else one

    def _forward(self, function: ir.Function, is_model: bool) -> Iterator[str]:
        module, has_outputs = self.module, is_model and len(function.results) > 1
        body = Body(function, self.expressions, self.expressions.renamed.values(), fixed=is_model)
        returns = self._outputs_class() if has_outputs else self._annotation(function.results)
        parameters = [self._parameter(body.parameters[p], p, is_model) for p in function.parameters]
        optional = [at for at, each in enumerate(module.arguments.values()) if each.optional]
        if is_model and optional:
            parameters.insert(optional[0], code("*"))
        yield from _signature("forward", parameters, returns)
        indent = METHOD
        if is_model and module.takes_derivatives:
            yield f"{indent}with {self.expressions.name('Derivatives')}() as {DERIVATIVES}:"
            indent += INDENT
        yield from body.lines(indent, module.opening)
        results = body.results()
        if has_outputs:
            results = [
                self.expressions(apply(returns, **dict(zip(module.outputs, results, strict=True))))
            ]
        yield from statement([], "return ", results, indent)

    def _parameter(self, name: str, parameter: ir.Value, is_model: bool) -> Code:
        if not is_model:
            return code(f"{name}: ", self._annotation([parameter]))
        annotation, is_optional = self.module.arguments[name]
        if is_optional:
            return code(f"{name}: ", self.expressions(Infix("|", annotation, None)), " = None")
        return code(f"{name}: ", self.expressions(annotation))

    def _annotation(self, values: Sequence[ir.Value]) -> Code:
        kinds = [
            Name(x.type.kind if isinstance(x.type, ir.Structure) else "Tensor") for x in values
        ]
        return self.expressions(
            kinds[0] if len(kinds) == 1 else Lookup(code("tuple"), tuple(kinds))
        )

    def _outputs_class(self) -> Code:
        fields, tensor = list[str](), self.expressions.name("Tensor")
        for name, shape in self.module.outputs.items():
            comment = f"type: ignore[assignment]  # {shape}" if hasattr(tuple, name) else shape
            fields += statement([name], ": ", [code(tensor)], INDENT, comment)
        name = self.namer.fresh(f"{self.module.name}Outputs")
        self.classes.append(Class(name, self.expressions.name("NamedTuple"), [fields]))
        return code(name)


def _library(definitions: Mapping[str, str]) -> str:
    """Two empty lines stand before each, but isort wants one between the imports and a constant."""
    text = "\n".join(f"\n\n{definition}" for definition in definitions.values())
    name, first = next(iter(definitions.items()), ("", ""))
    return text[1:] if f"\n{name} = " in f"\n{first}" else text


def _signature(name: str, parameters: Sequence[Code], returns: Code) -> list[str]:
    given = brackets("()", [code("self"), *parameters])
    return lines(code(f"def {name}", given, f" -> {returns.text}:"), INDENT)


def _docstring(summary: str, details: Sequence[str]) -> list[str]:
    found = textwrap.wrap(
        f'"""{summary}', WIDTH - 4, initial_indent=INDENT, subsequent_indent=INDENT
    )
    for detail in details:
        is_item = detail.startswith(" ")
        indent = METHOD if is_item else INDENT
        found += [] if is_item else [""]
        found += textwrap.wrap(
            detail.strip(), WIDTH - 1, initial_indent=indent, subsequent_indent=indent + INDENT
        )
    return [f'{found[0]}"""'] if len(found) == 1 else [*found, f'{INDENT}"""']


@cache
def _templates() -> Environment:
    loader = FileSystemLoader(Path(__file__).with_name("templates"))
    return Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True)
