"""Which stages of a new model an earlier model's weights fit, and how they must be reordered."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from gdldsl import ir
from gdldsl.blueprint.domains import Labels
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.names import attribute
from gdldsl.blueprint.offsets import offset_kinds
from gdldsl.blueprint.priors import Prior
from gdldsl.data.arrays import Array
from gdldsl.data.counterparts import NEW, Values, counterparts, value_places
from gdldsl.data.lexicon import is_value
from gdldsl.diagnostics import listing
from gdldsl.ir.terms import Apply, Name
from gdldsl.lowering import lower
from gdldsl.runtime.layouts import Index
from gdldsl.training.reuse.columns import ColumnFlow, Columns, FieldSlice
from gdldsl.training.reuse.warm_start import Taken, load_taken
from gdldsl.training.scaling.offsets import offsets_name


class Misfit(Exception):
    """Why a stage starts fresh."""


class Layer(NamedTuple):
    """A member that holds weights. Their keys are the rest of those in the `state_dict`."""

    reads: Columns
    writes: Columns
    weights: dict[str, Tensor]
    action: object  # of the group, which says what its coordinates mean
    is_table: bool = False

    def axes(self, weight: Tensor) -> tuple[int | None, int | None]:
        """Those along which `weight` has the map's source and target."""
        if self.is_table:
            return 0, 1
        return {2: (1, 0), 4: (2, 3)}.get(weight.dim(), (None, 0))


class Side:
    """One of the two models. `layers` has those of each attribute, by their paths within it."""

    def __init__(self, blueprint: Blueprint, values: Values, state: Mapping[str, Tensor]) -> None:
        module = lower(blueprint)
        self.blueprint, self.values, self.flow = blueprint, values, ColumnFlow(blueprint, module)
        members = {path: member for path, _, member in module.members() if not member.callee}
        held: dict[str, dict[str, Tensor]] = {path: {} for path in members}
        for key, weight in sorted(state.items(), reverse=True):  # a file's come in any order
            path = key
            while path and path not in members:
                path = path.rpartition(".")[0]
            held.get(path, {})[key.removeprefix(path)] = weight
        self.layers: dict[str, dict[str, Layer]] = {}
        for path, member in members.items():
            if held[path] or _is_embedder(member):  # which holds a spacing only once it is fitted
                name, _, rest = path.partition(".")
                self.layers.setdefault(name, {})[rest] = self._layer(member, held[path])
        for output, kinds in offset_kinds(blueprint).items():
            rows = tuple(
                FieldSlice(name, len(own), len(own)) for name, own in kinds.classes.items()
            )
            layers = self.layers[offsets_name(output)]
            layers[""] = layers[""]._replace(reads=rows, is_table=True)

    def classes(self, part: FieldSlice) -> tuple[str, ...]:
        """A category that may be missing has one more."""
        return (*self.values[part.field], "<absent>")[: part.classes]

    def _layer(self, member: ir.Member, weights: dict[str, Tensor]) -> Layer:
        if not (mapped := member.map):
            return Layer((), (), weights, None)
        sides = mapped.source, mapped.target
        action = [[self._meaning(index) for index in (*s.axes, *s.fibre)] for s in sides]
        reads, writes = (each.get(member, ()) for each in (self.flow.reads, self.flow.writes))
        return Layer(reads, writes, weights, action, mapped.kind == "Embedding")

    def _meaning(self, index: Index) -> object:
        """A domain may be renamed. Its labels keep their order, unless all orders are alike."""
        domain = self.blueprint.domains.get(index.name)
        labels = domain.labels if isinstance(domain, Labels) else ()
        return "free" if index.free else (index._replace(name=""), labels)


@dataclass
class Match:
    """`weights` is by attribute, and `fresh` has a reason for each other stage with weights.

    `new_values` has, for each attribute, the values of each category that it lacks.
    """

    weights: dict[str, dict[str, Taken]] = field(default_factory=dict)
    fresh: dict[str, str] = field(default_factory=dict)
    new_values: dict[str, dict[str, list[str]]] = field(default_factory=dict)


def match(new: Side, old: Side, model: nn.Module) -> Match:
    """`model` is one of `new`, on which the weights are tried."""
    found = Match()
    learning = (s for s in new.blueprint.stages if not isinstance(s.operation, Prior))
    stages = {attribute(stage.name): stage.name for stage in learning}
    offsets = map(offsets_name, offset_kinds(new.blueprint))
    for name in (name for name in (*stages, *offsets) if name in new.layers):
        pairing = _Pairing(new, old)
        try:
            if name not in old.layers:
                raise Misfit("the run has no weights of that name")
            weights = dict(pairing.taken(name))
            if name in stages:
                pairing.check_categories(stages[name])
            _try(model.get_submodule(name), weights)
        except Misfit as misfit:
            if name in stages:
                found.fresh[stages[name]] = str(misfit)
        else:
            found.weights[name], found.new_values[name] = weights, pairing.new_values
    return found


def _try(module: nn.Module, weights: Mapping[str, Taken]) -> None:
    try:
        load_taken(module, weights)
    except (RuntimeError, KeyError):
        raise Misfit("its weights or scalings have other shapes in the run") from None


class _Pairing:
    """The layers of one attribute in both models."""

    def __init__(self, new: Side, old: Side) -> None:
        self.new, self.old = new, old
        self.new_values: dict[str, list[str]] = {}  # of each category that was matched

    def taken(self, name: str) -> Iterator[tuple[str, Taken]]:
        """A layer is named after what it reads, so that a renamed input renames it."""
        here, there = self.new.layers[name], self.old.layers[name]
        paths = counterparts(here, there, lambda a, b: not _words(a).isdisjoint(_words(b)))
        if only := [path for path in here if path not in paths]:
            raise Misfit(f"the run's has no {listing(only[:1])}")
        if only := [path for path in there if path not in paths.values()]:
            raise Misfit(f"the run's also has {listing(only[:1])}")
        for path, layer in here.items():
            stored = there[paths[path]]
            if layer.action != stored.action or layer.is_table != stored.is_table:
                raise Misfit(f"`{path}` has another symmetry or other labels in the run")
            for key, taken in self._weights(path, layer, stored):
                yield (path + key).lstrip("."), taken

    def _weights(self, path: str, layer: Layer, stored: Layer) -> Iterator[tuple[str, Taken]]:
        reads = self._places(path, layer.reads, stored.reads)
        writes = self._places(path, layer.writes, stored.writes)
        for key, values in stored.weights.items():
            source, target = stored.axes(values)
            sides = [(source, reads), (target, writes)] if not key.endswith("poles") else []
            if key.endswith("bias"):
                del sides[0]
            places = {axis: own for axis, own in sides if axis is not None and own is not None}
            if isinstance(fresh := layer.weights.get(key), Tensor) and not _is_scaling(layer):
                _check_shape(path + key, values, fresh, places)
            yield key, Taken(values, places)

    def _places(self, path: str, here: Columns, there: Columns) -> Array | None:
        """Where each of the new columns is among the old."""
        if not (here and there):
            return None
        own, others = _numbered(here), _numbered(there)

        def fits(a: tuple[str, int], b: tuple[str, int]) -> bool:
            return _kind(own[a][0]) == _kind(others[b][0])

        pairs = counterparts(own, others, fits)
        if not len(pairs) == len(own) == len(others):
            raise Misfit(f"`{path}` reads or gives fields of other types in the run")
        return np.concatenate([self._moved(own[a][0], *others[b]) for a, b in pairs.items()])

    def _moved(self, part: FieldSlice, stored: FieldSlice, start: int) -> Array:
        if not part.classes:
            return start + np.arange(part.size)
        values = self.new.classes(part)
        places = value_places(values, self.old.classes(stored))
        lacking = (values[place] for place in np.flatnonzero(places == NEW))
        self.new_values[part.field] = list(filter(is_value, lacking))
        channels = np.arange(start, start + stored.size, stored.classes)[:, None]
        return np.where(places == NEW, NEW, channels + places).ravel()

    def check_categories(self, stage: str) -> None:
        """Of a user's block, nothing tells which weights belong to which value."""
        here, there = (sorted(side.flow.categories.get(stage, ())) for side in (self.new, self.old))
        pairs = counterparts(here, there)
        for name in (name for name in pairs if name not in self.new_values):
            if self.new.values[name] != self.old.values[pairs[name]]:
                raise Misfit(f"`{name}` has other values, which its weights do not tell apart")


def _check_shape(key: str, values: Tensor, fresh: Tensor, places: Mapping[int, Array]) -> None:
    shape = [len(places[axis]) if axis in places else n for axis, n in enumerate(values.shape)]
    if not nn.parameter.is_lazy(fresh) and shape != list(fresh.shape):
        raise Misfit(f"`{key}` is {list(fresh.shape)}, and {list(values.shape)} in the run")


def _is_embedder(member: ir.Member) -> bool:
    call = member.constructor
    return isinstance(call, Apply) and call.function == Name("EdgeEmbedder")


def _is_scaling(layer: Layer) -> bool:
    """Training may have given it more columns."""
    return ".scale" in layer.weights


def _words(path: str) -> set[tuple[str, str]]:
    parent, _, name = path.rpartition(".")
    return {(parent, word) for word in name.split("_")}


def _kind(part: FieldSlice) -> tuple[bool, int]:
    """Whether it is a category, and its channels."""
    return bool(part.classes), part.size // (part.classes or 1)


def _numbered(columns: Iterable[FieldSlice]) -> dict[tuple[str, int], tuple[FieldSlice, int]]:
    """Each slice with its first column, by its field and how often that came before."""
    found: dict[tuple[str, int], tuple[FieldSlice, int]] = {}
    start = 0
    for each in columns:
        found[each.field, sum(name == each.field for name, _ in found)] = each, start
        start += each.size
    return found
