"""Writing predictions as NetCDF, on the coordinates of the file that they were made from."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array, Rows
from gdldsl.data.fields import Field
from gdldsl.data.formats.folders import NETCDF_SUFFIXES, is_netcdf
from gdldsl.data.formats.npz.netcdf import NetcdfArchive
from gdldsl.data.formats.npz.netcdf_files import opened_netcdf
from gdldsl.data.formats.npz.opening import is_archive
from gdldsl.data.predictions.files import prediction_arrays
from gdldsl.data.record import Record
from gdldsl.diagnostics import Code, Span, error
from gdldsl.files import Writer, marked

SOURCE = "written by gdlc predict"
KIND = marked("one of predictions", SOURCE.encode())


def names_netcdf(out: Path) -> bool:
    return out.suffix.lower() in NETCDF_SUFFIXES


@dataclass(frozen=True)
class NetcdfOutput:
    """The file `out`, for predictions on the `data` as these three read it."""

    out: Path
    writer: Writer
    data: Path
    blueprint: Blueprint
    bound: Collection[str]
    record: Record

    def __post_init__(self) -> None:
        """Raises GdlError, before any work goes into predictions."""
        if not (is_netcdf(self.data) and is_archive(self.data, self.blueprint)):
            message = (
                "a NetCDF file takes its coordinates from the data, which is in another format"
            )
            remedy = "end the name in `.npz`, `.csv` or `.tsv`"
            raise error(Code.ARGUMENT, message, Span(str(self.out)), remedy)
        self.writer.check(self.out, KIND)

    def write(
        self, fields: Sequence[Field], values: Mapping[str, Rows], times: Mapping[str, Array]
    ) -> None:
        """Those of a series have an axis after their rows, which the first of the `times` names."""
        import xarray

        along = list(times)[:1]
        with opened_netcdf(self.data) as file:
            archive = NetcdfArchive(file, self.blueprint, self.bound, False, (), self.record)
            found = {}
            for field in fields:
                for name, array in prediction_arrays([field], values).items():
                    rows, cells = archive.dimensions_of(field)
                    if not rows and len(array) == 1:
                        array, first = array[0], along
                    else:
                        first = [rows or field.rows or "sample", *along]
                    last = array.shape[array.ndim - len(cells) :]
                    cells = cells if last == tuple(file.sizes[each] for each in cells) else []
                    count = array.ndim - len(first) - len(cells)
                    found[name] = [*first, *(f"{name}_{n}" for n in range(count)), *cells], array
            used = {each for dimensions, _ in found.values() for each in dimensions}
            coordinates = {
                str(name): (
                    own.dims,
                    own.values,
                    {k: x for k, x in own.attrs.items() if k != "bounds"},
                )
                for name, own in file.coords.items()
                if own.dims and set(own.dims) <= used - set(along)
            }
        coordinates |= {name: (tuple(along), own, {}) for name, own in times.items()}
        taken = used | coordinates.keys()
        variables = {f"{n}.predicted" if n in taken else n: each for n, each in found.items()}
        with self.writer.replacing(self.out, KIND) as opened:
            dataset = xarray.Dataset(variables, coordinates, {"source": SOURCE})
            dataset.to_netcdf(opened.name, engine="netcdf4")
