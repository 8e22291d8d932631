"""What `gdlc predict` adds to the outputs: ids, probabilities and the features of stages."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import gdldsl

GRAPH = """model G {
  domain nodes = set()
  domain links = edges(nodes, undirected=true)
  input x: scalar on nodes
  stage h = linear(x, within=along(links), width=3)
  stage doubled = 2 * h
  output kind: category(["p", "q,r", "s"]) on links = linear(doubled)
  train { epochs = 1 }
}"""
NAMES = ["007", "-3", "=A1", *(f"n{i}" for i in range(27))]
PAIRS = [(NAMES[(i + 1) % 30], NAMES[i]) for i in range(30)]
X = np.random.default_rng(0).normal(size=30).round(3)


def read(path):
    return pd.read_csv(path, dtype=dict.fromkeys(["id", "source", "target"], str))


def test_a_graph_is_predicted_by_its_own_ids_and_rows(gdlc):
    Path("graph").mkdir()
    pd.DataFrame({"id": NAMES, "x": X}).to_csv("graph/nodes.csv", index=False)
    edges = pd.DataFrame(PAIRS, columns=["source", "target"])
    edges.assign(kind=["p", "q,r", "s"] * 10).to_csv("graph/edges.csv", index=False)
    run = gdldsl.train(GRAPH, "graph", "run")
    for _ in range(2):  # its own file may be replaced
        gdlc("predict run --data graph -o links.csv")
    table = read("links.csv")
    each = [f"kind.probability[{value}]" for value in ("p", "q,r", "s")]
    assert list(table) == ["source", "target", "kind", "kind.probability", *each]
    assert table.iloc[:, :2].equals(edges.replace("=A1", "'=A1"))
    ends = torch.tensor([[NAMES.index(name) for name in pair] for pair in PAIRS]).T
    given = torch.tensor(X).float(), torch.cat([ends, ends.flip(0)], 1)
    hidden = []
    with torch.no_grad(), run.model.h.register_forward_hook(lambda *a: hidden.append(a[2])):
        expected = run.model(*given).softmax(1)[:30]
    np.testing.assert_allclose(table[each], expected, atol=1e-6)
    np.testing.assert_allclose(run.predict("graph")["kind"], expected, atol=1e-6)
    assert run.table("graph").iloc[:, :2].to_numpy().tolist() == edges.to_numpy().tolist()

    assert "leaves out `kind`" in gdlc("predict run --data graph -o nodes.csv --stage doubled")
    features = read("nodes.csv").set_index("id")
    assert list(features.index[:4]) == ["007", "-3", "'=A1", "n0"]
    np.testing.assert_allclose(features, 2 * hidden[0], atol=1e-5)
    gdlc("predict run --data graph -o all.npz --stage h")
    assert set(np.load("all.npz")) == {"kind", "kind.probabilities", "h"}
    with pytest.raises(gdldsl.GdlError, match=r"(?s)no stage `dubled`.*`doubled`"):
        run.predict("graph", stages=["dubled"])


def test_sequences_keep_their_ids_and_order_with_features_of_their_own_lengths(gdlc):
    spec = """model S { domain line = grid(dims=1)  symmetry shift(line)
      input text: category(["a", "b"]) on line
      stage h = linear(text, width=2)
      output y: scalar = linear(pool(h, over=line))  train { epochs = 1 } }"""
    texts = ["a" * (1 + i % 3) + "b" * (i // 3) for i in range(12)]
    frame = pd.DataFrame({"text": texts, "ID": [f"s{i}" for i in range(12)], "y": X[:12]})
    run = gdldsl.train(spec, frame, "run")
    frame.to_csv("data.csv", index=False)
    table = run.table(frame)
    assert list(table) == ["id", "y"] and list(table["id"]) == list(frame["ID"])
    items = [{"text": torch.tensor(["ab".index(c) for c in text])} for text in texts]
    np.testing.assert_allclose(run.table(items)["y"], table["y"], atol=1e-5)
    for item, h in zip(items, run.predict("data.csv", stages=["h"])["h"], strict=True):
        assert h.shape == (2, len(item["text"]))
        assert torch.equal(h[:, 0] != h[:, -1], item["text"][-1].bool().expand(2))
    Path("truth.csv").write_text("id,y\ns0,1\n")
    frame.drop(columns="ID").to_csv("unnamed.csv", index=False)
    with pytest.raises(gdldsl.GdlError, match="already exists"):
        gdlc("predict run --data unnamed.csv -o truth.csv")
