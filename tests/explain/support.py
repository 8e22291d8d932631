from gdldsl.compiler import compile_text
from gdldsl.explain.built import Built
from gdldsl.explain.explanation import explain
from gdldsl.explain.paths import Paths
from gdldsl.explain.sizes import stated_sizes
from tests.support import SPECS, spec


def example(name):
    return (SPECS / f"{name}.gdl").read_text()


def explained(text, *sizes, weights=None):
    """Of a whole spec, or of the body of one. The model is not run for its paths."""
    built = Built(compile_text(text if "model " in text else spec(text)), weights)
    stated = stated_sizes(built.blueprint, sizes)
    return built, explain(built, stated, Paths(stated))


def stages(text, *sizes):
    return {stage.name: stage for stage in explained(text, *sizes)[1].stages}
