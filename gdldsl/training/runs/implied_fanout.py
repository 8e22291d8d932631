"""On one big graph, `batch_size` counts targets even where no `fanout` is given."""

from collections.abc import Sequence
from dataclasses import replace

from gdldsl.data.shards import Shards
from gdldsl.data.splits.folds import Fold, with_datasets
from gdldsl.diagnostics import Refusal
from gdldsl.training.runs.program import ModelSource

UNTRACEABLE = "with a `fanout`, each layer gets a graph of its own, which `--compile` cannot trace"
UNUSED = "`batch_size` is not used, and each step takes all targets, since {}"


def with_implied_fanout(
    program: ModelSource, folds: Sequence[Fold], *, compile: bool
) -> tuple[ModelSource, list[Fold], list[str]]:
    """The same with `fanout = "all"`, if a batch is a part of one sample's targets; and notes."""
    blueprint, train = program.blueprint, folds[0].train
    options, data = blueprint.train, train.dataset
    is_one = data.num_samples == 1 and not isinstance(data, Shards) and not blueprint.queries
    if options.fanout or not is_one or (options.batch_size or train.size()) >= train.size():
        return program, list(folds), []
    if compile:
        return program, list(folds), [UNUSED.format(UNTRACEABLE)]
    blueprint = blueprint.model_copy(update={"train": options.model_copy(update={"fanout": "all"})})
    try:
        program = replace(ModelSource.of(blueprint), text=program.text)
    except Refusal as refusal:
        return program, list(folds), [UNUSED.format(refusal.message)]
    return program, with_datasets(folds, lambda data: replace(data, blueprint=blueprint)), []
