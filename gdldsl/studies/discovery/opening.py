"""A spec's fields in the form in which the most moves can act on them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from gdldsl.blueprint.domains import Grid, Labels, Space
from gdldsl.blueprint.field_types import Category, Point, Scalar
from gdldsl.blueprint.model import Blueprint, Input, Output
from gdldsl.blueprint.moves import Negate, Symmetry
from gdldsl.blueprint.parts import Domains, Site
from gdldsl.check.samples.layout import first_component, label_axes

MOST_LABELS = 64  # more values or channels than these are not searched

Field = Input | Output


@dataclass(frozen=True)
class Opened:
    """In `blueprint`, each plain category's values and each field's channels are labels.

    No array changes by that. `values` and `channels` give the field of each such domain.
    """

    blueprint: Blueprint
    values: Mapping[str, str]
    channels: Mapping[str, str]

    @classmethod
    def of(cls, blueprint: Blueprint) -> "Opened":
        domains, values, channels = dict(blueprint.domains), {}, {}
        taken = {*(field.name for field in blueprint.fields), *blueprint.operations}

        def added(name: str, labels: Labels) -> str:
            while name in taken or name in domains:
                name += "_"
            domains[name] = labels
            return name

        def opened(field: Field) -> Field:
            site, typed, kind = field.site, field.typed, field.typed.type
            if isinstance(kind, Category) and not isinstance(kind.classes, str):
                labels = Labels(values=kind.classes)
                if labels.size <= MOST_LABELS and not kind.other:
                    name = added(f"{field.name}_values", labels)
                    values[name] = field.name
                    kind = kind.model_copy(update={"classes": name})
            if typed.channels and 1 < typed.channels <= MOST_LABELS:
                name = added(f"{field.name}_channels", Labels(values=typed.channels))
                channels[name] = field.name
                grids = (axis for axis in site.axes if isinstance(domains[axis], Grid))
                axes = (*label_axes(blueprint.lookup, field), name, *grids)
                site = Site(rows=site.rows, axes=axes)
                typed = typed.model_copy(update={"channels": None})
            typed = typed.model_copy(update={"type": kind})
            return field.model_copy(update={"site": site, "typed": typed})

        inputs, outputs = (tuple(map(opened, own)) for own in (blueprint.inputs, blueprint.outputs))
        update = {"inputs": inputs, "outputs": outputs, "domains": domains, "symmetries": ()}
        return cls(blueprint.model_copy(update=update), values, channels)

    @cached_property
    def domains(self) -> Domains:
        return self.blueprint.lookup

    @cached_property
    def fields(self) -> dict[str, Output]:
        """The inputs and then the outputs, all as outputs: so they move in their `dense` form."""
        inputs = (Output(**dict(field), source=field.name) for field in self.blueprint.inputs)
        return {field.name: field for field in (*inputs, *self.blueprint.outputs)}

    @cached_property
    def axes(self) -> dict[str, list[tuple[int, str]]]:
        """Of each field's `dense` form, the dimensions that are labels, with their domains."""
        found = {}
        for name, field in self.fields.items():
            found[name], kind = (
                list(enumerate(label_axes(self.domains, field), 1)),
                field.typed.type,
            )
            if isinstance(kind, Category) and isinstance(self._domain(kind.domain), Labels):
                found[name].append((first_component(self.domains, field), str(kind.domain)))
        return found

    @cached_property
    def alphabets(self) -> list[str]:
        """The labels that an input has to do with: first its places, then its values, by size."""
        names = {name for field in self.blueprint.inputs for _, name in self.axes[field.name]}
        places = {name for field in self.blueprint.inputs for name in field.site.axes}
        own = (name for name in self.blueprint.domains if name in names and self.size(name) > 1)
        return sorted(own, key=lambda name: (name not in places, self.size(name)))

    @cached_property
    def frames(self) -> list[str]:
        """The grids and spaces that an input has to do with."""
        inputs = self.blueprint.inputs
        names = {name for field in inputs for name in (*field.site.axes, frame_of(field))}
        domains = self.blueprint.domains.items()
        return [n for n, domain in domains if n in names and isinstance(domain, Grid | Space)]

    @cached_property
    def signs(self) -> dict[str, str | None]:
        """The fields that a move may negate, each with the labels at which it may, if any.

        The first input in a space is not among them: to negate it is a move of that space.
        """
        found, seen = {}, set()
        for name, field in self.fields.items():
            kind, frame = field.typed.type, frame_of(field)
            is_first = frame not in seen and isinstance(self._domain(frame), Space)
            seen.add(frame)
            if not isinstance(kind, Category | Point) and not is_first:
                own = [axis for _, axis in self.axes[name][:1] if self.size(axis) <= MOST_LABELS]
                found[name] = own[0] if own else None
        return found

    def channels_in(self, line: Symmetry) -> list[str]:
        """The domains of channels that the line moves, or negates a part of."""
        names = (
            name
            for move in line.moves
            for name in (
                [self.signs.get(field) for field in move.fields if move.at]
                if isinstance(move, Negate)
                else [move.domain]
            )
        )
        return [name for name in dict.fromkeys(names) if name and name in self.channels]

    def size(self, labels: str | None) -> int:
        return self.domains.axis(labels).size if labels else 1

    def _domain(self, name: str | None) -> object:
        return self.blueprint.domains[name] if name else None


def frame_of(field: Field) -> str | None:
    """The domain that moves the field's values."""
    kind = field.typed.type
    if isinstance(kind, Scalar):
        return None
    return kind.domain if isinstance(kind, Category) else kind.space


def dense(domains: Domains, field: Field, values: Tensor) -> Tensor:
    """Numbers as they are, and categories one-hot, laid out as logits. An absent one is all 0."""
    if not isinstance(field.typed.type, Category):
        return values
    (classes,) = domains.components(field.typed.type)
    marks = values[..., None] == torch.arange(classes)
    return marks.movedim(-1, first_component(domains, field)).double()
