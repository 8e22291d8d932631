from contextlib import nullcontext

import torch
from torch.utils.flop_counter import FlopCounterMode

from gdldsl.blueprint.names import attribute
from gdldsl.compiler import compile_text
from gdldsl.explain.built import Built
from gdldsl.explain.explanation import explain
from gdldsl.explain.sizes import stated_sizes
from tests.support import SPECS, spec


def example(name):
    return (SPECS / f"{name}.gdl").read_text()


def explained(text, *sizes, weights=None):
    """Of a whole spec, or of the body of one."""
    built = Built(compile_text(text if "model " in text else spec(text)), weights)
    return built, explain(built, stated_sizes(built.blueprint, sizes))


def stages(text, *sizes):
    return {stage.name: stage for stage in explained(text, *sizes)[1].stages}


def torch_counts(built, arguments, plain=False):
    """The multiply-adds of each stage's module as torch counts them, and of the whole call."""

    def in_place(_, left, right, **__):
        return 2 * left[0] * left[1] * right[1]

    counter = FlopCounterMode(display=False, custom_mapping={torch.ops.aten.addmm_: in_place})
    # Its own hooks on modules cannot run beside a model that takes derivatives.
    counter.mod_tracker = type("Tracker", (nullcontext,), {"parents": {"Global"}})()
    model, counts = built.instance(), {}
    for name in built.modules():

        def note(*_, name=name):
            counts[name] = counter.get_total_flops() // 2 - counts.get(name, 0)

        getattr(model, attribute(name)).register_forward_pre_hook(note)
        getattr(model, attribute(name)).register_forward_hook(note)
    formulas = torch.autograd.forward_ad.dual_level() if plain else nullcontext()
    with torch.no_grad(), formulas, counter:
        model(**arguments)
    return counts, counter.get_total_flops() // 2
