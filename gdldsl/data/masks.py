"""The split that an NPZ file brings along."""

from itertools import combinations

import numpy as np

from gdldsl.data.archive import Archive, require
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import ROLES, Dataset, Selection
from gdldsl.data.fields import Field
from gdldsl.diagnostics import Code, Refusal, listing, suggest

# Other libraries' words for the roles. Passing over such a mask would train on its rows.
_OTHER_SPELLINGS = ("val_mask", "validation_mask", "dev_mask", "training_mask", "testing_mask")


def read_masks(archive: Archive, dataset: Dataset) -> dict[str, Selection]:
    """The selected rows by role and output. An output's own mask overrides the common one."""
    _check_names(archive, dataset)
    masks: dict[str, dict[str, Array]] = {role: {} for role in ROLES}
    for role in ROLES:
        common, others = f"{role}_mask", []
        for output in dataset.outputs:
            if (own := f"{output.name}_{common}") in archive.names:
                masks[role][output.name] = _mask(archive, own, dataset, output.rows)
            else:
                others.append(output)
        if others and common in archive.names:
            if archive.numbers(common).shape == (dataset.num_samples,):
                mask = _mask(archive, common, dataset, None)
                masks[role] |= {each.name: mask[dataset.sample_of[each.rows]] for each in others}
            else:
                mask = _mask(archive, common, dataset, split_domain(dataset, others))
                masks[role] |= select(dataset, others, mask)
    for first, second in combinations(ROLES, 2):
        for name in (name for name in masks[first] if name in masks[second]):
            for row in np.flatnonzero(masks[first][name] & masks[second][name])[:1]:
                raise Refusal(
                    Code.DATA_SPLIT,
                    f"row {row} of `{name}` is in both the {first} mask and the {second} mask",
                    "give each row one role at most",
                )
    return {role: selection for role, selection in masks.items() if selection}


def split_domain(dataset: Dataset, outputs: list[Field]) -> str | None:
    """What a split counts: samples (None) where there are several, else the outputs' rows."""
    domains = list(dict.fromkeys(output.rows for output in outputs))
    if dataset.num_samples > 1:
        return None
    if len(domains) > 1:
        raise Refusal(
            Code.DATA_SPLIT,
            f"the data is one sample, and {listing(o.name for o in outputs)} share no rows that "
            "one split could select",
            f"give each output its own masks, such as `{outputs[0].name}_train_mask`",
        )
    return domains[0]


def select(dataset: Dataset, outputs: list[Field], mask: Array) -> dict[str, Array]:
    """The rows of `outputs` that a `mask` on their `split_domain` selects."""
    if dataset.num_samples == 1:
        return {output.name: mask for output in outputs}
    return {output.name: mask[dataset.sample_of[output.rows]] for output in outputs}


def _mask(archive: Archive, name: str, dataset: Dataset, rows: str | None) -> Array:
    mask, size = archive.numbers(name), len(dataset.sample_of[rows])
    if mask.shape != (size,):
        raise Refusal(
            Code.DATA_SHAPE,
            f"the array `{name}` has the shape {list(mask.shape)}, but needs [{size}]: true or "
            f"false for each {f'element of `{rows}`' if rows else 'sample'}",
            "`train_mask` selects samples where there are several; `OUTPUT_train_mask` selects "
            "the rows of one output",
        )
    require((mask == 0) | (mask == 1), mask, name, "a mask holds true and false, not indices")
    return mask.astype(bool)


def _check_names(archive: Archive, dataset: Dataset) -> None:
    prefixes = ["", *(f"{output.name}_" for output in dataset.outputs)]
    valid = [f"{prefix}{role}_mask" for prefix in prefixes for role in ROLES]
    near = {prefix + word for prefix in prefixes for word in _OTHER_SPELLINGS}
    for name in archive.names:
        if name not in valid and name.lower() in {*near, *map(str.lower, valid)}:
            message = f"the array `{name}` looks like a mask, but has not the name of one"
            raise Refusal(Code.DATA_SPLIT, message, suggest(name, valid))
