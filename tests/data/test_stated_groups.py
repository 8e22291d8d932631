"""`split_by`, `order_by`, `hold_out` and the shares."""

from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest

from gdldsl.check.orbits.splitter import split_data
from gdldsl.compiler import analyse_text
from gdldsl.data.splits.role_reading import read_roles
from gdldsl.diagnostics import GdlError

ROWS = "model M { input x: scalar  output y: scalar  train { OPTIONS } }"
GRAPH = """model M {
  domain nodes = set()
  domain links = edges(nodes)
  input x: scalar on nodes
  locality near = along(links)
  output y: scalar on nodes
  train { OPTIONS }
}"""
ATOMS = "model M { domain a = set()  input x: scalar on a  output y: scalar  train { OPTIONS } }"
N = 100
X = np.arange(N) + 0.5
DAY = np.random.default_rng(0).permutation(N)
DATES = pd.Timestamp("2021-11-20") + pd.to_timedelta(DAY, "D")
PATIENT = np.array([f"p{i % 20}" for i in range(N)])


def split(data, options, spec=ROWS, test=None, **more):
    """The rows of each role in each fold, and the notes."""
    with ExitStack() as held:
        blueprint = analyse_text(spec.replace("OPTIONS", options))
        datasets, _, _ = read_roles({"data": data, "test": test}, blueprint, held)
        folds, notes = split_data(**datasets, **more)
    rows = [[np.flatnonzero(s.selection["y"]) for s in fold.roles.values()] for fold in folds]
    return rows, " ".join(notes)


def table(**columns):
    return pd.DataFrame({"x": X, "y": np.sin(X), "who": PATIENT, "day": DAY} | columns)


def sides(values, roles):
    """The most roles that one value has."""
    return max(sum(value in values[rows] for rows in roles) for value in set(values))


def in_format(kind, folder):
    frame = table(day=DATES.strftime("%Y-%m-%d"))
    arrays = {"x": X, "y": np.sin(X), "who": PATIENT, "day": DATES.to_numpy()}
    ring = np.array([range(N), np.roll(range(N), 1)])
    if kind == "samples":
        return table(day=DATES).to_dict("records"), ROWS
    if kind == "shards":
        for part in range(2):
            np.savez(folder / f"{part}.npz", **{k: np.split(v, 2)[part] for k, v in arrays.items()})
        return folder, ROWS
    if kind == "graph":
        np.savez(folder / "graph.npz", links=ring, **arrays)
        return folder / "graph.npz", GRAPH
    if kind == "node table":
        frame.to_csv(folder / "nodes.csv", index_label="id")
        pd.DataFrame(ring.T, columns=["source", "target"]).to_csv(folder / "edges.csv", index=False)
        return folder, GRAPH
    if kind == "xyz":
        head = "1\nProperties=species:S:1:pos:R:3:x:R:1"
        frames = (f"{head} y={r.y} who={r.who} day={r.day}\nH 0 0 0 {r.x}\n" for r in frame.iloc)
        (folder / "d.xyz").write_text("".join(frames))
        return folder / "d.xyz", ATOMS
    return frame, ROWS


@pytest.mark.parametrize("kind", ["table", "samples", "shards", "graph", "node table", "xyz"])
def test_groups_and_orders_in_each_format(kind, tmp_path):
    data, spec = in_format(kind, tmp_path)
    (roles,), _ = split(data, 'split_by = "who"', spec)
    assert sides(PATIENT, roles) == 1 and list(map(len, roles)) == [70, 10, 20]
    (roles,), _ = split(data, 'order_by = "day"  test_share = 0.1  valid_share = 0.2', spec)
    assert [sorted(DAY[rows]) for rows in roles] == [
        [*range(72)],
        [*range(72, 90)],
        [*range(90, 100)],
    ]


def test_without_the_option_groups_are_parted():
    assert sides(PATIENT, split(table(), "")[0][0]) == 3


def test_folds_keep_groups_and_copies_together():
    x = np.where(np.arange(N) == 1, X[0], X)  # joins p0 and p1
    folds, _ = split(table(x=x), 'split_by = "who"', folds=4)
    assert sorted(np.concatenate([test for *_, test in folds])) == [*range(N)]
    assert {sides(np.where(PATIENT == "p1", "p0", PATIENT), roles) for roles in folds} == {1}


def test_ordered_folds_train_on_what_came_before():
    for number, (train, valid, test) in enumerate(split(table(), 'order_by="day"', folds=4)[0], 1):
        assert sorted(DAY[test]) == [*range(20 * number, 20 * number + 20)]
        assert sorted(DAY[train]) + sorted(DAY[valid]) == [*range(20 * number)]


def test_an_order_leaves_out_late_copies_and_the_late_rows_of_early_groups():
    x = np.where(DAY == 99, X[DAY == 0], X)
    ((train, _, test),), notes = split(table(x=x), 'order_by = "day"')
    assert 0 in DAY[train] and sorted(DAY[test]) == [*range(80, 99)] and "1 repeat" in notes
    who = np.where(DAY == 99, 0, DAY // 2)
    ((train, _, test),), notes = split(table(who=who), 'order_by = "day"  split_by = "who"')
    assert DAY[train].max() < DAY[test].min() and DAY[test].max() == 98 and "1 sample" in notes


def test_the_smallest_groups_are_held_out():
    who = np.minimum(np.arange(N), 15 + np.arange(N) // 50)  # 15 alone, then 35 and 50
    options = 'split_by = "who"  hold_out = "smallest"  test_share = 0.1  valid_share = 0.05'
    (roles,), _ = split(table(who=who), options)
    assert [rows.min() for rows in roles] == [14, 10, 0]


@pytest.mark.parametrize("form", ["%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%d %b %Y", "%Y%m%d"])
def test_dates_in_any_spelling(form):
    ((*_, test),), _ = split(table(day=DATES.strftime(form)), 'order_by = "day"')
    assert DAY[test].min() == 80


def test_stated_test_data_need_not_have_the_column_and_is_counted_if_it_has():
    other = table(x=X + N)[:10]
    assert "repeat" not in split(table(), 'split_by = "who"', test=other[["x", "y"]])[1]
    assert "10 of the 10 test samples" in split(table(), 'split_by = "who"', test=other)[1]


@pytest.mark.parametrize(
    ("options", "columns", "message"),
    [
        ('order_by = "day"', {"day": ["01/02/2020", "02/01/2020"] * 50}, "row 2.*day or month"),
        ('order_by = "day"', {"day": [*range(99), "soon"]}, "row 101.*`soon`"),
        ('order_by = "day"', {"day": [None, *range(99)]}, "row 2.*an empty cell"),
        ('order_by = "day"', {"day": DAY % 2}, "has 2 values"),
        ('split_by = "who"', {"who": DAY % 2}, "leaves 2 groups"),
        ('split_by = "site"', {}, "no column `site` for `split_by`"),
        ('hold_out = "smallest"', {}, "no groups"),
        ("split_by = 1.5", {}, "`split_by` must be"),
        ("test_share = 1", {}, "below 1"),
    ],
)
def test_refusals(options, columns, message):
    with pytest.raises(GdlError, match=message):
        split(table(**columns), options)
