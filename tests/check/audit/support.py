"""Hand-written models with one fault each, and single desiderata of them."""

from torch import nn

from gdldsl.check.audit.auditor import examine, prepare_probe
from gdldsl.compiler import compile_text, model_of
from tests.check.symmetry.support import spec
from tests.support import spec as text_of


class Model(nn.Module):
    """`function(self, **arguments)`, with `layers` as its submodules."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, **arguments):
        return self.function(self, **arguments)


def probe_of(body, function, **layers):
    return prepare_probe(spec(body), lambda: Model(function, **layers), 0, None, None, {})


def found(name, body, function, **layers):
    return examine(probe_of(body, function, **layers), name, 0)


def generated(body, tamper=None):
    """A probe of the compiler's model, which `tamper` may spoil."""
    compiled = compile_text(text_of(body))
    probe = prepare_probe(compiled.blueprint, compiled.model_class(), 0, None, model_of, {})
    if tamper:
        tamper(probe.module)
    return probe


def verdicts(finding):
    return {check.name: check.verdict for check in finding.checks}


def neighbours(values, edges):
    return values.new_zeros(values.shape).index_add(0, edges[1], values[edges[0]])
