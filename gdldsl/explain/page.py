"""An explanation as one HTML page, which loads nothing and runs no script."""

import re
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from gdldsl.check.audit.findings import Desideratum
from gdldsl.diagnostics import counted
from gdldsl.explain import text
from gdldsl.explain.built import Built
from gdldsl.explain.explanation import Explanation
from gdldsl.explain.pictures import flow
from gdldsl.explain.pictures.gallery import Gallery
from gdldsl.explain.reach import reach_words
from gdldsl.explain.words import rounded

STAGES = 48  # that get a place in the graph, and a section


def prose(words: str) -> Markup:
    """Escapes `words`, and then sets what stands in backticks as code."""
    pieces = re.split(r"`([^`]*)`", words)
    return Markup().join(
        Markup("<code>{}</code>").format(piece) if i % 2 else escape(_typeset(piece))
        for i, piece in enumerate(pieces)
    )


def _typeset(words: str) -> str:
    words = re.sub(r"(?<=[\d ])x(?![\w(])", "\N{MULTIPLICATION SIGN}", words)
    return words.replace("^2", "²").replace("^3", "³")


def environment(*folders: Path) -> Environment:
    """For the templates in the `folders`, which may use this page's head, style and figures."""
    found = Environment(
        loader=FileSystemLoader([*folders, Path(__file__).parent / "templates"]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    found.filters["prose"] = prose
    return found


def render_page(
    built: Built, explanation: Explanation, verdicts: Sequence[Desideratum] | None
) -> str:
    """`verdicts` is None where the check was not run."""
    stages = explanation.stages[:STAGES]
    gallery = Gallery(built, stages)
    omitted = [f"{count:,} x {kind}" for kind, count in gallery.left_out.items() if count]
    notes = list(explanation.notes)
    if omitted:
        notes.append(f"to keep the page small, these pictures are left out: {', '.join(omitted)}")
    if more := len(explanation.stages) - len(stages):
        notes.append(f"the last {counted(more, 'stage')} stand in the table only")
    templates = environment()
    templates.filters |= {
        "rounded": rounded,
        "saving": text.saving,
        "place": text.place,
        "rows": text.stage_rows,
        "path": text.path_words,
        "reach": reach_words,
        "number": "{:,}".format,
    }
    return templates.get_template("page.html.jinja").render(
        e=explanation,
        stages=stages,
        pictures=gallery.pictures,
        flow=flow.flow(explanation, stages),
        box=(flow.WIDTH, flow.HEIGHT),
        verdicts=verdicts,
        notes=notes,
        has_weights=built.weights is not None,
        spec=built.compiled.text,
    )
