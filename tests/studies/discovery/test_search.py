"""Each kind of move is found where it was planted, and its neighbours are not."""

import numpy as np
import pytest
import torch

import gdldsl
from gdldsl.blueprint.moves import Flow
from gdldsl.studies.discovery import study, trials
from gdldsl.studies.discovery.candidates import STEP
from gdldsl.studies.discovery.flows import search_flows
from gdldsl.studies.discovery.search import Entry
from gdldsl.studies.discovery.verdicts import Judgement


def test_a_signed_swap_of_many_labels_with_the_outputs(discover, random):
    x = random.normal(size=(900, 8))
    weights, heads = random.normal(size=(7, 8)) / 2, random.normal(size=(8, 3))

    def f(x):
        return np.cos(x[:, :7] @ weights + 1) @ heads

    def mirrored(x):
        return x[:, [3, 1, 5, 0, 4, 2, 6, 7]] * [1, -1, 1, 1, 1, 1, 1, 1]

    y = f(x) + f(mirrored(x))[:, [1, 0, 2]] * [1, 1, -1]
    body = "domain o = labels(8) domain a = labels(3) input x: scalar on o output y: scalar on a"
    found = discover(f"{body} locality all = everywhere(o, a)", effort=0.5, x=x, y=y)
    assert found.lines == (
        "cycle(o, [0, 3], [2, 5]) & cycle(a, [0, 1]) & negate(x, at=[1]) & negate(y, at=[2])",
    )
    assert any("hardly depend on `x` at 7;" in note for note in found.notes)
    model, x = gdldsl.load(found.spec)(), x[:4].astype(np.float32)
    plain, moved = (model(torch.tensor(each).float()) for each in (x, mirrored(x)))
    assert torch.allclose(plain, moved[:, [1, 0, 2]] * torch.tensor([1, 1, -1]), atol=1e-5)


def test_a_pinwheel_turns_and_has_no_mirror(discover, random):
    x = random.normal(size=(700, 4, 4))
    y = np.tanh(sum(np.rot90(x, k, (1, 2))[:, 0, 1] for k in range(4)) / 2 + 0.5)
    found = discover("domain b = grid(4, 4) input x: scalar on b output y: scalar", x=x, y=y)
    assert found.lines == ("rotate(b)",) and found.group == "C4, of order 4"


@pytest.mark.parametrize("period", [3, 2 * np.pi])
def test_a_period_comes_out_round(discover, random, period):
    x = random.uniform(-5, 5, (700, 1)) * period
    y = (x[:, 0] % period > period / 3).astype(int)
    found = discover("domain s = space(1) input x: point(s) output y: category(2)", x=x, y=y)
    assert found.lines == (f"translate(s, by=[{period}])",)


def test_the_axis_of_a_rotation_is_fitted(discover, random):
    x = random.normal(size=(900, 3))
    y = np.sin(x @ [0, 0.6, 0.6] + 0.5) + np.tanh((x * x).sum(1) / 3 - 1)
    found = discover("domain s = space(3) input x: vector(s) output y: scalar", 0.5, x=x, y=y)
    assert found.generators == 1
    flow = np.array(eval(found.lines[0].removeprefix("flow(s, ")[:-1]))
    assert not (flow @ [0, 1, 1]).any() and not (flow + flow.T).any()


def test_a_preferred_axis_keeps_one_boost_of_two(discover, random):
    p = random.normal(size=(1200, 3))
    y = np.tanh(p**2 @ [0.4, -0.4, -0.4]) + 0.5 * p[:, 2]
    found = discover("domain s = space(1, 2) input p: vector(s) output y: scalar", 0.5, p=p, y=y)
    verdicts = {each.move: each.verdict for each in found.findings}
    assert found.generators == 1 and "flow(s, [[0, 1, 0], [1, 0, 0], [0, 0, 0]])" in found.lines
    assert verdicts["boost(s)"] == verdicts["rotate(s)"] == "fails"


def test_forces_show_the_flows_that_no_probe_has_learned(discover, random):
    """A spring in a field: it may turn about the field and slide across it."""
    x = random.normal(size=(400, 2, 3)) + 3 * random.normal(size=(400, 1, 3))
    step = x[:, 0] - x[:, 1]
    energy = (step**2).sum(1) / 2 + 3 * x[:, :, 2].sum(1)
    forces = np.stack([-step, step], 1) - [0, 0, 3]
    body = """domain a = set() domain s = space(3) input x: point(s) on a
    output energy: scalar = pool(local(x, width=4, depth=1), over=a)
    output forces: vector(s) on a = -gradient(energy, x)"""
    arrays = {"x": x.reshape(-1, 3), "forces": forces.reshape(-1, 3), "energy": energy}
    found = discover(body, 0.01, a_batch=np.arange(800) // 2, **arrays)
    held = {each.move: bool(each.obstacle) for each in found.findings if each.verdict == "holds"}
    assert held == {
        "rotate(s, plane=[0, 1])": False,
        "translations of `s` along [1, 0, 0]": True,
        "translations of `s` along [0, 1, 0]": True,
    }


def test_what_the_language_cannot_spell_is_reported_and_not_written(discover, random):
    x, (a, b) = random.normal(size=(800, 2)), random.normal(size=(2, 800))
    y = np.sin(x + 1).sum(1) + np.tanh(a + b - 1)
    body = "input x: scalar[2] input a: scalar input b: scalar output y: scalar"
    found = discover(body, x=x, a=a, b=b, y=y)
    held = {each.move: each.obstacle for each in found.findings if each.verdict == "holds"}
    assert held.keys() == {"permute(x_channels)", "the exchange of `a` and `b`"}
    assert all(held.values()) and not found.lines and found.group == "none"
    assert "labels(2)" in found.spec and "2 moves that this spec cannot have" in found.statement


def test_whole_numbers_say_nothing_of_half_a_step(discover):
    x = np.arange(400.0)[:, None]
    y = (x[:, 0] % 3 > 1).astype(int)
    found = discover("domain s = space(1) input x: point(s) output y: category(2)", x=x, y=y)
    assert found.lines == ("translate(s, by=[3])",) and "the period 3" in found.statement


def test_a_flow_that_the_families_span_together_is_not_added(discover, random, monkeypatch):
    def fit_early(search, name):
        mixed = Flow(domain=name, rows=((0, 0.1, 0), (0.1, 0, -1), (0, 1, 0)))
        assert search.try_usual(mixed)
        search_flows(search, name)

    monkeypatch.setattr(study, "search_flows", fit_early)
    p = random.normal(size=(1200, 3))
    y = np.tanh(p**2 @ [0.4, -0.4, -0.4])
    found = discover("domain s = space(1, 2) input p: vector(s) output y: scalar", 0.5, p=p, y=y)
    assert found.generators == 3 and not any("flow" in line for line in found.lines)


def test_models_with_fewer_moves_keep_each_axis_in_turn(discover, random, monkeypatch):
    ladders, ladder = [], trials._ladder
    monkeypatch.setattr(trials, "_ladder", lambda entries: ladders.extend(ladder(entries)) or ())
    p, y = random.normal(size=(800, 4)), random.normal(size=800)
    discover("domain s = space(1, 3) input p: vector(s) output y: scalar", 0.05, p=p, y=y)
    turn, *boosts = (line.moves[0] for line in ladders[2])
    assert turn.plane == (1, 2) and [any(each.rows[3]) for each in boosts] == [False, False]


def test_trials_end_in_time_and_forces_are_pointed_out(discover, random, monkeypatch):
    monkeypatch.setattr(trials, "MOST_SECONDS", 0)
    x, f = random.normal(size=(2, 800, 2))
    body = "domain s = space(2) input x: point(s) output e: scalar output f: vector(s)"
    notes = " ".join(discover(body, 0.05, x=x, f=f, e=random.normal(size=800)).notes)
    assert "time ran out" in notes and "`= -gradient(e, x)`" in notes


def test_a_third_of_a_turn_may_cut_off_the_corners_of_a_box(discover, random):
    x = random.uniform(-1, 1, (1500, 2, 2))
    p, q = (x @ [1, 1j]).T
    y = (p**3).real + (p * p * q).imag + (p * q.conj()).imag + np.abs(q) + (p**3).imag / 2
    found = discover("domain s = space(2) input x: vector(s)[2] output y: scalar", 1, x=x, y=y)
    assert found.group == "C3, of order 3"


def test_a_fitted_flow_is_dropped_where_the_lines_all_but_have_it(discover, random, monkeypatch):
    def fit_early(search, name):
        for error in (0.02, 0.5):
            flow = np.array([[[error, -1, 0], [1, 0, 0], [0, 0, 0]]])
            candidate = search.candidates.of_flows(name, flow, f"off by {error}")
            search.enter(Entry(candidate, Judgement("holds", ""), False))
        search_flows(search, name)

    monkeypatch.setattr(study, "search_flows", fit_early)
    p = random.normal(size=(700, 2))
    found = discover(
        "domain s = space(2) input p: vector(s) output y: scalar", p=p, y=np.hypot(*p.T)
    )
    assert [each.move for each in found.findings if "off by" in each.move] == ["off by 0.5"]


def test_a_half_turn_gets_a_verdict_whatever_the_probe_has_learned(discover, random):
    x, y = random.normal(size=(300, 2, 3)), random.normal(size=300)
    found = discover("domain b = grid(2, 3) input x: scalar on b output y: scalar", 0.02, x=x, y=y)
    assert "mirror(b, axis=0) & mirror(b, axis=1)" in [each.move for each in found.findings]


def test_a_period_as_long_as_the_usual_step_is_no_translation(discover, random):
    x = random.uniform(-10, 10, (1500, 1))
    y = np.cos(2 * np.pi * x[:, 0] / (STEP * x.std()))
    found = discover("domain s = space(1) input x: point(s) output y: scalar", x=x, y=y)
    assert {each.move: each.verdict for each in found.findings}["translate(s)"] == "fails"
