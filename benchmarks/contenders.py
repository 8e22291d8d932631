"""The generated model and each variant of its peer, behind one training step."""

import itertools
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.utils import index_sort

from benchmarks.pyg_models import FORMATS, SPARSE_FORMATS, Network
from benchmarks.workloads import CLASSES, DEPTH, WIDTH, Batch
from gdldsl.compiler import compile_text

SPEC = """
model Net {{
  domain nodes = set()
  domain links = edges(nodes)
  symmetry permute(nodes)
  input x: scalar[{width}] on nodes
  {edge_field}
  stage h = local({inputs}, within={within}, depth={depth}, width={width})
  output y: category({classes}) on nodes = linear(h)
}}
"""

# Relative to each tensor's norm, with room for float32 sums over many nodes.
TOLERANCE = 1e-3
KEPT_LAPLACIAN = "kept Laplacian"


class Contender:
    """Trains `model` on `batches` in turn. `predict` prepares the graph if that is needed."""

    def __init__(
        self, model: nn.Module, predict: Callable[[Batch], Tensor], batches: Sequence[Batch]
    ) -> None:
        self.model, self.predict = model, predict
        self.batches = itertools.cycle(batches)
        self.optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

    def step(self) -> None:
        batch = next(self.batches)
        F.cross_entropy(self.predict(batch), batch.classes).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def output_and_gradients(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        output = self.predict(batch)
        F.cross_entropy(output, batch.classes).backward()
        gradients = {name: p.grad for name, p in self.model.named_parameters()}
        self.optimizer.zero_grad()
        return output.detach(), gradients


def spec_for(message: str, width: int = WIDTH, edge_features: int = 0) -> str:
    within = f'along(links), message="{message}"'
    within = "spectrum(links, degree=3)" if message == "chebyshev" else within
    field, inputs = (
        (f"input e: scalar[{edge_features}] on links", "x, e") if edge_features else ("", "x")
    )
    return SPEC.format(
        within=within, width=width, depth=DEPTH, classes=CLASSES, edge_field=field, inputs=inputs
    )


def sizes_of(batch: Batch) -> tuple[int, int]:
    """The features of a node, and of an edge."""
    return batch.x.shape[1], 0 if batch.on_edges is None else batch.on_edges.shape[1]


def generated(message: str, batches: Sequence[Batch], model: nn.Module | None = None) -> Contender:
    """Gets the raw edge list at every step, and finds out for itself what it can reuse."""
    spec = spec_for(message, *sizes_of(batches[0]))
    model = model or compile_text(spec).model_class()().to(batches[0].x.device)

    def predict(batch: Batch) -> Tensor:
        fields = [batch.x] if batch.on_edges is None else [batch.x, batch.on_edges]
        return model(*fields, batch.edges, nodes_batch=batch.owners, num_samples=batch.graphs)

    return Contender(model, predict, batches)


def peer(
    message: str, form: str, compiled: bool, ours: nn.Module, batches: Sequence[Batch]
) -> Contender:
    """Starts from the weights of `ours`. A graph that stays is converted to `form` only once."""
    model = Network(message, *sizes_of(batches[0]), DEPTH, CLASSES).to(batches[0].x.device)
    model.load_state_dict(model.translate(dict(ours.named_parameters())))
    if form == KEPT_LAPLACIAN:
        form = "edge list"
        for layer in model.layers:
            layer.keep_laplacian(batches[0].edges, len(batches[0].x))
    if compiled and form in SPARSE_FORMATS:
        # The compiler cannot take the sparse product, so it gets everything around it.
        for layer in model.layers:
            layer.conv.propagate = torch.compiler.disable(layer.conv.propagate)
            layer.compile(dynamic=False)
    elif compiled:
        model.compile(dynamic=False)

    def convert(batch: Batch) -> tuple[Tensor, Tensor | None]:
        if batch.on_edges is None or form == "edge list":
            return FORMATS[form](batch.edges, len(batch.x)), batch.on_edges
        order = index_sort(batch.edges[1], max_value=len(batch.x))[1]
        return batch.edges.index_select(1, order), batch.on_edges.index_select(0, order)

    kept = convert(batches[0]) if len(batches) == 1 else None
    return Contender(model, lambda b: model(b.x, *(kept or convert(b))), batches)


def peers(
    message: str, with_compiler: bool, ours: nn.Module, batches: Sequence[Batch]
) -> dict[str, Contender]:
    forms = list(FORMATS)
    # `ChebConv` takes only edge lists, and features of the edges stay in the order of one.
    if message == "chebyshev" or batches[0].on_edges is not None:
        forms = [form for form in forms if form not in SPARSE_FORMATS]
    if message == "chebyshev":
        forms += [KEPT_LAPLACIAN] * (len(batches) == 1)
    found = {form: peer(message, form, False, ours, batches) for form in forms}
    if with_compiler:
        # Otherwise earlier comparisons would use up the allowed recompilations.
        torch.compiler.reset()
        for form in forms:
            # Only linear messages are a sparse product. The others unpack it into an edge list.
            if message == "linear" or form not in SPARSE_FORMATS:
                found[f"{form}, compiled"] = peer(message, form, True, ours, batches)
    return found


def assert_agreement(
    name: str, rival: Contender, batch: Batch, output: Tensor, gradients: dict[str, Tensor]
) -> float:
    """The largest relative error of `rival` from the generated model's output and gradients."""
    assert isinstance(rival.model, Network)
    expected = {"output": output} | rival.model.translate(gradients)
    own_output, own_gradients = rival.output_and_gradients(batch)
    errors = []
    for part, found in ({"output": own_output} | own_gradients).items():
        errors.append(float((found - expected[part]).norm() / expected[part].norm()))
        assert errors[-1] < TOLERANCE, f"{name} is off by {errors[-1]:.1e} in {part}"
    return max(errors)
