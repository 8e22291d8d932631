"""What the pass `outline` marks and makes methods of, and that each mark keeps its promise."""

import ast
import os
from unittest import mock

import pytest
import torch

from gdldsl import ir, passes
from gdldsl.check.harness import weights
from gdldsl.check.harness.model_under_test import ModelUnderTest
from gdldsl.check.samples import draws, sizes
from gdldsl.codegen import emit
from gdldsl.compiler import analyse_text, compile_file, compile_text
from gdldsl.loading import model_class
from tests.compiler.test_passes import GRAPH, after, blueprints
from tests.support import SPECS, spec

LAYER = f"{GRAPH}  output y: scalar on a = local(x, w, within=along(e), width=8, depth=2"


def marked_calls(blueprint, code):
    """Each marked method with the arguments of one of its calls, while the model is training."""
    calls = {}

    def select(formula, version, is_rowwise=False):
        def recorded(*arguments, **options):
            calls[formula] = arguments, options
            return formula(*arguments, **options)

        return recorded if is_rowwise else formula

    with mock.patch("gdldsl.kernels.select", select), mock.patch.dict(os.environ, GDLC_KERNELS="1"):
        built = model_class(f"{code}\n# recorded\n", blueprint.name)
    torch.manual_seed(0)
    model = weights.instantiate(built).double().eval()
    batch = draws.draw_batch(sizes.sized_blueprints(blueprint, {})[0], draws.ORDINARY, 3)
    ModelUnderTest(blueprint, model).differentiable(batch)
    model.train()
    return dict(calls)


def assert_rowwise(method, arguments, options):
    """Some of the rows, in another order, give just their part of the results."""
    (rows,) = {len(x) for x in (*arguments, *options.values()) if isinstance(x, torch.Tensor)}
    chosen = torch.arange(1, rows).flip(0)

    def part(x):
        if isinstance(x, int):
            assert x == rows
            return len(chosen)
        return x[chosen] if isinstance(x, torch.Tensor) else x

    def results(*arguments, **options):
        found = method(*arguments, **options)
        return list(found) if isinstance(found, tuple) else [found]

    whole = results(*arguments, **options)
    assert {len(x) for x in whole} == {rows}
    found = results(*map(part, arguments), **{name: part(x) for name, x in options.items()})
    torch.testing.assert_close(found, list(map(part, whole)), rtol=1e-9, atol=1e-10)


def test_each_mark_keeps_its_promise():
    written = [f"{LAYER}, dropout=0.5)", f'{LAYER}, message="attention", dropout=0.5)']
    written.append("input c: category(100)  input x: scalar  output y: scalar = linear(c, x)")
    examples = (compile_file(SPECS / f"{name}.gdl").blueprint for name in ("policy", "jets"))
    names = set()
    for blueprint in (*blueprints(), *examples, *(analyse_text(spec(each)) for each in written)):
        code = emit(after(blueprint, *passes.OPTIMIZATIONS))
        calls = marked_calls(blueprint, code) if "@rowwise" in code else {}
        assert len(calls) == code.count("@rowwise")
        for method, given in calls.items():
            assert_rowwise(method, *given)
            names.add(method.__name__)
    assert names >= {"forward", "embed", "send", "update"}


def test_a_mark_on_what_mixes_rows_is_caught():
    compiled = compile_text(spec(f"{LAYER})"))
    code = compiled.code.replace("F.layer_norm(x,", "F.layer_norm(x - x.mean(0),")
    calls = {m.__name__: (m, *given) for m, given in marked_calls(compiled.blueprint, code).items()}
    assert_rowwise(*calls["send"])
    with pytest.raises(AssertionError, match="not close"):
        assert_rowwise(*calls["update"])


def methods(code):
    """The statements of each method of each class, and whether it is marked."""
    return {
        f"{kind.name}.{method.name}": (
            [ast.unparse(each) for each in method.body],
            "rowwise" in map(ast.unparse, method.decorator_list),
        )
        for kind in ast.parse(code).body
        if isinstance(kind, ast.ClassDef)
        for method in kind.body
        if isinstance(method, ast.FunctionDef)
    }


def test_a_layer_of_a_potential_sends_interacts_and_updates():
    found = methods(compile_file(SPECS / "potential.gdl").code)
    statements, is_marked = found["EnvironmentLayer_2.forward"]
    assert not is_marked
    assert statements == [
        "sent = self.send(state, vectors, degree_2, degree_3)",
        "summed = self.interact(sent, edges)",
        "return self.update(state, vectors, degree_2, degree_3, *summed)",
    ]
    assert found["EnvironmentLayer_2.send"][1] and found["EnvironmentLayer_2.update"][1]
    assert "EnvironmentLayer.send" not in found  # one map


@pytest.mark.parametrize(
    ("name", "is_marked"),
    [("policy", True), ("quadruped", True), ("tictactoe", True), ("digits", False)],
)
def test_a_model_of_samples_alone_is_marked_whole_unless_it_convolves(name, is_marked):
    compiled = compile_file(SPECS / f"{name}.gdl")
    assert methods(compiled.code)[f"{compiled.blueprint.name}.forward"][1] == is_marked


def test_an_input_is_standardized_and_embedded_in_one_method():
    statements, is_marked = methods(compile_text(spec(f"{LAYER})")).code)["YStage.embed"]
    assert is_marked and "standardize_x" in statements[0] and "embed_x" in statements[1]


def test_a_method_does_not_hide_a_member_of_its_name():
    module = after(analyse_text(spec(f"{LAYER})")), passes.hoist, passes.fuse)
    layer, *_ = module.model.functions()
    layer.add(ir.Member("update", layer.members[0].constructor))
    passes.outline(module)
    assert [method.name for method in layer.methods] == ["send", "update_2"]


@pytest.mark.parametrize("name", ["Interaction", "Convolution", "rowwise"])
def test_a_marked_model_may_have_a_name_of_the_runtime(name):
    built = compile_text(spec("input x: scalar[3]  output y: scalar = local(x, width=4)", name))
    assert "rowwise\n    def forward(self, x: Tensor, *," in built.code
    assert built.model_class()()(torch.ones(2, 3)).shape == (2,)


def test_outlining_changes_no_cost():
    potential = compile_file(SPECS / "potential.gdl").blueprint
    for blueprint in (*blueprints(), potential):
        before = ir.cost_of((module := after(blueprint, *passes.OPTIMIZATIONS[:-1])).model)
        passes.outline(module)
        assert ir.cost_of(module.model).multiply_adds == before.multiply_adds
