"""An explanation for the terminal, and the sentences that the page shares with it."""

import textwrap
from collections.abc import Iterator

from gdldsl.explain.costs import Count
from gdldsl.explain.explanation import Explanation, FieldFacts, StageFacts, Totals
from gdldsl.explain.features import Features
from gdldsl.explain.paths import Path
from gdldsl.explain.reach import reach_words
from gdldsl.explain.words import rounded

WIDTH, LABEL = 100, 18
PATHS = {"generated": "generated kernels", "torch": "torch kernels", "plain": "the plain formula"}


def place(features: Features) -> str:
    on = ", ".join(f"`{name}`" for name in features.on)
    return f"{features.type} on {on}" if on else features.type


def saving(weights: int | None, parameters: int) -> str:
    """How many times as many weights."""
    if not weights or not parameters:
        return "-"
    times = weights / parameters
    return f"{times:.3g}x" if times < 100 else f"{float(f'{times:.3g}'):,.0f}x"


def _count(count: Count | None) -> str:
    if count is None:
        return "not counted"
    is_fixed = len(count.terms) == 1 and count.formula().endswith("a sample")
    return count.formula() if is_fixed else f"{count.formula()} = {rounded(count.total)}"


def path_words(path: Path) -> str:
    work = f" for {', '.join(path.work)}" if path.work else ""
    return PATHS[path.by] + work + (f": {path.reason}" if path.reason else "")


def stage_rows(stage: StageFacts) -> Iterator[tuple[str, str]]:
    for part in stage.parts:
        yield "type", f"{place(part)}, as {part.shape}"
        yield "representation", part.representation
    if stage.state and stage.state not in (part.representation for part in stage.parts):
        yield "between layers", stage.state
    yield "reach", reach_words(stage.reach)
    if stage.receptive_field != stage.reach:
        yield "receptive field", reach_words(stage.receptive_field)
    if stage.parameters:
        yield "parameters", f"{stage.parameters:,}"
        if stage.ordinary != stage.parameters:
            yield (
                "ordinary network",
                f"{stage.ordinary:,} ({saving(stage.ordinary, stage.parameters)})",
            )
        if stage.unshared and stage.unshared.total != stage.ordinary:
            times = saving(stage.unshared.total, stage.parameters)
            yield "nothing shared", f"{rounded(stage.unshared.total)} ({times})"
    for label, count in (("multiply-adds", stage.multiply_adds), ("aggregated", stage.aggregated)):
        if count is None or count.total:
            yield label, _count(count)
    yield from (("path", path_words(path)) for path in stage.paths)


def _total_rows(totals: Totals) -> Iterator[tuple[str, str]]:
    yield "parameters", f"{totals.parameters:,}"
    for label, weights, meaning in (
        ("ordinary network", totals.ordinary, "shared over rows and cells only"),
        ("nothing shared", totals.unshared, "each element and cell has its own"),
    ):
        if weights and totals.parameters:
            times = saving(weights, totals.parameters)
            yield label, f"{weights:,} weights, {times} as many: the same layers, {meaning}"
    for label, count in (
        ("multiply-adds", totals.multiply_adds),
        ("aggregated", totals.aggregated),
    ):
        if count != 0:
            yield label, "not counted" if count is None else f"{count:,}"


def _row(label: str, text: str) -> str:
    start = f"  {label:{LABEL - 1}} "
    indents = {"initial_indent": start, "subsequent_indent": " " * (LABEL + 2)}
    return textwrap.fill(text, WIDTH, break_long_words=False, break_on_hyphens=False, **indents)  # type: ignore[arg-type]


def _field(field: FieldFacts) -> str:
    source = f", from `{field.source}`" if field.source not in (None, field.name) else ""
    features = field.features
    return _row(
        field.name, f"{place(features)}, as {field.shape}: {features.representation}{source}"
    )


def render(explanation: Explanation) -> str:
    group = explanation.group
    lines = [f"model {explanation.model}", "", f"Group: {group.name}"]
    lines += [_row("symmetry", line) for line in group.lines]
    lines += [_row("exact because", f"{factor.name}: {factor.means}") for factor in group.factors]
    lines += ["", "Inputs", *map(_field, explanation.inputs)] if explanation.inputs else []
    for stage in explanation.stages:
        lines += ["", f"{stage.name} = {stage.definition}"]
        lines += [_row(*row) for row in stage_rows(stage)]
        lines += [_row("rewrite", rewrite) for rewrite in stage.rewrites]
    lines += ["", "Outputs", *map(_field, explanation.outputs)]
    size = str(explanation.size)
    lines += ["", f"In all, for one sample of {size}" if size else "In all, for one sample"]
    lines += [_row(*row) for row in _total_rows(explanation.totals)]
    lines += [_row("path", path_words(path)) for path in explanation.paths]
    lines += [_row("note", note) for note in explanation.notes]
    return "\n".join(lines)
