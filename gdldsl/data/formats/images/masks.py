"""Pictures whose pixels are classes. A pixel's value is a word: `255`, or `#ff0000`."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from gdldsl.blueprint.base import Label
from gdldsl.data.arrays import Array, first_true
from gdldsl.data.fields import NO_CLASS, Field
from gdldsl.data.formats.images.pixels import Decoder, depth
from gdldsl.data.formats.tables.values import UNKNOWN
from gdldsl.data.record import PictureFormat
from gdldsl.diagnostics import Code, Span, error, listing

_VALUE = re.compile(r"-?\d+|#[0-9a-f]{6}")


class Mask(NamedTuple):
    """`codes` [height, width] are places in `colours`, and for a palette in its `indices`."""

    path: Path
    codes: Array
    colours: list[str]
    indices: list[int]

    def values(self, palette: Mapping[int, str]) -> list[str]:
        """The colours; or, where training had this `palette`, their places in it."""
        places = {colour: index for index, colour in palette.items()}
        values = [str(places.get(colour, colour)) for colour in self.colours]
        for code, index in enumerate(self.indices if palette else ()):
            colour = self.colours[code]
            if palette.get(index) == colour or not (index in palette or colour in places):
                values[code] = str(index)
        return values


def mask_of(image: Image.Image, path: Path, decoder: Decoder) -> Mask:
    is_grey = depth(image) != "8-bit" or (image.mode == "L" and not image.has_transparency_data)
    if is_grey:
        numbers = decoder.pixels(image, path, 1)[0]
    else:
        numbers = np.tensordot([2**16, 2**8, 1], decoder.pixels(image, path, 3), 1)
    keys = np.asarray(image) if image.mode == "P" else numbers
    distinct, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
    spell = "{:.10g}" if is_grey else "#{:06x}"
    return Mask(
        path,
        codes.reshape(keys.shape).astype(np.min_scalar_type(len(distinct))),
        [_value(spell.format(number)) for number in numbers.ravel()[firsts].tolist()],
        distinct.tolist() if image.mode == "P" else [],
    )


def format_of(masks: Sequence[Mask], field: Field, unlabelled: Label | None) -> PictureFormat:
    """Which value stands for each class, by the masks of training."""
    declared = tuple(map(_value, field.classes or ()))
    for palette in (_shared_palette(masks), {}):
        found = {value for mask in masks for value in mask.values(palette)} - {_value(unlabelled)}
        if found <= set(values := _values(declared, found)):
            break
    return PictureFormat(values=values, palette=palette)


def positions_of(mask: Mask, field: Field, known: PictureFormat, unlabelled: Label | None) -> Array:
    """[height, width]. Raises GdlError."""
    places = {value: position for position, value in enumerate(known.values)}
    places[_value(unlabelled)] = NO_CLASS
    values = mask.values(known.palette)
    positions = np.array([places.get(value, UNKNOWN) for value in values], field.stored_type)
    if at := first_true((positions == UNKNOWN)[mask.codes]):
        value = values[mask.codes[at]]
        remedy = (
            "list the masks' values, as in `category([0, 255])`; pixels of no class go under "
            "`unlabelled=` of `images`"
        )
        if len(values) > 4 * len(places):
            remedy = f"it has {len(values):,} values: save masks as PNG, and with no smoothing"
        raise error(
            Code.DATA_VALUE,
            f"the pixel in row {at[0]}, column {at[1]} (from 0) is `{value}`, but the classes of "
            f"`{field.name}` are {listing(known.values)}",
            Span(str(mask.path)),
            remedy,
        )
    return np.asarray(positions[mask.codes])


def _value(label: Label | None) -> str:
    """A grey is its number, however the file stores it."""
    word = str(label).lower()
    grey = re.fullmatch(r"#([0-9a-f]{2})\1\1", word)
    return str(int(grey[1], 16)) if grey else word


def _shared_palette(masks: Sequence[Mask]) -> dict[int, str]:
    """Empty unless its indices are the classes. Programs that pack files order greys at will."""
    if not all(mask.indices for mask in masks):
        return {}
    pairs = {pair for mask in masks for pair in zip(mask.indices, mask.colours, strict=True)}
    palette = dict(sorted(pairs))
    greys = {colour for colour in palette.values() if colour.isdecimal()}
    return palette if len(palette) == len(pairs) > len(greys) else {}


def _values(declared: tuple[str, ...], found: Collection[str]) -> tuple[str, ...]:
    """Those declared. For names and a count: 0 to n - 1, or else any n values in rising order."""
    positions = tuple(map(str, range(len(declared))))
    if declared != positions and all(map(_VALUE.fullmatch, declared)):
        return declared
    if len(found) != len(declared):
        return positions
    return tuple(sorted(found, key=lambda v: (1, int(v[1:], 16)) if v[0] == "#" else (0, float(v))))
