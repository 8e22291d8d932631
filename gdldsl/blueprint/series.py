"""What the `frames` of a spec mean together: which targets are hidden, and what a rollout feeds."""

from collections.abc import Mapping
from itertools import product

from gdldsl.blueprint.causality import is_causal
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Blueprint, Input, Output
from gdldsl.blueprint.series_sources import Frames, Framing
from gdldsl.diagnostics import Code, Refusal, listing


def framings(blueprint: Blueprint) -> dict[str, Framing]:
    """Of the fields that read a series, the inputs first. Empty unless the data is one."""
    return {
        field.name: source.framing(field.name, field.site, field.typed, blueprint.lookup)
        for field in blueprint.fields
        if isinstance(source := blueprint.data.get(field.name), Frames)
    }


def stride(blueprint: Blueprint) -> int:
    """The moments from one sample to the next that has only new targets.

    It is 1 for a forecast, whose offsets are different questions. An output whose cells run
    alongside those of the inputs asks the same in each, so there it is the number of cells.
    """
    found = framings(blueprint)
    now = min((max(found[i.name].offsets) for i in blueprint.inputs if i.name in found), default=0)
    lengths = []
    for output in blueprint.outputs:
        _, offsets, fills = found.get(output.name, Framing((), (0,), None))
        is_unbroken = offsets[-1] - offsets[0] == len(offsets) - 1
        lengths.append(len(offsets) if fills == "grid" and is_unbroken and offsets[0] <= now else 1)
    return min(lengths)


def check_series(blueprint: Blueprint) -> None:
    """Raises Refusal, `about` the field whose source is at fault, or about `train.OPTION`."""
    if blueprint.train.rollout > 1:
        feeds(blueprint, "train.rollout")
    if not (found := framings(blueprint)):
        return
    if not any(field.name in found for field in blueprint.inputs):
        message = "no input has `frames`, so all moments would get the same answer"
        raise Refusal(Code.MISMATCH, message, "give an input `frames` too", next(iter(found)))
    if blueprint.queries:
        message = "`queries` holds out edges, and a series holds out moments"
        remedy = "put the output on `edges` whose values are a series"
        raise Refusal(Code.NOT_SUPPORTED, message, remedy, next(iter(found)))
    if blueprint.train.fanout:
        message = "`fanout` divides the targets of one graph, and a series is divided by moments"
        raise Refusal(Code.NOT_SUPPORTED, message, "lower `batch_size` instead", "train.fanout")
    _check_lengths(blueprint, found)
    for given, output in product(blueprint.inputs, blueprint.outputs):
        if output.name in found:
            _check_hidden(blueprint, given, output, found)


def _check_lengths(blueprint: Blueprint, found: Mapping[str, Framing]) -> None:
    """Offsets give a grid of any size its length."""
    firsts: dict[str | None, str] = {}
    for field in (f for f in blueprint.fields if f.name in found and found[f.name].fills == "grid"):
        first = firsts.setdefault(grid := blueprint.lookup.grid_of(field.site), field.name)
        if blueprint.lookup.sphere(grid):
            message = f"these offsets would fill the rows of the sphere `{grid}`"
            raise Refusal(Code.MISMATCH, message, "give the field a channel for each", field.name)
        if (count := len(found[first].offsets)) != len(found[field.name].offsets):
            message = f"`{first}` gives `{grid}` {count} moments, and `{field.name}` has others"
            raise Refusal(Code.MISMATCH, message, "list as many offsets for both", field.name)


def _check_hidden(
    blueprint: Blueprint, given: Input, output: Output, found: Mapping[str, Framing]
) -> None:
    series, targets, fills = found[output.name]
    if given.name not in found:
        source = blueprint.data.get(given.name, given.name)
        if not set(series).isdisjoint(source if isinstance(source, tuple) else [source]):
            message = (
                f"the input `{given.name}` is all of the series that `{output.name}` foretells"
            )
            raise Refusal(Code.MISMATCH, message, "give it `frames` of the past", output.name)
        return
    cell_of = {offset: cell for cell, offset in enumerate(found[given.name].offsets)}
    shared = {offset: cell for cell, offset in enumerate(targets) if offset in cell_of}
    if not shared or set(series).isdisjoint(found[given.name].series):
        return
    grid = blueprint.lookup.grid_of(output.site)
    is_alongside = fills == found[given.name].fills == "grid"
    is_alongside &= grid == blueprint.lookup.grid_of(given.site)
    remedy = "give the input only earlier offsets; `range(a, b)` ends before `b`"
    if is_alongside and all(cell_of[offset] > cell for offset, cell in shared.items()):
        if is_causal(blueprint, output.name, given.name):
            return
        remedy = f"let it read `{grid}` through `past({grid})` alone, with no pooling over it"
    raise Refusal(
        Code.MISMATCH,
        f"the input `{given.name}` holds the target of `{output.name}` at offset "
        f"{next(iter(shared))}, so the model would be given its answer",
        remedy,
        output.name,
    )


def present(blueprint: Blueprint) -> int:
    """The offset of the last moment that is known of the series that outputs foretell.

    It is 0 unless the spec counts from elsewhere, as in `range(-7, 0)` and 0, or `range(8)` and
    `range(1, 9)`.
    """
    found = framings(blueprint)
    inputs = [found[i.name] for i in blueprint.inputs if i.name in found]
    outputs = [found[o.name] for o in blueprint.outputs if o.name in found]
    pairs = [(i, o) for i, o in product(inputs, outputs) if i.series == o.series]
    latest = max((max(given.offsets) for given, _ in pairs), default=0)
    foretold = {offset for _, output in pairs for offset in output.offsets}
    is_usual = latest <= 0 and 1 in foretold
    return latest if latest + 1 in foretold and not is_usual else 0


def from_the_present(blueprint: Blueprint) -> Blueprint:
    """The same model, with its offsets counted from the `present`."""
    now, found = present(blueprint), framings(blueprint)
    moved = {
        name: source.model_copy(update={"offsets": tuple(o - now for o in found[name].offsets)})
        for name, source in blueprint.data.items()
        if isinstance(source, Frames)
    }
    return blueprint.model_copy(update={"data": blueprint.data | moved})


def feeds(blueprint: Blueprint, about: str = "") -> dict[str, str]:
    """For each input that a rollout feeds, the output that does. Raises Refusal if it has none.

    No input may be left with the true future of a series that the model foretells.
    """
    found, now, fed = framings(blueprint), present(blueprint), {}
    for given in (field for field in blueprint.inputs if field.name in found):
        series, offsets, _ = found[given.name]
        outputs = [o for o in blueprint.outputs if o.name in found]
        if not (outputs := [o for o in outputs if set(series) & set(found[o.name].series)]):
            continue
        fitting = [
            o
            for o in outputs
            if found[o.name].series == series and now + 1 in found[o.name].offsets
        ]
        alike = [
            o for o in fitting if _frame(blueprint, o, found) == _frame(blueprint, given, found)
        ]
        if alike and max(offsets) <= now:
            fed[given.name] = alike[0].name
            continue
        cause = f"no output has just its series, {listing(series)}, at offset {now + 1}"
        remedy = "add such an output; a series that is known ahead takes an input of its own"
        if alike:
            cause, remedy = f"it holds offset {max(offsets)}", f"give it offsets of {now} and below"
        elif fitting:
            cause = f"`{fitting[0].name}` has another type at a moment"
            remedy = "declare both alike, but for the number of moments"
        raise Refusal(
            Code.MISMATCH, f"a rollout cannot feed `{given.name}`: {cause}", remedy, about
        )
    if not fed:
        message = "a rollout feeds outputs to the inputs of the same series, and there are none"
        remedy = 'write `now = frames("u", 0)` and `next = frames("u", 1)` in the `data` block'
        raise Refusal(Code.MISMATCH, message, remedy, about)
    return fed


def _frame(blueprint: Blueprint, field: Input | Output, found: Mapping[str, Framing]) -> object:
    """The rows, the axes longer than 1 and any classes of `field` at one moment."""
    domains, (_, offsets, fills), kind = blueprint.lookup, found[field.name], field.typed.type
    channels = (field.typed.channels or 1) // (len(offsets) if fills == "channels" else 1)
    shape = list(domains.shape(field.site, field.typed.model_copy(update={"channels": channels})))
    if fills == "grid":
        del shape[-domains.dimensions(str(domains.grid_of(field.site)))]
    classes = (domains.classes(kind), kind.other) if isinstance(kind, Category) else None
    return field.site.rows, [side for side in shape if side > 1], classes
