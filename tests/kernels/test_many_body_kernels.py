"""A many-body update is one kernel, which agrees with the plain module to the second order."""

from gdldsl.compiler import compile_text
from tests.kernels.drawn_specs import assert_kernels_change_nothing
from tests.support import spec

BODY = """
domain a = set()  domain S = space(2)  symmetry rotate(S)  symmetry mirror(S)
input v: vector(S)[2] on a
output energy: scalar = pool(local(v, depth=1, width=2, bodies=4), over=a)
output slope: vector(S)[2] on a = gradient(energy, v)
"""


def test_the_gradients_of_a_derivative_agree():
    taken = assert_kernels_change_nothing(compile_text(spec(BODY)))
    assert any(path.by == "generated" and ".forward" in path.work for path in taken)
    assert not any(path.work == "product" for path in taken)  # none is left outside of it
