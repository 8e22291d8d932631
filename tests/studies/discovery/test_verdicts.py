import itertools

import numpy as np
import pytest

from gdldsl.studies.discovery import model_probe

SWAP = "cycle(L, [0, 1])"
BODY = f"domain L = labels(3) symmetry {SWAP} input x: scalar on L output y: "


def verdicts(found):
    return {each.move: each.verdict for each in found.findings}


def symmetric(x):
    return np.sin(x[:, :2] + 1).sum(1) + np.tanh(x[:, 2] + 0.5)


@pytest.mark.parametrize(
    ("tilt", "verdict"), [(0, "holds"), (0.1, "holds roughly"), (0.6, "fails")]
)
def test_the_verdict_follows_the_size_of_the_defect(discover, random, tilt, verdict):
    x = random.normal(size=(700, 3))
    y = symmetric(x) + tilt * (x[:, 0] - x[:, 1])
    found = discover(BODY + "scalar", x=x, y=y)
    assert verdicts(found)[SWAP] == verdict and not found.lines
    assert (found.group == "none") == (verdict == "fails") == bool(found.refuted)
    # The swap changes y by 2 tilt (x0 - x1), and other values of both by twice their part of it.
    stake = 2 * (y - np.tanh(x[:, 2] + 0.5)).var()
    (finding,) = (each for each in found.findings if each.declared)
    assert finding.defect == pytest.approx(8 * tilt**2 / stake, rel=0.35, abs=0.005)


@pytest.mark.parametrize(("swapped", "verdict"), [(1.0, "cannot tell"), (0.6, "holds")])
def test_images_must_stay_in_the_data_but_need_not_be_as_common(discover, random, swapped, verdict):
    x = random.normal(size=(900, 3))
    rows = random.random(900) < swapped
    x[rows, :2] = np.sort(x[rows, :2])
    assert verdicts(discover(BODY + "scalar", x=x, y=symmetric(x)))[SWAP] == verdict


@pytest.mark.parametrize(("sign", "verdict"), [(1, "holds"), (-1, "fails")])
def test_a_rare_class_vetoes(discover, random, sign, verdict):
    x = random.normal(size=(2000, 3))
    y = (symmetric(x) > 1).astype(int)
    rare = x[:, 0] + sign * x[:, 1]
    y[rare > np.quantile(rare, 0.985)] = 2
    (finding,) = (f for f in discover(BODY + "category(3)", x=x, y=y).findings if f.declared)
    assert finding.verdict == verdict
    assert verdict == "holds" or "class 2 of `y`" in finding.evidence


def test_a_few_samples_veto_where_their_images_are_in_the_data(discover):
    """Pairs are pairs under any renaming, but one hand in each order is special."""
    x = np.array(list(itertools.product(range(5), repeat=4)) * 2)
    y = np.array([len(set(hand)) < 3 for hand in x], int)
    y[(np.sort(x) == [0, 0, 0, 1]).all(1)] = 2
    body = "domain c = labels(4) input x: category(5) on c output y: category(3)"
    found = discover(body, 0.1, x=x, y=y)
    assert verdicts(found)["permute(x_values)"] == "fails" and "permute(c)" in found.lines
    for line in found.lines:
        assert "[0," not in line and "[1," not in line and "shift" not in line


def test_labels_that_are_noise_tell_nothing(discover, random):
    found = discover(BODY + "scalar", 0.02, x=random.normal(size=(300, 3)), y=random.random(300))
    assert set(verdicts(found).values()) == {"cannot tell"} and "cannot tell" in found.statement


def test_a_move_of_what_the_labels_ignore_is_not_written(discover, random):
    x, z = random.normal(size=(2, 500))
    found = discover("input x: scalar input z: scalar output y: scalar", x=x, z=z, y=np.exp(x / 2))
    (finding,) = (each for each in found.findings if each.move == "negate(z)")
    assert "trivially" in finding.evidence and not found.lines


def test_a_model_that_gives_no_numbers_explains_nothing(discover, random, monkeypatch):
    def diverge(seconds, model, *_):
        for weight in model.parameters():
            weight.data.fill_(np.nan)

    monkeypatch.setattr(model_probe, "fit_for", diverge)
    x = random.normal(size=(600, 2))
    body = "domain a = set() input x: scalar on a output y: scalar = pool(local(x), over=a)"
    found = discover(body, x=x.ravel(), a_batch=np.arange(1200) // 2, y=x.sum(1))
    assert not found.lines and found.explained["y"] < 0


def test_the_test_set_is_never_looked_at(discover, random):
    x, is_test = random.normal(size=(500, 3)), np.arange(500) % 3 == 0
    found = [
        discover(BODY + "scalar", 0.1, x=x, y=np.where(is_test, y, symmetric(x)), test_mask=is_test)
        for y in (symmetric(x), 100 * x[:, 0])
    ]
    assert found[0].findings == found[1].findings and found[0].findings


def test_too_little_data_and_nothing_to_try_are_said_plainly(discover, random):
    x = random.normal(size=(60, 3))
    few = discover(BODY + "scalar", x=x, y=symmetric(x))
    assert "too little data" in few.statement and not few.findings
    body = "domain a = set() output y: scalar = pool(local(within=everywhere(a)), over=a)"
    bare = discover(body, a_batch=np.arange(400) // 2, y=random.random(200))
    assert "nothing to try" in bare.statement and not bare.findings


def test_shifts_of_centred_images_are_neither_confirmed_nor_refuted(discover, random):
    x = random.normal(size=(600, 5, 5))
    x[:, 2, 2] += 4
    body = "domain b = grid(5, 5) symmetry shift(b) input x: scalar on b output y: scalar"
    found = discover(body + " locality near = window(b, 3)", x=x, y=x.sum((1, 2)))
    assert verdicts(found)["shift(b)"] == "cannot tell"


@pytest.mark.parametrize(("by_place", "verdict"), [(False, "holds"), (True, "fails")])
def test_a_shift_must_hold_over_the_whole_grid(discover, random, by_place, verdict):
    """A step of one cell hardly changes a slow wave of the peak's place."""
    x, places = np.zeros((1500, 24)), random.integers(24, size=1500)
    x[np.arange(1500), places] = heights = random.uniform(1, 2, 1500)
    body = "domain g = grid(24) symmetry shift(g) input x: scalar on g output y: scalar"
    y = heights + by_place * np.cos(2 * np.pi * places / 24)
    found = discover(body + " locality near = window(g, 3)", x=x, y=y)
    assert verdicts(found)["shift(g)"] == verdict


def test_an_output_that_no_probe_learns_leaves_a_move_open(discover, random):
    x = random.normal(size=(700, 3))
    z = np.sin(29 * x[:, 0]) * np.sin(37 * x[:, 2])
    found = discover(BODY + "scalar output z: scalar", 0.1, x=x, y=symmetric(x), z=z)
    assert verdicts(found)[SWAP] == "cannot tell" and "holds" not in verdicts(found).values()


def test_detail_that_a_network_smooths_over_still_objects(discover, random):
    """A ripple of 18 waves around a cone."""
    p = random.uniform(-1, 1, (3000, 2))
    p = p[np.hypot(*p.T) < 1]
    y = np.hypot(*p.T) + 0.15 * np.cos(18 * np.arctan2(*p.T))
    found = discover("domain s = space(2) input p: point(s) output y: scalar", 0.1, p=p, y=y)
    assert verdicts(found)["rotate(s)"] != "holds" and not found.generators
