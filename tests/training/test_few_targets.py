"""Input dropout and self-training, where an input has many channels for its targets."""

import numpy as np
import pytest
import torch

import gdldsl
from gdldsl.compiler import analyse_text
from gdldsl.data.dataset import Subset
from gdldsl.data.reading import read_dataset
from gdldsl.training import loop
from gdldsl.training.regularization import Regularization
from gdldsl.training.streaming import training_feed

NODES, WORDS = 120, 200
SPEC = """model M {
  domain nodes = set()
  input words: scalar[200] on nodes
  output topic: TYPE on nodes = local(FIELD, depth=1, width=8)
  train { epochs = 30 }
}"""
ROLES = {"train": range(20), "val": range(20, 40), "test": range(40, 70)}


@pytest.fixture
def steps(tmp_path, monkeypatch):
    """Trains, and gives the data and the batch of each step."""

    def steps(kind="category(2)", field="words", offset=0, out="run", **options):
        random, batches = np.random.default_rng(0), []
        topic = np.arange(NODES) % 2
        likely = np.arange(WORDS) % 2 == topic[:, None]
        words = (random.random((NODES, WORDS)) < np.where(likely, 0.4, 0.02)) + np.float32(offset)
        masks = {f"{role}_mask": np.isin(np.arange(NODES), rows) for role, rows in ROLES.items()}
        np.savez(tmp_path / "data.npz", words=words, topic=topic, **masks)

        def recorded(model, own, *rest):
            batches.extend(own)
            return backpropagate(model, own, *rest)

        backpropagate = loop.backpropagate
        with monkeypatch.context() as patches:
            patches.setattr(loop, "backpropagate", recorded)
            spec = SPEC.replace("TYPE", kind).replace("FIELD", field)
            gdldsl.train(spec, tmp_path / "data.npz", tmp_path / out, device="cpu", **options)
        return torch.from_numpy(words), torch.from_numpy(topic), batches

    return steps


@pytest.mark.parametrize("offset", [0, 300])
def test_the_documented_share_is_hidden_and_the_mean_is_kept(steps, offset):
    words, _, batches = steps(offset=offset)
    seen = torch.stack([batch.arguments["words"] for batch in batches]) - offset
    present = words > offset
    assert (seen[:, ~present] == 0).all()
    assert (seen[:, present] == 0).float().mean() == pytest.approx(0.85 * 200 / 220, abs=0.01)
    assert seen[:, present].mean() == pytest.approx(1, abs=0.02)
    assert not torch.equal(seen[0], seen[1])


def test_only_rows_without_a_role_get_the_models_own_classes(steps):
    _, topic, batches = steps()
    targets = torch.stack([batch.targets["topic"] for batch in batches])
    assert (targets[:, :20] == topic[:20]).all() and (targets[:, 20:70] == -1).all()
    assert (targets[0, 70:] == -1).all()  # the data has these labels, and they are not read
    labelled = targets[-1, 70:] >= 0
    assert labelled.sum() > 25 and (targets[-1, 70:] == topic[70:])[labelled].all()
    assert batches[-1].weights["topic"][70:].sum() == pytest.approx(20)
    _, _, batches = steps(out="without", settings={"self_training": False})
    assert all((batch.targets["topic"][20:] == -1).all() for batch in batches)


@pytest.mark.parametrize(
    "case", [{"kind": "scalar"}, {"field": "tanh(words)"}, {"settings": {"input_dropout": 0}}]
)
def test_numbers_arithmetic_and_a_stated_zero_get_the_data_as_it_is(steps, case):
    words, _, batches = steps(epochs=2, **case)
    assert all(torch.equal(batch.arguments["words"], words) for batch in batches)


def test_dropout_that_no_input_can_take_is_refused(steps):
    with pytest.raises(gdldsl.GdlError, match="`input_dropout` is for an input"):
        steps(field="tanh(words)", settings={"input_dropout": 0.5})


def test_the_medians_do_not_depend_on_the_step_that_a_run_resumes_from(tmp_path):
    random = np.random.default_rng(0)
    arrays = {"words": random.normal(size=(NODES, WORDS)), "topic": np.arange(NODES) % 2}
    np.savez(tmp_path / "data.npz", near=random.integers(NODES, size=(2, 900)), **arrays)
    text = SPEC.replace("TYPE", "category(2)").replace("FIELD", "words, within=along(near)")
    text = text.replace("train {", "domain near = edges(nodes)  train { fanout = 1")
    data = read_dataset(tmp_path / "data.npz", analyse_text(text))
    training, found = Subset(data, {"topic": np.arange(NODES) < 10}), []
    for step in (0, 7):
        feed = training_feed(training, torch.device("cpu"), torch.float32)
        regularization, batch = Regularization(training, feed), feed.batch(feed.samples)
        feed.chance = step
        torch.manual_seed(0)
        found.append(regularization(batch).arguments["words"])
    assert torch.equal(*found) and not torch.equal(found[0], batch.arguments["words"])
