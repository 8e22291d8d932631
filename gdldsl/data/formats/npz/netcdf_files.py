"""NetCDF files as one xarray data set, and what its dimensions stand for."""

import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gdldsl.data.coordinates import LATITUDE_NAMES, LONGITUDE_NAMES
from gdldsl.data.formats.folders import files_in, is_netcdf
from gdldsl.diagnostics import Code, Refusal, Span
from gdldsl.extras import require_extra

if TYPE_CHECKING:
    from xarray import Dataset

SECONDS = "seconds since 1970-01-01"


class Role(IntEnum):
    """In the order of an array's axes."""

    SAMPLE = 0
    TIME = 1
    OTHER = 2
    Z = 3
    Y = 4
    X = 5


_SAMPLES = ("sample", "samples", "member", "number", "realization", "run", "trajectory", "batch")
_NAMES = {
    Role.SAMPLE: _SAMPLES,
    Role.TIME: ("t", "time", "times", "valid_time", "date"),
    Role.Z: ("z", "depth", "height", "lev", "level", "plev", "pressure_level"),
    Role.Y: ("y", *LATITUDE_NAMES),
    Role.X: ("x", *LONGITUDE_NAMES),
}
_UNITS = {Role.TIME: r"\w+ since .*", Role.Y: r"degrees?_?n(orth)?", Role.X: r"degrees?_?e(ast)?"}


def role_of(file: "Dataset", dimension: str) -> Role:
    """By its coordinate's attributes, or else by its name."""
    stated = file[dimension].attrs
    words = [str(stated.get(key, "")).lower() for key in ("axis", "standard_name")]
    for role, pattern in _UNITS.items():
        if re.fullmatch(pattern, str(stated.get("units", "")), re.IGNORECASE):
            return role
    named = (
        role for word in (*words, dimension.lower()) for role in _NAMES if word in _NAMES[role]
    )
    return next(named, Role.OTHER)


@contextmanager
def opened_netcdf(path: Path) -> Iterator["Dataset"]:
    """The files of a folder are joined by their coordinates: other variables, or other times."""
    require_extra("netcdf", "reading NetCDF", Span(str(path)))
    with ExitStack() as stack:
        parts = [stack.enter_context(_opened(file)) for file in filter(is_netcdf, files_in(path))]
        parts = list(map(_in_seconds, parts))
        yield parts[0] if len(parts) == 1 else _joined(list(map(_without_scalars, parts)))


def _joined(parts: list["Dataset"]) -> "Dataset":
    import xarray

    # Of two that start alike, xarray would keep one without a word.
    starts = {
        (frozenset(p), *(tuple(p[n][:1].values) for n in sorted(map(str, p.xindexes))))
        for p in parts
    }
    try:
        if len(starts) < len(parts):
            raise ValueError("two have the same variables at the same coordinates")
        joined = xarray.combine_by_coords(
            parts,
            compat="equals",
            data_vars="minimal",
            coords="minimal",
            join="exact",
            combine_attrs="drop_conflicts",
        )
    except ValueError as failure:
        message = f"these NetCDF files do not fit together: {str(failure).splitlines()[0]}"
        remedy = "give them the same cells, and each variable every time once"
        raise Refusal(Code.DATA_FORMAT, message, remedy) from None
    assert isinstance(joined, xarray.Dataset)
    return joined


def _opened(file: Path) -> "Dataset":
    import xarray

    file.stat()  # a file that is not there is not a damaged one
    try:
        with warnings.catch_warnings(action="ignore"):  # of two fill values, which both count
            # An absolute path cannot be taken for the address of a server.
            return xarray.open_dataset(file.absolute(), engine="netcdf4", decode_times=False)
    except (OSError, ValueError, RuntimeError):
        message = f"`{file.name}` is not a NetCDF file, or it is cut short"
        raise Refusal(Code.DATA_FORMAT, message, "write or download it again") from None


def _in_seconds(file: "Dataset") -> "Dataset":
    """Each file may count its times from another date, and in other units."""
    import cftime

    for name, variable in list(file.variables.items()):
        units, calendar = str(variable.attrs.get("units")), variable.attrs.get("calendar")
        if " since " in units and variable.ndim <= 1 and variable.dtype.kind in "iuf":
            calendar = str(calendar or "standard").lower()
            try:
                dates = cftime.num2date(np.asarray_chkfinite(variable.values), units, calendar)
            except (ValueError, OverflowError):  # "months since" has no length, but an order
                continue
            seconds = np.asarray(cftime.date2num(dates, SECONDS, calendar), np.float64)
            file = file.assign(
                {name: (variable.dims, seconds, {"units": SECONDS, "calendar": calendar})}
            )
    return file


def _without_scalars(file: "Dataset") -> "Dataset":
    """A single time becomes a dimension. Others, such as a height, differ between variables."""
    for name in [str(name) for name, each in file.coords.items() if not each.ndim]:
        file = file.expand_dims(name) if role_of(file, name) is Role.TIME else file.drop_vars(name)
    return file
