"""What the word at a place means: a call's reference, or a name's type and shape."""

from collections.abc import Iterator
from itertools import pairwise

from gdldsl.blueprint.domains import Domain, Edges, Grid, Labels, Queries, Set
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Input, Output, Stage
from gdldsl.blueprint.names import batch_argument
from gdldsl.editor.document import Document
from gdldsl.editor.outline import Outline, Place, Statement
from gdldsl.editor.reference import KEYWORDS, Entry, call_entry, forms, parameters_of, train_options
from gdldsl.lowering.descriptions import field_shape, part_shape
from gdldsl.lowering.program import Program
from gdldsl.syntax.errors import FORMS

SHOWN_CHARACTERS = 400


def declaration_at(outline: Outline, place: Place) -> Statement | None:
    """The statement that declares the name at `place`. No call or option is such a name."""
    word = place.word
    if word is None or _is_keyword(outline, place) or _is_call(place) or _is_option(place):
        return None
    return outline.declared.get(word.text)


def hover(document: Document, place: Place) -> Entry | None:
    word = place.word
    if word is None or word.kind != "name":
        return None
    if declared := declaration_at(document.outline, place):
        if declared.keyword == "locality" and (entry := call_entry(declared.call)):
            return Entry(written(declared), entry.prose)
        facts = _facts(document.program, word.text) if document.program else ()
        return Entry(written(declared), "\n\n".join(facts))
    if _is_keyword(document.outline, place) or place.previous == "model":
        keyword = "model" if place.previous == "model" else word.text
        group = document.derived.group if keyword in ("model", "symmetry") else ""
        return Entry(FORMS[keyword], KEYWORDS[keyword] + f"\n\nSymmetry: {group}." * bool(group))
    if _is_option(place):
        outputs = document.outline.named("output")
        known = parameters_of(*forms(place.call.name)) if place.call else train_options(outputs)
        return known[word.text].entry() if word.text in known else None
    return call_entry(word.text) if _is_call(place) else None


def written(statement: Statement) -> str:
    """The statement on one line, without its comments."""
    words = statement.words
    rest = (" " * (before.end != word.start) + word.text for before, word in pairwise(words))
    text = words[0].text + "".join(rest)
    return text if len(text) <= SHOWN_CHARACTERS else text[:SHOWN_CHARACTERS] + " ..."


def _is_keyword(outline: Outline, place: Place) -> bool:
    return any(s.words[0] == place.word and s.keyword in FORMS for s in outline.statements)


def _is_call(place: Place) -> bool:
    return place.following == "(" or place.previous == ":"


def _is_option(place: Place) -> bool:
    return place.following == "=" and (place.call is not None or place.keyword == "train")


def _facts(program: Program, name: str) -> Iterator[str]:
    blueprint = program.blueprint
    field = next((each for each in blueprint.fields if each.name == name), None)
    stage = next((each for each in blueprint.stages if each.name == name), None)
    if field:
        yield _field(program, field)
    elif stage:
        yield from _parts(program, stage)
    elif name in blueprint.domains:
        yield _domain(name, blueprint.domains[name])


def _field(program: Program, field: Input | Output) -> str:
    numbers = "floats"
    if isinstance(field.typed.type, Category):
        numbers = "logits" if isinstance(field, Output) else "int64 positions among its classes"
    negated = ", negated by a symmetry" * bool(field.typed.flips)
    shape = field_shape(program, field)
    return f"`{shape}`, {numbers}: `{field.typed}` on {field.site}{negated}."


def _parts(program: Program, stage: Stage) -> Iterator[str]:
    for part in stage.parts:
        contents = " and ".join(map(str, part.contents))
        # Only what an output needs is lowered, and so has a width.
        held = program.module.contents.get((stage.name, part.site))
        shape = f"`{part_shape(program, part, held)}`: " if held else ""
        yield f"{shape}{contents} on {part.site}."


def _domain(name: str, domain: Domain) -> str:
    if isinstance(domain, Set):
        owner = f"element of `{domain.within}`" if domain.within else "sample"
        return f"The argument `{batch_argument(name)}`, int64 `[{name}]`, gives each one's {owner}."
    if isinstance(domain, Edges):
        source, target = domain.ends
        both = " Each edge is listed in both directions." * domain.undirected
        return f"`[2, {name}]`, int64: from `{source}` in row 0 to `{target}` in row 1.{both}"
    if isinstance(domain, Queries):
        return f"`[2, {name}]`, int64: pairs with the ends of `{domain.edges}`."
    if isinstance(domain, Labels):
        return f"{domain.size:,} labels."
    if isinstance(domain, Grid):
        sides = " x ".join(map(str, domain.shape))
        return f"{sides} cells." if sides else f"A {domain.dimensions}-D grid of any size."
    return f"{domain.dimensions} components."
