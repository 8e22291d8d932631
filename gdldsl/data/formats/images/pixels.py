"""A picture's file as numbers: upright, and in the channels that a field has."""

import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from gdldsl.data.arrays import Array
from gdldsl.data.fields import Shape
from gdldsl.data.formats.images.files import FORMATS
from gdldsl.diagnostics import Code, Span, error

MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}  # by the number of channels


class Decoder:
    """`changes` has the files that were not read as they are stored, by what was done."""

    def __init__(self) -> None:
        self.changes: dict[str, list[Path]] = defaultdict(list)

    def open(self, path: Path) -> Image.Image:
        """Raises GdlError."""
        span = Span(str(path))
        try:
            with (
                warnings.catch_warnings(action="ignore"),
                Image.open(path, formats=list(FORMATS)) as stored,
            ):
                # A camera's further frames are previews.
                frames = 1 if stored.format == "MPO" else getattr(stored, "n_frames", 1)
                is_cut = depth(stored) == "8-bit" and any(";16" in str(t[3]) for t in stored.tile)
                is_turned = stored.getexif().get(ExifTags.Base.Orientation, 1) in range(2, 9)
                image = ImageOps.exif_transpose(stored)
        except Image.DecompressionBombError:
            message = "this picture has too many pixels to read"
            raise error(Code.LIMIT, message, span, "cut it into tiles") from None
        except (OSError, SyntaxError, ValueError, EOFError) as failure:
            is_foreign = isinstance(failure, UnidentifiedImageError)
            message = (
                f"cannot read this picture: {'its format is unknown' if is_foreign else failure}"
            )
            raise error(Code.DATA_FORMAT, message, span, "save it again, or remove it") from None
        if frames > 1:
            message = f"this file holds {frames} pictures"
            raise error(Code.DATA_SHAPE, message, span, "save each in a file of its own")
        if is_turned:
            self.changes["turned upright, as EXIF says"].append(path)
        if is_cut:
            self.changes["cut from 16 bits a colour to 8"].append(path)
        return image

    def pixels(self, image: Image.Image, path: Path, channels: int) -> Array:
        """[channels, height, width], in the type that the file has."""
        if depth(image) != "8-bit":
            if channels not in (1, 3):
                message = f"this {depth(image)} picture has no alpha channel"
                raise error(Code.DATA_SHAPE, message, Span(str(path)), "declare 1 or 3 channels")
            grey = np.asarray(image)
            return np.stack([grey.astype(grey.dtype.newbyteorder("="))] * channels)
        if image.has_transparency_data:
            image = image.convert("RGBA")
            if channels in (1, 3) and np.asarray(image.getchannel("A")).min() < 255:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
                self.changes["laid on white, where transparent"].append(path)
        if channels < 3 and Image.getmodebase(image.mode) != "L":
            image = image.convert("RGBA")
            colours = np.asarray(image)
            if (colours[..., :2] != colours[..., 1:3]).any():
                self.changes["turned from colour to grey"].append(path)
        return np.moveaxis(np.atleast_3d(np.asarray(image.convert(MODES[channels]))), 2, 0)


def depth(image: Image.Image) -> str:
    """Pillow gives 16 bits in 32 for some formats, so these count as one."""
    return "floating-point" if image.mode == "F" else "16-bit" if image.mode[0] == "I" else "8-bit"


def resized(pixels: Array, shape: Shape) -> Array:
    """[channels, *shape]. Shrinking averages over all the pixels that a cell covers."""
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in pixels)
    size = shape[1], shape[0]
    values = np.stack([np.asarray(p.resize(size, Image.Resampling.BILINEAR)) for p in planes])
    return values if pixels.dtype.kind == "f" else values.round().astype(pixels.dtype)


def nearest(cells: Array, shape: Shape) -> Array:
    """`cells` [height, width] at another `shape`, with no value that they do not have."""
    centres = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for new, old in zip(shape, cells.shape, strict=True)
    )
    return np.asarray(cells[np.ix_(*centres)])
