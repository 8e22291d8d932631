"""Which metrics an output has."""

from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.parts import Domains, Site, Typed

RISING = frozenset(["accuracy", "iou", "auc", "average_precision", "f1", "r2"])
"""Those of which more is better."""


def metric_names(domains: Domains, site: Site, typed: Typed) -> list[str]:
    """All that it can have. Data may leave one undefined, as a single class does `auc`."""
    kind = typed.type
    if not isinstance(kind, Category):
        return ["mae", "rmse", "r2", "relative", "loss"]
    names = ["accuracy", "iou"] if domains.grid_of(site) else ["accuracy"]
    if not domains.is_any_size(kind.domain):
        names += ["auc", "average_precision", "f1"] if len(domains.classes(kind)) == 2 else ["f1"]
    return [*names, "loss"]
