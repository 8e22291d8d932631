"""Weight tying."""
