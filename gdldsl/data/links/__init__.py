"""Data for `queries`: the edges that are asked about, and what the model may see of them."""
