"""Planted faults. Each has a switch `wrong`, so that its twin differs in that alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import nn

from tests.check.convolutions import Isotropic, Stack, centred_halved, plain_halved, ramp
from tests.check.symmetry.support import SET, VECTOR, mlp, total


@dataclass(frozen=True)
class Fault:
    name: str
    row: str  # the kind of pitfall, as docs/checking.md lists it
    body: str  # of the spec
    title: str  # how a failure or warning that catches it starts
    build: Callable[[bool], nn.Module]


FAULTS: list[Fault] = []


def module(row, body, title):
    """Registers a class or function that builds a module from `wrong`."""

    def register(build):
        FAULTS.append(Fault(build.__name__, row, body, title, build))
        return build

    return register


def formula(row, body, title):
    """Registers a function of `wrong` and the arguments of `forward`, for one sample or a batch."""

    def register(function):
        def build(wrong):
            built = nn.Module()
            built.forward = partial(function, wrong)
            return built

        FAULTS.append(Fault(function.__name__, row, body, title, build))

    return register


def grid(moves, shape="dims=2", output="scalar"):
    return f"domain g = grid({shape}) {moves} input x: scalar[1] on g output y: {output}"


def points(moves="", within="everywhere(atoms)", output="scalar on atoms", more=""):
    return f"""domain atoms = set() domain s = space(3) input pos: point(s) on atoms {more}
    symmetry translate(s) symmetry rotate(s) {moves} output y: {output} = local(within={within})"""


TURNED = "symmetry rotate(g)"
CLOUD = points().replace("local(", "local(pos, ")
NEAR, NEAREST = points(within="radius(pos, 2.0)"), points(within="nearest(pos, 3)")
CRYSTAL = points(within="radius(pos, 2.0, cell=cell)", more="input cell: vector(s)[3]")
FORCES = f"{NEAR} output force: vector(s) on atoms = -gradient(y, pos)"
GRAPH = """domain nodes = set() domain links = edges(nodes) input x: scalar on nodes
output y: scalar on nodes = local(x, within=along(links))"""
SPECTRAL = GRAPH.replace("along", "spectrum")
FRAME = "domain s = space(3) symmetry rotate(s) symmetry mirror(s) input v: vector(s)[3] output y: "
ARROW = "domain s = space(3) symmetry rotate(s) input v: vector(s) output w: vector(s)"
ARROWS = """domain items = set() domain s = space(2) symmetry rotate(s)
input v: vector(s) on items output w: vector(s)"""
LABELS = "domain a = labels(4) symmetry permute(a) input x: scalar on a output y: scalar on a"
STRAND = """domain base = labels(["A", "C", "G", "T"]) domain g = grid(dims=1)
symmetry mirror(g) & cycle(base, ["A", "T"], ["C", "G"]) input x: category(base) on g
output y: scalar"""
LEGS = """domain legs = labels(["left", "right"]) input angle: scalar on legs input roll: scalar
symmetry cycle(legs, ["left", "right"]) & negate(roll) output y: scalar on legs"""
NESTED = """domain bags = set() domain items = set(within=bags) input x: scalar on items
output y: scalar on bags = local(pool(local(x), over=items))"""
JET = """domain s = space(1, 3) symmetry rotate(s) symmetry boost(s)
input p: vector(s) output y: scalar"""


def alone(rows, batch):
    return torch.zeros(len(rows), dtype=torch.int64) if batch is None else batch


def squares(pos):
    return (pos[:, None] - pos).square().sum(-1)


def others(pos):
    return ~torch.eye(len(pos), dtype=torch.bool)


def bump(square):
    """Fades to 0 at a distance of 2."""
    return (1 - square / 4).clamp(min=0) ** 3


def gathered(x, links):
    return total(x[links[0]].tanh(), links[1], len(x)) + x


def mean_of_cells(x):
    return x.tanh().mean((1, 2, 3))


# Grids


@module("Subsampling off centre", grid(TURNED), "symmetry: rotate")
def blocks_from_the_corner(wrong):
    return Stack(Isotropic(1, 2), plain_halved if wrong else centred_halved, mean_of_cells)


@module("Subsampling off centre", grid(TURNED, "8, 8"), "symmetry: rotate")
def every_other_cell_of_an_even_side(wrong):
    halved = (lambda x: x[..., ::2, ::2]) if wrong else centred_halved
    return Stack(Isotropic(1, 2), halved, mean_of_cells)


@formula("Subsampling off centre", grid(TURNED), "symmetry: rotate")
def a_crop_that_is_off_centre_at_one_remainder(wrong, x, **_):
    return mean_of_cells(x[..., 1:, 1:] if wrong and x.shape[2:] == (15, 15) else x)


@formula("Subsampling off centre", grid("symmetry shift(g)", "8, 8, wrap=true"), "symmetry: shift")
def a_stride_on_a_torus(wrong, x, **_):
    blocks = F.max_pool2d(F.pad(x, (0, 1, 0, 1), "circular"), 2, 2 if wrong else 1)
    return mean_of_cells(blocks)


@formula("Even windows", grid(TURNED, output="scalar[1] on g"), "symmetry: rotate")
def a_window_of_two(wrong, x, **_):
    return F.avg_pool2d(F.pad(x, (1, 1 - wrong, 1, 1 - wrong)), 3 - wrong, 1)


@formula("Even windows", grid("symmetry mirror(g)", "dims=1", "scalar[1] on g"), "symmetry: mirror")
def a_window_of_four_on_a_line(wrong, x, **_):
    return F.avg_pool1d(F.pad(x, (2, 2 - wrong)), 5 - wrong, 1)


@module("Borders", grid("symmetry shift(g)", "6, 6, wrap=true"), "symmetry: shift")
def zeros_around_a_torus(wrong):
    return Stack(Isotropic(1, 2, wrap=not wrong), mean_of_cells)


@module("Borders", grid("symmetry shift(g)", output="scalar[1] on g"), "symmetry: shift")
def a_position_on_an_open_grid(wrong):
    return Stack(ramp if wrong else torch.sin, Isotropic(1, 1))


@formula("Borders", grid(TURNED, "3, 3, 3"), "symmetry: rotate")
def one_axis_of_a_cube_unpadded(wrong, x, **_):
    return F.max_pool3d(x, 3, 1, (1, 1, 1 - wrong)).mean((1, 2, 3, 4))


# Weights


@module("Initialization hides the fault", VECTOR, "symmetry: rotate")
class BiasOnAVector(nn.Module):
    def __init__(self, wrong):
        super().__init__()
        self.wrong, self.bias = wrong, nn.Parameter(torch.zeros(2))

    def forward(self, v):
        return v + self.bias if self.wrong else v * (1 + self.bias.sum())


@module("Initialization hides the fault", LABELS, "symmetry: permute")
class GainForEachLabel(nn.LayerNorm):
    def __init__(self, wrong):
        super().__init__(4, elementwise_affine=wrong)


@module("Initialization hides the fault", ARROW, "symmetry: rotate")
class BranchBehindAGateOfZero(nn.Module):
    def __init__(self, wrong):
        super().__init__()
        self.wrong, self.gate = wrong, nn.Parameter(torch.zeros(()))

    def forward(self, v):
        return v + self.gate * (v.tanh() if self.wrong else v * v.square().sum(1, True).tanh())


# Vacuous and rare


@formula("A vacuous pass", VECTOR, "non-constant output")
def all_zero(wrong, v, **_):
    return v * (not wrong)


@formula("A vacuous pass", VECTOR, "finite output")
def all_nan(wrong, v, **_):
    return v * (math.nan if wrong else 1)


@formula("A vacuous pass", VECTOR, "symmetry: rotate")
def a_tiny_relu_of_a_vector(wrong, v, **_):
    return 1e-5 * (v.relu() if wrong else v)


@formula("A rare fault", ARROW, "symmetry")
def components_clipped(wrong, v, **_):
    return v.clamp(max=2.7) if wrong else v / (v.square().sum(1, True) / 7).clamp(min=1).sqrt()


@module("A rare fault", SET, "symmetry")
class OneSetInAHundred(nn.Module):
    """It takes one sample a call, of which the quick check affords only a few."""

    def __init__(self, wrong):
        super().__init__()
        self.wrong = wrong

    def forward(self, x):
        is_rare = self.wrong and 0.5 < float(x.detach().sum() * 100 % 1) < 0.51
        return (x[0, 0] if is_rare else x.tanh().sum())[None]


@formula("A rare fault", SET, "symmetry")
def a_set_cut_off_at_256(wrong, x):
    return x[: 256 if wrong else None].tanh().sum()[None]


@formula("Output forced to zero", FRAME + "vector(s)", "non-constant output")
def a_vector_averaged_with_its_opposite(wrong, v, **_):
    return (v.sum(1) + (-1 if wrong else 1) * v.sum(1)) / 2


@formula("Linear maps alone cannot connect", FRAME + "scalar", "non-constant output")
def no_product_of_the_vectors(wrong, v, **_):
    return 0.3 + (0 * v[:, 0, 0] if wrong else (v[:, 0] * v[:, 1]).sum(1))


# Spaces


@formula("Handedness", FRAME + "scalar", "symmetry: mirror")
def a_signed_volume_as_a_scalar(wrong, v, **_):
    return (v[:, 0].cross(v[:, 1], 1) * v[:, 2]).sum(1) ** (1 if wrong else 2)


@formula("Handedness", FRAME + "pseudoscalar(s)", "symmetry: mirror")
def a_pseudoscalar_that_keeps_its_sign(wrong, v, **_):
    return (v[:, 0].cross(v[:, 1], 1) * v[:, 2]).sum(1) ** (2 if wrong else 1)


@formula("Handedness", FRAME + "vector(s)", "symmetry: mirror")
def a_cross_product_as_a_vector(wrong, v, **_):
    axial = v[:, 0].cross(v[:, 1], 1)
    return axial if wrong else axial.cross(v[:, 2], 1)


@formula("Signs and metrics", JET, "symmetry: boost")
def a_euclidean_mass(wrong, p, **_):
    return p[:, 0] ** 2 + (1 if wrong else -1) * p[:, 1:].square().sum(1)


@formula("Signs and metrics", LEGS, "symmetry: cycle")
def a_roll_that_lifts_both_legs(wrong, angle, roll, **_):
    return angle + roll[:, None] * torch.tensor([1, 1 if wrong else -1])


@formula("Ties", NEAREST, "symmetry")
def the_first_three_of_tied_neighbours(wrong, pos):
    square = squares(pos).masked_fill(~others(pos), 1e9)
    square = F.pad(square, (0, 3), value=1e9)
    least, chosen = square.topk(3, largest=False)
    is_chosen = torch.zeros_like(square).scatter(1, chosen, 1)
    weights = is_chosen if wrong else (square <= least[:, 2:] + 1e-6).double()
    return (weights * (square < 1e8))[:, :-3].sum(0)


@formula("Ties", ARROWS, "symmetry")
def the_first_of_the_longest_vectors(wrong, v):
    lengths = v.square().sum(1)
    return v[lengths >= lengths.max() - 1e-9][: 1 if wrong else None].mean(0, True)


def capped(cap, wrong, pos):
    weights = bump(squares(pos)) * others(pos)
    return (weights * ((weights > 0).cumsum(1) <= (cap if wrong else math.inf))).sum(1)


@formula("A cap on neighbours", NEAR, "symmetry")
def at_most_32_neighbours(wrong, pos):
    return capped(32, wrong, pos)


@formula("A cap on neighbours", NEAR, "symmetry")
def at_most_128_neighbours(wrong, pos):
    return capped(128, wrong, pos)


def periodic_density(pos, cell, fault=None):
    """Sums over all images within the radius, unless `fault` says otherwise."""
    steps, dual = pos[:, None] - pos, torch.linalg.pinv(cell.detach())
    if fault != "unwrapped":
        steps = steps - (steps.detach() @ dual).round() @ cell
    # A step is now within half a cell, and the radius is 2.
    counts = [int(0.5 + 2 * height) for height in dual.norm(dim=0)]
    images = torch.cartesian_prod(*(torch.arange(-n, n + 1.0).double() for n in counts))
    terms = bump((steps[:, :, None] + images @ cell).square().sum(-1))
    return (terms.amax(2) if fault == "nearest" else terms.sum(2)).sum(1)


@formula("Periodic images", CRYSTAL, "symmetry: single pos moved")
def atoms_taken_to_be_in_the_cell(wrong, pos, cell):
    return periodic_density(pos, cell[0], wrong and "unwrapped")


@formula("Periodic images", CRYSTAL, "supercell")
def only_the_nearest_image(wrong, pos, cell):
    return periodic_density(pos, cell[0], wrong and "nearest")


@formula("Zero lengths", ARROW, "finite output")
def a_direction_of_the_zero_vector(wrong, v, **_):
    return v / (v.square().sum(1, True) + (not wrong)).sqrt()


@formula("Zero lengths", ARROW, "finite derivatives")
def a_length_clamped_at_1e_12(wrong, v, **_):
    return F.normalize(v) if wrong else v / (v.square().sum(1, True) + 1).sqrt()


@formula("Zero lengths", CLOUD, "finite derivatives")
def a_square_root_at_coincident_points(wrong, pos):
    square = squares(pos).masked_fill(~others(pos), 1e4)
    return (-(square + (not wrong)).sqrt()).exp().sum(1)


@formula("Zero lengths", ARROW, "finite derivatives")
def a_power_with_no_second_derivative(wrong, v, **_):
    return v * v.square().sum(1, True) ** (1.5 if wrong else 2)


@formula("Far from the origin", CLOUD, "precision far from the origin")
def distances_from_inner_products(wrong, pos):
    lengths = pos.square().sum(1)
    square = lengths[:, None] + lengths - 2 * pos @ pos.T if wrong else squares(pos)
    return (others(pos) / (1 + square)).sum(1)


@formula("Far from the origin", CLOUD, "symmetry: translate")
def distances_from_the_origin(wrong, pos):
    square = squares(pos) + wrong * 1e-3 * pos.square().sum(1)
    return (others(pos) / (1 + square)).sum(1)


# Sets, graphs and batches


@formula("Nothing there", GRAPH, "finite output")
def a_mean_over_no_neighbours(wrong, x, links, **_):
    return gathered(x, links) / links[1].bincount(minlength=len(x)).clamp(min=int(not wrong))


@formula("Nothing there", SET, "finite output")
def an_empty_last_sample_lost(wrong, x, items_batch=None, num_samples=1):
    batch = alone(x, items_batch)
    return total(x.tanh().sum(1), batch, int(batch.max()) + 1 if wrong else num_samples)


@formula("Nothing there", NESTED, "finite output")
def a_variance_of_one_element(wrong, x, items_batch, bags_batch, **_):
    counts = items_batch.bincount(minlength=len(bags_batch))
    return total(x**2, items_batch, len(counts)) / (counts - 1).clamp(min=int(not wrong))


@formula("Batch leaks", SET, "batch independence")
def a_softmax_over_the_batch(wrong, x, items_batch=None, num_samples=1):
    batch, weights = alone(x, items_batch), x[:, 0].exp()
    sums = weights.sum() if wrong else total(weights, batch, num_samples)[batch]
    return total(x[:, 1] * weights / sums, batch, num_samples)


@formula("Batch leaks", CLOUD, "batch independence")
def the_centre_of_the_whole_batch(wrong, pos, atoms_batch=None):
    batch = alone(pos, None if wrong else atoms_batch)
    centres = total(pos, batch, int(batch.max()) + 1)[batch] / batch.bincount()[batch, None]
    return (pos - centres).square().sum(1)


@formula("Batch leaks", SET, "batch independence")
def padding_that_counts(wrong, x, items_batch=None, num_samples=1):
    batch = alone(x, items_batch)
    counts = batch.bincount(minlength=num_samples)
    return total(x[:, 0].sigmoid(), batch, num_samples) + wrong * 0.5 * (counts.max() - counts)


class Cache(nn.Module):
    """Sums along edges that it keeps while `key` stays the same."""

    def __init__(self, wrong):
        super().__init__()
        self.wrong, self.kept = wrong, None

    def forward(self, x, links, **_):
        if not (self.wrong and self.kept and self.is_same(self.kept[0], links)):
            self.kept = links, links.clone()
        return gathered(x, self.kept[1])


@module("Stale caches", GRAPH, "history independence: other sets and edges")
class EdgesKeptByShape(Cache):
    def is_same(self, old, new):
        return old.shape == new.shape


@module("Stale caches", GRAPH, "history independence: the input edited in place")
class EdgesKeptByIdentity(Cache):
    def is_same(self, old, new):
        return old is new


@module("Stale caches", LABELS, "history independence: weights loaded in evaluation mode")
class WeightsExpandedOnce(nn.Module):
    def __init__(self, wrong):
        super().__init__()
        self.wrong, self.pair, self.matrix = wrong, nn.Parameter(torch.randn(2)), None

    def train(self, mode=True):
        self.matrix = None
        return super().train(mode)

    def forward(self, x):
        if self.matrix is None or self.training or not self.wrong:
            self.matrix = self.pair[0] * torch.eye(4, dtype=x.dtype) + self.pair[1]
        return x @ self.matrix


def spectral(function, x, links):
    """`function(eigenvalues, eigenvectors, signal)` of one graph's Laplacian."""
    adjacent = x.new_zeros(len(x), len(x)).index_put(tuple(links), x.new_ones(()), True)
    return function(*torch.linalg.eigh(adjacent.sum(1).diag() - adjacent), x)


@formula("Eigenvector choice", SPECTRAL, "symmetry")
def an_eigenvector_as_a_feature(wrong, x, links):
    def encoded(values, vectors, signal):
        return signal + (vectors[:, -1] if wrong else vectors**2 @ (-values).exp())

    return spectral(encoded, x, links)


@formula("Eigenvector choice", SPECTRAL, "symmetry")
def a_gain_for_each_eigenvector(wrong, x, links):
    def filtered(values, vectors, signal):
        return vectors @ (signal @ vectors / (1 + (torch.arange(len(values)) if wrong else values)))

    return spectral(filtered, x, links)


# Statistics, precision and derivatives

STATISTICS = "Normalization, dropout, scaling of data"


@module(STATISTICS, ARROW, "symmetry: rotate")
class BatchNormOfComponents(nn.Module):
    def __init__(self, wrong):
        super().__init__()
        self.wrong, self.norm = wrong, nn.BatchNorm1d(3 if wrong else 1)

    def forward(self, v):
        return self.norm(v) if self.wrong else v * self.norm(v.square().sum(1, True))


@module(STATISTICS, ARROW, "symmetry: rotate")
class MeanLearnedFromTheData(nn.Module):
    def __init__(self, wrong):
        super().__init__()
        self.wrong = wrong
        self.register_buffer("centre", torch.zeros(3))

    def forward(self, v):
        if self.training:
            self.centre.lerp_((v if self.wrong else v.square()).detach().mean(0), 0.1)
            return v
        return v - self.centre if self.wrong else v / (1 + self.centre.sum())


@module(STATISTICS, VECTOR.replace("order=4", "order=8"), "symmetry in distribution")
class MaskForEachComponent(nn.Module):
    def __init__(self, wrong):
        super().__init__()
        self.wrong, self.dropout = wrong, nn.Dropout(0.5)

    def forward(self, v):
        return v * self.dropout(torch.ones_like(v if self.wrong else v[:, :1]))


@module("Constants in float32", VECTOR.replace("order=4", "order=3"), "symmetry: rotate")
class DirectionsInFloat32(nn.Module):
    def __init__(self, wrong):
        super().__init__()
        angles = torch.arange(3, dtype=torch.float64) * math.tau / 3
        directions = torch.stack([angles.cos(), angles.sin()])
        self.register_buffer("directions", directions.float() if wrong else directions, False)

    def forward(self, v):
        return (v @ self.directions).tanh() @ self.directions.T


@formula("Constants in float32", ARROW, "symmetry: rotate")
def a_detour_through_float32(wrong, v, **_):
    return v * (v.square().float() if wrong else v.square()).sum(1, True)


class Potential(nn.Module):
    keeps_graph, activation = True, staticmethod(torch.sin)

    def __init__(self):
        super().__init__()
        self.radial = mlp(1, 1)

    def forward(self, pos):
        square = squares(pos.requires_grad_())
        terms = self.activation(self.radial(square[..., None])[..., 0]) * bump(square)
        energies = (terms * others(pos)).sum(1)
        options = {"create_graph": self.keeps_graph, "retain_graph": True}
        return energies, -torch.autograd.grad(energies.sum(), pos, **options)[0]


@module("Second derivatives", FORCES, "right derivatives")
def forces_cut_off_from_the_weights(wrong):
    potential = Potential()
    potential.keeps_graph = not wrong
    return potential


class Sine(torch.autograd.Function):
    """Its slope is saved as a constant, so autograd takes the second derivative to be 0."""

    @staticmethod
    def forward(context, x):
        context.slope = x.cos()
        return x.sin()

    @staticmethod
    def backward(context, gradient):
        return gradient * context.slope


@module("Second derivatives", FORCES, "right derivatives")
def a_backward_pass_with_no_derivative(wrong):
    potential = Potential()
    potential.activation = Sine.apply if wrong else torch.sin
    return potential


# Labels


@formula("Order of labels", STRAND, "symmetry: mirror")
def complements_for_the_order_atgc(wrong, x, **_):
    complement = torch.tensor([1, 0, 3, 2] if wrong else [3, 2, 1, 0])
    strands = torch.stack([x, complement[x].flip(1)]).double()
    return (strands * torch.arange(1, x.shape[1] + 1)).sin().sum((0, 2))


@formula("Order of labels", grid(TURNED, "3, 3", "category(g)"), "symmetry: rotate")
def logits_in_column_major_order(wrong, x, **_):
    return (x.mT if wrong else x).tanh().flatten(1)
