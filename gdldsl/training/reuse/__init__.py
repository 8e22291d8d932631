"""Starting a model from the weights of an earlier run."""
