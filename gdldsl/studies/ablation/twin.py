"""The same spec without its symmetry."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from torch import nn

from gdldsl.analysis import analyse
from gdldsl.blueprint.model import Blueprint, Stage
from gdldsl.blueprint.moves import Permute
from gdldsl.blueprint.networks import Local
from gdldsl.check.samples.generators import line_name
from gdldsl.compiler import Compiled, model_of
from gdldsl.data.dataset import Dataset
from gdldsl.diagnostics import Code, GdlError, Refusal, Span, error, listing
from gdldsl.syntax import tree
from gdldsl.syntax.parser import parse
from gdldsl.syntax.source import Source

MOST_PLACES = 1024


@dataclass(frozen=True)
class Twin:
    blueprint: Blueprint
    build: type[nn.Module]
    notes: tuple[str, ...]
    places: dict[str, str] = field(default_factory=dict)  # for each such input, the set it numbers

    def data(self, dataset: Dataset) -> Dataset:
        """`dataset` as the twin reads it."""
        arrays = dict(dataset.arrays)
        for name, rows in self.places.items():
            order = np.argsort(dataset.sample_of[rows], kind="stable")
            owners = dataset.sample_of[rows][order]
            ranks = np.arange(len(order)) - np.searchsorted(owners, owners)
            arrays[name] = (ranks % MOST_PLACES)[order.argsort()]
        return replace(dataset, blueprint=self.blueprint, arrays=arrays)


def twin_of(
    compiled: Compiled, settings: Sequence[str], datasets: Sequence[Dataset], spec: Span
) -> Twin:
    """Drops the `symmetry` lines. Raises GdlError if that leaves nothing to compare.

    A set implies its permutations. Where they are all that the spec has, the twin is told each
    element's place in its sample, and so can depend on the order.
    """
    blueprint, model = compiled.blueprint, parse(Source(compiled.text, spec.path))
    orders = [(Permute(domain=name),) for name in blueprint.sets]
    lines = [line_name(line) for line in blueprint.symmetries if line.moves not in orders]
    model, places = model._replace(symmetries=()), {}
    if lines:
        notes = [f"the twin is the spec without {listing(lines)}"]
        if blueprint.sets:
            notes[0] += "; it still ignores the order of " + listing(blueprint.sets)
    elif blueprint.sets:
        taken = {declaration.name.text for declaration in model.declarations}
        for rows in blueprint.sets:
            name = f"{rows}_place"
            while name in taken:
                name += "s"
            most = max(np.bincount(data.sample_of[rows]).max(initial=1) for data in datasets)
            places[name] = rows
            model = _with_place(model, name, rows, min(int(most), MOST_PLACES))
        notes = [f"the twin also reads each element's place in {listing(blueprint.sets)}"]
    else:
        message = "this spec has no symmetry to take away"
        raise error(Code.ARGUMENT, message, spec, "declare one with a `symmetry` line")
    try:
        # Widths chosen anew for the twin's own cost would be a second difference.
        twin = analyse(model, settings).blueprint
        stages = tuple(map(_without_bodies, twin.stages))
        if stages != twin.stages:
            notes.append("it has no `bodies`, since no group moves its features")
        twin = twin.model_copy(update={"widths": blueprint.widths, "stages": stages})
        return Twin(twin, model_of(twin), tuple(notes), places)
    except (GdlError, Refusal) as failure:
        cause = failure.diagnostics[0] if isinstance(failure, GdlError) else failure
        message = f"without its symmetry, this spec does not compile: {cause.message}"
        raise error(cause.code, message, spec, cause.remedy) from None


def _without_bodies(stage: Stage) -> Stage:
    if not isinstance(stage.operation, Local):
        return stage
    return stage.model_copy(
        update={"operation": stage.operation.model_copy(update={"bodies": None})}
    )


def _with_place(model: tree.Model, name: str, rows: str, count: int) -> tree.Model:
    """Declares the input, and gives it to each `local` or `linear` that reads no other stage."""
    text = f"model M {{ input {name}: category({count}) on {rows} }}"
    (place,) = parse(Source(text, "<twin>")).declarations
    inputs = {d.name.text for d in model.declarations if d.keyword == "input"}

    def told(node: tree.Expression) -> tree.Expression:
        if isinstance(node, tree.Binary):
            return node._replace(left=told(node.left), right=told(node.right))
        if not isinstance(node, tree.Call):
            return node
        arguments = tuple(each._replace(value=told(each.value)) for each in node.arguments)
        operands = (each.value for each in arguments if each.keyword is None)
        is_first = all(isinstance(x, tree.Name) and x.text in inputs for x in operands)
        if node.function.text in ("local", "linear") and is_first:
            arguments = (tree.Argument(None, place.name), *arguments)
        return node._replace(arguments=arguments)

    declarations = (d._replace(value=told(d.value)) if d.value else d for d in model.declarations)
    return model._replace(declarations=(*declarations, place))
