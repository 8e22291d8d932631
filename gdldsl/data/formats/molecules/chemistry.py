"""What RDKit makes of a SMILES. No property depends on the order in which it lists the atoms."""

import re
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

CIP_STEPS = 1_250_000  # about a second; cages would take far longer
ORDERS = {"SINGLE": 1, "DATIVE": 1, "DOUBLE": 2, "TRIPLE": 3, "AROMATIC": 4}
HANDS = ("none", "R", "S")
NO_RINGS = "acyclic"
# RDKit would stop at a space or a foreign letter, and keep what came before it.
_WHOLE = re.compile(r"[!-~]+( +\|[ -~]*\|)?")

OF_ATOMS: dict[str, Callable[[Any], object]] = {
    "element": lambda atom: atom.GetSymbol(),
    "atomic_number": lambda atom: atom.GetAtomicNum(),
    "charge": lambda atom: atom.GetFormalCharge(),
    "hydrogens": lambda atom: atom.GetTotalNumHs(),
    "degree": lambda atom: atom.GetDegree(),
    "aromatic": lambda atom: int(atom.GetIsAromatic()),
    "in_ring": lambda atom: int(atom.IsInRing()),
    "chirality": lambda atom: (
        atom.GetProp("_CIPCode").upper() if atom.HasProp("_CIPCode") else HANDS[0]
    ),
}
OF_BONDS: dict[str, Callable[[Any], object]] = {
    "order": lambda bond: ORDERS[bond.GetBondType().name],
    "conjugated": lambda bond: int(bond.GetIsConjugated()),
    "in_ring": lambda bond: int(bond.IsInRing()),
}


class NoMolecule(Exception):
    """Its text says why."""


class Molecule(NamedTuple):
    """`ends` has the two atoms of each bond. `atoms` and `bonds` have a list for each property."""

    size: int
    ends: list[tuple[int, int]]
    atoms: dict[str, list[object]]
    bonds: dict[str, list[object]]
    scaffold: str


def molecule_of(
    smiles: str, of_atoms: Collection[str], of_bonds: Collection[str], with_scaffold: bool
) -> Molecule:
    """With only these properties. Raises NoMolecule."""
    from rdkit import rdBase

    with rdBase.BlockLogs():
        parsed = _parsed(smiles)
        scaffold = _scaffold(parsed) if with_scaffold else ""
        if "chirality" in of_atoms:
            _name_centres(parsed)
    atoms = list(map(parsed.GetAtomWithIdx, range(parsed.GetNumAtoms())))
    # A bond's index takes RDKit a walk through all the others.
    bonds = [b for a in atoms for b in a.GetBonds() if b.GetBeginAtomIdx() == a.GetIdx()]
    if "order" in of_bonds and (odd := {b.GetBondType().name for b in bonds} - ORDERS.keys()):
        raise NoMolecule(f"a bond is {min(odd).lower()}, which is no `order`")
    return Molecule(
        len(atoms),
        [(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in bonds],
        {name: list(map(OF_ATOMS[name], atoms)) for name in of_atoms},
        {name: list(map(OF_BONDS[name], bonds)) for name in of_bonds},
        scaffold,
    )


def _parsed(smiles: str) -> Any:
    from rdkit import Chem

    if not smiles:
        raise NoMolecule("it has no atom")
    if not _WHOLE.fullmatch(smiles):
        raise NoMolecule("it has a space or a foreign character")
    options: Any = Chem.SmilesParserParams()
    options.parseName = False
    if (parsed := Chem.MolFromSmiles(smiles, options)) is not None:
        return parsed
    options.sanitize = options.removeHs = False
    raw = Chem.MolFromSmiles(smiles, options)
    problems = () if raw is None else Chem.DetectChemistryProblems(raw)
    cause = " ".join(problems[0].Message().split()) if problems else "it does not parse"
    raise NoMolecule(cause[0].lower() + cause[1:])


def _scaffold(parsed: Any) -> str:
    """Bemis and Murcko's: the rings and what links them, without stereochemistry."""
    from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

    return str(MurckoScaffoldSmiles(mol=parsed, includeChirality=False)) or NO_RINGS


def _name_centres(parsed: Any) -> None:
    """R and S, since `@` and `@@` only tell in which order the neighbours were written."""
    from rdkit.Chem.rdCIPLabeler import AssignCIPLabels

    try:
        AssignCIPLabels(parsed, maxRecursiveIterations=CIP_STEPS)
    except RuntimeError:
        raise NoMolecule("its stereocentres cannot be named R or S") from None
