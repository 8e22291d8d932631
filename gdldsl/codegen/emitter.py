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
from gdldsl.codegen.sharing import Settings, fixed_shape, settings_of
from gdldsl.diagnostics import listing
from gdldsl.files.modules import with_header
from gdldsl.ir.terms import Infix, Keyed, Lookup, Name, Repeated, Term, apply, listed, mapped
from gdldsl.runtime.layouts import Layout

METHOD = 2 * INDENT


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
        functions = (each for f in module.model.functions() for each in f.with_methods())
        hints = {x.hint for each in functions for x in (*each.parameters, *each.values())}
        self.module, self.namer = module, ir.Namer([*public, *hints], linker.is_taken)
        self.expressions = Expressions(module.listed, self.namer, renamed)
        self.classes: list[Class] = []
        stages = (member.callee for member in module.model.members if member.callee)
        self.layers = [m.callee for stage in stages for m in stage.members if m.callee]
        self.settings = {layer: found for layer in self.layers if (found := settings_of(layer))}
        self.built: dict[ir.Function, Term] = {}  # the call that makes an instance

    def text(self) -> str:
        *callees, model = self.module.model.functions()
        alike: dict[object, list[ir.Function]] = {}
        for function in callees:
            alike.setdefault(self._likeness(function), []).append(function)
        for functions in alike.values():
            self._add_class(functions)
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

    def _likeness(self, function: ir.Function) -> object:
        """Equal for functions that one class can stand for. Each stage has a class of its own."""
        if function not in self.layers:
            return function
        _, *sections = self._sections(function, self.settings.get(function))
        return str(sections)

    def _add_class(self, functions: Sequence[ir.Function]) -> None:
        first, stages = functions[0], dict.fromkeys(each.stage for each in functions)
        differ = len({self.settings.get(each) for each in functions}) > 1
        sections = self._sections(first, self.settings[first] if differ else None)
        if len(stages) > 1:
            sections[0] = _docstring(f"One layer of {listing(stages, 'or')}.", ())
        name = self.namer.fresh("Layer" if len(stages) > 1 else first.hint)
        self.classes.append(Class(name, self.expressions.name("nn.Module"), sections))
        for function in functions:
            given = self.settings[function].given.values() if differ else ()
            blocks = [code(function.block)] if function.block else []
            self.built[function] = apply(code(name), *given, *blocks)

    def _sections(self, function: ir.Function, settings: Settings | None = None) -> list[list[str]]:
        """With `settings`, the class takes those in its constructor."""
        is_model = function is self.module.model
        sections = [
            _docstring(function.summary, self.module.details if is_model else ()),
            list(self._block_sizes()) if is_model else [],
            list(self._constructor(function, settings)) if function.members else [],
            list(self._method("forward", function, has_settings=bool(settings))),
            *(list(self._method(m.hint, m, bool(settings))) for m in function.with_methods()[1:]),
        ]
        return [section for section in sections if section]

    def _block_sizes(self) -> Iterator[str]:
        blocks = self.module.blocks.items()
        for place, kind in enumerate(("features", "widths") if blocks else ()):
            target = f"external_{kind}: {self.expressions.name('ClassVar')}[dict[str, int]]"
            sizes = Keyed(tuple((name, sizes[place]) for name, sizes in blocks))
            yield from statement([target], " = ", [self.expressions(sizes)], INDENT)

    def _constructor(self, function: ir.Function, settings: Settings | None) -> Iterator[str]:
        taken = dict.fromkeys(
            self.module.blocks if function is self.module.model else (), "nn.Module"
        )
        taken |= {"block": "nn.Module"} if function.block else {}
        taken |= {name: name.capitalize() for name in (settings.given if settings else ())}
        parameters = [
            code(f"{name}: {self.expressions.name(kind)}") for name, kind in taken.items()
        ]
        yield from _signature("__init__", parameters, code("None"))
        yield f"{METHOD}super().__init__()"
        if settings and settings.shape:
            yield f"{METHOD}self._shape = shape"
        for member in function.members:
            built = self._built(member)
            if settings:
                built = mapped(built, lambda x: code("layout") if isinstance(x, Layout) else x)
            yield from statement([f"self.{member.name}"], " = ", [self.expressions(built)], METHOD)

    def _built(self, member: ir.Member) -> Term:
        if member.callee is None:
            return member.constructor
        one = self.built[member.callee]
        each = listed(one) if member.count == 1 else Repeated(one, member.count)
        return apply("nn.ModuleList", each) if member.count else one

    def _method(self, name: str, function: ir.Function, has_settings: bool) -> Iterator[str]:
        module, is_model = self.module, function is self.module.model
        has_outputs = is_model and len(function.results) > 1
        body = Body(function, self.expressions, self.expressions.renamed.values(), is_model)
        if has_settings:
            body.terms |= {x: code("self._shape") for x in body.terms if fixed_shape(x)}
        returns = self._outputs_class() if has_outputs else self._annotation(function.results)
        parameters = [self._parameter(body.parameters[p], p, is_model) for p in function.parameters]
        optional = [at for at, each in enumerate(module.arguments.values()) if each.optional]
        if is_model and optional:
            parameters.insert(optional[0], code("*"))
        if function.is_rowwise:
            yield f"{INDENT}@{self.expressions.name('rowwise')}"
        yield from _signature(name, parameters, returns)
        indent = METHOD
        if is_model and module.takes_derivatives:
            yield f"{indent}with {self.expressions.name('Derivatives')}() as {ir.DERIVATIVES.text}:"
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
        items = tuple(kinds) if len(kinds) <= 2 else (Name("Tensor"), ...)
        return self.expressions(kinds[0] if len(kinds) == 1 else Lookup(code("tuple"), items))

    def _outputs_class(self) -> Code:
        fields, tensor = list[str](), self.expressions.name("Tensor")
        for name, shape in self.module.outputs.items():
            comment = f"type: ignore[assignment]  # {shape}" if hasattr(tuple, name) else shape
            fields += statement([name], ": ", [code(tensor)], INDENT, comment)
        name = self.namer.fresh(f"{self.module.name}Outputs")
        self.classes.append(Class(name, self.expressions.name("NamedTuple"), [fields]))
        return code(name)


def _library(definitions: Mapping[str, str]) -> str:
    """Two empty lines part them, but not constants. isort wants one between imports and those."""
    lines, follows_constant = list[str](), False
    for name, text in definitions.items():
        is_constant = f"\n{name} = " in f"\n{text}"
        if not (is_constant and follows_constant):
            lines += [""] if is_constant and not lines else ["", ""]
        lines.append(text)
        follows_constant = is_constant
    return "\n".join(lines)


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
