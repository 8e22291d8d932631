import numpy as np
import pytest
import torch

import gdldsl
from gdldsl.runtime.geometry.search import within_radius
from gdldsl.runtime.segments import Segments
from tests.faults.support import train
from tests.kernels.support import linked
from tests.training.test_isolated import SPEC, alone, calibrated, dimers

WITHOUT_FORCES = SPEC.replace("output forces", "# output forces")
KEY = "h.surroundings.fitted"


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stretched(frames, factor):
    for atoms in frames:
        atoms.positions *= factor
        atoms.calc.atoms = atoms.copy()
    return frames


@pytest.mark.parametrize("factor", [1, 2])
def test_it_is_the_usual_distance_to_the_nearest_neighbour(factor):
    model = calibrated(stretched(dimers(), factor) + 3 * alone())[0]
    assert model.h.surroundings.spacing == pytest.approx(1.2 * factor, rel=0.07)


def test_a_model_without_forces_has_none():
    assert KEY not in calibrated(dimers(), WITHOUT_FORCES)[0].state_dict()


def test_weights_bring_their_own_or_none():
    model, fresh = calibrated(dimers())[0], gdldsl.load(SPEC)().double()
    at = torch.tensor([[0, 0, 0], [1.9, 0, 0]], dtype=torch.float64)
    given = torch.tensor([0, 1]), at, at.new_zeros(1, 3, 3)
    before, weights = fresh(*given), {k: x.clone() for k, x in fresh.state_dict().items()}
    fresh.load_state_dict(model.state_dict())
    torch.testing.assert_close(fresh(*given), model(*given), rtol=0, atol=0)
    model.load_state_dict(weights)
    torch.testing.assert_close(model(*given), before, rtol=0, atol=0)


@pytest.mark.parametrize("spec", [SPEC, WITHOUT_FORCES], ids=["fitted", "none"])
def test_fine_tuning_keeps_that_of_the_first_run(spec):
    first = train(spec, dimers())
    tuned = train(SPEC, stretched(dimers(), 2), "tuned", init=first.folder, freeze="h")
    assert tuned.model.h.surroundings.spacing == first.model.h.surroundings.spacing < 2


@pytest.mark.parametrize("kernels", [False, True])
def test_a_neighbour_at_twice_the_spacing_weighs_as_documented(kernels):
    embed = linked("EdgeEmbedder", kernels=kernels).EdgeEmbedder(4.0)
    embed.load_state_dict({"fitted": torch.tensor(1.25)})
    points = torch.tensor([[0, 0], [1.5, 2]], dtype=torch.float64, requires_grad=True)

    def weight(points):
        near = within_radius("at", points, Segments(torch.zeros(2, dtype=torch.int64), 1), 4.0)
        return embed(near).harmonics[0].max()

    own = (1 - (2.5 / 4) ** 6) ** 3 * (8 / 17) ** 2
    assert weight(points).item() == pytest.approx(own / np.sqrt(1 + own), rel=1e-12)
    assert torch.autograd.gradgradcheck(weight, points)
