"""Random inputs of a spec, and how the elements of its group move them."""
