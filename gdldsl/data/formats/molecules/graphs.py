"""A column of SMILES as one set's atoms and bonds."""

from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array
from gdldsl.data.fields import Field, how_to_bind, sources
from gdldsl.data.formats.molecules.chemistry import (
    HANDS,
    NO_RINGS,
    OF_ATOMS,
    OF_BONDS,
    Molecule,
    NoMolecule,
    molecule_of,
)
from gdldsl.data.formats.tables.cells import TextCells
from gdldsl.data.formats.tables.computed import Computed
from gdldsl.data.formats.tables.values import Block, shown, spelling_among
from gdldsl.data.record import Recorder
from gdldsl.diagnostics import Code, GdlError, Refusal


class Graphs:
    """The molecules in `column`, for the set `name`. A row in `failures` has no atoms."""

    def __init__(
        self,
        body: TextCells,
        column: int,
        name: str,
        blueprint: Blueprint,
        fields: Sequence[Field],
        with_scaffold: bool,
    ) -> None:
        self.body, self.column, self.name = body, column, name
        self.edges = [own for own, edges in blueprint.edges.items() if edges.source == name]
        self.of_atoms = {f: _offered(blueprint, f, OF_ATOMS) for f in fields if f.rows == name}
        self.of_bonds = {
            f: _offered(blueprint, f, OF_BONDS) for f in fields if f.rows in self.edges
        }
        of_atoms, of_bonds = (
            set().union(*each.values()) for each in (self.of_atoms, self.of_bonds)
        )
        if "element" in of_atoms:
            of_atoms.add("atomic_number")
        empty = Molecule(0, [], {n: [] for n in of_atoms}, {n: [] for n in of_bonds}, NO_RINGS)
        block, distinct, causes = Block(body, [column]), [], {}
        for code, smiles in enumerate(block.words):
            try:
                distinct.append(molecule_of(smiles, of_atoms, of_bonds, with_scaffold))
            except NoMolecule as cause:
                distinct.append(empty)
                causes[code] = f"{shown(smiles)} is no molecule: {cause}"
        codes = block.codes[:, 0].tolist()
        self.smiles: Array = block.words[codes]
        self.molecules = [distinct[code] for code in codes]
        self.failures = {row: causes[code] for row, code in enumerate(codes) if code in causes}
        self.sizes = np.array([molecule.size for molecule in self.molecules])
        self.owners = np.arange(len(codes)).repeat(self.sizes)

    def read(self, recorder: Recorder) -> dict[str, Array]:
        """The fields, and the edges: each bond once, and then each reversed."""
        counts = [len(molecule.ends) for molecule in self.molecules]
        bond_owners = np.arange(len(counts)).repeat(counts)
        ends = np.array([pair for each in self.molecules for pair in each.ends], dtype=np.int64)
        ends = ends.reshape(-1, 2).T + (self.sizes.cumsum() - self.sizes)[bond_owners]
        arrays = dict.fromkeys(self.edges, np.hstack([ends, ends[::-1]]))
        for field, names in self.of_atoms.items():
            arrays[field.name] = self._of_atoms(names, not _takes_words(field)).read(
                field, recorder
            )
        for field, names in self.of_bonds.items():
            columns = [[v for each in self.molecules for v in each.bonds[n]] * 2 for n in names]
            cells = Computed.of(columns, partial(self._fault, np.tile(bond_owners, 2)))
            arrays[field.name] = cells.read(field, recorder)
        return arrays

    def scaffolds(self) -> Computed:
        column = [molecule.scaffold for molecule in self.molecules]
        return Computed.of([column], partial(self._fault, np.arange(len(column))))

    def _of_atoms(self, names: Sequence[str], as_numbers: bool) -> Computed:
        columns = []
        for name in names:
            own = "atomic_number" if as_numbers and name == "element" else name
            values = [value for molecule in self.molecules for value in molecule.atoms[own]]
            is_hand = as_numbers and name == "chirality"
            columns.append(list(map(HANDS.index, values)) if is_hand else values)
        hint = ""
        if "element" in names:
            hint = "; list all the symbols in its type, or count them and add `other=true`"
        return Computed.of(columns, partial(self._fault, self.owners, hint=hint))

    def _fault(self, owners: Array, row: int, cause: str, remedy: str, hint: str = "") -> GdlError:
        return self.body.fault(int(owners[row]), self.column, cause, remedy + hint)


def _takes_words(field: Field) -> bool:
    return field.has_other or any(isinstance(label, str) for label in field.classes or ())


def _offered(blueprint: Blueprint, field: Field, offered: Collection[str]) -> list[str]:
    """The properties that fill `field`."""
    names = []
    for source in map(str, sources(blueprint, field.name)):
        if not (name := spelling_among(source, offered)):
            message = (
                f"a SMILES gives no `{source}` for `{field.name}`; on `{field.rows}` it gives "
                + ", ".join(f"`{each}`" for each in offered)
            )
            raise Refusal(Code.DATA_MISSING, message, how_to_bind(field, source, offered))
        names.append(name)
    return names
