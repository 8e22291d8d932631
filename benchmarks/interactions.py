"""One interaction with a loss on forces, beside e3nn on the same function."""

import argparse
import copy
import warnings
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import NamedTuple

import e3nn
import torch
from e3nn import o3
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx

from benchmarks.report import Figure, machine, parser_for, positive, publish
from benchmarks.timing import interleaved_seconds, peak_bytes
from gdldsl.compiler import compile_text
from gdldsl.kernels import with_kernel
from gdldsl.runtime.geometry.neighbourhood import Neighbourhood
from gdldsl.runtime.geometry.search import within_radius
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.segments import Segments
from gdldsl.training.compiling import compiled
from tests.kernels.support import linked

CUTOFF, NEIGHBOURS = 5.0, 20
SPEC = """model Layers {{
  domain atoms = set()
  domain world = space(3)
  symmetry translate(world)
  symmetry rotate(world)
  symmetry mirror(world)
  input at: point(world) on atoms
  output y: scalar on atoms = local(within=radius(at, {}), depth=2, width={}, degree={})
}}"""


class Ours(nn.Module):
    """The second layer's interaction in a generated model, which reads every degree."""

    def __init__(self, degree: int, channels: int, near: Neighbourhood) -> None:
        super().__init__()
        self.near = near
        stage = (
            compile_text(SPEC.format(CUTOFF, channels, degree)).model_class()().get_submodule("y")
        )
        self.surroundings = stage.get_submodule("surroundings")
        self.interact = stage.get_submodule("layer_2.interact")

    def embedded(self, points: Tensor):  # type: ignore[no-untyped-def]
        graph = self.near.graph
        is_real = graph.source.index != graph.target.index
        steps = points[graph.source.index] - points[graph.target.index]
        fade = (1 - steps.square().sum(1, keepdim=True) / CUTOFF**2) ** 3 * is_real[:, None]
        return self.surroundings(self.near._replace(steps=steps, fade=fade))

    def forward(self, points: Tensor, states: list[Tensor]) -> Tensor:
        return torch.cat(self.interact(states, self.embedded(points)), 1).square().sum()


class Theirs(nn.Module):
    """e3nn's tensor product in place of ours, with the same weights, on edges without padding."""

    def __init__(self, ours: Ours, degree: int, channels: int) -> None:
        super().__init__()
        self.radial, self.degrees = ours.interact.radial, range(degree + 1)
        self.source, self.target = (
            end.index[ours.near.fade[:, 0] > 0]
            for end in (ours.near.graph.source, ours.near.graph.target)
        )
        self.bases, scales = self._bases(ours)
        paths = [
            (a, b, c)
            for a, b, _ in ours.interact.contract.pairs
            for c in self.degrees
            if abs(a - b) <= c <= a + b and (a + b + c) % 2 == 0
        ]
        irreps = o3.Irreps([(channels, (n, (-1) ** n)) for n in self.degrees])
        self.harmonics = o3.SphericalHarmonics(list(self.degrees), False, "component")
        self.product = o3.TensorProduct(
            irreps,
            self.harmonics.irreps_out,
            irreps,
            [(*path, "uvu", True) for path in paths],
            irrep_normalization="none",
            path_normalization="none",
            shared_weights=False,
        )
        factors = torch.tensor(self._factors(ours, paths))
        factors *= torch.tensor([scales[b] for _, b, _ in paths])
        self.factors = factors.repeat_interleave(channels)
        self.weight = nn.Parameter(ours.interact.weight.detach() * self.factors)

    def _bases(self, ours: Ours) -> tuple[list[Tensor], list[float]]:
        """Orthogonal Q and a number s for each degree, such that our harmonics are s Q theirs."""
        edges = torch.arange(200).expand(2, -1)
        embedded = ours.surroundings(
            Neighbourhood(Graph(edges, 200, 200), torch.randn(200, 3), torch.ones(200, 1), 1)
        )
        bases, scales = [], []
        for n, harmonics in zip(self.degrees, embedded.harmonics, strict=True):
            theirs = o3.spherical_harmonics(n, embedded.directions, False, "component")
            basis = torch.linalg.lstsq(theirs, harmonics / embedded.harmonics[0]).solution.T
            scales.append(float(basis[0].norm()))
            bases.append(basis / scales[-1])
        return bases, scales

    def _factors(self, ours: Ours, paths: list[tuple[int, int, int]]) -> list[float]:
        """Each of our couplings as a multiple of Wigner's 3j symbol."""
        contract, factors = ours.interact.contract, []
        sizes = [(2 * b + 1) * count * (2 * a + 1) for a, b, count in contract.pairs]
        blocks = contract.matrix(ours.interact.weight).split(sizes, 1)
        for (a, b, count), block in zip(contract.pairs, blocks, strict=True):
            block = block.unflatten(1, (2 * b + 1, count, 2 * a + 1))
            for position, c in enumerate(c for *pair, c in paths if pair == [a, b]):
                bases = (self.bases[n] for n in (a, b, c))
                symbol = torch.einsum("ijk,ai,bj,ck->cba", o3.wigner_3j(a, b, c), *bases)
                factors.append(float((block[c * c : (c + 1) ** 2, :, position] * symbol).sum()))
        return factors

    def converted(self, states: list[Tensor]) -> Tensor:
        return torch.cat(
            [(x.mT @ q).flatten(1) for x, q in zip(states, self.bases, strict=True)], 1
        )

    def forward(self, points: Tensor, states: Tensor) -> Tensor:
        steps = (points[self.source] - points[self.target]) / CUTOFF
        squares = steps.square().sum(1, keepdim=True)
        length, fade = (squares + 0.01).sqrt(), (1 - squares) ** 3
        totals = fade.new_ones(len(points), 1).index_add(0, self.target, fade)
        harmonics = self.harmonics(steps * (3**0.5 / length)) * (fade * totals.rsqrt()[self.target])
        frequencies = 4.0 * torch.arange(1, 11)
        waves = (frequencies * length.tanh()).cos() * (9 / frequencies)
        weights = self.radial(waves) @ self.weight
        messages = self.product(states.index_select(0, self.source), harmonics, weights)
        return torch.zeros_like(states).index_add(0, self.target, messages).square().sum()


Derivatives = linked("Derivatives").Derivatives


class Forces(nn.Module):
    """The derivative of an `energy` by the points, taken as a generated model takes it."""

    def __init__(self, energy: nn.Module) -> None:
        super().__init__()
        self.energy = energy

    def forward(self, points: Tensor, states: object) -> Tensor:
        with Derivatives() as derivatives:
            points = derivatives.tracked(points)
            return derivatives.of(self.energy(points, states), points)


def traced(model: nn.Module, states: object, points: Tensor) -> Callable[[Tensor, object], Tensor]:
    """The forces, traced and then compiled for these sizes alone."""
    weights = dict(model.named_parameters())

    def forces(weights: dict[str, Tensor], states: object, points: Tensor) -> Tensor:
        energy = torch.func.functional_call(model, weights, (points, states))
        return torch.autograd.grad(energy, points, create_graph=True)[0]

    # A trace detaches the values that it saves, which would cut the second derivative.
    trace = make_fx(forces, {torch.ops.aten.detach.default: torch.ops.aten.alias.default})
    function = torch.compile(trace(weights, states, points.detach().requires_grad_()))
    return lambda points, states: function(weights, states, points)


class Variant(NamedTuple):
    """`as_theirs` brings the gradients by `leaves` to e3nn's basis and scale."""

    forces: Callable[[], Tensor]
    leaves: list[Tensor]
    as_theirs: Callable[[list[Tensor]], list[Tensor]] = list

    def step(self) -> list[Tensor]:
        """The forces, and the gradients of a loss on them."""
        forces = self.forces()
        return [forces.detach(), *torch.autograd.grad(forces.square().mean(), self.leaves)]


def variants(degree: int, args: argparse.Namespace) -> dict[str, Variant]:
    torch.manual_seed(0)
    side = CUTOFF * (args.atoms * 4.19 / NEIGHBOURS / 1.2) ** (1 / 3)
    points = side * torch.rand(args.atoms, 3)
    owners = Segments(torch.zeros(args.atoms, dtype=torch.int64), 1)
    ours = Ours(degree, args.channels, with_kernel(within_radius)("at", points, owners, CUTOFF))
    states = [
        torch.randn(args.atoms, 2 * n + 1, args.channels, requires_grad=True)
        for n in range(degree + 1)
    ]
    radial, found = list(ours.interact.radial.parameters()), {}
    for name in ("script", "eager", "compiled")[: 3 - args.no_compile]:
        e3nn.set_optimization_defaults(jit_mode="script" if name == "script" else "eager")
        theirs = Theirs(ours, degree, args.channels)
        features = theirs.converted(states).detach().requires_grad_()
        forces = traced(theirs, features, points) if name == "compiled" else Forces(theirs)
        found[name] = Variant(partial(forces, points, features), [theirs.weight, *radial, features])

    def as_theirs(gradients: list[Tensor]) -> list[Tensor]:
        weight, *of_radial = gradients[: -len(states)]
        return [weight / theirs.factors, *of_radial, theirs.converted(gradients[-len(states) :])]

    models = {"gdlc": Forces(ours)}
    if not args.no_compile and args.device.type != "cpu":
        twin = copy.copy(ours)
        # Within a compiled model the search pads its edges otherwise.
        twin.near = torch.compile(within_radius, backend="eager")("at", points, owners, CUTOFF)
        models["gdlc, compiled"] = compiled(Forces(twin))
        for x in (points, *states):
            torch._dynamo.mark_static(x, list(range(1, x.dim())))  # as within a model
    leaves = [ours.interact.weight, *radial, *states]
    return found | {
        name: Variant(partial(model, points, states), leaves, as_theirs)
        for name, model in models.items()
    }


def compare(degree: int, args: argparse.Namespace) -> list[Figure]:
    torch.compiler.reset()
    rivals = variants(degree, args)
    expected = rivals["script"].step()
    for name, variant in rivals.items():
        forces, *gradients = variant.step()
        for found, wanted in zip([forces, *variant.as_theirs(gradients)], expected, strict=True):
            if not (found - wanted).norm() < 1e-4 * wanted.norm():
                raise SystemExit(f"the forces or gradients of {name!r} differ from e3nn's")
    steps = {name: variant.step for name, variant in rivals.items()}
    interleaved_seconds(steps, 3, args.device)
    timed = interleaved_seconds(steps, args.repeats, args.device)
    times = {name: median(each) for name, each in timed.items()}
    own = {name: times.pop(name) for name in timed if name.startswith("gdlc")}
    best, default = min(times, key=times.__getitem__), peak_bytes(steps["script"], args.device)
    return [
        Figure(
            f"l <= {degree} with forces{name.removeprefix('gdlc')}",
            seconds,
            times[best],
            f"e3nn, {best}",
            peak_bytes(steps[name], args.device) / default,
        )
        for name, seconds in own.items()
    ]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--atoms", type=positive, default=1_000)
    parser.add_argument("--channels", type=positive, default=32)
    parser.add_argument("--degrees", type=positive, nargs="+", default=[1, 2])
    parser.add_argument("--repeats", type=positive, default=11, help="timed steps of each variant")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="torch.jit")
    print(machine(args.device), flush=True)
    if args.device.type != "cpu":
        torch.set_default_device(args.device)
    publish([each for degree in args.degrees for each in compare(degree, args)], args.figures)


if __name__ == "__main__":
    main()
