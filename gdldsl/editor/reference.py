"""The language's calls and parameters in words, read off the classes that declare them."""

import inspect
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from gdldsl.analysis.registry import a, first_kinds, forms_of, marker, parameters
from gdldsl.blueprint.base import Construct, Takes, Variadic
from gdldsl.blueprint.domains import domain_kind
from gdldsl.blueprint.settings import OPTIONS, OutputOptions, TrainOptions

KEYWORDS = {
    "model": "The one model of this file. Its name becomes the generated class's.",
    "const": "A constant, which `--set NAME=VALUE` overrides.",
    "domain": "What fields live on: a set, edges, labels, a grid or a space.",
    "symmetry": "A generator of the model's group, or a family. `&` joins moves made together.",
    "input": "An argument of the model. With no `on`, it has one value a sample.",
    "locality": "Who an element's neighbours are, for a stage's `within=`.",
    "stage": "A named step of the model, which later stages and outputs can share.",
    "output": "A result of the model. With no `=`, the compiler derives its stages.",
    "data": "Where each field is in the data, if not under its own name.",
    "train": "Options of `gdlc train`.",
}
_TYPES = {int: "a whole number", float: "a number", str: "text", tuple: "a list"}
_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}
_REFERENCES = {
    "field": "an input, stage or output",
    "declared field": "an input or output",
    "series": "the name of an array, a table or a column, a list of them, or `text(...)`",
}


class Entry(NamedTuple):
    """Code, and Markdown to go below it."""

    code: str
    prose: str = ""


RANGE = Entry("range(start, stop, step)", "A list of whole numbers, as in Python.")


class Parameter(NamedTuple):
    owner: type[BaseModel]
    name: str

    @property
    def field(self) -> FieldInfo:
        return self.owner.model_fields[self.name]

    @property
    def takes(self) -> Takes | None:
        return marker(self.owner, self.name, Takes)

    @property
    def is_variadic(self) -> bool:
        return bool(marker(self.owner, self.name, Variadic))

    @property
    def choices(self) -> list[str]:
        """All its values as a spec writes them, where they are few."""
        kinds = list(_alternatives(self.field.annotation))
        words = (word for kind in kinds if get_origin(kind) is Literal for word in get_args(kind))
        return [*map(json.dumps, words), *(["true", "false"] if bool in kinds else [])]

    @property
    def default(self) -> str:
        known = isinstance(self.field.default, bool | int | float | str)
        return json.dumps(self.field.default) if known else ""

    def entry(self) -> Entry:
        prose = self.field.description or " ".join(
            sentence
            for sentence in re.split(r"(?<=\.)\s+", " ".join(_doc(self.owner).split()))
            if re.search(rf"`{self.name}[`=]", sentence)
        )
        default = f" The default is `{self.default}`." * bool(self.default)
        return Entry(f"{self.name}=", f"Takes {self._values()}.{default}\n\n{prose}".strip())

    def _values(self) -> str:
        if self.takes:
            kinds = [_REFERENCES.get(kind) or a(kind) for kind in self.takes.kinds]
            kinds += ["a count or a list"] * self.takes.literal
            kinds += ["one value for all"] * self.takes.uniform
            return " or ".join(kinds) + ", or several" * self.takes.many
        if self.choices:
            return " or ".join(f"`{choice}`" for choice in self.choices)
        found = [*_alternatives(self.field.annotation), *self.field.metadata]
        kinds = [_TYPES[kind] for kind in _TYPES if kind in [get_origin(f) or f for f in found]]
        return ", ".join([" or ".join(kinds), *_bounds(found)])


def forms(call: str, first: str = "") -> list[type[Construct]]:
    """Those that take a domain of the kind `first`, if that tells them apart."""
    return [form for form in forms_of(call) if domain_kind(first) in first_kinds(form)] or forms_of(
        call
    )


def parameters_of(*owners: type[Construct]) -> dict[str, Parameter]:
    return {name: Parameter(owner, name) for owner in owners for name in parameters(owner)}


def train_options(outputs: Iterable[str]) -> dict[str, Parameter]:
    options = {name: Parameter(TrainOptions, name) for name in OPTIONS}
    own = {name: Parameter(OutputOptions, name) for name in OutputOptions.model_fields}
    return options | {f"{output}_{name}": own[name] for output in outputs for name in own}


def call_entry(name: str) -> Entry | None:
    if not (owners := forms(name)):
        return RANGE if name == "range" else None
    signatures = (_signature(name, owner) for owner in owners)
    return Entry("\n".join(signatures), "\n\n".join(map(_doc, owners)))


def _signature(name: str, owner: type[Construct]) -> str:
    written = [
        f"{each.name}..."
        if each.is_variadic
        else each.name
        if each.field.is_required() and position < owner.positional
        else f"{each.name}={each.default}"
        for position, each in enumerate(parameters_of(owner).values())
    ]
    return f"{name}({', '.join(written)})"


def _doc(owner: type[BaseModel]) -> str:
    return inspect.cleandoc(owner.__doc__ or "")


def _alternatives(annotation: Any) -> Iterator[Any]:
    """The members of a union, with the constraints that they carry."""
    origin = get_origin(annotation)
    if origin in (None, Literal, tuple):
        yield from annotation.metadata if isinstance(annotation, FieldInfo) else [annotation]
    else:
        for member in get_args(annotation):
            yield from _alternatives(member)


def _bounds(constraints: Iterable[Any]) -> Iterator[str]:
    for each in constraints:
        for name, words in _BOUNDS.items():
            if (bound := getattr(each, name, None)) is not None:
                yield f"{words} {bound:,}"
