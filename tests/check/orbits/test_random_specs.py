"""On drawn specs, a sample and its image under the checker's own moves must be joined."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from gdldsl import GdlError
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Input
from gdldsl.check.orbits.check import check_data
from gdldsl.check.orbits.copies import sample_groups
from gdldsl.check.orbits.factors import Factors
from gdldsl.check.samples.batches import concatenate
from gdldsl.check.samples.draws import draw_few
from gdldsl.check.samples.generators import generators, random_product
from gdldsl.check.samples.periodic import Redescription
from gdldsl.compiler import analyse_text
from gdldsl.data.dataset import Dataset
from gdldsl.data.lexicon import Coded
from tests.check.orbits.support import find_orbits
from tests.spec_drawing import CONTINUOUS_PARTS, FINITE_PARTS, GRID_PARTS, wild_spec


def analysed(rng, parts):
    while True:
        try:
            blueprint = analyse_text(text := wild_spec(rng, parts))
        except GdlError:
            continue
        if blueprint.symmetries and blueprint.inputs and not Factors(blueprint).unsearched:
            grids = blueprint.any_size_grids.items()
            return text, blueprint.sized({name: [4] * grid.dimensions for name, grid in grids})


def with_images(blueprint, count):
    targets = tuple(Input(name=o.name, site=o.site, typed=o.typed) for o in blueprint.outputs)
    batch = draw_few(blueprint.model_copy(update={"inputs": blueprint.inputs + targets}), count)
    moves = [a for a in generators(batch) if not isinstance(a.steps[0], Redescription)]
    both = concatenate([batch, random_product(moves).on_batch(batch)])
    is_class = {f.name: isinstance(f.typed.type, Category) for f in batch.blueprint.inputs}
    arrays = {n: (x if is_class[n] else x.float()).numpy() for n, x in both.fields.items()}
    arrays |= {name: edges.numpy() for name, edges in both.edges.items()}
    parents = {name: owners.numpy() for name, owners in both.parents.items()}
    data = Dataset("drawn", blueprint, 2 * count, arrays, parents)
    worded = (field for field in (*data.inputs, *data.outputs) if field.has_other)
    coded = {f.name: Coded(list(map(str, f.classes)), arrays[f.name]) for f in worded}
    return replace(data, coded=coded)


@pytest.mark.parametrize("seed", range(1, 5))
@pytest.mark.parametrize(
    "parts", [FINITE_PARTS, GRID_PARTS, CONTINUOUS_PARTS], ids=["finite", "grid", "continuous"]
)
def test_images_share_an_orbit_and_raise_no_alarm(parts, seed):
    torch.manual_seed(seed)
    text, blueprint = analysed(random.Random(seed), parts)
    data = with_images(blueprint, 4)
    orbit_of = find_orbits(data).orbit_of
    assert np.array_equal(orbit_of[:4], orbit_of[4:]), text
    (groups,), _ = sample_groups([data])
    assert np.array_equal(groups[:4], groups[4:]), text
    report = check_data(data)
    if not any(finding.property == "label noise" for finding in report.findings):
        # Drawn samples may share an orbit by chance, and their drawn targets then disagree.
        assert report.passed or report.orbits < 4, text + report.render()
