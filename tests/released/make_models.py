"""Stores what the models of a release compute. `make.py` says how to run it."""

import numpy as np
import torch
from gdldsl.verify.sizes import sized_blueprints
from gdldsl.verify.weights import Redraw
from support import blocks_of, signature

import gdldsl
from gdldsl.blueprint.names import batch_argument
from gdldsl.compiler import analyse_text
from gdldsl.verify import draws

# Each tensor repeats its first values, so that full-size weights compress to little. The period
# is a prime that divides no size, so reordered rows or columns still give other results.
PERIOD = 61

GRAPH = """domain nodes = set()
  domain links = edges(nodes)
  input x: scalar[2] on nodes"""
WEIGHTED = f"""{GRAPH}
  input area: scalar on nodes
  input w: scalar on links"""
TURNS = """domain items = set()
  domain plane = space(2)
  symmetry rotate(plane, order=4)
  input x: scalar[2] on items
  input v: vector(plane) on items"""
FEATURES = {
    "spectrum_polynomial": f"""{WEIGHTED}
  locality plain = spectrum(links, degree=3)
  locality heavy = spectrum(links, weights=w, mass=area, bound=200)
  output one: scalar on nodes = linear(x, within=heavy)
  output deep: scalar[2] on nodes = local(x, within=plain, width=8)
  output mixed: scalar on nodes = local(x, within=[plain, along(links)], width=8)""",
    "spectrum_rational": f"""{WEIGHTED}
  locality solved = spectrum(links, weights=w, mass=area, filter="rational")
  locality stepped = spectrum(links, filter="rational", degree=3, bound=2, iterations=6)
  output one: scalar on nodes = linear(x, within=solved)
  output deep: scalar[2] on nodes = local(x, within=solved, width=8)
  output fixed: scalar on nodes = local(x, within=stepped, width=8)""",
    "lipschitz": f"""{GRAPH}
  output near: scalar[2] on nodes = local(x, within=along(links), width=8, lipschitz=3)
  output smooth: scalar on nodes = local(x, within=spectrum(links), width=8, lipschitz=2)""",
    "order_2": f"""{GRAPH}
  input kind: category(3) on links
  stage pairs = local(x, kind, within=along(links), order=2, width=8)
  output each: scalar on nodes = pairs
  output whole: scalar = pool(pairs, over=nodes)""",
    "average": f"""{TURNS}
  stage state = local(x, v, within=everywhere(items), width=8, method="average")
  output push: vector(plane) on items = state
  output size: scalar = local(pool(state, over=items), width=8)""",
    "external": f"""{TURNS}
  stage plain = external("embed", x, width=4)
  output push: vector(plane) on items = external("turn", x, v)
  output size: scalar = local(pool(plain, over=items), width=8)""",
}


def make_models(examples, folder):
    for path in sorted(examples.glob("*.gdl")):
        make_model(path.read_text(encoding="utf-8"), folder / path.stem)
    for name, body in FEATURES.items():
        title = name.title().replace("_", "")
        make_model(f"model {title} {{\n  {body}\n}}\n", folder / name)


def make_narrowed(path, folder):
    """A model whose default width is another today, with the blueprint that a run would hold."""
    text = path.read_text(encoding="utf-8")
    make_model(text, folder)
    (folder / "blueprint.json").write_text(analyse_text(text).to_json(), encoding="utf-8")


def make_model(text, folder):
    torch.manual_seed(0)
    build = gdldsl.load(text)
    model = build(**blocks_of(build))
    Redraw(model)(1.0)
    parameters = dict(model.named_parameters(remove_duplicate=False))
    for key, values in model.state_dict().items():
        drawn = values if key in parameters else drawn_buffer(key, values)
        if drawn.is_floating_point():
            drawn = drawn.half().flatten()[torch.arange(drawn.numel()) % PERIOD]
        values.copy_(drawn.reshape(values.shape))
    weights = {key: values.clone() for key, values in model.state_dict().items()}

    batch = draws.draw_batch(sized_blueprints(analyse_text(text), {})[0], draws.ORDINARY, 2)
    inputs = batch.fields | batch.edges | {batch_argument(n): p for n, p in batch.parents.items()}
    inputs = {k: v.half().double() if v.is_floating_point() else v for k, v in inputs.items()}
    with torch.no_grad():
        result = model.double().eval()(**inputs)
    outputs = result._asdict() if isinstance(result, tuple) else {"": result}
    assert all(values.isfinite().all() and values.std() > 1e-6 for values in outputs.values())

    folder.mkdir(parents=True)
    (folder / "spec.gdl").write_text(text, encoding="utf-8")
    (folder / "signature.txt").write_text(signature(model), encoding="utf-8")
    groups = {"weights": weights, "inputs": inputs, "outputs": outputs}
    arrays = {f"{g}/{k}": v.numpy() for g, tensors in groups.items() for k, v in tensors.items()}
    np.savez_compressed(folder / "tensors.npz", **arrays)


def drawn_buffer(key, values):
    """Scalings and offsets as training might leave them."""
    if key.endswith(".bits"):
        return (10 * torch.randn(values.shape, dtype=torch.float64)).view(torch.int64)
    if key.endswith("shift"):
        return 0.3 * torch.randn(values.shape)
    assert values.is_floating_point() and (values == 1).all(), key
    return 0.6 + 0.8 * torch.rand(values.shape)
