"""A later file, read by the record of the training file."""

import numpy as np
import pandas as pd
import pytest

from gdldsl.compiler import analyse_text
from gdldsl.data.reading import read_dataset
from gdldsl.data.record import Record
from gdldsl.diagnostics import GdlError

TABLE = "model M { input x: scalar[2]  output y: scalar  data { x = [1, 2]  y = 0 } }"
SINGLE = "model M { input x: scalar  output y: scalar  data { x = 0  y = 1 } }"
WORDS = SINGLE.replace("x: scalar", 'x: category(["DE", "FR"])')
GRAPH = """model M {
  domain nodes = set()
  domain links = edges(nodes)
  input kind: category(3) on nodes
  input x: scalar[2] on nodes
  input strength: scalar on links
  locality near = along(links)
  output y: category(2) on nodes
}"""


@pytest.fixture
def read(tmp_path):
    """Reads each of `contents`, a table or a folder's files, by the record of the first."""

    def read(spec, *contents, record=None, targets=False, **options):
        blueprint = analyse_text(spec)
        for content in contents:
            path = tmp_path / str(len(list(tmp_path.iterdir())))
            if isinstance(content, str):
                path.write_text(content)
            else:
                path.mkdir()
                for name, text in content.items():
                    (path / name).write_text(text)
            later = {"record": record, "targets": targets, **options} if record else {}
            dataset = read_dataset(path, blueprint, **later)
            record = Record.model_validate_json(dataset.record.model_dump_json())
        return dataset

    return read


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ("y,a,b\n0,1,2\n", "b,y,a\n6,0,5\n"),
        ("y,a,b\n0,1,2\n", "Title\nB;A\n6;5\n"),
        ("y,a,b\n0,1,2\n", "0,5,6\n"),
        ("y,a,b,split\n0,1,2,train\n", "5,6\n"),
        ("0,3,2\n", "5,6\n"),
        ("0,3,2\n", "p,q,r\n0,5,6\n"),
        ("y,a,a\n0,1,2\n", "a,a\n5,6\n"),
        ("0,1,2\n0.5,1.5,2.5\n0.5,1.5,2.5\n", "2,1\n6,5\n"),
    ],
)
def test_numbered_columns_follow_their_names_or_places(read, first, later):
    assert read(TABLE, first, later).arrays["x"].tolist() == [[5, 6]]


@pytest.mark.parametrize(
    ("spec", "first", "later", "cause"),
    [
        (TABLE, "y,a,b\n0,1,2\n", "y,a,c\n0,5,6\n", "read `x` from `b`"),
        (TABLE, "y,a,b\n0,1,2\n", "p,q,r\n0,5,6\n", "read `x` from `a` and `b`"),
        (TABLE, "0,3,2\n", "0,0,5,6\n", "has 4 columns"),
        (TABLE, "0,3,2,9\n", "4,5,6\n", "has 3 columns"),
        (WORDS, "DE,1\n", "UK\nFR\n", "`UK` is not a value"),
        (SINGLE, "3,1\n", "NA\n4\n", "finds `NA`"),
        (SINGLE, "1,5;2\n", "1.234;2,0\n", "decimals or thousands"),
    ],
)
def test_what_the_record_does_not_cover_is_refused(read, spec, first, later, cause):
    with pytest.raises(GdlError, match=cause):
        read(spec, first, later)


def test_a_binding_wins_but_trainings_own_numbers_follow_the_names(read):
    files = "y,a,b\n0,1,2\n", "y,b,a\n0,6,5\n"
    assert read(TABLE, *files, bound=["x"]).arrays["x"].tolist() == [[6, 5]]
    assert read(TABLE, *files, bound=["x"], targets=True).arrays["x"].tolist() == [[5, 6]]


@pytest.mark.parametrize(
    ("first", "later"),
    [("1,5\t2\n", "1,234\t2\n"), ("1.5;2\n", "1.234;2\n7;2\n"), ("a;b\n1,5;2\n", "a\n1,234\n")],
)
def test_the_decimal_mark_is_that_of_training(read, first, later):
    assert read(SINGLE, first, later).arrays["x"][0] == pytest.approx(1.234)


def test_a_row_that_counts_is_a_sample_if_training_had_no_header(read):
    assert read(TABLE, "5,3,2\n", "0,1,2\n9,5,3\n4,4,1\n7,7,7\n").num_samples == 4


NODES = "id,kind,a,b,y\np,DE,1,2,no\nq,FR,3,4,yes\nr,US,5,6,no\n"


def test_a_directed_list_stays_directed_without_its_mutual_edges(read):
    first = {"nodes.csv": NODES, "edges.csv": "p,q,1\nq,p,1\nq,r,1\n"}
    assert read(GRAPH, first, first | {"edges.csv": "q,r,1\n"}).arrays["links"].shape == (2, 1)


def test_a_list_may_not_be_directed_where_training_added_reverses(read):
    first = {"nodes.csv": NODES, "edges.csv": "p,q,1\n"}
    later = first | {"edges.csv": "# directed\np,q,1\n"}
    with pytest.raises(GdlError, match="training added the reverses"):
        read(GRAPH, first, later)
    assert read(GRAPH, later, record=Record(is_kept=False)).arrays["links"].shape == (2, 2)


def test_words_are_not_numbered_afresh_where_training_had_numbers(read):
    numbered = NODES.replace("DE", "0").replace("FR", "1").replace("US", "2")
    with pytest.raises(GdlError, match="`DE` is not a value"):
        read(GRAPH, *({"nodes.csv": nodes, "edges.csv": "p,q,1\n"} for nodes in (numbered, NODES)))


@pytest.mark.parametrize("seed", range(12))
def test_order_and_other_rows_never_change_how_a_node_is_read(read, seed):
    random = np.random.default_rng(seed)
    has_header, separator = seed % 3 > 0, random.choice(list(",;\t"))
    nodes = pd.DataFrame(
        {
            "name": ["x", "#ai", "0", "1", "1234567890123456789", "1234567890123456788", "y", "%5"],
            "country": ["DE", "FR", "US", "DE"] * 2,
            "a": random.integers(0, 9999, 8) / 1000,
            "b": [0.5, *random.integers(0, 3, 7)],
            "label": ["no", "yes", "", "no"] * 2,
            "split": ["train", "test"] * 4,
        }
    )
    pairs = [(2, 3), (3, 2), (0, 1), (1, 4), (5, 4), (7, 6)][seed % 2 :]
    edges = pd.DataFrame(nodes.name.to_numpy()[np.array(pairs)], columns=["u", "v"])
    edges["w"] = np.arange(len(edges)) + 0.5

    def files(*frames):
        options = {"sep": separator, "decimal": "." if separator == "," else ","}
        texts = (frame.to_csv(index=False, header=has_header, **options) for frame in frames)
        return dict(zip(("nodes.csv", "edges.csv"), texts, strict=True))

    def by_name(dataset, names):
        inputs = zip(dataset.arrays["kind"], dataset.arrays["x"].astype("f4"), strict=True)
        ends = np.array(names)[dataset.arrays["links"]]
        return {
            *((name, kind, *x) for name, (kind, x) in zip(names, inputs, strict=True)),
            *zip(*ends, dataset.arrays["strength"], strict=True),
        }

    first = read(GRAPH, files(nodes, edges))
    for size in (1, 2, 5, 8):
        some = nodes.sample(size, random_state=random).drop(columns=["label", "split"][size % 3 :])
        own = edges[edges.u.isin(some.name) & edges.v.isin(some.name)].sample(
            frac=1, random_state=1
        )
        names = some.name.tolist()
        if has_header:
            some, own = (frame.sample(frac=1, axis=1, random_state=random) for frame in (some, own))
        later = read(GRAPH, files(some, own), record=first.record)
        assert by_name(later, names) == {
            fact
            for fact in by_name(first, nodes.name.tolist())
            if all(part in names for part in fact if isinstance(part, str))
        }
