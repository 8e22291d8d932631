import math

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from scipy.special import rel_entr
from scipy.stats import binom

from gdldsl.studies.ablation import bound
from gdldsl.studies.ablation.gap import symmetrization_gap
from gdldsl.studies.ablation.inequalities import BETAS, catoni, upper_mean
from gdldsl.studies.ablation.moves import Moves
from gdldsl.studies.ablation.splitting import subset
from gdldsl.training.feed import Feed
from tests.check.orbits.support import dataset

CPU = torch.device("cpu")
PAIR = "domain d = labels(2) symmetry permute(d) input x: scalar on d output y: category(2)"


@pytest.mark.parametrize(("risk", "kl", "count"), [(0.05, 10, 1000), (0.3, 100, 5000), (0, 0, 50)])
def test_catonis_bound_is_the_kl_inversion_at_the_best_beta(risk, kl, count):
    budget = (kl + math.log(len(BETAS) / 0.05)) / count
    exact = brentq(
        lambda p: rel_entr(risk, p) + rel_entr(1 - risk, 1 - p) - budget, risk + 1e-9, 0.999
    )
    assert exact - 1e-9 <= catoni(risk, kl, count, 0.05)[0] < exact + 0.002


@pytest.mark.parametrize("mean", [0.02, 0.3, 0.9])
def test_the_draws_seldom_understate_their_mean(mean):
    uppers = np.array([upper_mean(1.0 * (np.arange(100) < k), 0.05) for k in range(101)])
    assert binom.pmf(np.arange(101), 100, mean)[uppers < mean].sum() <= 0.05
    assert uppers[round(100 * mean)] < mean + 0.15


class Line(torch.nn.Module):
    def __init__(self, *weights):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(weights))

    def forward(self, x):
        return torch.stack([-x @ self.weight, x @ self.weight], 1)


def feeds(folder, label):
    x = np.random.default_rng(0).normal(size=(1200, 2))
    data = dataset(folder, PAIR, x=x, y=label(x).astype(int))
    return [Feed(subset(data, part), CPU) for part in np.split(np.arange(1200), [200])]


def test_the_bound_lies_above_the_true_error_of_its_posterior(tmp_path):
    torch.manual_seed(0)
    gaussian = bound.Gaussian(Line(2.0, 1.0))
    found = bound.certify(
        gaussian, *feeds(tmp_path, lambda x: x.sum(1) > 0), np.random.default_rng(0)
    )
    angles = []
    for _ in range(2000):
        gaussian.draw()
        angles.append(abs(math.atan2(*gaussian.model.weight.tolist()) - math.pi / 4))
    true = np.mean(angles) / math.pi  # of a line through a round Gaussian
    assert true < found.error < true + 0.08 and not found.is_vacuous
    assert found.kl > 0 and true < (math.atan(2) - math.pi / 4) / math.pi  # better than the prior


def test_random_labels_get_a_vacuous_bound(tmp_path):
    torch.manual_seed(0)
    noise = feeds(tmp_path, lambda x: np.arange(len(x)) % 2)
    assert bound.certify(
        bound.Gaussian(Line(1.0, 1.0)), *noise, np.random.default_rng(0)
    ).is_vacuous


def test_the_gap_of_a_linear_model_is_the_kl_of_its_asymmetric_part(tmp_path):
    _, feed = feeds(tmp_path, lambda x: x.sum(1) > 0)
    gaussian = bound.Gaussian(Line(1.0, 1.0))
    for step, gap in (([3.0, 3.0], 0), ([5.0, 1.0], 4), ([3.0, -3.0], 9)):
        gaussian.step = torch.tensor(step)
        found = symmetrization_gap(
            gaussian, feed, Moves(feed.dataset, {}), np.random.default_rng(0)
        )
        assert found == pytest.approx(gap, abs=1e-3)
