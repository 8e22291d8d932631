import itertools

from gdldsl.check.samples.generators import exact_actions
from gdldsl.compiler import analyse_text
from gdldsl.studies.discovery.groups import FiniteGroup
from gdldsl.studies.discovery.guesses import Guess
from gdldsl.studies.discovery.opening import Opened
from tests.support import spec


def test_two_cycles_of_three_generate_just_the_even_permutations():
    lines = "symmetry cycle(L, [0, 1, 2]) symmetry cycle(L, [1, 2, 3])"
    blueprint = analyse_text(
        spec(f"domain L = labels(4) {lines} input x: scalar on L output y: scalar")
    )
    opened = Opened.of(blueprint)
    actions = [each for line in blueprint.symmetries for each in exact_actions(blueprint, line)]
    group = FiniteGroup(opened, actions, ())
    for order in itertools.permutations(range(4)):
        is_even = sum(a > b for a, b in itertools.combinations(order, 2)) % 2 == 0
        assert (Guess(images={"L": order}).action(opened) in group) == is_even
        assert Guess(images={"L": order}, flips=frozenset([("x", 0)])).action(opened) not in group
