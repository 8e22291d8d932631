"""When a module's formulas are replaced by kernels, and when it runs as it is written."""

import ast
import copy
import inspect
import pickle
import pkgutil

import pytest
import torch

from gdldsl.codegen.linker import parsed, runtime_texts
from gdldsl.compiler import compile_text
from gdldsl.kernels import KERNELS, paths
from tests.kernels.support import class_of
from tests.support import spec

SUMS = """domain n = set()  domain e = edges(n)  input {0}: scalar on n
    output y: scalar on n = local({0}, within=along(e), message="linear", depth=1, width=4)"""
INPUTS = torch.ones(5), torch.tensor([[0, 1, 2], [1, 2, 4]])


@pytest.mark.parametrize(
    ("field", "version", "kernels", "calls"),
    [("x", 2, True, 1), ("sum_neighbours", 2, True, 1), ("x", 2, False, 0), ("x", 0, True, 0)],
    ids=["by itself", "renamed", "turned off", "another version"],
)
def test_a_module_uses_the_kernels_of_its_version(field, version, kernels, calls):
    code = compile_text(spec(SUMS.format(field))).code.replace("version=2", f"version={version}")
    with paths.recorded() as taken:
        class_of(code, "M", kernels)()(*INPUTS)
    assert taken.count(paths.Path("the sum of neighbours", "generated")) == calls


def test_a_model_that_has_used_kernels_is_copied_without_them():
    model = class_of(compile_text(spec(SUMS.format("x"))).code, "M", True)()
    expected, pickled = model(*INPUTS), pickle.dumps(model)
    assert b"gdldsl" not in pickled
    for twin in (pickle.loads(pickled), copy.deepcopy(model)):
        assert torch.equal(twin(*INPUTS), expected)


def tuned_formulas():
    for source in map(parsed, runtime_texts()):
        for name, node in source.definitions.items():
            members = node.body if isinstance(node, ast.ClassDef) else [node]
            for member in members:
                if "tuned" in map(ast.unparse, getattr(member, "decorator_list", [])):
                    yield name if member is node else f"{name}.{member.name}", member


def test_each_tuned_formula_has_one_kernel_that_takes_its_options():
    formulas = list(tuned_formulas())
    assert sorted(name.lstrip("_") for name, _ in formulas) == sorted(KERNELS)
    for name, formula in formulas:
        kernel = pkgutil.resolve_name(f"gdldsl.kernels.{KERNELS[name.lstrip('_')]}")
        names = [each.arg for each in formula.args.args]
        required = len(names) - len(formula.args.defaults)
        inspect.signature(kernel).bind(None, *names[:required], **dict.fromkeys(names[required:]))
