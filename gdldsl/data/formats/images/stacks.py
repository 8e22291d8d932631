"""The pictures of one field as one array."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gdldsl.blueprint.sources import Images
from gdldsl.data.arrays import Array, first_true
from gdldsl.data.fields import LARGEST_NUMBER, NO_CLASS, Field, Shape
from gdldsl.data.formats.images.files import name_in
from gdldsl.data.formats.images.masks import format_of, mask_of, positions_of
from gdldsl.data.formats.images.pixels import Decoder, depth, nearest, resized
from gdldsl.data.record import PictureFormat, Recorder
from gdldsl.diagnostics import Code, Span, error, listing


class Stacker:
    """The first picture on a grid of any size gives it its shape."""

    def __init__(self, root: Path, recorder: Recorder) -> None:
        self.root, self.decoder = root, Decoder()
        self.formats = dict(recorder.given.pictures) if recorder.given else {}
        self.firsts: dict[str, tuple[Shape, Path]] = {}
        self.notes: list[str] = []

    def read(self, field: Field, source: Images, paths: Sequence[Path | None]) -> Array:
        """[samples, *field.shape]. A sample with no path has no targets."""
        present = {row: path for row, path in enumerate(paths) if path}
        read = self._classes if field.classes else self._numbers
        values = read(field, source, present)
        values = values.reshape(len(present), *field.per_cell, *values.shape[-2:])
        if len(present) == len(paths):
            return values
        lacking = np.int8(NO_CLASS) if field.classes else np.float32(np.nan)
        whole = np.full((len(paths), *values.shape[1:]), lacking, np.result_type(values, lacking))
        whole[list(present)] = values
        return whole

    def _numbers(self, field: Field, source: Images, paths: dict[int, Path]) -> Array:
        channels = field.per_cell[0] if field.per_cell else 1
        model = "training's pictures are" if field.name in self.formats else ""
        stack = np.zeros(0)
        for index, (row, path) in enumerate(paths.items()):
            image = self.decoder.open(path)
            known = self.formats.setdefault(field.name, PictureFormat(depth=depth(image)))
            model = model or f"`{name_in(self.root, path)}` is"
            if depth(image) != known.depth:
                message = f"this picture is {depth(image)}, but {model} {known.depth}"
                remedy = "save them all alike, since a value means another brightness in each"
                raise error(Code.DATA_VALUE, message, Span(str(path)), remedy)
            pixels = self.decoder.pixels(image, path, channels)
            if pixels.dtype.kind == "f":
                _check_finite(pixels, field, path)
            if source.resize and pixels.shape[1:] != field.cells:
                pixels = resized(pixels, field.cells)
            self._check_shape(field, pixels.shape[1:], row, path)
            if not index:
                stack = np.empty((len(paths), *pixels.shape), pixels.dtype)
            stack = stack.astype(np.result_type(stack, pixels), copy=False)
            stack[index] = pixels
        return stack

    def _classes(self, field: Field, source: Images, paths: dict[int, Path]) -> Array:
        masks = []
        for row, path in paths.items():
            mask = mask_of(self.decoder.open(path), path, self.decoder)
            if source.resize:
                mask = mask._replace(codes=nearest(mask.codes, field.cells))
            self._check_shape(field, mask.codes.shape, row, path)
            masks.append(mask)
        if not (known := self.formats.get(field.name)):
            known = self.formats[field.name] = format_of(masks, field, source.unlabelled)
            if known.values != tuple(map(str, field.classes or ())):
                values = listing(known.values)
                self.notes.append(
                    f"the classes of `{field.name}`, in order, are the pixels {values}"
                )
        return np.stack([positions_of(mask, field, known, source.unlabelled) for mask in masks])

    def _check_shape(self, field: Field, shape: Shape, row: int, path: Path) -> None:
        wanted, model = field.cells, f"`{field.grid}` has"
        remedy = f"add `resize=true` to the `images` of `{field.name}`, or change the grid"
        if field.any_size:
            wanted, first = self.firsts.setdefault(str(field.grid), (shape, path))
            model = f"`{name_in(self.root, first)}` has"
            remedy = (
                f"give all one size; or write `{field.grid} = grid({wanted[0]}, {wanted[1]})`, "
                "and `resize=true` in `images`"
            )
        if shape != wanted:
            raise error(
                Code.DATA_SHAPE,
                f"this picture, row {row} of the data (from 0), has {shape[0]} x {shape[1]} pixels "
                f"(height x width), but {model} {wanted[0]} x {wanted[1]}",
                Span(str(path)),
                remedy,
            )


def _check_finite(pixels: Array, field: Field, path: Path) -> None:
    if at := first_true(~((np.abs(pixels) <= LARGEST_NUMBER) | np.isnan(pixels) & field.is_target)):
        message = f"the pixel in row {at[1]}, column {at[2]} (from 0) is {pixels[at]}"
        remedy = "give finite numbers; only a target may be NaN"
        raise error(Code.DATA_VALUE, message, Span(str(path)), remedy)
