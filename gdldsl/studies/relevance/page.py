"""The findings as one HTML page, which loads nothing and runs no script."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.fields import Field
from gdldsl.diagnostics import counted
from gdldsl.explain.page import environment
from gdldsl.studies.relevance.findings import Explained, Findings
from gdldsl.studies.relevance.pictures import pictures
from gdldsl.studies.relevance.units import ASKED

ANSWERS = 4  # rows of an output whose predictions are told


def render_page(blueprint: Blueprint, found: Findings) -> str:
    inputs = {field.name: field for field in found.inputs}
    cards = [
        {
            "title": f"Sample {sample.names[None][0]}",
            "answers": list(_answers(sample, found.outputs)),
            "pictures": []
            if sample.number in found.baseless
            else list(pictures(sample, found.units, inputs)),
        }
        for sample in found.shown
    ]
    subject = counted(found.count, "sample")
    if found.count > len(cards):
        subject = f"the first {len(cards)} of {subject}"
    template = environment(Path(__file__).parent).get_template("page.html.jinja")
    outputs = [output.name for output in found.outputs]
    return template.render(
        model=blueprint.name, outputs=outputs, subject=subject, cards=cards, notes=found.notes
    )


def _answers(sample: Explained, outputs: Sequence[Field]) -> Iterator[tuple[str, str]]:
    """The predictions that are single values, for the sample or the rows that were asked about."""
    for output in (output for output in outputs if not output.shape and not output.class_grid):
        values, names = sample.predictions[output.name], sample.names[output.rows]
        if ASKED in sample.batch.fields:
            is_asked = sample.batch.fields[ASKED].bool()
            values, names = values[is_asked], names[is_asked.numpy()]
        # A query that is an edge is scored with that edge hidden, which these predictions are not.
        if len(values) > ANSWERS or output.rows in sample.batch.blueprint.queries:
            continue
        for name, value in zip(names, values, strict=True):
            text = (
                f"{output.classes[value.argmax()]} ({value.max():.0%})"
                if output.classes
                else f"{value:.6g}"
            )
            yield output.name + (f"[{name}]" if output.rows else ""), text
