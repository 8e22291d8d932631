"""Which path each stage takes on this machine, as the kernels report it while the model runs."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from gdldsl.blueprint.derivatives import Derivative
from gdldsl.blueprint.model import Stage
from gdldsl.check.isolation import seeded
from gdldsl.explain import samples
from gdldsl.explain.built import Built
from gdldsl.explain.sizes import NEIGHBOURS, Sizes, stated_sizes
from gdldsl.kernels import paths


@dataclass(frozen=True)
class Path:
    """All of `work` runs `by` `generated` kernels, by `torch` kernels or by the `plain` formula."""

    by: str
    work: tuple[str, ...]
    reason: str


@dataclass(frozen=True)
class Paths:
    """Those of each stage, and those `outside` of all. Without a `sample`, nothing was run."""

    sample: Sizes | None = None
    stages: Mapping[str, tuple[Path, ...]] = field(default_factory=dict)
    outside: tuple[Path, ...] = ()


def paths_of(built: Built) -> Paths:
    """For one call on an ordinary sample, or on the least one where that would take long."""
    sizes = stated_sizes(built.blueprint), samples.least(built.blueprint)
    sample = next((each for each in sizes if _is_affordable(built, each)), None)
    if sample is None:
        return Paths()
    with seeded(0):
        arguments = samples.draw(built.blueprint, sample)
        built.model(**arguments)  # builds the kernels
        whole = _path_of_whole(built, arguments)
        if whole and whole[0].by == "generated":
            shared = (Path("generated", (), "one kernel computes the whole model"),)
            return Paths(sample, {stage.name: shared for stage in built.stages}, _merged(whole))
        within = _by_stage(built, arguments)
    stages = {each.name: _merged(within[each.name]) or _unrecorded(each) for each in built.stages}
    return Paths(sample, stages, _merged(whole or within[None]))


def _is_affordable(built: Built, sizes: Sizes) -> bool:
    if NEIGHBOURS in sizes.rows:  # the drawn points are all near each other
        points = max(sizes.of(name) for name in built.blueprint.sets)
        sizes = replace(sizes, rows={**sizes.rows, NEIGHBOURS: points**2})
    return samples.work_of(built, sizes) <= samples.MOST_WORK


def _path_of_whole(built: Built, arguments: dict[str, Any]) -> list[paths.Path]:
    """That of a model which may be one kernel. The hooks of `_by_stage` would change it."""
    if not built.lowered.model.is_rowwise:
        return []
    with paths.recorded() as record:
        built.model(**arguments)
    return record[:1]


def _by_stage(built: Built, arguments: dict[str, Any]) -> Mapping[str | None, list[paths.Path]]:
    found = defaultdict[str | None, list[paths.Path]](list)
    with paths.recorded() as record, ExitStack() as hooks:

        def credit(name: str | None, *_: object) -> None:
            found[name] += record
            record.clear()

        for name, module in built.modules.items():
            hooks.enter_context(module.register_forward_pre_hook(partial(credit, None)))
            hooks.enter_context(module.register_forward_hook(partial(credit, name)))
        built.model(**arguments)
        credit(None)
    return found


def _unrecorded(stage: Stage) -> tuple[Path, ...]:
    """For a stage in which no kernel was asked. A derivative runs back along the others' paths."""
    if isinstance(stage.operation, Derivative):
        return ()
    is_off = os.environ.get("GDLC_KERNELS") == "0"
    reason = "GDLC_KERNELS is 0" if is_off else "no kernel stands for its operations"
    return (Path("plain", (), reason),)


def _merged(record: Iterable[paths.Path]) -> tuple[Path, ...]:
    works = defaultdict[tuple[str, str], dict[str, None]](dict)
    for work, by, reason in record:
        works[by, reason][work] = None
    return tuple(Path(by, tuple(work), reason) for (by, reason), work in works.items())
