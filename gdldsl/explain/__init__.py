"""What the compiler derived from a spec, and why: as text, as JSON and as a page."""
