import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gdldsl import GdlError
from gdldsl.blueprint.model import Blueprint
from gdldsl.compiler import compile_text, model_of
from gdldsl.verify import check_model
from tests.spec_drawing import FINITE_PARTS, FLOWING_PARTS, GRID_PARTS, valid_spec, wild_spec
from tests.support import SPECS

RANDOM = st.randoms(use_true_random=True)
EXAMPLES = [path.read_text() for path in sorted(SPECS.glob("*.gdl"))]


def tokens(text):
    return re.findall(r'"[^"\n]*"|\w+|\n|\S', re.sub(r"#.*", "", text))


@settings(max_examples=25)
@given(RANDOM)
def test_valid_specs_compile_and_pass_the_check(rng):
    compiled = compile_text(valid_spec(rng))
    assert Blueprint.from_json(compiled.blueprint.to_json()) == compiled.blueprint
    report = check_model(compiled.blueprint, compiled.model_class(), resize=model_of)
    assert report.passed, compiled.text + report.render()


@pytest.mark.parametrize(
    "parts", [FINITE_PARTS, GRID_PARTS, FLOWING_PARTS], ids=["finite", "grid", "flowing"]
)
@settings(max_examples=30)
@given(RANDOM)
def test_any_spec_is_exact_or_refused(parts, rng):
    try:
        compiled = compile_text(wild_spec(rng, parts))
    except GdlError as failure:
        assert all(d.span.line and d.remedy for d in failure.diagnostics)
        return
    report = check_model(compiled.blueprint, compiled.model_class(), resize=model_of)
    # A drawn output may well depend on nothing that varies.
    broken = [finding for finding in report.failures if finding.property != "non-constant output"]
    assert not broken, compiled.text + report.render()


@settings(max_examples=400)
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
