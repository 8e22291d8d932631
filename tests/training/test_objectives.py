import math

import pytest
import torch

from gdldsl.blueprint.settings import TrainOptions
from gdldsl.compiler import analyse_text
from gdldsl.data.fields import output_fields
from gdldsl.training.batch import Owners
from gdldsl.training.evaluation import EpochChoice
from gdldsl.training.metrics import class_metrics, class_sums, number_metrics, number_sums
from gdldsl.training.objectives import Classification, Regression
from gdldsl.training.schedule import WITH_DERIVATIVES, Schedule


def output(declaration):
    (field,) = output_fields(
        analyse_text(f"""model M {{
          domain legs = labels(3)
          domain board = grid(3, 3)
          input x: scalar on legs, board
          output y: {declaration}
        }}""")
    )
    return field


def metrics(objective, values, target):
    """From batches of one row, as a batch must make no difference."""
    field, rows = objective.output, zip(values.split(1), target.split(1), strict=True)
    if field.classes:
        return class_metrics(field, [class_sums(field, *row) for row in rows], False)
    owners = Owners(torch.tensor([0]), 1)
    return number_metrics(field, [number_sums(field, *row, owners) for row in rows], False)


def test_classes_stand_after_labels_and_channels_and_before_the_grid():
    # Every axis has size 3, so a wrong axis gives no error of shape.
    objective = Classification(output("category(3)[3] on legs, board"))
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(3, 3, 3, 3, 3, 3, generator=generator)
    target = torch.randint(-1, 3, (3, 3, 3, 3, 3), generator=generator)
    losses, hits = [], []
    for sample, leg, channel, i, j in (target >= 0).nonzero().tolist():
        scores, label = logits[sample, leg, channel, :, i, j], target[sample, leg, channel, i, j]
        losses.append(math.log(sum(map(math.exp, scores))) - scores[label].item())
        hits.append(int(scores.argmax() == label))
    assert objective.total(logits, target).item() == pytest.approx(sum(losses))
    assert metrics(objective, logits, target)["accuracy"] == pytest.approx(sum(hits) / len(hits))


def test_iou_is_the_mean_over_the_classes_that_occur():
    target = torch.tensor([[0, 0, 0, 0, 1, 1, -1, -1, -1], [0, 0, 0, 0, 0, 0, 0, 0, 1]])
    chosen = torch.tensor([[0, 0, 0, 1, 1, 0, 2, 2, 2], [0, 0, 0, 0, 0, 0, 0, 0, 1]])
    logits = torch.eye(3)[chosen].mT.unflatten(2, (3, 3))
    found = metrics(Classification(output("category(3) on board")), logits, target.view(2, 3, 3))
    assert [found["accuracy"], found["iou"]] == pytest.approx([13 / 15, (11 / 13 + 2 / 4) / 2])


def test_auc_counts_ordered_pairs_and_half_of_ties():
    objective = Classification(output("category(2)"))
    margins = torch.tensor([0.1, 0.4, 0.4, 0.8, -9.0])
    logits = torch.stack([torch.zeros(5), margins], 1)
    assert metrics(objective, logits, torch.tensor([0, 0, 1, 1, -1]))["auc"] == 3.5 / 4
    assert "auc" not in metrics(objective, logits, torch.ones(5, dtype=torch.int64))


def test_masked_classes_cost_nothing():
    objective = Classification(output("category(3)"))
    logits, target = torch.tensor([[0, torch.finfo().min, 0]]), torch.tensor([2])
    assert objective.total(logits, target).item() == pytest.approx(math.log(2))
    assert objective.errors(logits, target).tolist() == [0.5]


def test_missing_numbers_leave_loss_gradient_and_metrics():
    objective = Regression(output("scalar[2]"), unit=torch.tensor([[1.0], [100.0]]))
    values = torch.zeros(2, 2, requires_grad=True)
    target = torch.tensor([[3.0, torch.nan], [torch.nan, 400.0]])
    loss = objective.total(values, target) / objective.known(target).sum()
    loss.backward()
    assert loss.item() == (9 + 16) / 2
    assert values.grad.flatten().tolist() == pytest.approx([-3, 0, 0, -0.04])
    found = metrics(objective, values, target)
    assert [found["mae"], found["rmse"]] == pytest.approx([201.5, math.sqrt((9 + 160_000) / 2)])
    assert objective.total(values, torch.full((2, 2), torch.nan)).item() == 0


@pytest.mark.parametrize(("copies", "epoch"), [(1, 3), (1000, 2)])
def test_a_later_epoch_wins_unless_it_is_measurably_worse(copies, epoch):
    choice, model = EpochChoice(), torch.nn.Linear(1, 1)
    history = [[1, 1, 1, 1], [0.2, 0.2, 0.2, 0.2], [0.6, 0, 0.3, 0], [0.9, 0.8, 0.9, 0.8]]
    for number, errors in enumerate(history, 1):
        torch.nn.init.constant_(model.bias, number)
        choice.offer(number, model, {"y": torch.tensor(errors * copies, dtype=torch.float64)})
    assert choice.epoch == choice.weights["bias"].item() == epoch


@pytest.mark.parametrize(("falls_linearly", "late"), [(False, 0.146), (True, 0.25)])
def test_the_rate_rises_then_falls_and_is_never_zero(falls_linearly, late):
    schedule = Schedule(epochs=10, batch_size=1, steps_per_epoch=20, falls_linearly=falls_linearly)
    rates = [schedule.rate(step) for step in range(200)]
    peak = rates.index(1)
    assert rates[:peak] == sorted(rates[:peak]) and 0 < peak < 20
    assert rates[peak:] == sorted(rates[peak:], reverse=True)
    assert rates[152] == pytest.approx(late, abs=0.002) and 0 < rates[-1] < 0.01
    assert Schedule(epochs=1, batch_size=1, steps_per_epoch=1).rate(0) == 1


def test_the_plan_follows_the_size_of_the_data_unless_told():
    assert Schedule.plan(TrainOptions(), 1, 10**6).steps >= 200
    assert Schedule.plan(TrainOptions(), 50, 10**6).batch_size == 1
    assert Schedule.plan(TrainOptions(), 10**5, 5).steps < 50_000
    told = Schedule.plan(TrainOptions(epochs=3, batch_size=7), 50, 10**6)
    assert (told.epochs, told.batch_size, told.steps_per_epoch) == (3, 7, 8)
    assert told.elements_at_once // 10**6 == 7


def test_small_molecules_share_a_step_while_epochs_stay_long():
    def plan(samples, atoms, **options):
        sizes = samples, 65 * atoms, 1, 3 * atoms
        return Schedule.plan(TrainOptions(**options), *sizes, WITH_DERIVATIVES)

    sizes = [plan(*each).batch_size for each in [(1000, 10), (1000, 100), (400, 10), (100, 10)]]
    assert sizes == [16, 4, 8, 4]
    assert [plan(1000, 10, epochs=n).soap.momentum for n in (1, 100)] == [0.95, 0.98]


def test_large_images_with_one_label_share_a_step_but_not_the_memory():
    classified = Schedule.plan(TrainOptions(), 1000, 512**2, targets=1)
    assert classified.batch_size == 16
    assert classified.elements_at_once < 2 * 512**2
    assert Schedule.plan(TrainOptions(), 1000, 512**2, targets=512**2).batch_size == 1
