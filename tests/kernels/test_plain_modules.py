"""A generated module is short, needs torch alone, and uses only its public names."""

import ast
import statistics
import subprocess
import sys

import pytest
import torch

from tests.released.test_released import MODELS, RELEASED, compiled_model, tensors
from tests.support import BUILT, ROOT

# Of named tuples and of `os`, although they start with an underscore.
DOCUMENTED = {"_asdict", "_exit", "_field_defaults", "_fields", "_make", "_replace"}

WITHOUT_GDLDSL = """
import importlib, sys
sys.modules["gdldsl"] = sys.modules["numpy"] = None
import torch

for name, (model, weights, inputs, expected) in torch.load("cases.pt").items():
    model = getattr(importlib.import_module(name), model)()
    model.load_state_dict(weights)
    found = model.double().eval()(**inputs)
    found = list(found) if isinstance(found, tuple) else [found]
    for x, y in zip(found, expected, strict=True):
        assert (x - y).abs().max() <= 1e-8 * y.abs().max(), name
    print(name)
"""


@pytest.fixture(scope="module")
def examples():
    """As they were released."""
    return {name: compiled_model(name) for name in BUILT if name in MODELS}


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in DOCUMENTED


def private_names(*codes):
    """The private attributes that `codes` read and never define, and torch's private imports."""
    read, defined = set(), set()
    for node in (node for code in codes for node in ast.walk(ast.parse(code))):
        match node:
            case ast.Attribute(ast.Name("torch"), "ops"):
                read.add("torch.ops")
            case ast.Attribute(attr=name, ctx=ast.Load()) if is_private(name):
                read.add(name)
            case ast.Attribute(attr=name) | ast.FunctionDef(name) | ast.Name(name, ast.Store()):
                defined |= {name} - {"ops"}
            case ast.Import(names):
                read |= {a.name for a in names if a.name.startswith("torch") and "._" in a.name}
            case ast.ImportFrom(str(module), names) if module.startswith("torch"):
                read |= {path for a in names if "._" in (path := f"{module}.{a.name}")}
    return read - defined


@pytest.mark.parametrize(
    ("code", "found"),
    [
        ("torch._C.x", "_C"),
        ("layer._forward_hooks", "_forward_hooks"),
        ("torch.ops.aten.silu(x)", "torch.ops"),
        ("import torch._dynamo", "torch._dynamo"),
        ("from torch import _check", "torch._check"),
    ],
)
def test_a_private_name_is_found(code, found):
    assert private_names(f"self._own = 1\nself._own._replace()\n{code}") == {found}


def test_no_example_uses_a_private_name(examples):
    found = {name: private_names(compiled.code) for name, compiled in examples.items()}
    assert not any(found.values()), found


def test_one_file_of_the_package_has_all_private_names_of_torch():
    paths = set((ROOT / "gdldsl").rglob("*.py")) - {ROOT / "gdldsl" / "torch_internals.py"}
    # Lowering writes `_wide_inputs` into modules.
    assert private_names(*(path.read_text() for path in paths)) <= {"_wide_inputs"}


def test_examples_are_short(examples):
    lengths = {name: compiled.code.count("\n") for name, compiled in examples.items()}
    assert statistics.median(lengths.values()) <= 520, lengths
    assert max(lengths.values()) <= 1020, lengths


def test_examples_give_the_released_outputs_with_torch_alone(examples, tmp_path):
    cases = {}
    for name, compiled in examples.items():
        (tmp_path / f"{name}.py").write_text(compiled.code, encoding="utf-8")
        stored = RELEASED / "models" / name / "tensors.npz"
        weights, inputs, outputs = (tensors(stored, g) for g in ("weights", "inputs", "outputs"))
        cases[name] = compiled.blueprint.name, weights, inputs, list(outputs.values())
    torch.save(cases, tmp_path / "cases.pt")
    command = [sys.executable, "-c", WITHOUT_GDLDSL]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.stdout.split() == list(examples), run.stderr
