from pathlib import Path

import torch

from gdldsl.compiler import compile_text

ROOT = Path(__file__).parents[1]
SPECS = ROOT / "specs"
CPU = torch.device("cpu")
BUILT = sorted(path.stem for path in (ROOT / "generated").glob("*.py"))


def spec(body, name="M"):
    return f"model {name} {{\n{body}\n}}\n"


def build(body, seed=0, **blocks):
    """The model in float64, in evaluation mode."""
    torch.manual_seed(seed)
    return compile_text(spec(body)).model_class()(**blocks).double().eval()


def parameters(model):
    return sum(p.numel() for p in model.parameters())


def randn(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def undirected(pairs):
    edges = torch.tensor(pairs).T
    return torch.cat([edges, edges.flip(0)], 1)
