"""Which files are named arrays, and the archive that reads each kind."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.formats.folders import is_netcdf
from gdldsl.data.formats.npz.cell_orders import OrderedArchive
from gdldsl.data.formats.npz.netcdf import NetcdfArchive
from gdldsl.data.formats.npz.netcdf_files import opened_netcdf
from gdldsl.data.record import Record


def is_archive(path: Path, blueprint: Blueprint) -> bool:
    """For a spec with sets, a folder is in a format of graphs or atoms, whatever else it holds."""
    if path.is_dir():
        return is_netcdf(path) and not blueprint.sets
    return is_netcdf(path) or path.suffix.lower() == ".npz"


@contextmanager
def opened_archive(
    path: Path,
    blueprint: Blueprint,
    bound: Collection[str],
    targets: bool,
    options: Collection[str] = (),
    record: Record | None = None,
) -> Iterator[OrderedArchive]:
    if is_netcdf(path):
        with opened_netcdf(path) as variables:
            yield NetcdfArchive(variables, blueprint, bound, targets, options, record)
    else:
        with path.open("rb") as file:
            yield OrderedArchive(file, blueprint, bound, targets, options, record)
