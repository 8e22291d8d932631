"""One sample of a Python data set as the arrays of an NPZ file."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gdldsl.blueprint.field_types import Point
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.names import batch_argument
from gdldsl.data.arrays import Array
from gdldsl.data.coordinates import LATITUDE_NAMES, LONGITUDE_NAMES
from gdldsl.data.fields import NO_CLASS, Field, input_fields, output_fields, sources
from gdldsl.data.formats.npz.positions import is_soft, soft_values
from gdldsl.data.formats.npz.selectors import Form, find_selectors, merged
from gdldsl.data.formats.tables.role_columns import Roles
from gdldsl.data.links.listed import as_listed, may_be_drawn
from gdldsl.data.overlap import check_overlap
from gdldsl.data.probabilities import has_logit_layout
from gdldsl.data.record import Record
from gdldsl.diagnostics import Code, Refusal, listing, suggest


def is_sample(source: object) -> bool:
    return isinstance(source, Mapping) or hasattr(source, "node_stores")


class SampleReader:
    """Finds each field under its source, else its name, else PyTorch Geometric's for its kind.

    The first sample settles the `keys`. Given the training data's `record`, its keys come first.
    """

    def __init__(
        self, blueprint: Blueprint, bound: Collection[str], targets: bool, record: Record | None
    ) -> None:
        self._may_be_drawn, blueprint = may_be_drawn(blueprint), as_listed(blueprint)
        self._blueprint, self._bound, self._record = blueprint, bound, record or Record()
        self._inputs = input_fields(blueprint)
        self._outputs = output_fields(blueprint) if targets else []
        self._with_roles = self._outputs
        self._options = list(blueprint.train.annotations) if targets else []
        self._is_later = record is not None
        self._count = 0
        self._first_masks: list[str] = []
        self.keys: dict[str, tuple[str, ...]] = {}
        self.unread_keys: tuple[str, ...] = ()
        self.one_hot: set[str] = set()  # the fields that some sample gave so

    def read(self, sample: object) -> dict[str, Array]:
        try:
            entries = self._entries(sample)
            if not self._count:
                self._outputs = [
                    o
                    for o in self._outputs
                    if o.name not in self._may_be_drawn or _key(entries, o.rows, o.name)
                ]
                self.keys = {name: tuple(keys) for name, keys in self._find_keys(entries).items()}
                self.unread_keys = tuple(key for key in entries if key not in self._taken)
                if self._record.is_kept:
                    check_overlap({f: self.keys[f.name] for f in (*self._inputs, *self._outputs)})
            arrays = self._coordinates(entries) | self._arrays(entries) | self._annotations(entries)
        except Refusal as refusal:
            message = f"sample {self._count} (from 0): {refusal.message}"
            raise Refusal(refusal.code, message, refusal.remedy) from None
        self._count += 1
        return arrays

    @property
    def _taken(self) -> set[str]:
        return {key for keys in self.keys.values() for key in keys}

    def _entries(self, sample: Any) -> dict[str, Any]:
        """Those of a HeteroData's node and edge types are called `TYPE.KEY`."""
        if isinstance(sample, Mapping):
            return {str(key): value for key, value in sample.items()}
        if hasattr(sample, "node_stores"):
            if hasattr(sample, "num_graphs"):
                raise Refusal(Code.DATA_FORMAT, "this is a batch", "give its `.to_data_list()`")
            entries: dict[str, Any] = {}
            for store in sample.stores:
                kind = self._name_of(store._key, [each._key for each in sample.stores])
                entries |= {f"{kind}.{key}" if kind else key: v for key, v in store.items()}
            return entries
        values = list(sample) if isinstance(sample, tuple | list) else [sample]
        names = [*(field.name for field in self._inputs), *self._blueprint.edges]
        names += [output.name for output in self._blueprint.outputs]
        if not len(names) >= len(values) >= len(names) - len(self._blueprint.outputs):
            message = f"it has {len(values)} values"
            raise Refusal(Code.DATA_FORMAT, message, f"give {listing(names)}, in this order")
        return dict(zip(names, values, strict=False))

    def _name_of(self, key: Any, keys: Sequence[Any]) -> str | None:
        """A relation goes by its middle name. Where several share that, the ends must fit too."""
        if not isinstance(key, tuple):
            return key
        source, name, target = key
        is_alone = sum(isinstance(other, tuple) and other[1] == name for other in keys) == 1
        edges = self._blueprint.edges.get(name)
        return name if is_alone or (edges and edges.ends == (source, target)) else "__".join(key)

    def _find_keys(self, entries: Mapping[str, Any]) -> dict[str, list[str]]:
        domain_of = {field.name: field.rows for field in (*self._inputs, *self._outputs)}
        domain_of |= {name: name for name in self._blueprint.edges}

        def find(name: str, keys: Collection[object]) -> list[str]:
            found = [_key(entries, domain_of[name], str(key)) for key in keys]
            return [key for key in found if key] if all(found) else []

        def stated(name: str) -> list[str]:
            if name in self._bound:
                return find(name, sources(self._blueprint, name))
            choices = self._record.keys.get(name, ()), sources(self._blueprint, name), [name]
            return next(filter(None, (find(name, keys) for keys in choices)), [])

        found = {name: stated(name) for name in domain_of}
        taken = {key for keys in found.values() for key in keys}
        # What meant something else in training, or nothing, is no guess.
        taken.update(self._record.unread_keys, *self._record.keys.values())
        guesses = {
            name: [k for usual in self._usual(name) for k in find(name, [usual]) if k not in taken]
            for name in domain_of
            if not found[name] and name not in self._bound and not self._was_guessed(name)
        }
        for name in (name for name in domain_of if not found[name]):
            guess = guesses.get(name, [])[:1]
            if not guess or sum(keys[:1] == guess for keys in guesses.values()) > 1:
                wanted = str(sources(self._blueprint, name)[0]) if name in self._bound else name
                if name not in self._bound and self._was_guessed(name):
                    wanted = self._record.keys[name][0]
                message = f"it has no `{wanted}`, but {listing(entries) or 'nothing'}"
                remedy = f'say which holds it: `bind={{"{name}": KEY}}`'
                raise Refusal(Code.DATA_MISSING, message, suggest(wanted, entries, remedy))
            found[name] = guess
        return found

    def _was_guessed(self, name: str) -> bool:
        """Then another usual key, as `edge_weight` for `edge_attr`, holds something else."""
        return any(
            key in self._usual(name) and key != name for key in self._record.keys.get(name, ())
        )

    def _usual(self, name: str) -> list[str]:
        if name in self._blueprint.edges:
            return ["edge_index"]
        for declared in (each for each in self._blueprint.inputs if each.name == name):
            if declared.site.rows in self._blueprint.edges:
                return ["edge_attr", "edge_weight"]
            return ["pos"] if isinstance(declared.typed.type, Point) else ["x"]
        return ["y"]

    def _arrays(self, entries: Mapping[str, Any]) -> dict[str, Array]:
        blueprint, arrays = self._blueprint, {}
        sizes: dict[str | None, int] = {None: 1}
        for name in blueprint.edges:
            ends = [_numbers(entries, key) for key in self.keys[name]]
            edges = arrays[name] = np.stack(ends) if len(ends) > 1 else ends[0]
            if edges.ndim != 2 or len(edges) != 2:
                message = f"the edges `{name}` have the shape {list(edges.shape)}"
                raise Refusal(Code.DATA_SHAPE, message, "give [2, E], with the sources in row 0")
            sizes[name] = edges.shape[1]
        for field in (*self._inputs, *self._outputs):
            read = _values if field.has_other else _numbers
            parts = [_with_rows(read(entries, key), field) for key in self.keys[field.name]]
            for rows in (len(part) for part in parts):
                if sizes.setdefault(field.rows, rows) != rows:
                    message = f"`{field.name}` has {rows} rows, not {sizes[field.rows]}"
                    remedy = f"give one for each element of `{field.rows}`"
                    raise Refusal(Code.DATA_SHAPE, message, remedy)
            values = np.column_stack(parts) if len(parts) > 1 else parts[0]
            arrays[field.name] = self._positions(values, field)
        for name, elements in blueprint.sets.items():
            if elements.within:
                owners = _numbers(entries, batch_argument(name))
            elif name in sizes:
                owners = np.zeros(sizes[name], np.int64)
            else:
                count = _numbers(entries, _key(entries, name, "num_nodes") or "num_nodes")
                owners = np.zeros(count, np.int64)
            arrays[batch_argument(name)] = owners
        self._check_indices(arrays)
        return arrays | self._masks(entries, sizes)

    def _coordinates(self, entries: Mapping[str, Any]) -> dict[str, Array]:
        """Those of a sphere, with one row."""
        if not any(field.latitudes for field in (*self._inputs, *self._outputs)):
            return {}
        keys = (key for key in entries if key.lower() in (*LATITUDE_NAMES, *LONGITUDE_NAMES))
        return {key: _numbers(entries, key)[None] for key in keys if key not in self._taken}

    def _annotations(self, entries: Mapping[str, Any]) -> dict[str, Array]:
        """Each as text, with one row or one for each of the outputs' rows."""
        arrays, rows = {}, self._blueprint.outputs[0].site.rows
        for option in tuple(self._options):
            wanted = list(map(str, sources(self._blueprint, option)))
            keys = [key for name in wanted if (key := _key(entries, rows, name))]
            if len(keys) == len(wanted):
                columns = [_text(entries[key]).ravel() for key in keys]
                if len(set(map(len, columns))) > 1:
                    message = f"{listing(keys)} differ in length"
                    raise Refusal(Code.DATA_SHAPE, message, f"give `{option}` columns of one size")
                arrays[option] = np.column_stack(columns)
            elif self._is_later and not self._count:
                self._options.remove(option)
            else:
                message = f"it has no {listing(wanted)} for `{option}`, but {listing(entries)}"
                raise Refusal(Code.DATA_MISSING, message, "give each sample that key, as in a dict")
        return arrays

    def _check_indices(self, arrays: Mapping[str, Array]) -> None:
        """Once samples are joined, an index that is too high would point into the next one."""
        blueprint = self._blueprint
        pointers = [
            (n, arrays[n][i], e.ends[i]) for n, e in blueprint.edges.items() for i in (0, 1)
        ]
        for name, elements in blueprint.sets.items():
            if elements.within:
                pointers.append(
                    (batch_argument(name), arrays[batch_argument(name)], elements.within)
                )
        for name, indices, into in pointers:
            count = len(arrays[batch_argument(into)])
            if len(outside := indices[(indices < 0) | (indices >= count)]):
                remedy = f"it must count one of the sample's {count} elements of `{into}`, from 0"
                raise Refusal(Code.DATA_VALUE, f"`{name}` holds {outside[0]}", remedy)

    def _positions(self, values: Array, field: Field) -> Array:
        """PyTorch Geometric's data sets hold most categories one-hot."""
        count = len(field.classes or ())
        if has_logit_layout(values, field):
            return values
        if (
            count < 2
            or field.has_other
            or values.shape[1:] != (*field.shape, count)
            or field.any_size
        ):
            return values
        if is_soft(values, field):
            raise soft_values(self._blueprint, field)
        if not (values.sum(-1) == 1).all():
            message = f"`{field.name}` has a number for each class, but is not one-hot"
            raise Refusal(Code.DATA_VALUE, message, "give each row one 1, or give positions")
        self.one_hot.add(field.name)
        return values.argmax(-1)

    def _masks(
        self, entries: Mapping[str, Any], sizes: Mapping[str | None, int]
    ) -> dict[str, Array]:
        masks: dict[str, Array] = {}
        for output in self._with_roles:
            roles = self._roles(entries, output, sizes[output.rows])
            masks |= {f"{output.name}_{role}_mask": rows for role, rows in roles.items()}
        if not self._count:
            self._first_masks = sorted(masks)
        if sorted(masks) != self._first_masks:
            first = listing(self._first_masks) or "none"
            message = f"it states {listing(masks) or 'no roles'}, but the first sample {first}"
            remedy = 'give all samples the same masks, or each a `split`, such as "train"'
            raise Refusal(Code.DATA_SPLIT, message, remedy)
        return masks

    def _roles(self, entries: Mapping[str, Any], output: Field, rows: int) -> Roles:
        """Of the `rows` of `output`. A single truth value or word is that of the whole sample."""
        # Without what other node or edge types of a HeteroData hold.
        prefix = f"{output.rows}."
        keys = {k.removeprefix(prefix): k for k in entries if k.startswith(prefix) or "." not in k}
        taken = self._taken
        fields = frozenset(name for name, key in keys.items() if key in taken)
        scopes = tuple(name for each in self._with_roles for name in (each.name, each.rows) if name)
        stated = []
        for selector in find_selectors(tuple(keys), fields, scopes, not self._record.is_kept):
            array = as_array(entries[keys[selector.name]])
            is_asked = output.rows in self._blueprint.queries.values()
            if is_asked and not (selector.scope or selector.fits(array, rows)):
                continue
            if selector.scope in (None, output.name, output.rows) and not selector.states_nothing(
                array
            ):
                if array.size == 1 and (selector.form is not Form.INDEX or array.dtype == bool):
                    if selector.role and array.item() in (0, 1):
                        array = array.astype(bool)
                    array = np.broadcast_to(array.ravel(), rows)
                stated.append((selector, selector.roles(array, rows, f"row of `{output.name}`")))
        return merged(output.name, stated)


def _key(entries: Mapping[str, Any], domain: str | None, name: str) -> str | None:
    return next((key for key in (f"{domain}.{name}", name) if key in entries), None)


def as_array(value: Any) -> Array:
    if str(getattr(value, "dtype", "")) == "torch.bfloat16":  # which numpy lacks
        value = value.float()
    try:
        # A copy, since a data set may hand out one buffer again and again.
        return np.array(value.numpy(force=True) if hasattr(value, "detach") else value)
    except (TypeError, ValueError):
        return np.array(None)


def _text(value: Any) -> Array:
    return np.array("") if value is None else as_array(value).astype(str)


def _values(entries: Mapping[str, Any], key: str) -> Array:
    """Of a category with `other`: as text, which is empty for None, NaN and the number -1."""
    if key not in entries:
        raise Refusal(Code.DATA_MISSING, f"it has no `{key}`", "give every sample one")
    values = as_array(entries[key])
    is_absent = pd.isna(values) | (values.dtype.kind in "if" and values == NO_CLASS)
    return np.where(is_absent, "", values.astype(str))


def _numbers(entries: Mapping[str, Any], key: str) -> Array:
    if key not in entries:
        raise Refusal(Code.DATA_MISSING, f"it has no `{key}`", "give every sample one")
    array = as_array(entries[key])
    if array.dtype.kind not in "biuf":
        remedy = "give a dense tensor or array, with categories as positions in the declared list"
        raise Refusal(Code.DATA_VALUE, f"`{key}` is not an array of numbers", remedy)
    return array


def _with_rows(array: Array, field: Field) -> Array:
    """A field of the whole sample may come with its one row, as PyTorch Geometric's `y` does."""
    has_row = array.ndim > len(field.shape) and len(array) == 1
    return np.atleast_1d(array) if field.rows or has_row else array[None]
