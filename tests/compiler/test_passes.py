"""The IR's passes and its validation, on drawn specs."""

import functools
import random
import re
from contextlib import suppress

import pytest
import torch

from gdldsl import GdlError, ir, passes
from gdldsl.check.harness import weights
from gdldsl.check.harness.model_under_test import ModelUnderTest
from gdldsl.check.samples import draws, sizes
from gdldsl.check.symmetry.numerics import pulled_back
from gdldsl.codegen import emit
from gdldsl.compiler import analyse_text, compile_text
from gdldsl.ir.dump import dump
from gdldsl.loading import model_class
from gdldsl.lowering import lower
from gdldsl.passes import cap, drop_dead, fuse, hoist, outline
from tests.language.test_random_specs import is_cheap
from tests.spec_drawing import wild_spec
from tests.support import SPECS, spec

GRAPH = "domain a = set()  domain e = edges(a)  input x: scalar[3] on a  input w: scalar[2] on e"
GRID = "domain g = grid(4, 4)  symmetry shift(g)  input x: scalar on g  input z: scalar[2] on g"
# Beside the drawn ones, a spec for each rule.
WRITTEN = [
    f"{GRAPH}  output y: scalar on a = local(x, w, within=along(e), width=8, depth=2, {options})"
    for options in ('message="attention"', 'aggregate="mean"', 'message="linear"', "lipschitz=2")
] + [
    f"{GRAPH}  output y: scalar on a = linear(x, w, within=along(e))",
    f"{GRAPH}  output y: scalar on a = 0.5 * local(x, width=4, depth=1) + linear(x, width=4)",
    f"{GRID}  output y: scalar on g = local(x, z, within=window(g, 3), width=4, depth=2)",
]


@functools.cache
def blueprints():
    rng, found = random.Random(0), [analyse_text(spec(body)) for body in WRITTEN]
    while len(found) < len(WRITTEN) + 16:
        with suppress(GdlError):
            if is_cheap(compiled := compile_text(wild_spec(rng, {"L": 0.3, "G": 0.2, "S": 0.2}))):
                found.append(compiled.blueprint)
    return found


def after(blueprint, *steps):
    module = lower(blueprint)
    for step in (cap, *steps):
        step(module)
        ir.validate(module)
    return module


@functools.cache
def code_after(number, *steps):
    return emit(after(blueprints()[number], *steps))


@functools.cache
def behaviour(number, code):
    """The first weights, the outputs, and their gradients by the weights."""
    blueprint = blueprints()[number]
    torch.manual_seed(0)
    model = weights.instantiate(model_class(code, blueprint.name)).double().eval()
    batch = draws.draw_batch(sizes.sized_blueprints(blueprint, {})[0], draws.ORDINARY, 3)
    results = list(ModelUnderTest(blueprint, model).differentiable(batch).values())
    factors = [torch.arange(x.numel()).view(x.shape).double().cos() for x in results]
    return model.state_dict(), results, pulled_back(results, list(model.parameters()), factors)


def with_a_dead_value(module):
    """The first stage gets a value that nothing reads, of an operand that it did not take."""
    call = next(value for value in module.model.values() if isinstance(value.op, ir.Call))
    function, given = call.op.callee, module.model.parameters[0]
    function.parameters.append(ir.Value(ir.Parameter(given.type), (), given.type, "idle", function))
    function.let("unread", ir.like(function.parameters[-1], function.parameters[-1]))
    call.operands += (given,)


@pytest.mark.parametrize(
    ("before", "step"),
    [
        ((), hoist),
        ((), fuse),
        ((hoist,), fuse),
        ((with_a_dead_value,), drop_dead),
        ((hoist, fuse), outline),
    ],
    ids=["hoist", "fuse", "fuse-hoisted", "dead", "outline"],
)
def test_each_pass_keeps_outputs_and_gradients(before, step):
    changed = 0
    for number, blueprint in enumerate(blueprints()):
        if blueprint.inputs:
            old, new = code_after(number, *before), code_after(number, *before, step)
            if old != new:
                changed += 1
                found, expected = behaviour(number, new), behaviour(number, code_after(number))
                torch.testing.assert_close(found, expected, rtol=1e-8, atol=1e-9)
    assert changed >= 6


def test_the_comparison_sees_a_wrong_rewrite():
    def mean_as_sum(module):
        for function in module.model.functions():
            for value in function.values():
                if value.op == ir.SegmentReduce("mean"):
                    value.op = ir.SegmentReduce("sum")

    wrong, right = (emit(after(blueprints()[1], *steps)) for steps in ([mean_as_sum], []))
    with pytest.raises(AssertionError):
        torch.testing.assert_close(behaviour(1, wrong), behaviour(1, right), rtol=1e-8, atol=1e-9)


def operations(module):
    return {type(x.op) for function in module.model.functions() for x in function.all_values()}


def test_the_written_specs_reach_every_fused_operation():
    naive, fused = (
        set().union(*(operations(after(each, *steps)) for each in blueprints()[: len(WRITTEN)]))
        for steps in ((), passes.OPTIMIZATIONS)
    )
    assert fused - naive >= {
        ir.Messages,
        ir.Neighbours,
        ir.ConvolveTogether,
        ir.AddScaled,
    }
    assert not {ir.SegmentSoftmax, ir.Gather} & fused


def test_hoisting_leaves_only_the_edges_own_fields_mapped_on_them():
    def mapped_on_edges(module):
        values = (x for function in module.model.functions() for x in function.values())
        on_edges = (
            x for x in values if isinstance(x.op, ir.Linear) and x.shape[0] == ir.rows_of("e")
        )
        return sorted(x.op.member.name for x in on_edges)

    mlp, linear = blueprints()[1:3]
    assert mapped_on_edges(after(mlp)) == ["edge", "source", "target"]
    assert mapped_on_edges(after(mlp, hoist)) == ["edge"]
    assert mapped_on_edges(after(linear)) == ["heard", "w"]
    assert mapped_on_edges(after(linear, hoist)) == []
    assert {entry.step for entry in after(mlp, hoist, fuse).log} == {"hoist", "fuse"}


def test_a_map_that_narrows_runs_before_the_edges_and_one_that_widens_after():
    for channels, operand in ((1, ir.Linear), (5, ir.Standardize)):
        body = f"{GRAPH}  output y: scalar[{channels}] on a = linear(x, within=along(e))"
        stage, _ = after(analyse_text(spec(body)), hoist, fuse).model.functions()
        (total,) = (x for x in stage.values() if isinstance(x.op, ir.Neighbours))
        assert type(total.operands[0].op) is operand


def test_a_dead_value_takes_its_argument_with_it():
    plain, module = (
        after(blueprints()[0], *steps) for steps in ([], [with_a_dead_value, drop_dead])
    )
    assert emit(module) == emit(plain) != emit(after(blueprints()[0], with_a_dead_value))
    assert [entry.step for entry in module.log if "`unread`" in entry.text] == ["dead"]


def test_a_cap_refuses_a_node_whose_slope_it_cannot_bound():
    module = lower(blueprints()[3])
    values = (x for function in module.model.functions() for x in function.values())
    next(x for x in values if isinstance(x.op, ir.Standardize)).op = ir.Pointwise("square")
    with pytest.raises(ir.IllTyped, match="no bound is known"):
        cap(module)


def widened(x):
    return ir.Concatenate()(x, x)


def on_other_rows(x):
    return ir.runtime(x, ir.TensorType((ir.rows_of("elsewhere"), *x.shape[1:])))


@pytest.mark.parametrize("spoil", [widened, on_other_rows])
def test_validation_rejects_a_planted_operand(spoil):
    rng = random.Random(0)
    for blueprint in blueprints():
        module = after(blueprint, *passes.OPTIMIZATIONS)
        values = [x for function in module.model.functions() for x in function.all_values()]
        kinds = ir.Linear | ir.Messages | ir.Filter | ir.SegmentReduce | ir.Norm
        node = rng.choice([x for x in values if isinstance(x.op, kinds)])
        node.operands = (spoil(node.operands[0]), *node.operands[1:])
        with pytest.raises(ir.IllTyped, match=r"^\w+, at `\w+`: "):
            ir.validate(module)


def test_validation_rejects_an_activation_of_vectors():
    body = """
        domain s = space(2)  symmetry rotate(s, order=3)
        input v: vector(s)  output y: vector(s) = linear(v)
    """
    module = after(analyse_text(spec(body)))
    stage, _ = module.model.functions()
    (mapped,) = (x for x in stage.values() if isinstance(x.op, ir.Linear))
    stage.body.append(ir.Value(ir.Activate("relu"), (mapped,), mapped.type, "bent", stage))
    with pytest.raises(ir.IllTyped, match="at `bent`: an activation would break the symmetry"):
        ir.validate(module)


def test_validation_rejects_what_belongs_to_another_function():
    module = after(blueprints()[0])
    layer, stage, _ = module.model.functions()
    layer.results = [stage.body[0]]
    with pytest.raises(ir.IllTyped, match="another function"):
        ir.validate(module)


def test_the_dump_defines_each_value_once_before_it_is_read():
    text = dump(passes.optimized(lower(analyse_text((SPECS / "potential.gdl").read_text()))))
    functions = text.split("\nfunction ")[1:]
    assert len(functions) == 12
    for function in functions:
        defined = set()
        for line in function.splitlines():
            names = re.findall(r"%\w+", line)
            own = set(names[:1] if line.startswith(("  %", "  take")) else [])
            assert set(names) - own <= defined and not own & defined, line
            defined |= own
