import numpy as np
import pytest

from gdldsl.compiler import analyse_text
from gdldsl.data.batches import Gatherer
from gdldsl.data.reading import read_dataset
from gdldsl.diagnostics import GdlError

GRAPHS = """model M {
  domain nodes = set()
  domain links = edges(nodes)
  input x: scalar[2] on nodes
  input kind: category(["a", "b", "c"]) on links
  locality near = along(links)
  output y: category([-1, 1])
  output z: scalar on nodes
  data { kind = "edge_labels" }
}"""

NESTED = """model M {
  domain residues = set()
  domain atoms = set(within=residues)
  domain sites = set()
  domain binds = edges(atoms, sites)
  input a: scalar on atoms
  input r: scalar on residues
  input s: scalar on sites
  input e: scalar on binds
  locality near = along(binds)
  output strength: scalar on binds = local(a, r, s, e, within=near)
}"""


def graphs():
    """Three samples with interleaved nodes; the last one is empty."""
    return {
        "x": np.arange(10.0).reshape(5, 2),
        "nodes_batch": np.array([1, 0, 1, 0, 1]),
        "links": np.array([[0, 1, 4], [2, 3, 0]]),
        "kind": np.array([2, 0, 1]),
        "y": np.array([0, -1, 1]),
        "z": np.array([1.0, np.nan, 3.0, 4.0, 5.0]),
    }


@pytest.fixture
def read(tmp_path):
    def read(arrays, spec=GRAPHS, **options):
        np.savez(tmp_path / "data.npz", **{k: v for k, v in arrays.items() if v is not None})
        return read_dataset(tmp_path / "data.npz", analyse_text(spec), **options)

    return read


def test_missing_targets_are_unlabelled(read):
    dataset = read(graphs())
    assert dataset.num_samples == 3
    assert dataset.labelled["y"].tolist() == [True, False, True]
    assert dataset.labelled["z"].tolist() == [True, False, True, True, True]


def test_a_batch_is_renumbered_in_the_order_asked(read):
    batch = Gatherer(read(graphs()))(np.array([1, 2, 0]))
    assert batch.rows["nodes"].tolist() == [0, 2, 4, 1, 3]
    assert batch.arguments["x"][:, 0].tolist() == [0, 4, 8, 2, 6]
    assert batch.arguments["nodes_batch"].tolist() == [0, 0, 0, 2, 2]
    assert batch.arguments["links"].tolist() == [[0, 2, 3], [1, 0, 4]]
    assert batch.arguments["kind"].tolist() == [2, 1, 0]


def test_batches_of_nested_and_paired_sets_keep_every_relation(read):
    random = np.random.default_rng(0)
    residues, sites = random.integers(6, size=20), random.integers(6, size=15)
    atoms = random.integers(20, size=60)
    pairs = random.permutation(np.argwhere(residues[atoms][:, None] == sites))[:70].T
    sizes = {"a": 60, "r": 20, "s": 15, "e": 70, "strength": 70}
    arrays = {name: np.arange(size, dtype=float) for name, size in sizes.items()}
    arrays |= {"residues_batch": residues, "atoms_batch": atoms, "sites_batch": sites}
    chosen = np.array([4, 0, 3])
    got = Gatherer(read(arrays | {"binds": pairs}, NESTED))(chosen).arguments
    # Each value is its own row in the file, which shows where a gathered row came from.
    a, r, s, e = (got[name].astype(int) for name in "arse")
    assert sorted(a) == np.flatnonzero(np.isin(residues[atoms], chosen)).tolist()
    assert sorted(e) == np.flatnonzero(np.isin(sites[pairs[1]], chosen)).tolist()
    assert np.array_equal(r[got["atoms_batch"]], atoms[a])
    assert np.array_equal(chosen[got["residues_batch"]], residues[r])
    assert np.array_equal(chosen[got["sites_batch"]], sites[s])
    assert np.array_equal([a[got["binds"][0]], s[got["binds"][1]]], pairs[:, e])


def test_prediction_needs_no_targets(read):
    dataset = read(graphs() | {"y": None, "z": None, "num_samples": 3}, targets=False)
    assert dataset.num_samples == 3
    assert set(dataset.arrays) == {"x", "links", "kind"}


def test_harmless_spellings_of_an_array(read):
    arrays = graphs() | {"y": np.array([[0.0], [np.nan], [1.0]]), "kind": np.uint8([2, 0, 1])}
    dataset = read(arrays)
    assert dataset.arrays["y"].tolist() == [0, -1, 1]
    assert Gatherer(dataset)(np.array([1])).arguments["kind"].dtype == np.int64


def test_the_declared_source_comes_before_the_own_name(read):
    dataset = read(graphs() | {"edge_labels": np.array([1, 1, 1])})
    assert dataset.arrays["kind"].tolist() == [1, 1, 1]


def test_a_binding_never_falls_back(read):
    with pytest.raises(GdlError, match=r"no array `edge_labels` for `kind`; the file has `x`"):
        read(graphs(), bound={"kind"})


def test_a_list_of_arrays_fills_channels(read):
    spec = GRAPHS.replace('kind = "edge_labels"', 'x = ["q", "p"]')
    dataset = read(graphs() | {"p": np.arange(5), "q": -np.arange(5)}, spec)
    assert dataset.arrays["x"][3].tolist() == [-3, 3]


def test_an_outputs_own_mask_overrides_the_common_one(read):
    masks = {"train_mask": np.array([0, 1, 0]), "z_train_mask": np.array([1, 1, 0, 0, 0])}
    selection = read(graphs() | masks).masks["train"]
    assert selection["y"].tolist() == [False, True, False]
    assert selection["z"].tolist() == [True, True, False, False, False]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": None}, "no array `x`"),
        ({"x": np.zeros((5, 3))}, r"shape \[5, 3\], but `x` needs \[nodes, 2\]"),
        ({"x": np.zeros((4, 2))}, "`x` has 4 rows, but `nodes_batch` has 5"),
        ({"x": np.full((5, 2), np.nan)}, r"`x\[0, 0\]` is nan"),
        ({"x": np.full((5, 2), 1e39)}, "finite in float32"),
        ({"x": np.array([{}] * 5)}, "pickled"),
        ({"z": np.full(5, np.inf)}, r"`z\[0\]` is inf"),
        ({"kind": np.array(["a", "b", "c"])}, "holds text"),
        ({"kind": np.array([0, 3, 0])}, r"(?s)`kind\[1\]` is 3.*`a`, `b` and `c`"),
        ({"kind": np.array([0, -1, 0])}, r"`kind\[1\]` is -1"),
        ({"kind": np.array([0, 0, 0.5])}, r"`kind\[2\]` is 0.5"),
        ({"links": np.zeros((3, 3), int)}, "sources in row 0"),
        ({"links": np.array([[0, 1, 5], [2, 3, 0]])}, r"`links\[0\]\[2\]` is 5"),
        ({"links": np.array([[0, 1, 4], [2, 3, 1]])}, "edge 2 of `links` joins sample 1 to"),
        ({"nodes_batch": None}, "3 samples, but no array `nodes_batch`"),
        ({"nodes_batch": np.array([1, 0, 1, 0, 3])}, r"`nodes_batch\[4\]` is 3"),
        ({"nodes_batch": np.full(5, 10**12)}, r"`nodes_batch\[0\]` is 1000000000000"),
        ({"train_mask": np.ones(5, bool)}, r"needs \[3\]"),
        ({"train_mask": np.arange(3)}, "not indices"),
        ({"train_mask": [1, 1, 0], "test_mask": [0, 1, 1]}, "row 1 of `y` is in the train set too"),
        ({"eval_mask": [1, 0, 0]}, "looks like a part of a split"),
    ],
)
def test_bad_arrays_are_named(read, change, message):
    with pytest.raises(GdlError, match=message) as caught:
        read(graphs() | change)
    assert "data.npz: error[E40" in str(caught.value)


def test_damage_anywhere_is_reported_or_harmless(tmp_path):
    path, blueprint = tmp_path / "data.npz", analyse_text(GRAPHS)
    np.savez_compressed(path, **graphs())
    whole, refused = path.read_bytes(), 0
    for place in range(0, len(whole), 5):
        for content in (whole[:place], whole[:place] + b"\xff" + whole[place + 1 :]):
            path.write_bytes(content)
            try:
                assert np.array_equal(read_dataset(path, blueprint).arrays["x"], graphs()["x"])
            except GdlError:
                refused += 1
    assert refused > len(whole) // 5
