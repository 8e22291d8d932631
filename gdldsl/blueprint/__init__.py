"""The frozen, versioned intermediate representation of a model."""
