"""The split that an NPZ file brings along."""

from collections.abc import Collection, Iterator

from gdldsl.data.arrays import Array
from gdldsl.data.dataset import ROLES, Dataset, Selection
from gdldsl.data.fields import Field
from gdldsl.data.formats.npz.role_parts import PartedArchive
from gdldsl.data.formats.npz.selectors import Form, Selector, find_selectors, has_role_word, merged
from gdldsl.data.formats.tables.role_columns import Roles
from gdldsl.diagnostics import Code, Refusal, listing


def read_masks(
    archive: PartedArchive, dataset: Dataset, taken: Collection[str], is_format_1: bool
) -> tuple[dict[str, Selection], list[str]]:
    """The selected rows by role and output, and notes. Fields have `taken` some arrays."""
    taken = frozenset([*taken, *archive.part_names])
    scopes = (*(output.name for output in dataset.outputs), *filter(None, dataset.sample_of))
    selectors = find_selectors(tuple(archive.names), taken, scopes, is_format_1)
    split = dataset.blueprint.train.split
    given = dict(_stated(archive, selectors))
    stated = {selector: selector.one_split(array, split) for selector, array in given.items()}
    if (given or archive.roles) and all(stated[each] is array for each, array in given.items()):
        check_only_split(split)
    masks: dict[str, dict[str, Array]] = {role: {} for role in ROLES}
    for output in dataset.outputs:
        own = [s for s in stated if s.scope and s.scope in (output.name, output.rows)]
        replaced = {role for s in own for role in ([s.role] if s.role else ROLES)}
        common = [s for s in stated if not s.scope and s.role not in replaced]
        if output.rows in dataset.blueprint.queries.values():
            common = [s for s in common if s.fits(stated[s], len(dataset.sample_of[output.rows]))]
        found = [(s, _roles(s, stated[s], dataset, output, stated)) for s in (*common, *own)]
        taken |= {selector.name for selector, _ in found}
        if archive.roles:
            found.insert(0, (Selector("", None, Form.SPLIT), archive.roles))
        for role, rows in merged(output.name, found).items():
            masks[role][output.name] = rows
    unread = [name for name in archive.names if name not in taken and has_role_word(name)]
    notes = [f"the split takes nothing from {listing(unread)}"] if unread else []
    return {role: selection for role, selection in masks.items() if selection}, notes


def check_only_split(split: int | None) -> None:
    if split:
        message = f"this data states one split, and so no split {split}"
        raise Refusal(Code.DATA_SPLIT, message, "remove `split` from the `train` block")


def _stated(
    archive: PartedArchive, selectors: Collection[Selector]
) -> Iterator[tuple[Selector, Array]]:
    for selector in selectors:
        try:
            array = archive.array(selector.name, "store numbers, or text by `.astype(str)`")
        except Refusal:
            if selector.form is Form.MAYBE_SPLIT:
                continue
            raise
        if not selector.states_nothing(array):
            yield selector, array


def _roles(
    selector: Selector, array: Array, dataset: Dataset, output: Field, others: Collection[Selector]
) -> Roles:
    """For the rows of `output`."""
    if selector.scope:
        rows = output.rows
    elif array.size == dataset.num_samples and not selector.counts_rows(array):
        rows = None
    else:
        exempt = {s.scope for s in others if s.scope and s.role == selector.role}
        sharing = [o for o in dataset.outputs if not exempt & {o.name, o.rows}]
        rows = split_domain(dataset, sharing or [output])
    each = f"element of `{rows}`" if rows else "sample"
    roles = selector.roles(array, len(dataset.sample_of[rows]), each)
    if rows == output.rows:
        return roles
    return {role: mask[dataset.sample_of[output.rows]] for role, mask in roles.items()}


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
