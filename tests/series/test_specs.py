import pytest

from gdldsl import GdlError
from gdldsl.analysis import rebind
from gdldsl.blueprint.model import Blueprint
from gdldsl.compiler import analyse_text
from tests.series.support import ONE, ROADS, text_spec
from tests.support import spec

TEXT = text_spec()
NEXT = "local(seen, within=past(time, 2), width=16, depth=1)"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (ONE.replace("[1, 2]", "[0, 1]"), "`now` holds the target of `next` at offset 0"),
        (ONE.replace('"u", [-2, -1, 0]', '["u", "v"], 2'), "holds the target .* at offset 2"),
        (ONE.replace('frames("u", [-2, -1, 0])', '"u"'), "no input has `frames`"),
        (
            ONE.replace("data {", 'input all: scalar  data { all = "u"'),
            "`all` is all of the series",
        ),
        (TEXT.replace("past(time, 2)", "window(time, 3)"), "at offset -2.*\n.*through `past"),
        (TEXT.replace(NEXT, f"local({NEXT}, pool(seen, over=time))"), "holds the target"),
        (TEXT.replace("range(-2, 2)", "range(-3, 1)"), "at offset -3"),
        (TEXT.replace("range(-3, 1)", "[0, -1, -2, -3]"), "time must run forwards"),
        (TEXT.replace("next: category(4)", "next: category(5)"), "share its vocabulary"),
        (TEXT.replace("seen: category(4)", "seen: scalar"), "one character a moment"),
        (ONE.replace("[1, 2]", "[1, 2, 3]"), "3 offsets, but `next` has 2 channels"),
        (ONE.replace("[1, 2]", "[1, 1]"), "listed twice"),
        (ONE.replace('frames("u", [1, 2])', 'text("a.txt")'), "a text is a series"),
        (ONE.replace("[1, 2]", "[2, 3]") + "train { rollout = 2 }", "no output has just its"),
        ("input x: scalar  output y: scalar  train { rollout = 2 }", "there are none"),
        (ROADS + "train { fanout = 2 }", "divided by moments"),
        (ROADS.replace("weight: scalar", "weight: scalar[2]"), "one number for each edge"),
        (ROADS.replace('"roads.csv"', '"../roads.csv"'), "within the data folder"),
    ],
    ids=lambda each: each[:24],
)
def test_a_series_that_cannot_work_is_refused_at_its_place(body, cause):
    with pytest.raises(GdlError, match=r"(?s)^<spec>:\d+:\d+: error.*" + cause):
        analyse_text(spec(body))


@pytest.mark.parametrize("body", [TEXT, ROADS], ids=["text", "roads"])
def test_the_blueprint_keeps_its_sources(body):
    blueprint = analyse_text(spec(body))
    assert Blueprint.from_json(blueprint.to_json()) == blueprint


def test_binding_a_name_keeps_the_offsets_and_is_checked_for_leaks():
    blueprint = analyse_text(spec(ONE))
    source = rebind(blueprint, ["now=v"]).data["now"]
    assert (source.series, source.offsets) == ("v", (-2, -1, 0))
    with pytest.raises(GdlError, match="holds the target"):
        rebind(blueprint, ['next=frames("u", [0, 1])'])
