"""The text of generated modules."""

import ast
import keyword
import pickle
import random
import subprocess
import sys

import pytest
import torch

from gdldsl.blueprint.names import MODULE_ATTRIBUTES
from gdldsl.compiler import compile_file, compile_text, model_of
from gdldsl.verify import check_model
from tests.spec_drawing import valid_spec
from tests.support import BUILT, ROOT, SPECS, build, randn, spec


@pytest.mark.parametrize("name", BUILT)
def test_example_matches_its_golden_and_passes_the_check(name):
    compiled = compile_file(SPECS / f"{name}.gdl")
    assert compiled.code == (ROOT / "generated" / f"{name}.py").read_text(), "run `make generated`"
    report = check_model(compiled.blueprint, compiled.model_class(), resize=model_of)
    assert report.passed and not report.inconclusive, report.render()
    assert report.worst_error < 1e-10


@pytest.mark.parametrize("name", BUILT)
def test_module_imports_torch_and_the_standard_library_alone(name):
    tree = ast.parse((ROOT / "generated" / f"{name}.py").read_text())
    modules = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    modules |= {
        a.name for node in ast.walk(tree) if isinstance(node, ast.Import) for a in node.names
    }
    assert {module.split(".")[0] for module in modules} - sys.stdlib_module_names == {"torch"}


def test_text_does_not_depend_on_the_hash_seed(tmp_path):
    specs = [str(SPECS / f"{name}.gdl") for name in BUILT]
    command = [sys.executable, "-m", "gdldsl", "compile", "--no-check", "-o", str(tmp_path), *specs]
    subprocess.run(command, check=True, cwd=ROOT, env={"PYTHONHASHSEED": "123"})
    for name in BUILT:
        golden = ROOT / "generated" / f"{name}.py"
        assert (tmp_path / golden.name).read_bytes() == golden.read_bytes()


def test_all_attributes_of_a_module_are_known():
    public = {name for name in dir(torch.nn.Module()) if not name.startswith("_")}
    assert public <= MODULE_ATTRIBUTES


AWKWARD = ["F", "torch", "nn", "Tensor", "Graph", "gather", "range", "input", "state", "layer"]
AWKWARD += ["forward", "training", "Segments", "Dense", "größe", "math", "total", "M", "count"]


@pytest.mark.parametrize("shift", range(len(AWKWARD)))
def test_any_name_works_in_any_role(shift):
    model, nodes, edges, field, stage, first, second = (AWKWARD * 2)[shift : shift + 7]
    model = {"range": "Range", "input": "Input"}.get(model, model)
    body = f"""
        domain {nodes} = set()  domain {edges} = edges({nodes})
        input {field}: scalar on {nodes}
        stage {stage} = local({field}, within=along({edges}), width=4, depth=1)
        stage {keyword.kwlist[shift + 3]} = {stage} + linear({field}, width=4)
        output {first}: scalar on {nodes} = {keyword.kwlist[shift + 3]}
        output {second}: scalar = pool({stage}, over={nodes})
    """
    built = compile_text(spec(body, model)).model_class()
    result = built()(**{field: torch.ones(2), edges: torch.tensor([[0], [1]])})
    assert built.__name__ == model
    assert (getattr(result, first).shape, getattr(result, second).shape) == ((2,), (1,))


def test_modules_of_random_specs_are_clean_under_ruff(tmp_path):
    texts = [valid_spec(random.Random(seed)) for seed in range(16)]
    texts.append(spec("domain a = set()  input Tensor: scalar on a  output nn: scalar on a"))
    for number, text in enumerate(texts):
        (tmp_path / f"m{number}.py").write_text(compile_text(text).code)
    command = [sys.executable, "-m", "ruff", "check", "--no-cache", "--config", "pyproject.toml"]
    run = subprocess.run([*command, tmp_path], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout


def test_strings_and_comments_never_reach_the_module():
    payload = '\\"\\"\\"); import shutil  # \\n'
    body = f"""
        # import shutil
        domain L = labels(["{payload}", "b"])
        symmetry cycle(L, ["{payload}", "b"])
        input x: scalar on L
        output y: category(L, extra=["{payload}!"])
        locality near = along(L, [["{payload}", "b"]])
        data {{ x = "{payload}" }}
    """
    assert "import shutil" not in compile_text(spec(body)).code


def test_stages_are_attributes_under_their_names():
    model = compile_file(SPECS / "mutag.gdl").model_class()()
    assert [name for name, _ in model.named_children()] == ["colours", "molecule", "mutagenic"]


def test_model_pickles():
    model, x = build("input x: scalar  output y: scalar"), randn(3)
    assert torch.equal(pickle.loads(pickle.dumps(model))(x), model(x))
