"""What the calls of a `data` block have in common."""

from collections.abc import Collection, Mapping
from pathlib import PureWindowsPath
from typing import ClassVar, NamedTuple

from gdldsl.blueprint.base import Construct, Label
from gdldsl.blueprint.parts import Domains, Site, Typed
from gdldsl.diagnostics import Code, Refusal


class Declared(NamedTuple):
    """What a source is checked against: the spec's domains, inputs, outputs and other sources."""

    domains: Domains
    fields: Mapping[str, tuple[Site, Typed]]
    sources: Mapping[str, "Label | tuple[Label, ...] | SourceCall"]
    outputs: Collection[str]


class SourceCall(Construct):
    """A source that is written as a call."""

    chooses_reader: ClassVar[bool] = True
    """Whether it says which format the data has. A spec has one kind of such calls."""

    @property
    def names(self) -> tuple[Label, ...]:
        """The columns, properties or files that it reads."""
        raise NotImplementedError

    def check(self, name: str, declared: Declared) -> None:
        """Raises Refusal unless it can be the source of `name`. `about` may name a parameter."""
        raise NotImplementedError


def is_inner_path(name: str) -> bool:
    """Whether `name` stays within the folder that it is joined to, on any system."""
    path = PureWindowsPath(name)
    return bool(path.name) and not path.anchor and ".." not in path.parts and "\0" not in name


def check_file(name: str, about: str) -> None:
    if not is_inner_path(name):
        message = f'"{name}" is not the name of a file within the data folder'
        raise Refusal(Code.BAD_VALUE, message, "give the folder with `--data`", about)
