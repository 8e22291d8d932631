import numpy as np
import pytest

from gdldsl import GdlError
from gdldsl.check.orbits.splitter import split_data
from gdldsl.training.streaming import training_feed
from tests.series.support import ONE, everything, read, saved, split, text_spec
from tests.support import CPU

RANDOM = np.random.default_rng(0)
COUNTING = text_spec("scalar", 8).replace('text("a.txt")', '"u"')


def values(subset, name="next"):
    found = everything(subset)
    return np.concatenate([x.ravel() for key, x in found.items() if key.startswith(name)])


@pytest.mark.parametrize("options", ["", "train { rollout = 3 }"])
@pytest.mark.parametrize("folds", [None, 3])
def test_nothing_that_a_role_holds_is_a_target_of_a_later_one(tmp_path, options, folds):
    made = split(saved(tmp_path, u=np.arange(200)), ONE + options, folds=folds)
    for fold in made:
        for earlier, later in ((fold.train, fold.valid), (fold.valid, fold.test)):
            assert values(earlier, "").max() + 1 == values(later).min()
    tested = np.unique(values(made[-1].test))
    assert tested.tolist() == list(range(151 if folds else 160, 200))


def test_cells_alongside_the_inputs_are_scored_once_and_trained_at_any_place(tmp_path):
    (fold,) = split(saved(tmp_path, u=np.arange(205)), COUNTING)
    tested = values(fold.test)
    assert tested[~np.isnan(tested)].tolist() == list(range(164, 205))
    feed, random = training_feed(fold.train, CPU, None), np.random.default_rng(0)
    epochs = [feed.load(feed.shuffled(random, 4)).targets["next"] for _ in range(30)]
    assert {len(each) for each in epochs} == {19} and np.max(epochs) == 147
    assert len(np.unique(np.concatenate(epochs)[:, 0] % 8)) == 8


def test_trajectories_stay_whole_and_with_their_copies(tmp_path):
    u = np.arange(10)[:, None] + RANDOM.uniform(0.1, 0.9, (10, 8))
    (fold,) = split(saved(tmp_path, u=np.vstack([u, -u])), ONE)
    owners = [set(np.abs(values(subset, "")).astype(int)) for subset in fold.roles.values()]
    assert list(map(len, owners)) == [7, 1, 2] and len(set().union(*owners)) == 10


def test_an_order_of_the_moments_splits_all_trajectories_in_time(tmp_path):
    path = saved(tmp_path, u=np.arange(50) + np.arange(6)[:, None] / 10, day=np.arange(50))
    (fold,) = split(path, ONE + 'train { order_by = "day" }')
    assert values(fold.test).min() == 40 and len(values(fold.test)) == 6 * 9 * 2


def test_masks_state_the_roles_of_trajectories(tmp_path):
    u = np.arange(6)[:, None] + RANDOM.random((6, 8))
    (fold,) = split(saved(tmp_path, u=u, test_mask=np.arange(6) == 2), ONE)
    assert set(values(fold.test).astype(int)) == {2} and 2 not in values(fold.train).astype(int)


def test_a_label_of_each_trajectory_is_learned_from_windows_of_others(tmp_path):
    path = saved(tmp_path, u=RANDOM.random((10, 6)), next=np.arange(20).reshape(10, 2))
    (fold,) = split(path, ONE.replace('next = frames("u", [1, 2])', ""))
    assert len(values(fold.test)) == 2 * 4 * 2
    assert set(values(fold.test)).isdisjoint(values(fold.train))


def test_a_test_file_that_overlaps_training_is_scored_without_that_too(tmp_path):
    u = RANDOM.normal(size=150)
    data, test = (read(saved(tmp_path, u=each), ONE) for each in (u[:101], u[70:]))
    (fold,), _ = split_data(data, test=test)
    assert set(values(fold.unseen)) == set(u[101:].astype("f"))


@pytest.mark.parametrize(
    ("body", "length", "cause"),
    [
        (
            ONE,
            8,
            "has 8 moments, too few for training, validation and test, since a sample takes 5",
        ),
        (ONE.replace('next = frames("u", [1, 2])', ""), 50, "`next` does not change in time"),
    ],
    ids=["short", "steady"],
)
def test_a_series_that_cannot_be_split_says_why(tmp_path, body, length, cause):
    with pytest.raises(GdlError, match=cause):
        split(saved(tmp_path, u=np.arange(length), next=np.ones((1, 2))), body)


@pytest.mark.parametrize(
    ("kind", "classes"),
    [
        ("category(4)", (" ", "A", "a", "<other>")),
        ("category(3, other=true)", ("a", "A", "<other>")),
    ],
)
def test_a_texts_classes_come_from_its_training_span(tmp_path, kind, classes):
    (tmp_path / "a.txt").write_text("aAa aA" * 12 + "z" * 28)
    (fold,) = split(tmp_path, text_spec(kind))
    assert fold.train.dataset.record.classes == {"seen": classes, "next": classes}
    assert set(values(fold.test)) == {len(classes) - 1} and not fold.train.dataset.notes


def test_a_text_with_more_characters_than_classes_is_refused(tmp_path):
    (tmp_path / "a.txt").write_text("abcde" * 20)
    with pytest.raises(GdlError, match=r"(?s)5 different characters.*category\(5\)"):
        read(tmp_path, text_spec())
