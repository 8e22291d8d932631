"""Writing predictions, in each format."""
