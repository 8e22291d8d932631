"""The copies of a model's fields under each element of its group, in the layout that users see."""

import math
from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.algebra.group import Group
from gdldsl.algebra.permutations import Cells
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Input, Output
from gdldsl.ir import Content
from gdldsl.lowering.boundary import Rearrangement, inwards
from gdldsl.runtime.grid.cells import Shape, _frame, _turned_cells
from gdldsl.runtime.layouts import Index, Layout
from gdldsl.runtime.linear.averaging import Average, Copies


def _rearranged(x: Tensor, how: Rearrangement[int]) -> Tensor:
    return x.reshape(-1, *how.before).permute(0, *(1 + i for i in how.order)).reshape(-1, *how.end)


class Orbit:
    """For convolved grids of the given `shapes`. A turned copy of an oblong has another shape."""

    def __init__(
        self,
        group: Group,
        elements: Mapping[Index, Index],
        order: int,
        shapes: Mapping[str, Shape],
        device: torch.device,
    ) -> None:
        self.group, self.elements, self.device = group, dict(elements), device
        self.cells: dict[str, Index] = {}
        frames: list[dict[str, Shape]] = [{} for _ in range(order)]
        for name, shape in shapes.items():
            turns, images = elements.get(group.components(name), group.components(name)), []
            for element, frame in enumerate(frames):
                frame[name] = _frame(shape, turns, element)
                cells = _turned_cells(frame[name], turns, element, torch.device("cpu"))
                images.append(tuple(cells.flatten().argsort().tolist()))
            self.cells[name] = Index(name, math.prod(shape))
            self.elements[self.cells[name]] = Index(name, math.prod(shape), tuple(images))
        self.is_one_shape = all(frame == frames[0] for frame in frames)
        blueprint = group.blueprint
        domains = [blueprint.sized(frame).lookup for frame in frames]
        # For each field, from the users' layout of each copy to that of the tables.
        self.ways = {
            f.name: [inwards(each, f.site, f.typed, isinstance(f, Output)) for each in domains]
            for f in blueprint.fields
        }
        self.inputs = {field.name: self._copying(field) for field in blueprint.inputs}
        self.outputs = {field.name: self._averaging(field) for field in blueprint.outputs}

    def _content(self, field: Input | Output) -> Content:
        layout = self.group.layout(field.site.canonical, field.typed)
        axes, fibre = (
            tuple(self.cells[i.name] if isinstance(i, Cells) else i for i in each)
            for each in (layout.axes, layout.fibre)
        )
        return Content(layout._replace(axes=axes, fibre=fibre), field.typed)

    def _copying(self, field: Input) -> tuple[Copies, int]:
        """The module, and the number of classes if the field is a category that moves."""
        content, classes = self._content(field), 0
        layout = content.layout
        if isinstance(field.typed.type, Category) and layout.fibre:
            classes = layout.fibre[0].size
        elif isinstance(field.typed.type, Category):
            layout = Layout(layout.axes, content.channels)
        return Copies(self.elements, layout).to(self.device), classes

    def _averaging(self, field: Output) -> list[Average]:
        content = self._content(field)
        layouts = [content.layout]
        if content.extra:
            layouts.append(Layout(content.layout.axes, content.channels * content.extra))
        return [Average(self.elements, each).to(self.device) for each in layouts]

    def copies(self, field: Input, x: Tensor) -> list[Tensor]:
        """g^-1 x for each element g."""
        (copies, classes), ways = self.inputs[field.name], self.ways[field.name]
        how = ways[0]
        if x.shape[1:] != how.start:
            expected = ", ".join(map(str, ["rows", *how.start]))
            raise ValueError(f"{field.name}: expected the shape [{expected}], got {list(x.shape)}")
        x = _rearranged(x, how)
        # An absence, -1, has no indicator.
        x = F.one_hot(x + 1, classes + 1)[..., 1:].to(torch.int8) if classes else x
        x = copies(x.reshape(-1, *copies.shape))
        x = F.pad(x.unflatten(-1, (-1, classes)), (1, 0)).argmax(-1) - 1 if classes else x
        return [_rearranged(c, way.inverse()) for c, way in zip(x.unbind(1), ways, strict=True)]

    def mean(self, field: Output, results: Sequence[Tensor]) -> Tensor:
        """The mean of g y over the elements g and their `results` y."""
        ways = self.ways[field.name]
        for y, how in zip(results, ways, strict=True):
            if y.shape[1:] != how.start:
                expected, found = ["rows", *how.start], ["rows", *y.shape[1:]]
                message = f"expected the module to return {expected}, got {found}"
                raise ValueError(f"{field.name}: {message}")
        y = torch.stack(list(map(_rearranged, results, ways)), 1)
        channels, (main, *extra) = field.typed.channels or 1, self.outputs[field.name]
        parts = y.unflatten(-1, (channels, -1)).tensor_split([main.shape[-1] // channels], -1)
        means = (each(part.flatten(-2)) for each, part in zip((main, *extra), parts, strict=False))
        y = torch.cat([each.unflatten(-1, (channels, -1)) for each in means], -1)
        # A sum of masked logits overflows.
        return _rearranged(y.clamp(min=torch.finfo(y.dtype).min), ways[0].inverse())
