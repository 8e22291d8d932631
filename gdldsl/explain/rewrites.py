"""The rewrites that the compiler applied to a stage, as the plan's own code shows them."""

import re

from torch import nn

from gdldsl.explain.built import Built

# The code that gives a rewrite away, and what it means.
REWRITES = {
    r"(mlp|attention)_messages\(": (
        "Linear maps moved off the edges: an edge network's first map runs on the nodes, and its "
        "last after the aggregate. On a CPU, the messages of a large graph are made in chunks that "
        "fit the cache, and again in the backward pass."
    ),
    r'mlp_messages\((?!.*"max")': "While all edges fit one chunk, their slopes are kept instead.",
    r"max_neighbours\(": "On a CPU, a large graph's maxima are taken a chunk of edges at a time.",
    r"mapped_edges\(": "The map of the edges' fields is fused into the kernel, and never stored.",
    r"(sum|mean|balanced)_neighbours\(": (
        "Linear messages became one sparse product, with the weights applied on the nodes."
    ),
    r"PolynomialFilter\(": "A polynomial is Clenshaw's recurrence: one sparse product a degree.",
    r"RationalFilter\(": "All poles of a filter are solved together, by sparse products alone.",
    r"through_thirds\(": "The sum over third elements is a matrix product, so no triple is stored.",
    r"Interaction\(": (
        "Neighbours are summed before the couplings, which so run once a point and not once a pair."
    ),
    r"Product\(": "All couplings of a product are one matrix product.",
    r"\w*all_\w+_messages\w* = segment_\w+\(": (
        "The whole set is aggregated once and sent back, instead of a message for each pair."
    ),
    r"nn\.Embedding\(": "A category is looked up in a table, instead of multiplied as indicators.",
    r"residual=True": "The residual is folded into the centre of the kernel.",
    r"convolve_together\(": "The convolutions of several operands became one.",
    r"dilation=": "Windows are dilated, since subsampling would break the declared shifts.",
    r"\w*narrow(_\d+)? = (Dense|EquivariantLinear)\(": (
        "The map across the labels goes through fewer channels, to keep it affordable."
    ),
    r"residual_update\(": (
        "A node's maps, norm, activation and residual are fused. On a large graph they run in "
        "blocks that fit the cache, and the activation is recomputed in the backward pass."
    ),
    r"plus_mapped\(": "Maps accumulate into one sum, which spares a pass over it.",
    r"self\.\w+\(by_component\(": (
        "A map of irreducible features treats all components alike (Schur's lemma), so it is one "
        "small matrix."
    ),
    r"within_cap\(": "Each step is scaled down to its share of the cap, by a bound on its norm.",
    r"Copies\(": "It runs once for each element of the group, as one batch, and is averaged.",
}

# Rewrites that a layer chooses from its own shapes, by the attribute that says so.
CHOSEN = {
    "suits_tiles": (
        "In training on a CPU, large batches are convolved by Winograd's tiles, with a quarter of "
        "the multiplications."
    ),
    "expands": (
        "In evaluation without gradients on a CPU, the expanded weights are kept until a parameter "
        "changes."
    ),
}


def rewrites_of(built: Built, stage: nn.Module) -> tuple[str, ...]:
    lines = []
    for planned in dict.fromkeys(planned for _, planned in built.planned(stage)):
        steps = (step for paragraph in planned.paragraphs for step in paragraph)
        lines += [f"{b.name} = {b.code}" for b in (*planned.members, *steps)] + [planned.result]
    text = "\n".join(lines)
    used = set(re.findall(r"\w+", text))
    text = "\n".join([text, *(each.code for each in built.plan.constants if each.name in used)])
    found = [words for code, words in REWRITES.items() if re.search(rf"(?<![\w.]){code}", text)]
    chosen = (name for name in CHOSEN if any(vars(part).get(name) for part in stage.modules()))
    return (*found, *map(CHOSEN.__getitem__, chosen))
