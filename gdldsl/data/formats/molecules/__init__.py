"""Tables of SMILES, through RDKit."""
