import numpy as np
import pandas as pd
import pytest
import torch

import gdldsl
from gdldsl import GdlError
from gdldsl.data.formats.series.calendar import later_times
from tests.series.support import read
from tests.support import spec

SALES = """input before: scalar(missing=true)[2]  input offer: category(2)
output sales: scalar = linear(before, offer)
data { before = frames("u", [-1, 0])  offer = frames("offer", 1)  sales = frames("u", 1) }"""
RANDOM = np.random.default_rng(0)
DAYS = pd.DataFrame(
    {
        "date": pd.date_range("2024-01-01", periods=40),
        "u": np.r_[RANDOM.normal(size=9), np.nan, RANDOM.normal(size=27), [np.nan] * 3],
        "offer": RANDOM.random(40) < 0.5,
    }
)


def written(folder, frame):
    frame.to_csv(folder / "days.csv", index=False)
    return folder / "days.csv"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sales")
    return gdldsl.train(spec(SALES), written(folder, DAYS), folder / "run", epochs=1)


def test_a_rollout_starts_where_an_optional_series_ends_and_has_its_dates(run):
    table = run.table(DAYS, steps=3)  # its booleans are read as the file's `True` and `False`
    assert table["target_time"].tolist() == ["2024-02-07", "2024-02-08", "2024-02-09"]
    each = run.table(DAYS).set_index("target_time")
    assert each.loc["2024-02-07", "time"] == "2024-02-06"
    assert each.loc["2024-02-07", "sales"] == pytest.approx(table["sales"][0])


def test_the_last_value_of_a_rollout_is_the_last_that_is_known(run):
    found = run.score_rollout(DAYS, 2, start=9)["last_value"]["sales"]["mae"]
    assert found == pytest.approx((DAYS.u[10:12] - DAYS.u[8]).abs().mean())


def test_a_model_of_days_refuses_weeks(run):
    with pytest.raises(GdlError, match="lie 7 days apart, and those of training 1 day"):
        run.predict(DAYS[::7])


def test_a_rollout_does_not_depend_on_where_offsets_count_from(tmp_path):
    moved = SALES.replace("[-1, 0]", "[-2, -1]").replace(", 1)", ", 0)")
    runs = [
        gdldsl.train(spec(body), DAYS, tmp_path / name, epochs=1, settings={"rollout": 2})
        for name, body in (("usual", SALES), ("moved", moved))
    ]
    assert runs[0].metrics["test"] == runs[1].metrics["test"]
    assert runs[0].table(DAYS, steps=3).equals(runs[1].table(DAYS, steps=3))


def test_a_cell_that_is_never_known_is_fed_as_absent(tmp_path):
    body = """input now: scalar(missing=true)[2]  output next: scalar[2] = linear(now)
    data { now = frames("u", 0)  next = frames("u", 1) }"""
    u = RANDOM.normal(size=(30, 2)).astype("f")
    u[::3, 1] = np.nan
    run = gdldsl.train(spec(body), u, tmp_path / "run", epochs=1)
    u[:, 1] = np.nan
    first, second = run.predict(u, steps=2)["next"][0]
    assert torch.allclose(second, run.model(torch.tensor([[first[0], torch.nan]]))[0])


def test_targets_after_the_end_of_an_input_are_counted(tmp_path):
    short = DAYS.assign(offer=DAYS.offer.where(DAYS.index < 30))
    note = "`offer` ends with moment 29, so the targets of the last 7 moments are not used"
    assert note in read(written(tmp_path, short), SALES).notes
    assert not any("ends with" in each for each in read(written(tmp_path, DAYS), SALES).notes)


def test_a_column_of_roles_is_not_passed_over(tmp_path):
    with pytest.raises(GdlError, match="column `split`: this column states a split"):
        read(written(tmp_path, DAYS.assign(split=["train"] * 20 + ["test"] * 20)), SALES)


@pytest.mark.parametrize(
    ("times", "later"),
    [
        ("29.01.2024 30.01.2024 31.01.2024", "01.02.2024"),
        ("2023-11-30 2023-12-31 2024-01-31", "2024-02-29"),
        (
            "2024-01-04 2024-01-05 2024-01-08 2024-01-09 2024-01-10 2024-01-11 2024-01-12",
            "2024-01-15",
        ),
        ("202310 202311 202312", "202401"),
        ("Oct-2023 Nov-2023 Dec-2023", "Jan-2024"),
        ("0.1 0.2 0.3", "0.4"),
        ("01/01/2024 02/01/2024 03/01/2024", "04/01/2024"),
        ("01/10/2024 01/11/2024 01/12/2024", ""),
        ("1 2 4", ""),
    ],
)
def test_times_go_on_by_their_own_rule_or_not_at_all(times, later):
    assert later_times(np.array(times.split(), object), 1).tolist() == [later]
