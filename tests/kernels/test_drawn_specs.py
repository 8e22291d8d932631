"""Drawn specs give the same results with the kernels and without."""

import random
from contextlib import suppress

import torch

from gdldsl import GdlError
from gdldsl.compiler import compile_text
from tests.kernels.drawn_specs import assert_kernels_change_nothing, is_cheap
from tests.spec_drawing import wild_spec


def test_the_kernels_change_nothing():
    torch.manual_seed(0)
    generated, seeds = 0, iter(range(1000))
    while generated < 5:
        with suppress(GdlError):
            compiled = compile_text(wild_spec(random.Random(next(seeds))))
            taken = assert_kernels_change_nothing(compiled) if is_cheap(compiled) else []
            generated += any(path.by == "generated" for path in taken)
