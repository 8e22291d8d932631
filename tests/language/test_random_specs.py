import json
import random
import re
from contextlib import suppress

import pytest
from hypothesis import assume, given, note, seed, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from gdldsl import GdlError
from gdldsl.analysis.registry import CALLS
from gdldsl.blueprint.base import Construct
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.settings import OPTIONS, OutputOptions
from gdldsl.compiler import analyse_text, compile_text, model_of
from gdldsl.editor.reference import parameters_of
from gdldsl.verify import check_model
from tests.kernels.drawn_specs import is_cheap
from tests.spec_drawing import valid_spec, wild_spec
from tests.support import SPECS

RANDOM = st.randoms(use_true_random=True)
EXAMPLES = [path.read_text() for path in sorted(SPECS.glob("*.gdl"))]


def tokens(text):
    return re.findall(r'"[^"\n]*"|\w+|\n|\S', re.sub(r"#.*", "", text))


def failures(compiled):
    assert Blueprint.from_json(compiled.blueprint.to_json()) == compiled.blueprint
    assume(is_cheap(compiled))
    return check_model(compiled.blueprint, compiled.model_class(), resize=model_of).failures


@seed(0)
@settings(max_examples=6)
@given(RANDOM)
def test_valid_specs_compile_and_pass_the_check(rng):
    note(text := valid_spec(rng))
    assert not failures(compile_text(text))


@seed(0)
@settings(max_examples=10)
@given(RANDOM)
def test_any_spec_is_exact_or_refused(rng):
    note(text := wild_spec(rng))
    try:
        compiled = compile_text(text)
    except GdlError as failure:
        assert all(d.span.line and d.remedy for d in failure.diagnostics)
    else:
        # A drawn output may well depend on nothing that varies.
        assert {finding.property for finding in failures(compiled)} <= {"non-constant output"}


def uses(node):
    """Each call within `node`, each parameter that it gives, and each word that it chooses."""
    if isinstance(node, Construct):
        yield (node.call,)
        for name, value in node:
            yield from [(node.call, name)] * (name in node.model_fields_set)
            if isinstance(value, str | bool):
                yield node.call, name, json.dumps(value)
    if isinstance(node, dict | tuple | BaseModel):
        for child in node if isinstance(node, tuple) else dict(node).values():
            yield from uses(child)


def test_the_drawing_has_every_call_parameter_and_choice_of_the_language():
    missing = set()
    for call, forms in (each for calls in CALLS.values() for each in calls.items()):
        missing.add((call,))
        for name, parameter in parameters_of(*forms).items():
            missing |= {(call, name), *((call, name, word) for word in parameter.choices)}
    rng, drawn, accepted = random.Random(0), 0, 0
    while missing and drawn < 1000:
        drawn += 1
        with suppress(GdlError):
            missing -= set(uses(analyse_text(wild_spec(rng))))
            accepted += 1
    assert not missing, "add these to tests/spec_drawing.py"
    assert accepted > 0.6 * drawn


def test_the_drawing_and_the_docs_have_every_option_of_training():
    rng, page = random.Random(0), (SPECS.parent / "docs" / "training.md").read_text()
    drawn = " ".join(wild_spec(rng).partition("train {")[2] for _ in range(300))
    for option in [*OPTIONS, *(f"_{name}" for name in OutputOptions.model_fields)]:
        assert f"{option} = " in drawn
        assert re.search(rf"`(OUTPUT)?{option}`", page)


@settings(max_examples=250)
@given(RANDOM)
def test_mangled_specs_compile_or_get_a_located_diagnostic(rng):
    words = tokens(rng.choice([rng.choice(EXAMPLES), valid_spec(rng)]))
    strange = [*words, "0", "-1", "1e9", "0.5", '""', "[]", "true", "$", "\0", "é", "()"]
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(words))
        words[at : at + rng.randint(0, 2)] = rng.sample(strange, rng.randint(0, 1))
    try:
        compile(compile_text(" ".join(words)).code, "generated", "exec")
    except GdlError as failure:
        assert re.match(r"<spec>:\d+:\d+: error\[E\d{3}\]: \S", str(failure))
        assert all(d.remedy for d in failure.diagnostics)


@settings(max_examples=100)
@given(RANDOM)
def test_a_lost_bracket_always_gets_a_syntax_error(rng):
    words = tokens(valid_spec(rng))
    del words[rng.choice([i for i, word in enumerate(words) if word in "()[]{}"])]
    with pytest.raises(GdlError, match=r"^<spec>:\d+:\d+: error\[E100\]"):
        compile_text(" ".join(words))
