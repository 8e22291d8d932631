"""Which targets train, validate and test."""
