"""What `gdlc train specs/proteins.gdl` does, as a plain script for PyTorch Geometric."""

import copy
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Batch, InMemoryDataset
from torch_geometric.io import read_tu_data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import global_add_pool

from benchmarks.pyg_models import MLPLayer
from gdldsl.runtime.layers import soft_layer_norm

WIDTH, BATCH = 64, 32


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(3, WIDTH)
        self.layers = nn.ModuleList(MLPLayer(WIDTH) for _ in range(3))
        self.read = nn.Linear(WIDTH, WIDTH)
        self.inner = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2))
        self.outer = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2))
        self.head = nn.Linear(WIDTH, 2)

    def forward(self, batch: Batch) -> Tensor:
        h = self.embed(batch.x[:, -3:].argmax(1))
        for layer in self.layers:
            h = layer(h, batch.edge_index)
        h = self.read(global_add_pool(h, batch.batch) / 40)  # about the nodes in a graph
        for inner, outer in zip(self.inner, self.outer, strict=True):
            h = h + outer(F.silu(soft_layer_norm(inner(h))))
        return self.head(soft_layer_norm(h))


@torch.no_grad()
def accuracy(model: nn.Module, loader: DataLoader, device: str) -> float:
    model.eval()
    batches = (batch.to(device) for batch in loader)
    return sum(int((model(b).argmax(1) == b.y).sum()) for b in batches) / len(loader.dataset)


def main(folder: str, out: str, epochs: int, sizes: list[int], device: str) -> None:
    graphs = InMemoryDataset()
    graphs._data, graphs.slices, _ = read_tu_data(folder, Path(folder).name)
    order = torch.randperm(len(graphs)).split(sizes)
    train = DataLoader(graphs[order[0]], BATCH, shuffle=True)
    valid, test = (DataLoader(graphs[some], 128) for some in order[1:])
    model, best = Classifier().to(device), (-1.0, {})
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0)
    rates = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 0.002, epochs * len(train), pct_start=0.05
    )
    for _ in range(epochs):
        model.train()
        for batch in train:
            batch = batch.to(device)
            optimizer.zero_grad()
            F.cross_entropy(model(batch), batch.y).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            rates.step()
        if (found := accuracy(model, valid, device)) > best[0]:
            best = found, copy.deepcopy(model.state_dict())
    model.load_state_dict(best[1])
    torch.save(best[1], out)
    print(f"test accuracy {accuracy(model, test, device):.3f}")


if __name__ == "__main__":
    folder, out, epochs, device, *sizes = sys.argv[1:]
    main(folder, out, int(epochs), list(map(int, sizes)), device)
