import pytest
import torch
from torch import nn

import gdldsl
from tests.support import SPECS, randn, spec


def test_a_cnn_is_averaged_over_the_turns_and_mirrors_of_any_size():
    network = nn.Conv2d(3, 4, 3, padding=1).double()
    with pytest.warns(UserWarning, match="shifts of `pixels` are not averaged"):
        model = gdldsl.symmetrize(network, SPECS / "segment.gdl")
    for shape in [(5, 5), (4, 7), (5, 5)]:
        x = randn(2, 3, *shape)

        def turned(x):
            return sum(network(x.rot90(k, (2, 3))).rot90(-k, (2, 3)) for k in range(4))

        torch.testing.assert_close(model(x), (turned(x) + turned(x.flip(3)).flip(3)) / 8)


def test_vectors_and_cells_as_classes_turn_with_the_grid(tmp_path):
    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.convolve = nn.Conv2d(3, 3, 3, padding=1)

        def forward(self, wind, goal):
            marks = nn.functional.one_hot(goal, wind[0, 0].numel()).view_as(wind[:, :1])
            y = self.convolve(torch.cat([wind, marks], 1)).tanh()
            return y[:, :2], torch.cat([y[:, 2].flatten(1), y[:, :1, 0, 0]], 1)

    path = tmp_path / "m.gdl"
    path.write_text(
        spec(
            "domain G = grid(dims=2)  symmetry rotate(G)  "
            "input wind: vector(G) on G  input goal: category(G)  "
            'output push: vector(G) on G  output move: category(G, extra=["pass"])'
        )
    )
    gdldsl.assert_symmetric(gdldsl.symmetrize(Network(), path), path)
    with pytest.raises(AssertionError):
        gdldsl.assert_symmetric(Network(), path)


def test_an_approximate_turn_is_refused():
    with pytest.raises(gdldsl.GdlError, match="approximate turn"):
        gdldsl.symmetrize(nn.Identity(), SPECS / "turned_digits.gdl")
