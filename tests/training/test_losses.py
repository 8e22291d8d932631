"""Losses and metrics, against numpy, scipy and torch's own."""

import numpy as np
import pytest
import torch
from scipy import special, stats
from torch.nn import functional

from gdldsl.compiler import analyse_text
from gdldsl.data.dataset import Subset
from gdldsl.data.reading import read_dataset
from gdldsl.diagnostics import GdlError
from gdldsl.training import evaluation
from gdldsl.training.answers import Constant
from gdldsl.training.feed import Feed
from gdldsl.training.hooks import Hooks
from gdldsl.training.losses import total_loss
from gdldsl.training.preflight.targets import check_targets
from gdldsl.training.weighting import fit_weighting, objectives_of, weighted

SPEC = "model M {{ domain s = set()  domain e = space(3)  input x: scalar on s  output y: {} {} }}"
RANDOM = np.random.default_rng(0)
N = 24
OWNERS = np.repeat(np.arange(6), [1, 2, 3, 4, 6, 8])
WEIGHTS = RANDOM.uniform(0, 50, 6)
VALUES, TARGETS = RANDOM.gamma(2, 2, (2, N, 2))
TARGETS[3, 0] = TARGETS[5] = np.nan
LOGITS = RANDOM.normal(size=(N, 3))
CLASSES = np.array([0] * 14 + [1] * 6 + [2] * 3 + [-1])
UNIT = 2.0


@pytest.fixture
def judged(tmp_path, monkeypatch):
    """The metrics of `values`, in batches of one sample. Training must see the same loss."""
    monkeypatch.setattr(evaluation, "EVALUATED_ELEMENTS", 1)

    def judged(kind, options, values, y, function=None):
        np.savez(tmp_path / "d.npz", x=np.zeros(N), s_batch=OWNERS, y=y, w=WEIGHTS)
        blueprint = analyse_text(SPEC.format(f"{kind} on s", f"train {{ {options} }}"))
        data = read_dataset(tmp_path / "d.npz", blueprint, wide=True)
        feed = Feed(Subset(data, data.labelled), torch.device("cpu"), torch.float64)
        objectives = objectives_of(feed, {"y": torch.tensor([[UNIT]])})
        objectives = weighted(objectives, fit_weighting(objectives, feed), feed)
        objectives = Hooks({"y": function}).applied(objectives)
        check_targets(objectives, feed)
        if values is None:
            return evaluation.judge(Constant(objectives, feed), feed, objectives).metrics["y"]
        values = torch.tensor(values, requires_grad=True)
        batch = feed.batch(feed.samples)
        loss = total_loss(batch, objectives[0], values[batch.rows["y"]])
        assert torch.autograd.grad(loss, values)[0].isfinite().all()
        found = evaluation.judge(
            lambda batch: {"y": values[batch.rows["y"]]}, feed, objectives, channels=True
        )
        assert loss.item() / feed.counts(feed.samples)["y"] == near(found.metrics["y"]["loss"])
        return found.metrics["y"]

    return judged


def near(value):
    return pytest.approx(value, rel=1e-5)


def relative(values, targets):
    errors, targets = np.nan_to_num(values - targets), np.nan_to_num(targets)
    norms = [[np.linalg.norm(x[s == OWNERS]) for s in range(6)] for x in (errors, targets)]
    return np.mean(np.divide(*norms))


ERRORS = (VALUES - TARGETS) / UNIT


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        ("squared", ERRORS**2),
        ("absolute", abs(ERRORS)),
        ("huber", special.huber(1, ERRORS)),
        ("poisson", special.kl_div(TARGETS, VALUES)),
        ("relative", relative(VALUES, TARGETS)),
    ],
)
def test_losses_of_numbers(judged, loss, expected):
    found = judged("scalar[2]", f'y_loss = "{loss}"', VALUES, TARGETS)
    assert found["loss"] == near(np.nanmean(expected))


def test_a_vector_counts_by_its_length_and_may_be_exact(judged):
    values = np.vstack([LOGITS[1:], [1, 1, 1]])
    found = judged("vector(e)", 'y_loss = "absolute"', values, np.ones((N, 3)))
    assert found["loss"] == near(np.linalg.norm(values - 1, axis=1).mean() / 3**0.5 / UNIT)


def test_metrics_of_numbers_far_from_zero(judged):
    found = judged("scalar[2]", "", VALUES + 1e9, TARGETS + 1e9)
    r2 = 1 - np.nanmean((VALUES - TARGETS) ** 2, 0) / np.nanvar(TARGETS, 0)
    assert [found["r2[0]"], found["r2[1]"], found["r2"]] == near([*r2, r2.mean()])
    found = judged("scalar[2]", "", VALUES, TARGETS)
    assert found["relative"] == near(relative(VALUES, TARGETS))
    assert found["relative[1]"] == near(relative(VALUES[:, 1], TARGETS[:, 1]))
    assert found["mae[1]"] == near(np.nanmean(abs(VALUES - TARGETS)[:, 1]))


def test_metrics_of_two_classes_in_each_channel(judged):
    margins, y = np.zeros((N, 3)), np.full((N, 3), -1)
    margins[:5, 0], y[:5, 0] = [3, 2, 2, -1, -2], [1, 1, 0, 1, 0]
    margins[:, 1], y[:, 1] = LOGITS[:, 0], CLASSES == 1
    found = judged("category(2)[3]", "", np.stack([0 * margins, margins], 2), y)
    assert found["average_precision[0]"] == near((1 + 2 / 3 + 3 / 4) / 3)
    assert found["f1[0]"] == near(2 / 3)
    wins = stats.mannwhitneyu(LOGITS[CLASSES == 1, 0], LOGITS[CLASSES != 1, 0]).statistic
    assert found["auc[1]"] == near(wins / (6 * 18))
    assert found["auc"] == near((4.5 / 6 + found["auc[1]"]) / 2)
    assert not any(name.endswith("[2]") for name in found)


def test_balance_and_f1_weigh_each_class_the_same(judged):
    found = judged("category(3)", "y_balance = true", LOGITS, CLASSES)
    surprises, chosen = -special.log_softmax(LOGITS, 1), LOGITS.argmax(1)[:-1]
    assert found["loss"] == near(np.mean([surprises[k == CLASSES, k].mean() for k in range(3)]))
    both = [(CLASSES[:-1] == k, chosen == k) for k in range(3)]
    assert found["f1"] == near(np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in both]))


def test_weights_give_a_weighted_mean(judged):
    weights = WEIGHTS[OWNERS, None] * ~np.isnan(TARGETS)
    found = judged("scalar[2]", 'weight_by = "w"', VALUES, TARGETS)
    assert found["loss"] == near(np.average(np.nan_to_num(ERRORS) ** 2, weights=weights))


def test_probabilities_as_targets(judged):
    chances = special.softmax(LOGITS[::-1], 1)
    chances[2] = np.nan
    found = judged("category(3)", "", LOGITS, chances)
    assert found["loss"] == near(np.nanmean(-(chances * special.log_softmax(LOGITS, 1)).sum(1)))
    assert judged("category(3)", "", None, chances)["loss"] == near(
        stats.entropy(np.nanmean(chances, 0))
    )
    with pytest.raises(GdlError, match=r"row 0 .* add up to 2"):
        judged("category(3)", "", LOGITS, 2 * chances)


def test_the_constant_answer(judged):
    found = judged("category(3)", "", None, CLASSES)
    assert [found["accuracy"], found["loss"]] == near([14 / 23, stats.entropy([14, 6, 3])])
    assert judged("scalar[2]", "", None, TARGETS)["r2"] == pytest.approx(0, abs=1e-9)
    found = judged("scalar[2]", 'y_loss = "absolute"', None, TARGETS)
    assert found["mae"] == near(np.nanmean(abs(TARGETS - np.nanmedian(TARGETS, 0))))


def test_own_losses_never_see_a_missing_target(judged):
    found = judged("category(3)", "", LOGITS, CLASSES, functional.cross_entropy)
    assert found["loss"] == near(judged("category(3)", "", LOGITS, CLASSES)["loss"])
    found = judged("scalar[2]", "", VALUES, TARGETS, lambda a, b: (a - b).abs() + 1)
    assert found["loss"] == near(found["mae"] + 1)
    with pytest.raises(GdlError, match="as some are missing"):
        judged("scalar[2]", "", VALUES, TARGETS, functional.l1_loss)


def test_targets_that_a_loss_cannot_take(judged):
    with pytest.raises(GdlError, match=r"row 0 .* is negative"):
        judged("scalar[2]", 'y_loss = "poisson"', VALUES, -TARGETS)
    with pytest.raises(GdlError, match=r"row 1 .* is 0 in its whole sample"):
        judged("scalar[2]", 'y_loss = "relative"', VALUES, TARGETS * (OWNERS != 1)[:, None])


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("scalar", 'y_loss = "cross_entropy"', "compares classes"),
        ("category(2)", 'y_loss = "huber"', "compares numbers"),
        ("scalar", 'y_loss = "l1"', '"absolute"'),
        ("vector(e)", 'y_loss = "poisson"', "is for counts"),
        ("scalar on s = local(x)", 'y_loss = "poisson"', "positive mean"),
        ("scalar on s = exp(local(x)) - 1", 'y_loss = "poisson"', "positive mean"),
        ("scalar on s = exp(local(x)) + local(x)", 'y_loss = "poisson"', "positive mean"),
        ("scalar", "y_balance = true", "no fixed classes"),
        ("category(3)", 'monitor = "y/auc"', "no metric `auc`"),
        ("scalar[2]", 'monitor = "y/mae[2]"', "no metric"),
        ("scalar", 'monitor = "mae"', "y/mae"),
    ],
)
def test_options_that_do_not_fit_the_output(kind, options, message):
    with pytest.raises(GdlError, match=message):
        analyse_text(SPEC.format(kind, f"train {{ {options} }}"))
