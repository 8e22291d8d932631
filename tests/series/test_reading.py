import tracemalloc

import numpy as np
import pandas as pd
import pytest

from gdldsl import GdlError
from tests.series.support import ONE, ROADS, read, sample, saved, split, text_spec

RANDOM = np.random.default_rng(0)
SPEEDS = RANDOM.uniform(20, 70, (12, 3)).round(2)
MATRIX = np.array([[0, 2, 0], [0, 0, 3], [0, 0, 1]])
DAYS = pd.date_range("2024-01-08", periods=12)


def roads(folder, table=None, matrix=None, body=ROADS, **options):
    frame = pd.DataFrame(SPEEDS, columns=list("abc"))
    (folder / "speed.csv").write_text(table or frame.to_csv(index=False))
    (folder / "roads.csv").write_text(
        matrix or pd.DataFrame(MATRIX).to_csv(index=False, header=False)
    )
    return read(folder, body, **options)


def timed(times, name="date"):
    return pd.DataFrame(SPEEDS, pd.Index(times, name=name), list("abc")).to_csv()


@pytest.mark.parametrize(
    ("kind", "frame", "expected"),
    [
        ("scalar[3]", (), lambda u: u),
        ("scalar[6]", (2,), lambda u: u.reshape(6)),
        ("scalar[2] on time", (2,), lambda u: u.T),
        ("vector(plane)[3] on sides", (4, 2), lambda u: u.transpose(1, 0, 2)),
        ("scalar on film", (5,), lambda u: u),
        ("scalar[3] on line", (5,), lambda u: u),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_offsets_fill_the_channels_or_else_the_first_axis_of_the_grid(
    tmp_path, kind, frame, expected
):
    domains = {"time": "grid(3)", "film": "grid(dims=2)", "line": "grid(dims=1)"}
    domains |= {"plane": "space(2)", "sides": "labels(4)"}
    body = "".join(f"domain {n} = {call}\n" for n, call in domains.items() if n in kind)
    body += f"""input x: {kind}  output y: scalar
    data {{ x = frames("u", [-3, -1, 0])  y = frames("v", 1) }}"""
    u, v = RANDOM.normal(size=(2, 9, *frame)).astype("f"), RANDOM.normal(size=(2, 9)).astype("f")
    series = read(saved(tmp_path, u=u, v=v), body)
    assert series.moments == range(3, 8)
    part = series.part(np.array([1, 0]), np.array([5, 3]))
    assert np.array_equal(part.arrays["x"], [expected(u[1, [2, 4, 5]]), expected(u[0, [0, 2, 3]])])
    assert part.arrays["y"].tolist() == [v[1, 6], v[0, 4]]


def test_the_counts_of_targets_are_those_of_the_windows(tmp_path):
    u = RANDOM.normal(size=(2, 14))
    u[RANDOM.random(u.shape) < 0.3] = np.nan
    body = ONE.replace("scalar[3]", "scalar(missing=true)[3]").replace("[1, 2]", "[1, 4, 2]")
    series = read(saved(tmp_path, u=u), body.replace("scalar[2] = linear", "scalar[3] = local"))
    windows = series.part(*series.located(np.arange(series.num_samples))).targets["next"]
    assert np.allclose([*vars(series.targets["next"]).values()], [*vars(windows).values()])


def test_memory_follows_the_series_and_not_its_windows(tmp_path):
    (tmp_path / "a.txt").write_text("".join(RANDOM.choice(list("abcd"), 20_000)))
    peaks = []
    for length in (4, 4, 1024):
        tracemalloc.start()
        split(tmp_path, text_spec(length=length))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame(SPEEDS).to_csv(index=False, header=False),
        pd.DataFrame(SPEEDS).to_csv(index=False),
        pd.DataFrame(SPEEDS).to_csv(),
        pd.DataFrame(SPEEDS, columns=[773869, 767541, 767542]).to_csv(index=False),
        pd.DataFrame(SPEEDS, columns=[773869.0, 767541.0, 767542.0]).to_csv(index=False),
        pd.DataFrame(SPEEDS).to_csv(index=False, header=False, sep=" "),
        "Speeds in March\n\n" + timed(DAYS),
        timed(DAYS).replace(",", ";").replace(".", ","),
        timed(DAYS).partition("\n")[2],
        timed(DAYS.strftime("%d/%m/%Y"), "Tag"),
        timed(DAYS.strftime("%b %d, %Y")),
        timed(pd.date_range("2024-01-25", periods=12).strftime("%Y%m%d")),
        timed(pd.date_range("2023-11", periods=12, freq="MS")),
        timed(pd.bdate_range("2024-01-08", periods=12)),
        timed(pd.date_range("2024-03-25", periods=12, tz="Europe/Paris")),
        timed(pd.date_range("2024-01-01 23:30", periods=12, freq="5min").strftime("%H:%M")),
        timed(np.arange(12) / 3, "seconds"),
    ],
    ids=lambda table: table[:22],
)
def test_a_table_is_read_however_it_is_headed_and_timed(tmp_path, table):
    series = roads(tmp_path, table)
    assert series.moments == range(1, 11)
    found = sample(series, 1)
    assert np.allclose(found["speed"], SPEEDS[:2].T) and np.allclose(found["ahead"], SPEEDS[2])


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (timed(DAYS.delete(5).append(DAYS[-1:] + DAYS.freq)), "row 7.*gap: `2024-01-14` follows"),
        (timed(DAYS[::-1]), "row 3.*not in order"),
        (timed(DAYS[[0, 1, 2, 2, *range(3, 11)]]), "row 5.*`2024-01-10` is repeated"),
        (timed([*DAYS.astype(str)[:11], "soon"]), "row 13.*`soon` is no time"),
        (timed(DAYS).replace(f",{SPEEDS[4, 1]},", ",,"), "row 6, column `b`.*an empty cell"),
        ("a,b,c\n1.5,2,3\n,,\n4,5,6\n7,8,9\n", "row 3 is empty, and may be a missing moment"),
        ("31,47,52\n" + "30.5,40.5,50.5\n" * 4, "may be a header"),
        ("a,b,c\n1,2,3\n4,5,6\n", "has 2 moments, and a sample takes 3: the offsets -1 to 1"),
        ("a,b\n1,2\n3,4\n5,6\n", "3 x 3, but the data has 2 `sensors`"),
    ],
    ids=lambda each: each[-20:],
)
def test_a_fault_in_a_table_is_named(tmp_path, table, cause):
    with pytest.raises(GdlError, match=cause):
        roads(tmp_path, table)


def test_uneven_times_may_be_taken_as_they_come(tmp_path):
    table = timed(DAYS + pd.to_timedelta(np.arange(12) ** 2, "D"))
    assert (
        len(roads(tmp_path, table, body=ROADS.replace(", 1)", ", 1, regular=false)")).moments) == 10
    )


def test_the_times_of_an_array_are_checked_too(tmp_path):
    with pytest.raises(GdlError, match=r"`time\[3\]`: the series has a gap"):
        read(saved(tmp_path, u=np.ones(8), time=DAYS.delete(3)[:8].to_numpy()), ONE)


@pytest.mark.parametrize("order", ["abc", "cab"])
@pytest.mark.parametrize("index", [False, True])
def test_a_matrix_gives_edges_from_rows_to_columns_and_follows_its_names(tmp_path, order, index):
    frame = pd.DataFrame(MATRIX, list("abc"), list("abc")).loc[list(order), list(order)]
    part = roads(tmp_path, matrix=frame.to_csv(index=index)).part(
        np.zeros(2, int), np.array([1, 2])
    )
    assert part.arrays["roads"].tolist() == [[0, 1, 2, 3, 4, 5], [1, 2, 2, 4, 5, 5]]
    assert part.arrays["weight"].tolist() == [2, 3, 1] * 2


def test_columns_in_a_new_order_do_not_meet_the_old_matrix(tmp_path):
    record = roads(tmp_path).record
    table = pd.DataFrame(SPEEDS, columns=list("bca")).to_csv(index=False)
    with pytest.raises(GdlError, match="another order than in training"):
        roads(tmp_path, table, record=record, targets=False)


def test_first_frames_do_not_pass_for_one_trajectory(tmp_path):
    record = read(saved(tmp_path, u=np.ones((4, 9))), ONE).record
    with pytest.raises(GdlError, match=r"needs \[trajectories, moments\]"):
        read(saved(tmp_path, u=np.ones(4)), ONE, record=record, targets=False)


def test_another_spelling_of_a_column_hides_no_leak(tmp_path):
    (tmp_path / "u.csv").write_text("u\n" + "1\n" * 9)
    with pytest.raises(GdlError, match="`u` and `U` are the same series"):
        read(tmp_path / "u.csv", ONE.replace('"u", [1, 2]', '"U", [0, 1]'))


def test_related_tables_give_a_series_its_elements_and_edges(tmp_path):
    (tmp_path / "sensors.csv").write_text("id,lanes\nc,3\na,1\nb,2\n")
    body = ROADS.replace('adjacency("roads.csv")', 'table("roads.csv", source="u", target="v")')
    body = body.replace(
        "data {", 'input lanes: scalar on sensors  data { sensors = table("sensors.csv", id="id")'
    )
    found = sample(roads(tmp_path, matrix="u,v,weight\na,c,5\n", body=body), 1)
    assert found["roads"].tolist() == [[1], [0]] and found["lanes"].tolist() == [3, 1, 2]
    assert np.allclose(found["ahead"], SPEEDS[2, [2, 0, 1]])
