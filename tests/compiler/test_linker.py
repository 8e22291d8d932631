"""The linker copies what is reached, and no more, under any names."""

import ast
from collections import Counter

import pytest
import torch

from gdldsl.codegen.linker import import_lines, link, parsed, runtime_texts


def run(*arguments, **options):
    definitions, imports = link(*arguments, **options)
    namespace = {"__name__": "linked"}
    exec("\n\n".join([import_lines(imports), *definitions.values()]), namespace)
    return namespace


def test_a_name_means_one_thing_in_the_whole_runtime():
    """Even with the `_` that a helper gets where the spec has its name."""
    sources = list(map(parsed, runtime_texts()))
    imports = {item for source in sources for item in source.imports.items()}
    names = [name for source in sources for name in source.definitions] + [n for n, _ in imports]
    assert [name for name, n in Counter(n.lstrip("_") for n in names).items() if n > 1] == []


def test_no_argument_hides_a_global_name():
    """A renamed helper would take its uses along."""
    for source in map(parsed, runtime_texts()):
        nodes = (node for each in source.definitions.values() for node in ast.walk(each))
        arguments = {node.arg for node in nodes if isinstance(node, ast.arg)}
        assert not arguments & {*source.definitions, *source.imports, *source.borrowed}


def test_only_what_is_reached_is_copied():
    definitions, imports = link(["gather", "range"])
    assert set(definitions) == {"Segments", "_selected", "gather"}
    assert set(imports) == {"NamedTuple", "Tensor", "torch"}


@pytest.mark.parametrize(
    ("attributes", "kept"),
    [([], []), (["reversed"], ["reversed"]), (None, ["coarsened", "reversed"])],
)
def test_a_method_is_copied_if_something_names_it(attributes, kept):
    graph = run(["Graph"], attributes)["Graph"]
    assert sorted(name for name in vars(graph) if not name.startswith("__")) == kept


def test_helpers_and_imports_are_renamed_where_they_are_used():
    taken = "torch", "Tensor", "Graph", "gather", "sum_neighbours", "source", "index_select"
    names = run(["sum_neighbours"], renamed={name: f"_{name}" for name in taken})
    assert not names.keys() & taken
    graph = names["_Graph"](torch.tensor([[0, 1], [1, 1]]), 2, 2).reversed()
    assert names["_sum_neighbours"](torch.tensor([1.0, 5.0]), graph).tolist() == [5.0, 5.0]
