import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from gdldsl.check.orbits.check import check_data
from gdldsl.compiler import analyse_text
from gdldsl.data.reading import read_dataset
from tests.check.orbits.support import dataset, final_boards
from tests.support import SPECS, spec

BOARD = """domain board = grid(3, 3) domain marks = labels(["x", "o", "b"])
symmetry rotate(board) symmetry mirror(board) input mark: category(marks) on board
"""
WINNER = BOARD + "output won: category(2) "


def verdicts(report, kind="symmetry"):
    return {f.move: f.verdict for f in report.findings if f.property == kind}


def test_tic_tac_toe_is_accepted_and_its_split_keeps_orbits_whole(tmp_path):
    boards, won = final_boards()
    report = check_data(dataset(tmp_path, WINNER, mark=boards, won=won))
    assert report.passed and (report.orbits, report.pairs, report.conflicts) == (138, 820, 0)
    assert verdicts(report) == {"rotate(board)": "holds", "mirror(board)": "holds"}
    assert verdicts(report, "split") == {None: "holds"}
    assert json.loads(json.dumps(report.to_dict()))["passed"] is True


def test_swapping_x_and_o_is_rejected_though_it_joins_no_boards(tmp_path):
    boards, won = final_boards()
    body = WINNER + 'symmetry cycle(marks, ["x", "o"])'
    report = check_data(dataset(tmp_path, body, mark=boards, won=won))
    assert not report.passed and report.orbits == 138
    assert list(verdicts(report).values()) == ["holds", "holds", "fails"]
    assert report.summary().endswith(
        'contradicts cycle(marks, ["x", "o"]) (958 samples in 138 orbits)'
    )


def test_only_the_wrong_line_is_blamed_and_its_examples_are_true(tmp_path):
    boards = np.random.default_rng(0).integers(3, size=(1500, 3, 3))
    leads = ((boards == 0).sum((1, 2)) > (boards == 1).sum((1, 2))).astype(int)
    body = WINNER + 'symmetry cycle(marks, ["x", "o"])'
    report = check_data(dataset(tmp_path, body, mark=boards, won=leads))
    assert list(verdicts(report).values()) == ["holds", "holds", "fails"]
    for example in report.findings[2].examples:
        a, b = example.samples
        swapped = np.array([1, 0, 2])[boards[a]]
        images = [np.rot90(each, k) for each in (swapped, swapped.T) for k in range(4)]
        assert any((image == boards[b]).all() for image in images) and leads[a] != leads[b]
        assert "cycle(marks" in example.move


def robot(count=200, twins=True):
    random = np.random.default_rng(0)
    velocity, spin = random.normal(size=(2, count, 3))
    abduction, flexion = random.normal(size=(count, 4)), random.normal(size=(count, 4, 2))
    if twins:
        velocity = np.concatenate([velocity, velocity * [1, -1, 1]])
        spin = np.concatenate([spin, spin * [-1, 1, -1]])
        abduction = np.concatenate([abduction, -abduction[:, [1, 0, 3, 2]]])
        flexion = np.concatenate([flexion, flexion[:, [1, 0, 3, 2]]])
    inputs = {"velocity": velocity, "spin": spin, "abduction": abduction, "flexion": flexion}
    torques = {"abduction_torque": velocity[:, 1:2] - abduction, "flexion_torque": flexion**2}
    return inputs | torques | {"value": velocity[:, 0]}


@pytest.mark.parametrize(("twins", "right"), [(True, "holds"), (False, "inconclusive")])
def test_a_sign_missing_from_a_robots_mirror(tmp_path, twins, right):
    np.savez(tmp_path / "robot.npz", **robot(200 if twins else 1000, twins))
    text = (SPECS / "quadruped.gdl").read_text()
    good, bad = (
        check_data(read_dataset(tmp_path / "robot.npz", analyse_text(each)))
        for each in (text, text.replace("abduction, abduction_torque)", "abduction)"))
    )
    assert list(verdicts(good).values()) == [right] and not bad.passed
    assert "`abduction_torque`" in bad.findings[0].examples[0].detail
    if twins:
        assert bad.conflicts == 200
        assert {abs(np.subtract(*e.samples)) for e in bad.findings[0].examples} == {200}


def test_a_mislabelled_repeat_is_noise_and_hides_no_wrong_line(tmp_path):
    boards, won = final_boards()
    boards, won = np.concatenate([boards, boards[:1]]), np.append(won, 1 - won[0])
    report = check_data(dataset(tmp_path, WINNER, mark=boards, won=won))
    assert report.passed and verdicts(report, "label noise") == {None: "warning"}
    corner = np.append(boards[:-1, 0, 0] == 0, boards[0, 0, 0] != 0).astype(int)
    assert not check_data(dataset(tmp_path, WINNER, mark=boards, won=corner)).passed


@pytest.mark.parametrize("kind", ["category(2)", "scalar"])
def test_noise_throughout_excuses_as_much_conflict_and_no_more(tmp_path, kind):
    random = np.random.default_rng(0)
    x = random.integers(3, size=(1500, 6))
    body = f"domain d = labels(6) symmetry shift(d) input x: category(3) on d output y: {kind}"
    for y, passes in ((x.sum(1) > 6, True), (x[:, 0] > 0, False)):
        noise = random.normal(size=len(y))
        y = y + 0.05 * noise if kind == "scalar" else (y ^ (noise > 1.6)).astype(int)
        assert check_data(dataset(tmp_path, body, x=x, y=y)).passed == passes


def test_any_move_of_a_symmetric_board_may_make_the_targets_agree(tmp_path):
    boards = np.full((3, 3, 3), 2)
    boards[0, 0, 0] = boards[1, 2, 2] = boards[2, 0, 2] = 0
    body = BOARD + "output move: category(board)"
    for moves, passes in (
        ([1, 5, 1], True),
        ([1, 7, 5], True),
        ([1, 7, -1], True),
        ([1, 1, 1], False),
    ):
        assert check_data(dataset(tmp_path, body, mark=boards, move=moves)).passed == passes


def test_forces_must_turn_with_their_atoms(tmp_path):
    random = np.random.default_rng(0)
    r, order = random.normal(size=(20, 5, 3)), [3, 1, 4, 0, 2]
    turn = Rotation.random(random_state=0).as_matrix()
    body = """domain atoms = set() domain s = space(3) symmetry rotate(s) symmetry translate(s)
    input r: point(s) on atoms locality near = radius(r, 3.0) output f: vector(s) on atoms"""
    both = np.concatenate([r, r[:, order] @ turn + 2]).reshape(-1, 3)
    for matrix, verdict in ((turn, "holds"), (np.eye(3), "fails")):
        f = np.concatenate([r**3, r[:, order] ** 3 @ matrix]).reshape(-1, 3)
        data = dataset(tmp_path, body, r=both, f=f, atoms_batch=np.arange(40).repeat(5))
        assert verdicts(check_data(data))["rotate(s)"] == verdict


def test_targets_that_depend_on_the_order_of_a_set(tmp_path):
    x = np.random.default_rng(0).normal(size=(10, 4))
    x = np.concatenate([x, x[:, ::-1]])
    body = "domain items = set() input x: scalar on items output y: scalar"
    for y, verdict in ((x.sum(1), "holds"), (x[:, 0], "fails")):
        data = dataset(tmp_path, body, x=x.ravel(), y=y, items_batch=np.arange(20).repeat(4))
        assert verdicts(check_data(data)) == {"permute(items)": verdict}


def test_sequences_of_several_lengths_on_both_strands(tmp_path):
    body = """domain g = grid(dims=1) domain bases = labels(["A", "C", "G", "T"])
    symmetry shift(g) symmetry mirror(g) & cycle(bases, ["A", "T"], ["C", "G"])
    input base: category(bases) on g locality w = window(g, 3) output y: category(2)"""
    for label, passes in ((1, True), (0, False)):
        (tmp_path / "d.csv").write_text(f"base,y\nAACG,1\nACC,0\nCGTT,{label}\nGGT,0\nCCA,1\n")
        report = check_data(read_dataset(tmp_path / "d.csv", analyse_text(spec(body))))
        assert (report.orbits, report.passed) == (3, passes)


@pytest.mark.parametrize(("step", "passes"), [(3, True), (1.5, False)])
def test_dense_points_on_a_line_raise_no_false_alarm(tmp_path, step, passes):
    x = np.random.default_rng(0).uniform(100, 1100, size=(4000, 1))
    body = f"""domain s = space(1) symmetry translate(s, by=[{step}])
    input x: point(s) output y: category(2)"""
    assert (
        check_data(dataset(tmp_path, body, x=x, y=(x[:, 0] % 3 > 1).astype(int))).passed == passes
    )


def test_a_group_that_cannot_be_searched_is_inconclusive(tmp_path):
    body = """domain d = labels(9) symmetry permute(d) symmetry negate(x, at=[0])
    input x: scalar on d output y: scalar"""
    x = np.random.default_rng(0).normal(size=(9, 9))
    report = check_data(dataset(tmp_path, body, x=x, y=x[:, 0]))
    assert report.passed and "inconclusive" in report.summary()
    assert "not searched" in report.findings[1].detail


def test_the_files_own_masks_leak_or_not(tmp_path):
    body = "symmetry negate(x) input x: scalar output y: scalar"
    x, roles = np.array([1, 2, 3, 4, -1, 5.0]), np.array([0, 0, 0, 1, 2, 2])
    masks = {f"{role}_mask": roles == i for i, role in enumerate(("train", "valid", "test"))}
    leak = check_data(dataset(tmp_path, body, x=x, y=x**2, **masks)).findings[-1]
    assert (leak.verdict, leak.count, leak.examples[0].samples) == ("warning", 1, (0, 4))
    x[4] = -5
    assert check_data(dataset(tmp_path, body, x=x, y=x**2, **masks)).findings[-1].verdict == "holds"


def test_a_translation_that_is_joined_to_a_change_of_sign(tmp_path):
    x = np.arange(-20, 20)[:, None] / 4 + 0.1
    body = """domain s = space(1) symmetry translate(s, by=[1]) & negate(y)
    input x: point(s) output y: scalar"""
    for rate, verdict in ((np.pi, "holds"), (2 * np.pi, "fails")):
        report = check_data(dataset(tmp_path, body, x=x, y=np.sin(rate * x[:, 0])))
        assert (report.orbits, report.findings[0].verdict) == (4, verdict)
