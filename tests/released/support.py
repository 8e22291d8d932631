"""What both the making and the testing of the fixtures need. It uses only the public API."""

import inspect
import json

import torch


def signature(model):
    """The names, kinds and defaults of the arguments of the class and of `forward`."""
    lines = []
    for function in (type(model).__init__, type(model).forward):
        arguments = inspect.signature(function).parameters.values()
        bare = inspect.Signature([each.replace(annotation=each.empty) for each in arguments])
        lines.append(f"{type(model).__name__}.{function.__name__}{bare}\n")
    return "".join(lines)


def blocks_of(build):
    """An affine map for each `external` block of a generated class."""
    sizes = getattr(build, "external_features", {})
    return {name: torch.nn.Linear(n, build.external_widths[name]) for name, n in sizes.items()}


def stored_blocks(folder):
    """Blocks of the sizes that a run's `blocks.json` lists."""
    path = folder / "blocks.json"
    sizes = json.loads(path.read_text()) if path.exists() else {}
    return {name: torch.nn.Linear(*size) for name, size in sizes.items()}


def data_of(path):
    """A Python data set for a JSON file of items, and otherwise the path."""
    if path.suffix != ".json":
        return path
    items = json.loads(path.read_text())
    return [{key: torch.tensor(values) for key, values in item.items()} for item in items]
