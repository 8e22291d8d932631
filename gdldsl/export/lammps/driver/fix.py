"""The potential as a `fix external`.

Each layer of a model reaches one cutoff further, and Python cannot pass its features on to ghost
atoms. So no ghost is read. The first rank gathers the atoms that each rank owns, and the model
finds their periodic images itself, as in training.
"""

import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .description import Array, SetUpError
from .elements import elements_of

FIX = "gdlc"
TENSOR_ORDER = [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]  # xx, yy, zz, xy, xz, yz

_attached: list["Fix"] = []  # LAMMPS holds a bare pointer to each callback


class Owned(NamedTuple):
    """The atoms of one rank."""

    ids: Array
    types: Array
    positions: Array


class Answer(NamedTuple):
    """The forces and energies of one rank's atoms, and the totals of all."""

    forces: Array
    energies: Array
    energy: float
    virial: list[float]
    spreads: tuple[float, float]


def attach(lammps: Any, folder: str) -> None:
    """Adds the potential in `folder` to `lammps`, an instance of the Python class of LAMMPS."""
    with _stopping(lammps):
        _attached.append(Fix(lammps, Path(folder)))


class Fix:
    def __init__(self, lammps: Any, folder: Path) -> None:
        self._lammps = lammps
        _check_settings(lammps)
        _check_order_of_fixes(lammps)
        self._stated = _variable(lammps, "gdlc_elements", "").replace(",", " ").split()
        self._known: tuple[object, Array] | None = None  # types and masses, and their elements
        self._world = _communicator(lammps)
        if lammps.extract_setting("world_rank") == 0:
            _import_torch()  # the other ranks spare its memory
            from .potential import Potential

            dtype = _variable(lammps, "gdlc_dtype", "float64")
            self._potential = Potential(folder, dtype, _variable(lammps, "gdlc_device", "cpu"))
            if self._world:
                print("WARNING: gdlc: one rank computes all forces", file=sys.stderr)
        lammps.command(f"fix {FIX} all external pf/callback 1 1")
        lammps.command(f"fix_modify {FIX} energy yes virial yes")
        lammps.fix_external_set_vector_length(FIX, 2)
        lammps.set_fix_external_callback(FIX, self._callback)

    def _callback(self, _: None, step: int, count: int, ids: Array, x: Array, f: Array) -> None:
        lammps, world = self._lammps, self._world
        with _stopping(lammps):
            # A rank with no atoms may have no arrays.
            own = Owned(np.zeros(0, int), np.zeros(0, int), np.zeros((0, 3)))
            if count:
                own = Owned(ids, lammps.numpy.extract_atom("type")[:count], x)
            if world:
                ranks = world.gather(own)
                answer = world.scatter(ranks and self._answers(ranks))
            else:
                (answer,) = self._answers([own])
            lammps.fix_external_set_energy_global(FIX, answer.energy)
            lammps.fix_external_set_virial_global(FIX, answer.virial)
            for index, spread in enumerate(answer.spreads, 1):
                lammps.fix_external_set_vector(FIX, index, spread)
            if count:
                f[:] = answer.forces
                lammps.numpy.fix_external_set_energy_peratom(FIX, answer.energies)
                # The model gives none, and `compute stress/atom` would take that for 0.
                lammps.numpy.fix_external_set_virial_peratom(FIX, np.full((count, 6), np.nan))

    def _answers(self, ranks: Sequence[Owned]) -> list[Answer]:
        """The model takes the atoms by id, so neither sorting nor ranks change its rounding."""
        _check_settings(self._lammps)
        ids, types, positions = map(np.concatenate, zip(*ranks, strict=True))
        order = ids.argsort(kind="stable")
        cell = _periodic_cell(self._lammps)
        found = self._potential(self._elements(types[order]), positions[order], cell)
        virial = found.virial[TENSOR_ORDER].tolist()
        spreads = found.energy_spread, found.force_spread
        places = np.split(
            order.argsort(), np.cumsum([len(own.ids) for own in ranks[:-1]], dtype=int)
        )
        return [
            Answer(found.forces[own], found.energies[own], found.energy, virial, spreads)
            for own in places
        ]

    def _elements(self, types: Array) -> Array:
        """Atoms may come, go and change their types during a run."""
        count, of_types = self._lammps.extract_setting("ntypes"), self._lammps.extract_atom("mass")
        masses = of_types[1 : count + 1] if of_types else [0.0] * count
        key = types.tobytes(), masses
        if self._known is None or self._known[0] != key:
            self._known = key, elements_of(types, masses, self._stated, self._potential.description)
        return self._known[1]


def _import_torch() -> None:
    """With its own BLAS. It would otherwise call that of LAMMPS, and crash in batched products."""
    if hasattr(os, "RTLD_DEEPBIND"):
        flags = sys.getdlopenflags()
        sys.setdlopenflags(flags | os.RTLD_DEEPBIND)
        try:
            import_module("torch")
        finally:
            sys.setdlopenflags(flags)


def _periodic_cell(lammps: Any) -> Array:
    """The lattice vectors [3, 3], with zeros on open axes."""
    low, high, xy, yz, xz, is_periodic, _ = lammps.extract_box()
    cell = np.diag(np.subtract(high, low))
    if lammps.extract_setting("triclinic"):  # else a tilt may be left from an earlier box
        cell[1, 0], cell[2, 0], cell[2, 1] = xy, xz, yz
    return np.where(np.array(is_periodic, bool)[:, None], cell, 0.0)


def _variable(lammps: Any, name: str, default: str) -> str:
    return str(lammps.extract_variable(name)) if lammps.has_id("variable", name) else default


def _communicator(lammps: Any) -> Any:
    """None for a single rank."""
    if lammps.extract_setting("world_size") == 1:
        return None
    if (world := lammps.get_mpi_comm()) is None:
        raise SetUpError("several ranks need `mpi4py`; install it, or run on one rank")
    return world


def _check_settings(lammps: Any) -> None:
    if (units := lammps.extract_global("units")) != "metal":
        raise SetUpError(
            f"the units are `{units}`, but the potential is in eV and angstroms; set `units metal`"
        )
    if lammps.extract_setting("dimension") != 3:
        raise SetUpError("the potential is for three dimensions; set `dimension 3`")
    if lammps.extract_global("respa_levels"):
        raise SetUpError("r-RESPA leaves out the forces of `fix external`; set `run_style verlet`")


def _check_order_of_fixes(lammps: Any) -> None:
    """Fixes act in their order, so an earlier `fix setforce` would not hold its atoms."""
    for name in lammps.available_ids("fix"):
        if name != FIX and not name.startswith("package_"):
            raise SetUpError(
                f"the fix `{name}` comes before the potential, and so would not see its forces; "
                "include `potential.lammps` before any fix or compute"
            )


@contextmanager
def _stopping(lammps: Any) -> Iterator[None]:
    """Ends the process on any failure: after a callback that raises, LAMMPS would go on."""
    try:
        yield
    except BaseException as failure:
        lammps.flush_buffers()
        if not isinstance(failure, SetUpError | KeyboardInterrupt):
            traceback.print_exc()
        # `lammps.error` would shut Python down from within, and crash.
        print(f"ERROR: gdlc: {str(failure) or type(failure).__name__}", file=sys.stderr, flush=True)
        os._exit(1)  # `mpirun` then ends the other ranks
