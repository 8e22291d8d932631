"""One sample of a Python data set as the arrays of an NPZ file."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from gdldsl.blueprint.field_types import Point
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.names import batch_argument
from gdldsl.data.arrays import Array
from gdldsl.data.fields import Field, input_fields, output_fields, sources
from gdldsl.diagnostics import Code, Refusal, listing, suggest

MASKS = {"train": ["train_mask"], "valid": ["valid_mask", "val_mask"], "test": ["test_mask"]}


def is_sample(source: object) -> bool:
    return isinstance(source, Mapping) or hasattr(source, "node_stores")


class SampleReader:
    """Finds each field under its source, else its name, else PyTorch Geometric's for its kind."""

    def __init__(self, blueprint: Blueprint, bound: Collection[str], targets: bool) -> None:
        self._blueprint, self._bound, self._count = blueprint, bound, 0
        self._inputs = input_fields(blueprint)
        self._outputs = output_fields(blueprint) if targets else []
        self._keys: dict[str, list[str]] = {}  # settled by the first sample

    def read(self, sample: object) -> dict[str, Array]:
        try:
            entries = self._entries(sample)
            self._keys = self._keys or self._find_keys(entries)
            arrays = self._arrays(entries)
        except Refusal as refusal:
            message = f"sample {self._count} (from 0): {refusal.message}"
            raise Refusal(refusal.code, message, refusal.remedy) from None
        self._count += 1
        return arrays

    def _entries(self, sample: Any) -> dict[str, Any]:
        """Those of a HeteroData's node and edge types are called `TYPE.KEY`."""
        if isinstance(sample, Mapping):
            return dict(sample)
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

        found = {
            name: find(name, sources(self._blueprint, name))
            or ([] if name in self._bound else find(name, [name]))
            for name in domain_of
        }
        taken = {key for keys in found.values() for key in keys}
        guesses = {
            name: [k for usual in self._usual(name) for k in find(name, [usual]) if k not in taken]
            for name in domain_of
            if not found[name] and name not in self._bound
        }
        for name in (name for name in domain_of if not found[name]):
            guess = guesses.get(name, [])[:1]
            if not guess or sum(keys[:1] == guess for keys in guesses.values()) > 1:
                wanted = str(sources(self._blueprint, name)[0]) if name in self._bound else name
                message = f"it has no `{wanted}`, but {listing(entries) or 'nothing'}"
                remedy = f'say which holds it: `bind={{"{name}": KEY}}`'
                raise Refusal(Code.DATA_MISSING, message, suggest(wanted, entries, remedy))
            found[name] = guess
        return found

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
            ends = [_numbers(entries, key) for key in self._keys[name]]
            edges = arrays[name] = np.stack(ends) if len(ends) > 1 else ends[0]
            if edges.ndim != 2 or len(edges) != 2:
                message = f"the edges `{name}` have the shape {list(edges.shape)}"
                raise Refusal(Code.DATA_SHAPE, message, "give [2, E], with the sources in row 0")
            sizes[name] = edges.shape[1]
        for field in (*self._inputs, *self._outputs):
            parts = [_with_rows(_numbers(entries, key), field) for key in self._keys[field.name]]
            for rows in (len(part) for part in parts):
                if sizes.setdefault(field.rows, rows) != rows:
                    message = f"`{field.name}` has {rows} rows, not {sizes[field.rows]}"
                    remedy = f"give one for each element of `{field.rows}`"
                    raise Refusal(Code.DATA_SHAPE, message, remedy)
            values = np.column_stack(parts) if len(parts) > 1 else parts[0]
            arrays[field.name] = _positions(values, field)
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
            for index in indices[(indices < 0) | (indices >= count)][:1]:
                remedy = f"it must count one of the sample's {count} elements of `{into}`, from 0"
                raise Refusal(Code.DATA_VALUE, f"`{name}` holds {index}", remedy)

    def _masks(
        self, entries: Mapping[str, Any], sizes: Mapping[str | None, int]
    ) -> dict[str, Array]:
        masks = {}
        for output in self._outputs:
            for role, words in MASKS.items():
                names = [*(f"{output.name}_{word}" for word in words), *words]
                for key in [k for n in names if (k := _key(entries, output.rows, n))][:1]:
                    mask, rows = _numbers(entries, key), sizes[output.rows]
                    if mask.size != 1 and mask.shape != (rows,):
                        message = f"`{key}` has the shape {list(mask.shape)}"
                        remedy = f"give one truth value, or one for each row of `{output.name}`"
                        raise Refusal(Code.DATA_SHAPE, message, remedy)
                    masks[f"{output.name}_{role}_mask"] = np.broadcast_to(mask.ravel(), rows)
        return masks


def _key(entries: Mapping[str, Any], domain: str | None, name: str) -> str | None:
    return next((key for key in (f"{domain}.{name}", name) if key in entries), None)


def _numbers(entries: Mapping[str, Any], key: str) -> Array:
    if key not in entries:
        raise Refusal(Code.DATA_MISSING, f"it has no `{key}`", "give every sample one")
    value = entries[key]
    if str(getattr(value, "dtype", "")) == "torch.bfloat16":  # which numpy lacks
        value = value.float()
    try:
        # A copy, since a data set may hand out one buffer again and again.
        array = np.array(value.numpy(force=True) if hasattr(value, "detach") else value)
    except (TypeError, ValueError):
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        remedy = "give a dense tensor or array, with categories as positions in the declared list"
        raise Refusal(Code.DATA_VALUE, f"`{key}` is not an array of numbers", remedy)
    return array


def _with_rows(array: Array, field: Field) -> Array:
    """A field of the whole sample may come with its one row, as PyTorch Geometric's `y` does."""
    has_row = array.ndim > len(field.shape) and len(array) == 1
    return np.atleast_1d(array) if field.rows or has_row else array[None]


def _positions(values: Array, field: Field) -> Array:
    """PyTorch Geometric's data sets hold most categories one-hot."""
    count = len(field.classes or ())
    if count > 1 and values.shape[1:] == (*field.shape, count) and not field.any_size:
        if not (((values == 0) | (values == 1)).all() and (values.sum(-1) == 1).all()):
            message = f"`{field.name}` has a number for each class, but is not one-hot"
            raise Refusal(Code.DATA_VALUE, message, f"declare it as `scalar[{count}]`")
        return values.argmax(-1)
    return values
