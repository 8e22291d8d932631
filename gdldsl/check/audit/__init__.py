"""The audit: the six desiderata beside invariance. See docs/audit.md."""
